"""The coupling of the nodes and of scripted beats to the sheet, which propagates the waves."""

from paceloop_plant.leads.injectors import add_rectangular_pulse
from paceloop_plant.models.chambers.nodes import create_nodes
from paceloop_plant.models.chambers.script import Script
from paceloop_plant.models.two_chamber.geometry import ChamberGeometry
from paceloop_plant.scenario.chamber_schema import ScriptEvent
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.array_types import Floats
from paceloop_protocol.leads import ATRIUM

# About twice the threshold of resting tissue. `tissue.time_scale` multiplies the duration.
_STIMULUS_AMPLITUDE, _STIMULUS_MS = 50.0, 2.0


class ConductionSystem:
    """Stimulates the cells of `channels`: one for each of the nodes' `sites`, then the script's.

    Times are in ms on the sheet's clock.
    """

    def __init__(self, scenario: Scenario, seed: int, chambers: ChamberGeometry) -> None:
        assert scenario.tissue
        self._stimulus_ms = _STIMULUS_MS * scenario.tissue.time_scale
        self.sites: list[tuple[int, int]] = []
        self._nodes, self._listeners = [], []
        for node in create_nodes(scenario, seed):
            self._nodes.append((node, len(self.sites)))
            self._listeners += [(node, site) for site in range(len(node.sites))]
            self.sites += [site.at for site in node.sites if site.at]
        beats = [_locate_beat(e, scenario) for e in scenario.script if e.kind == "beat"]
        self.script = Script(beats)
        self._positions = self.sites + sorted({beat.at for beat in beats if beat.at})
        self._cells = [chambers.get_cell_index(at) for at in self._positions]
        self.channels = [chambers.get_patch_cells(at, 1) for at in self._positions]
        for at in scenario.av_node.branches if scenario.av_node else ():
            exit_cells = self.channels[len(self.sites) - 1]  # the AV node is the last node
            exit_cells += sorted(set(chambers.get_patch_cells(at, 1)) - set(exit_cells))
        self._stimuli: list[tuple[int, int]] = []  # the first step and the channel of each

    def handle_activation(self, site: int, time_ms: float) -> None:
        """Notify the node of `site`, an index into `sites`, of a beat there at `time_ms`."""
        node, node_site = self._listeners[site]
        node.handle_activation(node_site, time_ms)

    def apply_stimuli(
        self, currents: Floats, first_step: int, step_ms: float, origin_ms: float
    ) -> list[tuple[int, str, float]]:
        """Add to `currents` (steps, channels). Return the cell, cause and time of new firings."""
        end_step, fired = first_step + len(currents), []
        now_ms, end_ms = first_step * step_ms, end_step * step_ms
        for node, first_site in self._nodes:
            if (due_ms := node.get_due_ms(now_ms, origin_ms)) < end_ms:
                firing = node.pop_firing(due_ms)
                fired.append((first_site + firing.site, firing.cause, due_ms))
        while (due_ms := self.script.due_ms + origin_ms) < end_ms:
            channel = self._positions.index(self.script.pop_event().at, len(self.sites))  # type: ignore[arg-type]
            fired.append((channel, "scripted", max(due_ms, now_ms)))
        if not (fired or self._stimuli):
            return []
        self._stimuli += [(round(time_ms / step_ms), channel) for channel, _, time_ms in fired]
        steps = self._stimulus_ms / step_ms
        for start, channel in self._stimuli:
            offset = start - first_step
            add_rectangular_pulse(currents[:, channel], offset, offset + steps, _STIMULUS_AMPLITUDE)
        self._stimuli = [pair for pair in self._stimuli if pair[0] + steps > end_step]
        return [(self._cells[channel], cause, time_ms) for channel, cause, time_ms in fired]


def _locate_beat(event: ScriptEvent, scenario: Scenario) -> ScriptEvent:
    """Return `event` with `at`: its own, or that of its chamber's focus, or else of its lead."""
    focus = scenario.sinus if event.chamber == ATRIUM else scenario.escape
    default = (focus or getattr(scenario.leads, event.chamber)).at
    return event.model_copy(update={"at": event.at or default})
