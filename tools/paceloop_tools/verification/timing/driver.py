"""Runs a case in lockstep, without a log, and checks its senses and paces."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from paceloop_controller.interface import ControllerFactory
from paceloop_controller.pacemakers.settings import Settings
from paceloop_controller.spec import ControllerSpec
from paceloop_plant.loop.lockstep import LockstepChannel
from paceloop_plant.models.event_heart.model import EventHeartModel
from paceloop_plant.rig import Rig
from paceloop_plant.scenario.chamber_schema import ScriptEvent
from paceloop_plant.scenario.loader import load_scenario
from paceloop_protocol import codec
from paceloop_protocol.errors import InputError, PaceloopError, RunError
from paceloop_protocol.leads import ATRIUM, VENTRICLE
from paceloop_protocol.messages import Answer, Beat, Currents, Reading
from paceloop_protocol.runtime.user_code import describe_failure
from paceloop_tools.analysis.metrics.timing_rules.checker import RuleReport, check_events
from paceloop_tools.analysis.metrics.timing_rules.events import (
    EventStream,
    LeadEvent,
    Rule,
    Violation,
)
from paceloop_tools.analysis.metrics.timing_rules.run_log import build_lead_events, list_activity
from paceloop_tools.execution.links import open_link
from paceloop_tools.verification.timing.cases import Case, Probe

_ANCHORS = {ATRIUM: "atrial_pace", VENTRICLE: "ventricular_pace", None: "start"}
_PULSE_COLUMNS = ("tick", "injector", "amplitude", "time_ms", "width_ms", "fate")
_HEARTBEAT_TICKS = 1000
Responder = Callable[[Reading], Currents]


class Trace(NamedTuple):
    """The outcome of one run."""

    report: RuleReport
    events: list[LeadEvent]
    document: dict[str, Any]  # a scenario that repeats the run
    end_ms: float
    anchors_ms: list[float]  # of the probes that were played


class CaseDriver:
    """Runs `controller` at `rate_hz` against `settings`, with a new instance for each run.

    A controller that is not a program runs in this process. `heartbeat` is called every
    `_HEARTBEAT_TICKS` ticks.
    """

    def __init__(
        self,
        controller: ControllerSpec,
        settings: Settings,
        rate_hz: float,
        tolerance_ms: float,
        heartbeat: Callable[[], None] = lambda: None,
    ) -> None:
        self.controller, self.settings, self.tick_ms = controller, settings, 1000 / rate_hz
        self._rate_hz, self._tolerance_ms, self._heartbeat = rate_hz, tolerance_ms, heartbeat
        heartbeat()
        self._factory = None if controller.is_program else controller.load()
        escape_ms = 6e4 / (settings.hysteresis_bpm or settings.lower_rate_bpm)
        self._timeout_ms = 3 * escape_ms  # for a pace, after which the controller has stalled

    def run_case(self, case: Case) -> Trace:
        """Play `case` on the silent event-level heart, until its end or until the pacing stops."""
        document: dict[str, Any] = {"event_heart": {}, "loop": {}}
        if case.clock_start_ms:
            document["loop"]["clock_start_ms"] = case.clock_start_ms
        if case.activity:
            rows = [(start, end - start, level) for start, end, level in case.activity]
            keys = ("start_ms", "duration_ms", "level")
            document["activity"] = [dict(zip(keys, row, strict=True)) for row in rows]

        def play_case(run: _Run) -> None:
            for probe in case.probes:
                if not self._play_probe(run, probe, document):
                    return
            run.advance_to(case.min_duration_ms)

        return self._run_scenario(document, 0, play_case)

    def run_builtin(self, name: str, seed: int, duration_ms: float) -> Trace:
        """Run the built-in scenario `name` with `seed` for `duration_ms`."""
        document = {"extends": name, "loop": {}}
        return self._run_scenario(document, seed, lambda run: run.advance_to(duration_ms))

    def _play_probe(self, run: "_Run", probe: Probe, document: dict[str, Any]) -> bool:
        """Add `probe` to the script of `document`, play it, and return whether pacing goes on."""
        heart = run.rig.plant
        assert isinstance(heart, EventHeartModel)
        paces_ms = heart.get_anchor_times_ms(_ANCHORS[self.settings.paced_chambers[-1]])
        anchors_ms = heart.get_anchor_times_ms(after := _ANCHORS[probe.anchor])
        if probe.anchor and not run.wait_for_count(paces_ms, 1, self._timeout_ms):
            return False
        number = len(anchors_ms) + 1 if probe.anchor else 1
        for chamber, offset_ms, count, period_ms in probe.senses:
            row = {"chamber": chamber, "kind": "sense", "time_ms": offset_ms}
            row |= {"after": after, "number": number} if probe.anchor else {}
            row |= {"count": count, "period_ms": period_ms} if count > 1 else {}
            document.setdefault("script", []).append(row)
            heart.add_script_event(ScriptEvent.model_validate(row))
        run.wait_for_count(anchors_ms, number, self._timeout_ms)
        run.anchors_ms.append(anchors_ms[number - 1] if len(anchors_ms) >= number else run.time_ms)
        last_ms = max((sense.last_offset_ms for sense in probe.senses), default=0.0)
        run.advance_to(run.anchors_ms[-1] + last_ms)
        return all(
            run.wait_for_count(paces_ms, len(paces_ms) + 1, self._timeout_ms)
            for _ in range(probe.cycle_count)
        )

    def _run_scenario(
        self, document: dict[str, Any], seed: int, play: Callable[["_Run"], None]
    ) -> Trace:
        document["loop"]["rate_hz"] = self._rate_hz
        rig, run, error = Rig(load_scenario(document), seed), None, None
        try:
            with self._start_controller(rig) as respond:
                play(run := _Run(rig, respond, self._heartbeat))
                run.advance_to(run.time_ms + 2 * self.tick_ms)
        except RunError as failure:
            if run is None:
                raise
            error = failure
        assert run
        events, activity = run.list_events(), list_activity(rig.scenario.activity, run.time_ms)
        stream = EventStream(events, run.time_ms, activity=activity)
        report = check_events(stream, self.settings, rig.leads, self._tolerance_ms)
        if error:
            details = "", None, None, str(error), ("error",)
            report.violations.append(Violation(Rule.CONTROLLER_ERROR, run.time_ms, *details))
        return Trace(
            report, events, document, run.time_ms + self.tick_ms * bool(error), run.anchors_ms
        )

    @contextmanager
    def _start_controller(self, rig: Rig) -> Iterator[Responder]:
        if self._factory:
            yield _create_local_responder(self._factory, self.controller.name, rig)
            return
        with open_link(self.controller) as link:
            channel = LockstepChannel(rig.scenario, rig.leads, rig.seed, link, threading.Event())
            channel.await_controller()

            def respond(reading: Reading) -> Currents:
                result, _ = channel.request_command(reading)
                if not result.currents:
                    detail = channel.events[-1].detail if channel.events else ""
                    raise RunError(
                        f"the answer to tick {reading.tick} is {result.status}: {detail}"
                    )
                return result.currents

            try:
                yield respond
            finally:
                channel.send_bye("")


def _create_local_responder(factory: ControllerFactory, name: str, rig: Rig) -> Responder:
    """Create a controller. Only an answer that differs from no current passes through the codec."""
    leads, off = rig.leads, Currents.off(rig.leads.injectors)
    try:
        controller = factory(leads)
    except (Exception, SystemExit) as error:
        parts = error.parts if isinstance(error, PaceloopError) else [describe_failure(error)]
        raise InputError(f"{name}: ", *parts) from error
    between_ticks = getattr(controller, "between_ticks", None)

    def respond(reading: Reading) -> Currents:
        try:
            currents = controller.step(reading)
            if not isinstance(currents, Currents):
                raise TypeError(f"step returned a {type(currents).__name__}, not Currents")
            if type(currents.amplitudes) is not tuple or currents != off:
                answer = codec.decode_to_plant(codec.encode_answer("", 0, currents, None))
                assert isinstance(answer, Answer)
                codec.check_currents(currents := answer.currents, leads)
            if between_ticks:
                between_ticks()
        except (Exception, SystemExit) as error:
            raise RunError(f"failed at tick {reading.tick}: {describe_failure(error)}") from error
        return currents

    return respond


class _Run:
    """Steps `rig` with the answers of `respond`, and keeps the senses and the held currents."""

    def __init__(self, rig: Rig, respond: Responder, heartbeat: Callable[[], None]) -> None:
        self.rig, self._respond, self._heartbeat = rig, respond, heartbeat
        self._tick_ms = rig.leads.tick_ms
        self._beats: list[Beat] = []
        self._held: list[tuple[int, tuple[float, ...]]] = []  # ticks and their amplitudes
        self.anchors_ms: list[float] = []

    @property
    def time_ms(self) -> float:
        """The time since tick 0."""
        return self.rig.tick * self._tick_ms

    def advance_to(self, time_ms: float) -> None:
        """Step until `time_ms` is past."""
        self.wait_for_count([], 1, time_ms - self.time_ms)

    def wait_for_count(self, times_ms: list[float], count: int, timeout_ms: float) -> bool:
        """Step until `times_ms` has grown to `count` items. Return False after `timeout_ms`."""
        rig, respond = self.rig, self._respond
        for tick in range(rig.tick, rig.tick + math.floor(timeout_ms / self._tick_ms) + 1):
            if len(times_ms) >= count:
                break
            if not tick % _HEARTBEAT_TICKS:
                self._heartbeat()
            currents = respond(rig.reading)
            if any(currents.amplitudes):
                self._held.append((tick, currents.amplitudes))
            rig.step(currents)
            self._beats += rig.beats
        return len(times_ms) >= count

    def list_events(self) -> list[LeadEvent]:
        """End the run, and return its senses and paces."""
        self.rig.injectors.close()
        beats = _to_columns(self._beats, Beat._fields)
        pulses = _to_columns(self.rig.injectors.finished_pulses, _PULSE_COLUMNS)
        held = [
            np.array([(tick, 0.0) for tick, values in self._held if values[lead] > 0])
            .reshape(-1, 2)
            .T
            for lead in range(len(self.rig.leads.injectors))
        ]
        return build_lead_events(self.rig.leads, beats, pulses, held)


def _to_columns(rows: list[Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: np.array([row[index] for row in rows]) for index, name in enumerate(names)}
