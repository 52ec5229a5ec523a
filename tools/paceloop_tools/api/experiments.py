"""Experiments that consist of many runs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.api.arguments import (
    AnyController,
    AnyPath,
    AnyScenario,
    Values,
    normalize_arguments,
    resolve_controller,
    resolve_scenario,
    to_optional_path,
    validate_integer,
)
from paceloop_tools.api.run_result import warn_unless_passed

if TYPE_CHECKING:
    from paceloop_plant.scenario.schema import Scenario
    from paceloop_tools.experiments.comparison.runner import Comparison
    from paceloop_tools.experiments.demo import DemoResult
    from paceloop_tools.experiments.latency_sweep import LatencyResult
    from paceloop_tools.experiments.sweep.grid import Grid
    from paceloop_tools.experiments.thesis.results import ReproductionResult

Axes: TypeAlias = Mapping[str, Any] | None  # each value is a sequence or an array
FIRST_TEST_SEED = 101  # training and tuning never use these seeds


class SweepRows(list[dict[str, Any]]):
    """The rows of a sweep's table, with their worst `verdict` and the count of `resumed` rows."""

    verdict: str
    resumed: int


@normalize_arguments
def sweep(
    scenario: AnyScenario,
    controllers: Iterable[AnyController] = ("none",),
    seconds: float = 10.0,
    *,
    out: AnyPath,
    settings: Values = None,
    vary: Axes = None,
    params: Axes = None,
    seeds: Iterable[int] = (0,),
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
) -> SweepRows:
    """Score every combination in lockstep, write the Parquet or CSV file `out`, return its rows.

    `vary` has the values of dotted scenario keys, and `params` those of controller parameters.
    Each row has a `verdict`, and any but "passed" issues a `VerdictWarning`; the row of a run that
    raised also has an `error`. The same call resumes an interrupted sweep.
    """
    from paceloop_tools.experiments.sweep.runner import run_sweep

    loaded = resolve_scenario(scenario, settings)
    grid = _build_grid(loaded, controllers, seeds, seconds, vary, params)
    result = run_sweep(grid, Path(out), force, workers, scheduler)
    rows = SweepRows(result.rows)
    rows.verdict, rows.resumed = result.verdict, result.resumed
    count = sum(row["verdict"] == rows.verdict for row in rows)
    warn_unless_passed(rows.verdict, f"{count} of {len(rows)} rows of {out}; see verdict_reasons")
    return rows


@normalize_arguments
def compare(
    scenario: AnyScenario,
    controllers: Iterable[AnyController],
    seconds: float = 10.0,
    *,
    out: AnyPath | None = None,
    settings: Values = None,
    params: Axes = None,
    seeds: Iterable[int] = range(FIRST_TEST_SEED, FIRST_TEST_SEED + 20),
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
) -> Comparison:
    """Return each controller's mean scores on the same `seeds`, with 95% confidence intervals.

    The table and a plot go to the directory `out`. `params` and the warning are as in `sweep`.
    """
    from paceloop_tools.experiments.comparison.runner import compare_controllers

    loaded = resolve_scenario(scenario, settings)
    grid = _build_grid(loaded, controllers, seeds, seconds, None, params)
    result = compare_controllers(grid, to_optional_path(out), force, workers, scheduler)
    names = ", ".join(name for name, failures in result["failures"].items() if failures)
    warn_unless_passed(result["verdict"], f"see the result's failures for {names}")
    return result


@normalize_arguments
def latency(
    scenario: AnyScenario,
    controller: AnyController,
    seconds: float = 10.0,
    *,
    params: Values = None,
    settings: Values = None,
    delays: Iterable[float] | None = None,
    seed: int = 0,
    workers: int | None = None,
) -> LatencyResult:
    """Run `controller` in lockstep with each of `delays`, in ms, added to the actuator delay.

    The result's `stops_at_ms` is the smallest delay at which control is lost, or None.
    A verdict other than "passed" issues a `VerdictWarning`.
    """
    from paceloop_tools.execution.request import RunRequest
    from paceloop_tools.experiments.latency_sweep import sweep_latency

    request = RunRequest(resolve_scenario(scenario, settings), seconds, seed)
    request.validate()
    result = sweep_latency(request, resolve_controller(controller, params), delays, workers)
    warn_unless_passed(result["verdict"], "see the reasons in the result's delays")
    return result


@normalize_arguments
def demo(
    *, out: AnyPath | None = None, seed: int = FIRST_TEST_SEED, force: bool = False
) -> DemoResult:
    """Train a network on `reentry`, and run it in real time beside two baselines.

    The shipped network then runs on `fibrillation-array`. The model, logs and figures go to the
    directory `out`. Unless both networks' runs pass and reach their goal, issue a `VerdictWarning`.
    """
    from paceloop_tools.experiments.demo import run_demo

    result = run_demo(to_optional_path(out), seed, force)
    warn_unless_passed(result["verdict"], "see the result's verdict_reasons")
    return result


@normalize_arguments
def reproduce(
    *,
    out: AnyPath | None = None,
    quick: bool = False,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
) -> ReproductionResult:
    """Measure the thesis's results, and write results.md, results.json and sizes.png in `out`.

    `quick` uses smaller reservoirs and less data. The same call resumes, unless `force` is set.
    """
    from paceloop_tools.experiments.thesis.runner import reproduce_thesis

    path = to_optional_path(out)
    return reproduce_thesis(
        path, quick=quick, seed=seed, workers=workers, scheduler=scheduler, force=force
    )


def _build_grid(
    scenario: Scenario,
    controllers: Iterable[AnyController],
    seeds: Iterable[int],
    seconds: float,
    vary: Axes,
    params: Axes,
) -> Grid:
    from paceloop_tools.experiments.sweep.grid import MAX_RUNS, Grid

    for name, values in (("controllers", controllers), ("seeds", seeds)):
        if isinstance(values, str) or not isinstance(values, Iterable):
            example = f"range({values})" if name == "seeds" else f"[{values!r}]"
            raise InputError(Parameter(name, repr(values)), f" must be a list, such as {example}")
    # One more than the limit, so that the grid rejects an infinite iterable.
    seed_list = [validate_integer("seed", seed) for seed in islice(seeds, MAX_RUNS + 1)]
    return Grid(scenario, list(controllers), seed_list, seconds, vary or {}, params or {})
