"""The last step of `learn` and `train`: does the model control the plant?"""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from math import sqrt
from pathlib import Path
from statistics import fmean
from typing import Any

from paceloop_controller.registry import parse_controller
from paceloop_controller.spec import ControllerSpec
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.errors import InputError
from paceloop_tools.analysis.metrics.registry import Trait, list_metric_keys
from paceloop_tools.analysis.metrics.verdict import Verdict, get_reasons_with_hazards
from paceloop_tools.execution.job import RunJob, run_job_or_fail
from paceloop_tools.execution.request import RunRequest
from paceloop_tools.infrastructure.worker_pool import map_jobs
from paceloop_tools.training.results import ClosedLoopCheck
from paceloop_tools.training.seeds import CHECK_SEEDS

Summaries = Sequence[Mapping[str, Any]]
Scores = dict[str, float]

MIN_RUNS = 3
MIN_SUCCESS_RATE = 0.8
TEACHER_TOLERANCE = 0.1
_CHECK_S = 10.0
_GOAL_KEYS = list_metric_keys(Trait.GOAL)
_ERROR_KEYS = list_metric_keys(Trait.ERROR)
_COST_KEYS = ("mean_current", "t_wave_paces")
_MAX_ERROR_RATIO = {"nrmse": 0.5, "longest_pause_ms": 0.9}  # to the error without control
_UNRELATED_NRMSE = sqrt(2)  # of a signal like the reference, at a random phase
_NRMSE_RESOLUTION = 0.01


def create_requests(scenario: Scenario, run_count: int) -> list[RunRequest]:
    """Return `run_count` runs on seeds that no training uses, each long enough for every fault."""
    seconds = max([_CHECK_S, *(fault.start_ms // 1000 + 2 for fault in scenario.fault)])
    return [RunRequest(scenario, seconds, seed) for seed in CHECK_SEEDS[:run_count]]


def skip_check(reason: str) -> ClosedLoopCheck:
    """Return the result of a check that could not run because of `reason`."""
    message = f"It is not known whether the model works: {reason}."
    return ClosedLoopCheck(works=False, verdict=Verdict.INCONCLUSIVE.value, message=message)


def check_model(
    model: Path,
    requests: Sequence[RunRequest],
    pool: Executor,
    teacher: ControllerSpec | Summaries | None = None,
) -> ClosedLoopCheck:
    """Run the file `model` and `none` on each of `requests`, and judge the model.

    `teacher` is a controller to run too, or its summaries on `requests`.
    """
    if len(requests) < MIN_RUNS:
        return skip_check(f"the check needs {MIN_RUNS} runs or more, and has {len(requests)}")
    specs = {"model": parse_controller(model), "none": parse_controller("none")}
    if isinstance(teacher, ControllerSpec):
        specs["teacher"], teacher = teacher, None
    jobs = [RunJob(request, spec) for spec in specs.values() for request in requests]
    try:
        summaries, count = map_jobs(pool, run_job_or_fail, jobs, "checking"), len(requests)
    except InputError as error:  # the model file is written, and is worth keeping
        return skip_check(str(error))
    runs: dict[str, Summaries] = {n: summaries[i * count :][:count] for i, n in enumerate(specs)}
    runs |= {"teacher": teacher} if teacher else {}
    check = evaluate_runs(runs, requests[0].scenario.score.demand)
    return {**check, "seeds": [request.seed for request in requests]}


def evaluate_runs(runs: Mapping[str, Summaries], is_demand: bool = False) -> ClosedLoopCheck:
    """Return the verdict on `runs` of `model`, `none` and optionally `teacher`, paired by seed.

    With `is_demand`, a low error without `restored` does not count.
    """
    scores = {
        name: _compute_mean_scores(summaries, runs["none"]) for name, summaries in runs.items()
    }
    if failures := list(filter(None, map(get_reasons_with_hazards, runs["model"]))):
        reason = f"{len(failures)} of {len(runs['model'])} runs failed: {failures[0][0]['message']}"
        verdict = Verdict.FAILED
    else:
        verdict, reason = _evaluate_scores(scores, is_demand)
    if verdict == Verdict.INCONCLUSIVE:
        return {**skip_check(reason), "scores": scores}
    works = verdict == Verdict.PASSED
    message = f"The model {'works' if works else 'does not work'}: {reason}."
    return ClosedLoopCheck(works=works, verdict=verdict.value, message=message, scores=scores)


def _compute_mean_scores(summaries: Summaries, uncontrolled: Summaries) -> Scores:
    """Return mean scores. A goal counts only if induced, and a failed run reaches none."""
    scores = {}
    for key in _GOAL_KEYS:
        pairs = zip(summaries, uncontrolled, strict=True)
        if induced := [run for run, same in pairs if key in same and same.get("induced", True)]:
            scores[key] = fmean(bool(r.get(key) and not r["verdict_reasons"]) for r in induced)
    for key in (*_ERROR_KEYS, *_COST_KEYS):
        if all(key in summary for summary in summaries):
            scores[key] = fmean(summary[key] for summary in summaries)
    return scores


def _evaluate_scores(scores: Mapping[str, Scores], is_demand: bool) -> tuple[Verdict, str]:
    model, none, teacher = scores["model"], scores["none"], scores.get("teacher", {})
    if (paces := model.get("t_wave_paces", 0)) > teacher.get("t_wave_paces", 0):
        return Verdict.FAILED, f"it paces on a T wave, {paces:.3g} times a run"
    keys = [key for key in (*_GOAL_KEYS, *_ERROR_KEYS) if key in model and key in none]
    if "terminated" in keys:
        keys = ["terminated"]
    elif "restored" in keys and (
        is_demand or max(teacher.get("restored", 0), model["restored"]) >= 0.5
    ):
        keys = ["restored"]
    else:  # with premature beats, for example, no controller keeps the rhythm regular
        keys = [key for key in keys if key in _ERROR_KEYS]
    if not keys:
        return Verdict.INCONCLUSIVE, "the scenario has no goal to score, or no arrhythmia began"
    key, is_rate = keys[0], keys[0] in _GOAL_KEYS
    value, baseline, expected = model[key], none[key], teacher.get(key)
    spec = ".0%" if is_rate else ".4g"
    figures = f"{key} is {value:{spec}}, against {baseline:{spec}} without control"
    figures += "" if expected is None else f" and {expected:{spec}} for the teacher"
    if is_rate:
        limit = MIN_SUCCESS_RATE if expected is None else (1 - TEACHER_TOLERANCE) * expected
        limit = max(limit, 0.5)
        if value < limit - 1e-9:
            return Verdict.FAILED, f"{figures}; it needs {limit:.0%}"
        if value - baseline < 0.25:
            return Verdict.INCONCLUSIVE, f"{figures}, so these runs hardly need control"
        return Verdict.PASSED, figures
    limit = _MAX_ERROR_RATIO[key] * (
        min(baseline, _UNRELATED_NRMSE) if key == "nrmse" else baseline
    )
    if expected is not None:
        allowed = (1 + TEACHER_TOLERANCE) * expected + _NRMSE_RESOLUTION
        if limit < value <= allowed and key != "nrmse":
            return Verdict.INCONCLUSIVE, f"{figures}, so these runs hardly need control"
        limit = min(limit, allowed)
    if value > limit:
        return Verdict.FAILED, f"{figures}; it needs {limit:.4g} or less"
    return Verdict.PASSED, figures
