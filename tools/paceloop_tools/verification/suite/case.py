"""Execution of one run of a case, with retries while it is inconclusive."""

import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, TypedDict

from paceloop_plant.log.reader import RunLog, is_run_directory
from paceloop_protocol.errors import PaceloopError
from paceloop_tools.analysis.metrics.registry import Cause, Summary
from paceloop_tools.analysis.metrics.verdict import (
    Verdict,
    create_reason,
    format_reasons,
    get_verdict,
)
from paceloop_tools.execution.job import run_job, run_job_or_fail
from paceloop_tools.verification.replay.log_messages import Difference
from paceloop_tools.verification.suite.baseline import compare_with_baseline
from paceloop_tools.verification.suite.schema import SuiteRun

MAX_ATTEMPTS = 3


class CaseResult(TypedDict):
    """The result of one run of a case."""

    name: str
    scenario: str
    controller: str
    seed: int
    status: Verdict
    reason: str  # empty if it passed
    wall_s: float
    summary: Summary  # empty if the run raised an error
    attempts: int
    log_name: str  # of its directory, among the logs and in a baseline
    first_difference: Difference | None  # from the baseline, whose value is `logged`


def format_title(result: CaseResult) -> str:
    """Return the name of the case of `result`, with its scenario, controller and seed."""
    return "{name} [{scenario}, {controller}, seed {seed}]".format_map(result)


def execute_suite_run(suite_run: SuiteRun) -> CaseResult:
    """Execute `suite_run`, up to `MAX_ATTEMPTS` times while inconclusive. An error fails it."""
    job, started_s = suite_run.job, time.monotonic()
    if suite_run.baseline and not job.request.out:
        with tempfile.TemporaryDirectory(prefix="paceloop-") as directory:
            job = job.with_request(out=Path(directory))
            result = execute_suite_run(suite_run._replace(job=job))
        result["summary"].pop("run", None)
        return result
    lockstep_job = replace(job.with_request(out=None), lockstep=True)
    run_lockstep = cache(lambda: run_job_or_fail(lockstep_job))
    for attempt in range(1, MAX_ATTEMPTS + 1):
        try:
            summary = run_job(job.with_request(force=attempt > 1))  # replaces the previous log
            reasons = suite_run.limits.evaluate_summary(summary, run_lockstep)
        except PaceloopError as error:
            summary, reasons = {}, [create_reason(Cause.RUN_ERROR, str(error))]
        if get_verdict(reasons) != Verdict.INCONCLUSIVE:
            break
    first_difference = None
    if suite_run.baseline and job.request.out and is_run_directory(job.request.out):
        try:
            first_difference, baseline_reasons = compare_with_baseline(job, suite_run.baseline)
        except PaceloopError as error:
            message = f"the comparison with the baseline failed: {error}"
            baseline_reasons = [create_reason(Cause.BASELINE, message)]
        reasons += baseline_reasons
    return CaseResult(
        name=suite_run.name,
        scenario=job.request.scenario.name,
        controller=job.controller.name,
        seed=job.request.seed,
        status=get_verdict(reasons),
        reason=format_reasons(reasons),
        wall_s=time.monotonic() - started_s,
        summary=summary,
        attempts=attempt,
        log_name=suite_run.log_name,
        first_difference=first_difference,
    )


def create_missing_result(baseline: Path) -> CaseResult:
    """Return the failure for the run `baseline`, which the suite no longer has."""
    header: dict[str, Any] = {"scenario": "", "controller": "", "seed": 0}
    with suppress(PaceloopError):
        header = RunLog(baseline).header
    return CaseResult(
        name=baseline.name,
        scenario=header["scenario"],
        controller=header["controller"],
        seed=header["seed"],
        status=Verdict.FAILED,
        reason="the baseline has this run, and the suite does not",
        wall_s=0.0,
        summary={},
        attempts=0,
        log_name=baseline.name,
        first_difference=None,
    )
