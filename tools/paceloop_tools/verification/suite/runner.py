"""Execution of a suite: in parallel, except for runs that depend on wall time or use a port."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, chdir
from pathlib import Path
from typing import Any, TypedDict

from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.analysis.metrics.verdict import Verdict, combine_verdicts
from paceloop_tools.infrastructure import outputs
from paceloop_tools.infrastructure.output_files import (
    SUITE_INDEX,
    create_suite_layout,
    list_written_files,
)
from paceloop_tools.infrastructure.progress import track_progress
from paceloop_tools.infrastructure.worker_pool import map_jobs, open_worker_pool
from paceloop_tools.verification.suite.baseline import list_baseline_runs
from paceloop_tools.verification.suite.case import (
    CaseResult,
    create_missing_result,
    execute_suite_run,
    format_title,
)
from paceloop_tools.verification.suite.junit import JunitCase, write_junit
from paceloop_tools.verification.suite.log_names import add_duplicate_suffixes
from paceloop_tools.verification.suite.schema import SuiteRun, build_suite_runs, load_suite


class SuiteReport(TypedDict):
    """The number of runs with each verdict, the worst verdict, and every run's result."""

    passed: int
    failed: int
    inconclusive: int
    verdict: str
    cases: list[CaseResult]


def run_suite(
    suite: Path,
    junit: Path | None = None,
    out: Path | None = None,
    workers: int | None = None,
    force: bool = False,
    baseline: Path | None = None,
) -> SuiteReport:
    """Run the suite file `suite` on `workers` processes.

    `junit` is a file for JUnit XML, and `out` a directory for the logs; `force` replaces both.
    `baseline` is an earlier `out`: a run that differs from it, or is on one side only, fails.
    Raise `InputError` before any run if the suite or an output is invalid.
    """
    if not suite.exists():
        raise InputError(f"{suite} does not exist")
    if out and junit and out.resolve() in junit.resolve().parents:
        paths = Parameter("junit", junit), " is inside ", Parameter("out", out)
        raise InputError(*paths, ", which holds only logs")
    baseline_names = list_baseline_runs(baseline, out) if baseline else []
    suite = suite.absolute()
    with chdir(suite.parent):  # the base of every path in the suite, including a program's
        runs = _make_log_names_unique(load_suite(suite))
        specs = {spec for run in runs for spec in run.job.list_controllers()}
        inputs = {suite}.union(*(spec.find_files() for spec in specs))
        inputs.update(*(run.job.request.scenario.source_files for run in runs))
    names = [run.log_name for run in runs]
    missing_results = []
    if baseline:
        runs = [run._replace(baseline=baseline.absolute() / run.log_name) for run in runs]
        missing_names = sorted(set(baseline_names) - set(names))
        missing_results = [create_missing_result(baseline / name) for name in missing_names]
        inputs.update(path.absolute() for path in list_written_files(baseline.resolve()))
    with ExitStack() as stack:
        if junit:
            junit_output = outputs.stage_output_file(junit, force, "junit", inputs=inputs)
            junit = stack.enter_context(junit_output)
        if out:
            runs = _assign_log_directories(runs, out.absolute())
            layout = create_suite_layout(names)
            stack.enter_context(outputs.open_directory(out, force, layout, inputs=inputs))
            (out / SUITE_INDEX).write_text("\n".join(names), "utf-8")
        with chdir(suite.parent):
            results = _execute_runs(runs, workers) + missing_results
        if junit:
            write_junit(suite.stem, list(map(_to_junit_case, results)), junit)
    statuses = [result["status"] for result in results]
    return SuiteReport(
        passed=statuses.count(Verdict.PASSED),
        failed=statuses.count(Verdict.FAILED),
        inconclusive=statuses.count(Verdict.INCONCLUSIVE),
        verdict=combine_verdicts(statuses).value,
        cases=results,
    )


def run_case(keys: Mapping[str, Any], source: str, directory: Path) -> list[CaseResult]:
    """Run the case with `keys` serially, with its logs in `directory`.

    Raise `InputError`, prefixed with `source`, if the case is invalid.
    """
    runs = _make_log_names_unique(build_suite_runs(keys, source))
    return list(map(execute_suite_run, _assign_log_directories(runs, directory)))


def _to_junit_case(result: CaseResult) -> JunitCase:
    details = result["reason"], result["wall_s"], json.dumps(result["summary"])
    return JunitCase(format_title(result), result["status"], *details)


def _execute_runs(runs: Sequence[SuiteRun], workers: int | None) -> list[CaseResult]:
    """Return the results in the order of `runs`. Those that must run alone execute last."""
    results: dict[int, CaseResult] = {}
    parallel = {index: run for index, run in enumerate(runs) if not _must_run_alone(run)}
    if len(parallel) > 1 and workers != 1:
        with open_worker_pool(workers) as pool:
            parallel_results = map_jobs(pool, execute_suite_run, parallel.values(), "testing")
        results = dict(zip(parallel, parallel_results, strict=True))
    with track_progress("testing one at a time", len(runs) - len(results)) as advance:
        for index, run in enumerate(runs):
            if index not in results:
                results[index] = execute_suite_run(run)
                advance(1)
    return [results[index] for index in range(len(runs))]


def _make_log_names_unique(runs: list[SuiteRun]) -> list[SuiteRun]:
    names = add_duplicate_suffixes(run.log_name for run in runs)
    return [run._replace(log_name=name) for run, name in zip(runs, names, strict=True)]


def _assign_log_directories(runs: list[SuiteRun], out: Path) -> list[SuiteRun]:
    return [run._replace(job=run.job.with_request(out=out / run.log_name)) for run in runs]


def _must_run_alone(run: SuiteRun) -> bool:
    return run.job.is_timed or any(spec.is_exclusive for spec in run.job.list_controllers())
