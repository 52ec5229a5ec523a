"""A controller that steps a co-simulation unit at 1 ms, between the ticks of the loop.

A reading describes the past tick, so the unit runs one tick behind the heart. If it can roll back,
it also runs ahead without senses, and a pace that it would give is sent early, to be cancelled by
a beat. Otherwise every pace has a constant delay.
"""

import logging
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from paceloop_controller.parameter_checks import check_range
from paceloop_protocol.errors import InputError, Parameter
from paceloop_protocol.leads import LeadGroup, Leads
from paceloop_protocol.messages import Currents, Pulse, Reading
from paceloop_protocol.status import TickStatus
from paceloop_tools.devices.fmu.unit import Archive, Unit

_logger = logging.getLogger(__name__)


class _Edge(NamedTuple):
    """A rising edge of the pace pin of `injector`, on the unit's clock."""

    injector: int
    time_ms: int


class _SentPace(NamedTuple):
    tick: int
    cancel_on: tuple[int, ...]


class FmuController:
    """Runs `archive` on `leads`. `docs/fmu.md` describes the ports and parameters.

    `ports` maps a variable to a port of another name. A pace has `pace_width_ms`, and
    `pace_amplitude_share` of the injector's limit. `start_values` go to the unit.
    """

    def __init__(
        self,
        archive: Archive,
        /,
        leads: Leads,
        ports: Mapping[str, str] | None = None,
        pace_width_ms: float = 0.4,
        pace_amplitude_share: float = 1.0,
        **start_values: Any,
    ) -> None:
        check_range("pace_width_ms", pace_width_ms, 0.05, 1000)
        check_range("pace_amplitude_share", pace_amplitude_share, 0.01, 1)
        self._unit = unit = Unit(archive, start_values)
        mapped = _map_variables(archive, leads, ports or {}, start_values)
        self._senses = {i: unit.bind_input(v) for i, v in mapped["sense"].items()}
        self._signals = {i: unit.bind_input(v) for i, v in mapped["signal"].items()}
        self._activity = [unit.bind_input(v) for v in mapped["activity"].values()]
        self._paces = {i: unit.bind_output(v) for i, v in mapped["pace"].items()}
        self._currents = {i: unit.bind_output(v) for i, v in mapped["current"].items()}
        self._pulses = [
            Pulse(injector, pace_amplitude_share * limit, pace_width_ms)
            for injector, limit in enumerate(leads.injectors.high)
        ]
        # A pace that is due sooner than this cannot wait for the next answer.
        self._horizon_ms = leads.tick_ms + leads.budget_ms + leads.actuator_delay_ms
        self._delay_ms = 0.0 if unit.can_roll_back else self._horizon_ms
        if self._delay_ms and self._paces:
            message = "%s cannot save its state, so each pace is delayed by %g ms"
            _logger.warning(message, archive.path, self._delay_ms)
        self._origin_ms: float | None = None
        self._time_ms = 0
        self._levels = dict.fromkeys(self._paces, False)
        self._beats: set[tuple[int, int]] = set()  # sensor and step; not yet given to the unit
        self._sent: dict[_Edge, _SentPace] = {}

    def step(self, reading: Reading) -> Currents:
        """Advance the unit to the time of `reading`, and return its outputs."""
        if self._origin_ms is None:
            self._origin_ms = reading.time_ms
        now_ms = reading.time_ms - self._origin_ms
        self._apply_reading(reading, self._origin_ms)
        end_ms = math.floor(now_ms + 1e-6)
        pulses = [
            self._create_pulse(edge, now_ms)
            for edge in self._iter_edges(end_ms, self._beats, self._levels)
            if self._sent.pop(edge, None) is None
        ]
        self._time_ms = end_ms
        self._beats = {beat for beat in self._beats if beat[1] >= end_ms}
        self._sent = {edge: sent for edge, sent in self._sent.items() if edge.time_ms > end_ms}
        amplitudes = [0.0] * len(self._pulses)
        for injector, read_current in self._currents.items():
            amplitudes[injector] = read_current()
        if self._unit.can_roll_back and self._paces:
            pulses += self._predict_pulses(reading.tick, now_ms)
        return Currents(tuple(amplitudes), tuple(pulses))

    def _apply_reading(self, reading: Reading, origin_ms: float) -> None:
        """Set the analogue inputs, queue the beats, and forget paces that will not be delivered."""
        for sensor, set_signal in self._signals.items():
            set_signal(float(reading.sensors[sensor]))
        for set_activity in self._activity:
            set_activity(reading.activity or 0.0)
        last = reading.last
        missed_tick = last.tick if last and last.status != TickStatus.APPLIED else None
        beats = [(sensor, time_ms - origin_ms) for sensor, time_ms in reading.beats]
        self._beats |= {(sensor, max(math.floor(ms), self._time_ms)) for sensor, ms in beats}
        self._sent = {
            edge: sent
            for edge, sent in self._sent.items()
            if sent.tick != missed_tick
            and not any(sensor in sent.cancel_on and ms < edge.time_ms for sensor, ms in beats)
        }

    def _predict_pulses(self, tick: int, now_ms: float) -> list[Pulse]:
        """Return the new pulses that are due within the horizon unless a beat is sensed."""
        self._unit.save_state()
        pulses = []
        for edge in self._look_ahead(math.floor(now_ms + self._horizon_ms), self._beats):
            if edge not in self._sent:
                cancel_on = tuple(
                    sensor
                    for sensor in self._senses
                    if edge
                    not in self._look_ahead(
                        edge.time_ms, {*self._beats, (sensor, edge.time_ms - 1)}
                    )
                )
                self._sent[edge] = _SentPace(tick, cancel_on)
                pulses.append(self._create_pulse(edge, now_ms)._replace(cancel_on=cancel_on))
        return pulses

    def _look_ahead(self, end_ms: int, beats: set[tuple[int, int]]) -> list[_Edge]:
        edges = list(self._iter_edges(end_ms, beats, dict(self._levels)))
        self._unit.restore_state()
        return edges

    def _iter_edges(
        self, end_ms: int, beats: set[tuple[int, int]], levels: dict[int, bool]
    ) -> Iterator[_Edge]:
        """Step the unit to `end_ms`, and update `levels` with those of the pace pins."""
        for time_ms in range(self._time_ms, end_ms):
            for sensor, set_sense in self._senses.items():
                set_sense((sensor, time_ms) in beats)
            self._unit.advance_step(time_ms)
            for injector, read_pace in self._paces.items():
                was_high, levels[injector] = levels[injector], bool(read_pace())
                if levels[injector] and not was_high:
                    yield _Edge(injector, time_ms + 1)

    def _create_pulse(self, edge: _Edge, now_ms: float) -> Pulse:
        offset_ms = max(edge.time_ms + self._delay_ms - now_ms, 0.0)
        return self._pulses[edge.injector]._replace(offset_ms=offset_ms)


def _list_ports(group: LeadGroup, prefix: str, *kinds: str) -> dict[str, tuple[str, int]]:
    names = group.names or [f"{prefix}{index}" for index in range(len(group))]
    return {f"{name}_{kind}": (kind, index) for index, name in enumerate(names) for kind in kinds}


def _map_variables(
    archive: Archive, leads: Leads, ports: Mapping[str, str], start_values: Mapping[str, Any]
) -> dict[str, dict[int, Any]]:
    """Return the variable of each lead, by kind of port. Raise `InputError` if one is unmapped."""
    variables = archive.list_variables("input", "output")
    if not isinstance(ports, Mapping) or not ports.keys() <= variables.keys():
        reason = f" must be a table whose keys are among {list(variables)}"
        raise InputError(Parameter("params", f"ports={ports}"), reason)
    available = {
        "input": _list_ports(leads.sensors, "sensor", "sense", "signal"),
        "output": _list_ports(leads.injectors, "injector", "pace", "current"),
    }
    available["input"]["activity"] = "activity", 0
    kinds = ("sense", "signal", "activity", "pace", "current")
    mapped: dict[str, dict[int, Any]] = {kind: {} for kind in kinds}
    for name, variable in variables.items():
        choices = available[variable.causality]
        if port := choices.get(str(ports.get(name, name)).lower()):
            kind, index = port
            if variable.shape or index in mapped[kind]:
                raise InputError(f"{name} must be a scalar, and the only variable of its port")
            mapped[kind][index] = variable
        elif name in ports or (variable.causality == "input" and name not in start_values):
            raise InputError(
                f"the {variable.causality} {name} matches none of {list(choices)[:9]}; "
                "map it in the parameter ports, or give an input a constant value"
            )
    if not (mapped["pace"] or mapped["current"]):
        choices = available["output"]
        raise InputError(f"no output matches {list(choices)[:8]}; map one in the parameter ports")
    return mapped
