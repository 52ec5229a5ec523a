"""Runs every controller of a grid on every seed, and estimates the mean of each score."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NotRequired, TypeAlias, TypedDict

from paceloop_protocol.errors import InputError, Parameter
from paceloop_protocol.runtime.parameters import format_assignments
from paceloop_tools.analysis.metrics.registry import Trait, list_metric_keys
from paceloop_tools.analysis.metrics.verdict import combine_verdicts, get_reasons_with_hazards
from paceloop_tools.execution.job import RunJob, run_job_or_fail
from paceloop_tools.experiments.comparison.confidence_intervals import (
    Estimate,
    estimate_mean,
    estimate_paired_proportion,
)
from paceloop_tools.experiments.sweep.grid import Grid
from paceloop_tools.infrastructure import output_files, outputs
from paceloop_tools.infrastructure.worker_pool import map_jobs, open_worker_pool
from paceloop_tools.training.seeds import TRAINING_SEEDS, VALIDATION_SEEDS

Summaries: TypeAlias = Sequence[Mapping[str, Any]]  # one per seed
Estimates: TypeAlias = dict[str, Estimate]  # by summary key

_GOAL_KEYS = list_metric_keys(Trait.GOAL)
PROPORTION_KEYS = (*_GOAL_KEYS, "failed", "induced")
_METADATA_KEYS = list_metric_keys(Trait.METADATA)


class Comparison(TypedDict):
    """The result of `compare`. `failures`, `controllers` and `differences` are by controller."""

    scenario: NotRequired[str]
    seconds: NotRequired[float]
    seeds: NotRequired[list[int]]
    verdict: str
    failures: dict[str, list[dict[str, Any]]]  # `cause`, `runs`, and the first `seed` and `message`
    controllers: dict[str, Estimates]
    baseline: str
    differences: dict[str, Estimates]  # paired by seed, minus the baseline
    out: NotRequired[str]


def compare_controllers(
    grid: Grid, out: Path | None, force: bool, workers: int | None, scheduler: str | None
) -> Comparison:
    """Run `grid`, and write `comparison.json` and `comparison.png` into the directory `out`.

    `workers` and `scheduler` select the worker pool. Raises InputError if training uses one of
    the seeds, or if `out` is not empty and `force` is false.
    """
    from paceloop_tools.experiments.comparison.plot import plot_comparison

    points, seed_count = grid.list_points(), len(grid.seeds)
    for seed in grid.seeds:
        if seed in TRAINING_SEEDS or seed in VALIDATION_SEEDS:
            detail = f": `learn` trains or validates on seed {seed}; use other seeds"
            raise InputError(Parameter("seed"), detail)
    groups = points[::seed_count]  # the seed varies fastest
    names = [
        " ".join([point.labels["controller"], *format_assignments(point.controller.params)])
        for point in groups
    ]
    baselines = (
        name for name, point in zip(names, groups, strict=True) if point.controller.is_baseline
    )
    inputs = [*grid.scenario.source_files, *(f for p in groups for f in p.controller_files)]
    stage = partial(
        outputs.stage_output_directory, force=force, layout=output_files.COMPARISON, inputs=inputs
    )
    with ExitStack() as stack:
        directory = stack.enter_context(stage(out)) if out else None
        with open_worker_pool(workers, scheduler) as pool:
            jobs = [RunJob(point.request, point.controller) for point in points]
            summaries = map_jobs(pool, run_job_or_fail, jobs, "comparing")
        runs = {name: summaries[i * seed_count :][:seed_count] for i, name in enumerate(names)}
        result: Comparison = {
            "scenario": grid.scenario.name,
            "seconds": grid.seconds,
            "seeds": list(grid.seeds),
            **compare_runs(runs, next(baselines, None)),
        }
        out = out or outputs.create_run_directory("compare")
        directory = directory or stack.enter_context(stage(out))
        (directory / "comparison.json").write_text(json.dumps({**result, "runs": runs}, indent=1))
        current_unit = "µA/cm²" if grid.scenario.capabilities.has_tissue else ""
        plot_comparison(result, _mark_failures(runs), current_unit, directory / "comparison.png")
    return {**result, "out": str(out)}


def compare_runs(runs: Mapping[str, Summaries], baseline: str | None = None) -> Comparison:
    """Compare the summaries `runs` of each controller with `baseline`, by default the first."""
    baseline = baseline or next(iter(runs))
    scored = _mark_failures(runs)
    return {
        "verdict": combine_verdicts(run["verdict"] for own in runs.values() for run in own).value,
        "failures": {name: _list_failures(summaries) for name, summaries in runs.items()},
        "controllers": {name: estimate_scores(summaries) for name, summaries in scored.items()},
        "baseline": baseline,
        "differences": {
            name: estimate_differences(summaries, scored[baseline])
            for name, summaries in scored.items()
            if name != baseline
        },
    }


def _mark_failures(runs: Mapping[str, Summaries]) -> dict[str, Summaries]:
    by_seed = list(zip(*runs.values(), strict=True))
    return {name: list(map(_mark_failure, runs[name], by_seed)) for name in runs}


def _mark_failure(summary: Mapping[str, Any], same_seed: Summaries) -> dict[str, Any]:
    """Add `failed`. A failed run reaches no goal, even if it crashed before it had a score."""
    if not get_reasons_with_hazards(summary):
        return {**summary, "failed": False}
    sources = [summary] if summary["completed"] else same_seed
    goals = {key: False for key in _GOAL_KEYS if any(key in source for source in sources)}
    induced = {"induced": source["induced"] for source in sources if "induced" in source}  # noqa: B035
    scores = {
        key: value for key, value in summary.items() if key.removesuffix("_ms") not in _GOAL_KEYS
    }
    return scores | goals | induced | {"failed": True}


def _list_failures(summaries: Summaries) -> list[dict[str, Any]]:
    """Return, for each cause, the number of runs that had it, and the first of them."""
    counts, first = Counter[str](), dict[str, dict[str, Any]]()
    for summary in summaries:
        reasons = get_reasons_with_hazards(summary)
        counts.update({reason["cause"] for reason in reasons})
        for reason in reasons:
            first.setdefault(
                reason["cause"], {"seed": summary["seed"], "message": reason["message"]}
            )
    return [{"cause": cause, "runs": counts[cause]} | first[cause] for cause in first]


def estimate_scores(summaries: Summaries) -> Estimates:
    """Return the mean of each numeric score, over those `summaries` that have it."""
    values: dict[str, list[float]] = {}
    for summary in summaries:
        for key, value in _select_scores(summary).items():
            values.setdefault(key, []).append(value)
    return {key: estimate_mean(samples) for key, samples in values.items()}


def estimate_differences(summaries: Summaries, baseline: Summaries) -> Estimates:
    """Return the mean of each score in `summaries` minus `baseline`, paired by seed."""
    values: dict[str, list[Any]] = {}
    for summary, baseline_summary in zip(summaries, baseline, strict=True):
        baseline_scores = _select_scores(baseline_summary)
        for key, value in _select_scores(summary).items():
            if key in baseline_scores and key != "induced":
                values.setdefault(key, []).append(value - baseline_scores[key])
    return {
        key: (estimate_paired_proportion if key in PROPORTION_KEYS else estimate_mean)(differences)
        for key, differences in values.items()
    }


def _select_scores(summary: Mapping[str, Any]) -> dict[str, float]:
    """Return the numbers and booleans. A run without an arrhythmia counts towards no goal."""
    is_induced = summary.get("induced", True)
    return {
        key: value
        for key, value in summary.items()
        if isinstance(value, int | float) and key not in _METADATA_KEYS
        if is_induced or key.removesuffix("_ms") not in _GOAL_KEYS
    }
