"""The stages of `verify`, from directed cases to the tissue hearts, and one failure per bug."""

import faulthandler
import pickle
import pkgutil
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from paceloop_controller.pacemakers.settings import Settings
from paceloop_controller.spec import ControllerSpec
from paceloop_protocol.errors import RunError, exit_on_error
from paceloop_protocol.runtime.parameters import deserialize_params, serialize_params
from paceloop_tools.analysis.metrics.timing_rules.events import TOLERANCE_MS, Rule
from paceloop_tools.execution.subprocesses import ChildProcess
from paceloop_tools.infrastructure.progress import track_progress
from paceloop_tools.verification.timing.cases import CLOCK_WRAPS_MS, Case, CaseGenerator, Probe
from paceloop_tools.verification.timing.driver import CaseDriver, Trace
from paceloop_tools.verification.timing.shrinker import Failure, Shrinker

TISSUE_SCENARIOS = ("av-block", "pvc", "retrograde", "wenckebach", "atrial-tachycardia")
TISSUE_DURATION_MS = 8000.0
HANG_TIMEOUT_S = 60.0
_PROBES_PER_RUN = 300  # their senses fit the script of one scenario
_MAX_RESTARTS = 3  # of a run in which the controller stopped pacing
_CLOCK_SYMPTOM = "clock"


class Plan(NamedTuple):
    """What to verify, and how hard."""

    controller: ControllerSpec
    settings: Settings
    seed: int = 0
    search_count: int = 100  # random probes
    rate_hz: float = 100.0
    uses_tissue: bool = True
    tolerance_ms: float = TOLERANCE_MS


@dataclass
class Outcome:
    """What a campaign has found."""

    failures: list[Failure] = field(default_factory=list)  # shrunk; one per bug
    violated: set[Rule] = field(default_factory=set)  # also as a consequence of another's failure
    exercised: Counter[str] = field(default_factory=Counter)
    probe_count: int = 0
    simulated_ms: float = 0.0
    max_error_ms: float = 0.0


def run_campaign(plan: Plan, is_isolated: bool = True) -> Outcome:
    """Execute `plan`. With `is_isolated`, a user's class runs in one child process throughout.

    Raise `InputError` if the controller cannot be loaded or refuses the leads, and `RunError` if
    its process crashes or hangs.
    """
    if not (is_isolated and plan.controller.runs_user_code):
        return _Campaign(plan, lambda: None).run_stages()
    with tempfile.TemporaryDirectory(prefix="paceloop-") as directory:
        path, label = Path(directory, "exchange"), f"the controller {plan.controller}"
        parameters = serialize_params(plan.controller.params)
        portable = plan._replace(controller=plan.controller.with_params({}))
        path.write_bytes(pickle.dumps((portable, parameters)))
        with ChildProcess(label, __name__, [str(path)], owned_directory=Path(directory)) as child:
            child.process.wait()
            if failure := child.get_failure():
                raise failure
        if not isinstance(outcome := pickle.loads(path.read_bytes()), Outcome):
            raise RunError(f"{label} exited before the verification ended")
        return outcome


def serve_parent(path: Path) -> None:
    """Execute the plan in the file `path`, and replace it with the outcome."""
    plan, parameters = pickle.loads(path.read_bytes())
    plan.controller.load_factory()  # which makes the types of its parameters importable
    plan = plan._replace(controller=plan.controller.with_params(deserialize_params(parameters)))
    heartbeat = partial(faulthandler.dump_traceback_later, HANG_TIMEOUT_S, exit=True)
    path.write_bytes(pickle.dumps(_Campaign(plan, heartbeat).run_stages()))


class _Campaign:
    def __init__(self, plan: Plan, heartbeat: Callable[[], None]) -> None:
        self._plan, self._outcome = plan, Outcome()
        self._generator = CaseGenerator(plan.settings)
        self._driver = CaseDriver(
            plan.controller, plan.settings, plan.rate_hz, plan.tolerance_ms, heartbeat
        )
        self._symptoms: set[str] = set()  # that a reported failure explains
        self._anchor_ms = 0.0

    def run_stages(self) -> Outcome:
        """Run the stages. Those that would only repeat the failures so far are left out."""
        plan, generator, outcome = self._plan, self._generator, self._outcome
        silence = self._run_case(generator.create_silent_case())
        if outcome.violated - {Rule.OUTPUT}:
            return outcome
        self._anchor_ms, rng = silence.anchors_ms[0], random.Random(plan.seed)
        with track_progress("verifying", 4) as advance:
            self._run_probes(generator.list_directed_probes())
            for case in (*generator.iter_start_cases(), *generator.iter_feature_cases()):
                self._run_case(case)
            advance(1)
            for name, wrap_ms in CLOCK_WRAPS_MS.items():
                for case in generator.iter_wrap_cases(wrap_ms, self._anchor_ms):
                    has_wrapped = case.clock_start_ms + self._run_case(case).end_ms > wrap_ms
                    outcome.exercised[name_wrap_edge(name)] += has_wrapped
            advance(1)
            if not outcome.failures:
                count = plan.search_count
                self._run_probes([generator.create_random_probe(rng) for _ in range(count)])
            advance(1)
            for name in TISSUE_SCENARIOS if plan.uses_tissue and not outcome.failures else ():
                trace = self._driver.run_builtin(name, plan.seed, TISSUE_DURATION_MS)
                self._record_trace(None, trace)
        return outcome

    def _run_probes(self, probes: Sequence[Probe]) -> None:
        restart_count = 0
        while probes and restart_count <= _MAX_RESTARTS:
            case = Case(tuple(probes[:_PROBES_PER_RUN]))
            played_count = len(self._run_case(case).anchors_ms)
            restart_count += played_count < len(case.probes)
            probes = probes[played_count:]

    def _run_case(self, case: Case) -> Trace:
        self._record_trace(case, trace := self._driver.run_case(case))
        return trace

    def _record_trace(self, case: Case | None, trace: Trace) -> None:
        """Add `trace` to the outcome, and shrink the violations that no failure explains yet."""
        outcome, symptoms = self._outcome, self._symptoms
        outcome.exercised.update(trace.report.exercised)
        outcome.probe_count += len(trace.anchors_ms) or 1
        outcome.simulated_ms += trace.end_ms
        outcome.max_error_ms = max(outcome.max_error_ms, trace.report.max_error_ms)
        for violation in trace.report.violations:
            outcome.violated.add(violation.rule)
            reported = {failure.violation.rule for failure in outcome.failures}
            is_known = violation.rule in reported or not symptoms.isdisjoint(violation.symptoms)
            if is_known or (_CLOCK_SYMPTOM in symptoms and case and case.clock_start_ms):
                continue
            shrinker = Shrinker(self._driver, Failure(case, trace, violation), self._anchor_ms)
            failure = shrinker.shrink_failure()
            shrunk_symptoms = failure.violation.symptoms
            if failure.case and failure.case.clock_start_ms:
                shrunk_symptoms = (_CLOCK_SYMPTOM,)
            is_consequence = failure.trace.report.violations[0].rule in reported - {Rule.OUTPUT}
            if not is_consequence and symptoms.isdisjoint(shrunk_symptoms):
                outcome.failures.append(failure)
            symptoms |= {violation.symptoms[0], shrunk_symptoms[0]}


def name_wrap_edge(wrap_name: str) -> str:
    """Return the name of the edge at `wrap_name`, a key of `CLOCK_WRAPS_MS`."""
    return f"clock wrap at {wrap_name}"


if __name__ == "__main__":
    # Results are pickled, so their classes must come from the module that the parent imports.
    with exit_on_error():
        pkgutil.resolve_name(f"{__spec__.name}:serve_parent")(Path(sys.argv[1]))
