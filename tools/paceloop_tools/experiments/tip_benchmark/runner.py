"""Run the experiments of the tip benchmark, and tabulate their scores."""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TypedDict

from paceloop_controller.tips.loader import load_finder
from paceloop_controller.tips.local.finder import LocalFinder
from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.experiments.tip_benchmark.protocols import (
    Experiment,
    FalseTipCounts,
    MethodScores,
    compare_methods,
)
from paceloop_tools.infrastructure.outputs import stage_output_file
from paceloop_tools.infrastructure.worker_pool import map_jobs, open_worker_pool
from paceloop_tools.tips.datasets.factory import open_source
from paceloop_tools.tips.training.local import Hyperparameters, train_local_finder

_NOISE_LEVELS = (0.0, 0.05, 0.1, 0.2, 0.3)
EXPERIMENTS = (
    Experiment("cgle", "cgle", noises=_NOISE_LEVELS),
    Experiment("bar", "bar", noises=_NOISE_LEVELS),
    Experiment("bar-jacobian", "bar", "jacobian", noises=_NOISE_LEVELS),
    Experiment("fhn", "fhn", noises=_NOISE_LEVELS),
    Experiment("two-tips", "cgle", scene="pair"),
    Experiment("chimera", "chimera"),
    Experiment("bar-breakup", "bar-breakup"),
    Experiment("cgle-turbulent", "cgle-turbulent"),
    Experiment("spiral", "spiral"),
)


class TipBenchmarkReport(TypedDict):
    """The scores per experiment, noise level and method, and the false tips per experiment."""

    scores: list[MethodScores]
    false_tips: list[FalseTipCounts]


def reproduce_tips(
    only: Sequence[str] | None = None,
    *,
    models: str | PathLike[str] | None = None,
    quick: bool = False,
    seed: int = 0,
    workers: int | None = None,
) -> TipBenchmarkReport:
    """Run the experiments named in `only`, or all, on `workers` processes.

    Local models are cached in the directory `models`, if given. `quick` uses less data. Raises
    InputError for an unknown experiment, or a cached model of another system.
    """
    models = Path(models) if models else None
    by_name = {experiment.name: experiment for experiment in EXPERIMENTS}
    for name in only or ():
        if name not in by_name:
            raise InputError(Parameter("only", name), f" is not one of {', '.join(by_name)}")
    experiments = [by_name[name] for name in dict.fromkeys(only or by_name)]
    with open_worker_pool(workers) as pool:
        finders = {
            name: _load_or_train_finder(experiment, models, quick, seed, pool)
            for name, experiment in {each.model_name: each for each in experiments}.items()
        }
        jobs = [(experiment, finders[experiment.model_name]) for experiment in experiments]
        results = map_jobs(pool, partial(compare_methods, quick, seed), jobs, "scoring")
    return {
        "scores": [row for rows, _ in results for row in rows],
        "false_tips": [counts for _, counts in results],
    }


def build_tables(report: TipBenchmarkReport) -> dict[str, tuple[list[str], list[list[object]]]]:
    """Return the column names and the rows of each table of `report`, by title."""
    columns = ["experiment", "noise", "method", "AC %", "worst AC %", "DE px", "F1", "F1, new runs"]
    rows: list[list[object]] = [
        [
            *(row["experiment"], row["noise"], row["method"]),
            *(f"{row['ac_percent']:.5f}", f"{row['worst_ac_percent']:.5f}"),
            *(row["de_px"], row["f1_same_run"], row["f1_new_runs"]),
        ]
        for row in report["scores"]
    ]
    counts = report["false_tips"]
    return {
        "The slides' protocol, then new runs": (columns, rows),
        "False tips on plane waves, target waves and rest": (
            list(counts[0]),
            [list(row.values()) for row in counts],
        ),
    }


def _load_or_train_finder(
    experiment: Experiment, models: Path | None, quick: bool, seed: int, pool: Executor
) -> LocalFinder:
    source = open_source(experiment.system, labeller=experiment.labeller)
    train = partial(train_local_finder, source, Hyperparameters.from_options(quick), seed, pool)
    if models is None:
        return train()
    path = models / f"{experiment.model_name}{'-quick' * quick}.npz"
    if not path.exists():
        with stage_output_file(path, force=False) as staged:
            train().to_file().save(staged)
    finder = load_finder(path)
    if not isinstance(finder, LocalFinder) or finder.system != source.name:
        raise InputError(
            f"{path} is not a local model of {source.name}; change ", Parameter("models")
        )
    return finder
