"""Two chambers with refractory periods, driven by a queue of events.

Times are in ms from tick 0, or from the start of the free run until `start_clock`. Nodes count
from the start of the free run throughout.
"""

import heapq
import math

import numpy as np

from paceloop_plant.leads.lead_groups import build_lead_groups, list_current_gains
from paceloop_plant.leads.pacing_output import list_constant_runs
from paceloop_plant.leads.sensing_lead import ELECTROGRAM_RANGE_MV
from paceloop_plant.leads.waveforms import get_sample_times_ms
from paceloop_plant.models.chambers.nodes import Node, create_nodes
from paceloop_plant.models.chambers.noise import list_interference_senses
from paceloop_plant.models.chambers.script import Script
from paceloop_plant.models.event_heart.lead import EventLead
from paceloop_plant.models.interface import NO_ACTIVITY, Activation, Activity, PlantModel
from paceloop_plant.random_streams import create_random_stream
from paceloop_plant.scenario.chamber_schema import ScriptEvent
from paceloop_plant.scenario.fault_schema import Oversensing
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.array_types import Floats
from paceloop_protocol.leads import ATRIUM, CHAMBERS, VENTRICLE
from paceloop_protocol.messages import Beat

_STEP_MS = 0.01  # the resolution of paces; nothing is computed per step
_RESTING_MV, _EXCITED_MV = -85.0, 20.0
_LOW_MV, _HIGH_MV = ELECTROGRAM_RANGE_MV
_BEAT_MV = 10.0  # the deflection of a beat on a lead with a gain of 1
_EVOKED_DELAY_MS = 10.0  # from a capture to its deflection
_EDGE_MARGIN_MS = 1e-6  # past the edge of an episode, against rounding


class EventHeartModel(PlantModel):
    """The plant of an `[event_heart]` table. The field is one voltage in mV for each chamber."""

    has_cells = False

    def __init__(self, scenario: Scenario, seed: int, rng: np.random.Generator | None) -> None:
        super().__init__()
        assert scenario.event_heart
        self._table = table = scenario.event_heart
        self._refractory_ms = {
            ATRIUM: table.atrium_refractory_ms,
            VENTRICLE: table.ventricle_refractory_ms,
        }
        self.sensors, self.injectors = build_lead_groups(scenario)
        self.shape, self._field = (1, 2), np.full(2, _RESTING_MV, np.float32)
        self._tick_ms = scenario.loop.tick_ms
        self.steps_per_tick = math.ceil(self._tick_ms / _STEP_MS - 1e-9)
        self._step_ms = self._tick_ms / self.steps_per_tick
        self._leads = {
            chamber: EventLead(lead, scenario.list_sensing_faults(index))
            for index, (chamber, lead) in enumerate(scenario.leads.get_implanted_leads().items())
        }
        self._current_gains = list_current_gains(scenario)
        self._sensor_indices = {chamber: index for index, chamber in enumerate(self._leads)}
        self._nodes = create_nodes(scenario, seed)
        foci = scenario.sinus, scenario.escape
        self._episodes = [episode for focus in foci if focus for episode in focus.episode]
        self._script = Script([*list_interference_senses(scenario), *scenario.script])
        self._spike_faults = [
            (chamber, fault, create_random_stream(seed, f"oversensing {index} {number}"))
            for index, chamber in enumerate(self._leads)
            for number, fault in enumerate(scenario.list_sensing_faults(index))
            if isinstance(fault, Oversensing) and fault.per_s
        ]
        self._queue: list[tuple[float, str, str, float]] = []  # time, kind, chamber, a value
        self._recovery_ms = dict.fromkeys(CHAMBERS, -math.inf)
        self._sensed: list[Beat] = []
        self._steps = 0
        self._now_ms = self._due_ms = 0.0  # nothing happens between them without current
        self._origin_ms, self._has_started = 0.0, False
        self._is_pacing = False
        self._has_membrane_lead = any(a.table.signal == "membrane" for a in self._leads.values())
        self._signal_end_ms = max(lead.waveforms.end_ms for lead in self._leads.values())
        self._zero_values = np.zeros(len(self._leads), np.float32)

    def start_clock(self) -> None:
        """Make the present time tick 0."""
        self._origin_ms = origin_ms = self._steps * self._step_ms
        self._queue = [(time_ms - origin_ms, *rest) for time_ms, *rest in self._queue]  # type: ignore[misc]
        self._recovery_ms = {name: ms - origin_ms for name, ms in self._recovery_ms.items()}
        self._steps, self._now_ms, self._due_ms, self._has_started = 0, 0.0, 0.0, True
        self.activations.clear()
        self._script.start()
        for index, (_, fault, _) in enumerate(self._spike_faults):
            self._schedule_spike(index, fault.start_ms)

    def add_script_event(self, event: ScriptEvent) -> None:
        """Append `event` during a run, to the same effect as at the end of `Scenario.script`.

        Raises ValueError if it is already past.
        """
        self._script.add_event(event, self._now_ms)
        self._due_ms = min(self._due_ms, self._script.due_ms)

    def get_anchor_times_ms(self, anchor: str) -> list[float]:
        """Return the times of the script's `anchor`. The list grows with the run."""
        return self._script.get_anchor_times_ms(anchor)

    def read_electrogram(self, times_ms: range) -> Floats:
        """Return each lead's signal in mV at `times_ms`."""
        rows = [lead.waveforms.sample_range_mv(times_ms) for lead in self._leads.values()]
        return np.array(rows, np.float32)

    def read_sensors(self) -> Floats:
        """Return each lead's peak deflection of the last tick, or its chamber's voltage, in mV."""
        values = self._zero_values.copy()
        from_ms = self._now_ms - self._tick_ms
        if from_ms < self._signal_end_ms or self._has_membrane_lead:
            for index, (chamber, lead) in enumerate(self._leads.items()):
                if lead.table.signal == "membrane":
                    values[index] = self._field[CHAMBERS.index(chamber)]
                elif from_ms < lead.waveforms.end_ms:
                    times_ms = get_sample_times_ms(self._now_ms, self._tick_ms)
                    peak_mv = max(lead.waveforms.sample_range_mv(times_ms), key=abs)
                    values[index] = min(max(peak_mv, _LOW_MV), _HIGH_MV)
        return values

    def advance(self, currents: Floats) -> Activity:
        """Apply `currents` (steps, injectors) in their unit, and process the due events."""
        columns = zip(self._leads.items(), self._current_gains, currents.T, strict=True)
        for (chamber, lead), gain, column in columns:
            for first, end, current in list_constant_runs(column):
                if current:
                    times_ms = [(self._steps + step) * self._step_ms for step in (first, end)]
                    self._apply_current(chamber, gain * current, *times_ms)
                lead.current = current
        self._is_pacing = False
        activity = self.advance_without_current(currents)
        self._is_pacing = any(lead.current for lead in self._leads.values())
        return activity

    def advance_without_current(self, zero_currents: Floats) -> Activity:
        """Process the events that fall due within `len(zero_currents)` steps."""
        if self._is_pacing:
            return self.advance(zero_currents)
        self._steps += len(zero_currents)
        end_ms = self._steps * self._step_ms
        while self._due_ms < end_ms:
            self._process_next_event(end_ms)
        self._now_ms = end_ms
        if not self._sensed:
            return NO_ACTIVITY
        sensed, self._sensed = self._sensed, []
        return Activity(NO_ACTIVITY.cells, NO_ACTIVITY.times_ms, sensed)

    def _apply_current(self, chamber: str, current: float, from_ms: float, to_ms: float) -> None:
        if not self._leads[chamber].current:
            self._push_event(from_ms, "pace", chamber, current)
        self._push_event(from_ms, "pulse", chamber, to_ms)
        if (capture_ms := self._leads[chamber].apply_current(current, from_ms, to_ms)) is not None:
            self._push_event(capture_ms, "capture", chamber)

    def _push_event(self, time_ms: float, kind: str, chamber: str, value: float = 0.0) -> None:
        heapq.heappush(self._queue, (time_ms, kind, chamber, value))
        self._due_ms = min(self._due_ms, time_ms)

    def _process_next_event(self, end_ms: float) -> None:
        """Set `_due_ms` to the time of the next event, and process it if it precedes `end_ms`."""
        now_ms, origin_ms = self._now_ms, self._origin_ms
        node_ms, due_node = math.inf, None
        for node in self._nodes:
            due_ms = node.get_due_ms(
                now_ms + origin_ms, origin_ms if self._has_started else math.inf
            )
            if due_ms < node_ms:
                node_ms, due_node = due_ms, node
        edge_ms = math.inf
        for episode in self._episodes if self._has_started else ():
            edge_ms = min(edge_ms, episode.find_next_edge_ms(now_ms) + _EDGE_MARGIN_MS)
        queued_ms = self._queue[0][0] if self._queue else math.inf
        self._due_ms = time_ms = min(queued_ms, self._script.due_ms, node_ms - origin_ms, edge_ms)
        if time_ms >= end_ms:
            return
        self._now_ms = max(time_ms, now_ms)
        if time_ms == queued_ms:
            self._process_queued_event(*heapq.heappop(self._queue)[1:])
        elif time_ms == self._script.due_ms:
            self._play_scripted_event()
        elif due_node and time_ms != edge_ms:
            self._apply_firing(due_node, node_ms)

    def _process_queued_event(self, kind: str, chamber: str, value: float) -> None:
        now_ms = self._now_ms
        if kind == "recovered":
            self._field[CHAMBERS.index(chamber)] = _RESTING_MV
            self.activations.append(Activation(chamber, kind, now_ms))
        elif kind == "pulse":
            self._leads[chamber].start_pace_blanking(value)
        elif kind == "pace":
            self._script.handle_anchor(chamber, kind, now_ms)
            artefact_mv = self._leads[chamber].compute_artefact_mv(value)
            for other, lead in self._leads.items():
                if other != chamber and (share := lead.get_crosstalk_share(now_ms)):
                    self._push_event(now_ms + 1, "deflection", other, share * artefact_mv)
        elif kind == "capture":
            if self._depolarise_chamber(chamber) and self._table.evoked_response:
                amplitude_mv = _BEAT_MV * self._leads[chamber].table.gain
                self._push_event(now_ms + _EVOKED_DELAY_MS, "deflection", chamber, amplitude_mv)
        elif kind == "deflection":
            self._add_deflection(chamber, value)
        elif self._spike_faults[int(value)][1].is_active(now_ms):
            self._add_deflection(chamber, self._spike_faults[int(value)][1].amplitude_mv)
            self._schedule_spike(int(value), now_ms)

    def _schedule_spike(self, index: int, after_ms: float) -> None:
        chamber, fault, rng = self._spike_faults[index]
        self._push_event(after_ms + rng.exponential(1000 / fault.per_s), "spike", chamber, index)

    def _play_scripted_event(self) -> None:
        event = self._script.pop_event()
        if event.kind == "beat":
            self._stimulate_chamber(event.chamber, "scripted")
        else:
            self._add_deflection(event.chamber, event.amplitude_mv, event.kind == "sense")

    def _apply_firing(self, node: Node, node_ms: float) -> None:
        firing = node.pop_firing(node_ms)
        self._stimulate_chamber(node.sites[firing.site].chamber, firing.cause)

    def _stimulate_chamber(self, chamber: str, cause: str) -> None:
        self.activations.append(Activation(chamber, cause, self._now_ms))
        if self._depolarise_chamber(chamber) and (lead := self._leads.get(chamber)):
            self._add_deflection(chamber, _BEAT_MV * lead.table.gain)

    def _depolarise_chamber(self, chamber: str) -> bool:
        """Start a beat in `chamber`, and return True, unless it is refractory."""
        now_ms = self._now_ms
        if now_ms < self._recovery_ms[chamber]:
            return False
        self._recovery_ms[chamber] = now_ms + self._refractory_ms[chamber]
        self._push_event(self._recovery_ms[chamber], "recovered", chamber)
        self._field[CHAMBERS.index(chamber)] = _EXCITED_MV
        self.activations.append(Activation(chamber, "beat", now_ms))
        for node in self._nodes:
            for index, site in enumerate(node.sites):
                if site.chamber == chamber:
                    node.handle_activation(index, now_ms + self._origin_ms)
        self._script.handle_anchor(chamber, "beat", now_ms)
        return True

    def _add_deflection(self, chamber: str, amplitude_mv: float, is_raw: bool = False) -> None:
        if not self._has_started or not (lead := self._leads.get(chamber)):
            return
        if is_raw:
            lead.waveforms.add_triangle(self._now_ms, amplitude_mv)
        if is_raw or lead.sense_deflection(amplitude_mv, self._now_ms):
            self._sensed.append(Beat(self._sensor_indices[chamber], self._now_ms))
        self._signal_end_ms = max(self._signal_end_ms, lead.waveforms.end_ms)
