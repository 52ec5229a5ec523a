"""Fitting, validation and hyper-parameter search of a design, for any objective."""

import time
import warnings
from collections.abc import Iterator
from concurrent.futures import Executor
from functools import partial

import numpy as np

from paceloop_controller.network.model import NetworkModel
from paceloop_controller.network.network import Block, Network
from paceloop_plant.scenario.toml_validation import validate_document
from paceloop_protocol.array_types import Ints
from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.infrastructure.progress import track_progress
from paceloop_tools.infrastructure.worker_pool import map_jobs
from paceloop_tools.training.dataset import Dataset
from paceloop_tools.training.designs import Design
from paceloop_tools.training.objectives import Objective
from paceloop_tools.training.regression import readouts
from paceloop_tools.training.regression.batches import Examples
from paceloop_tools.training.regression.ridge import NormalEquations, SingularError
from paceloop_tools.training.results import FitReport

_RIDGES = (1e-8, 1e-6, 1e-4, 1e-2, 1.0, 100.0)


def train(
    design: Design,
    data: Dataset,
    *,
    seed: int = 0,
    pool: Executor | None = None,
    quiet: bool = False,
) -> tuple[NetworkModel, FitReport]:
    """Fit `design` on the training split of `data`, and return the model and its report.

    `seed` selects the reservoirs, and `quiet` hides the progress display. Raises `InputError` if
    the runs do not suit the design or its objective.
    """
    design.create_task(data).check_data()
    training, validation = data.split_runs()
    started_s = time.perf_counter()
    network, equations = sum_equations(design, training, seed, pool, quiet)
    network = readouts.solve_readouts(network, equations, design.ridge)
    elapsed_s, nrmse = time.perf_counter() - started_s, None
    if validation.runs:
        runs = design.create_task(validation).iter_runs()
        [nrmse] = readouts.compute_validation_errors([network], runs, design.washout)
    else:
        warnings.warn("one run leaves none to validate on; give two or more", stacklevel=2)
    report = FitReport(
        validation_nrmse=nrmse,
        samples=equations[0].sample_count,
        training_runs=len(training.runs),
        validation_runs=[run.directory.name for run in validation.runs],
        seed=seed,
        parameters=design.model_dump(mode="json", exclude_none=True),
    )
    notes = {"design": type(design).__name__, **report}
    report["samples_per_second"] = report["samples"] / elapsed_s
    return design.create_task(training).build_model(network, notes), report


def sum_equations(
    design: Design, data: Dataset, seed: int, pool: Executor | None = None, quiet: bool = False
) -> tuple[Network, list[NormalEquations]]:
    """Return the untrained network of `design` and the normal equations of each block on `data`.

    With `pool`, each of several blocks is a separate job. Otherwise BLAS uses all cores.
    """
    task = design.create_task(data)
    task.check_data()
    network = design.build_network(data, seed)
    outputs = np.array_split(np.arange(task.output_count), len(network.blocks))
    if pool is None or len(outputs) == 1:
        runs = task.iter_runs() if quiet else _iter_runs_with_progress(task)
        return network, readouts.accumulate_equations(network, outputs, runs, design.washout)
    jobs = zip(network.blocks, outputs, strict=True)
    return network, map_jobs(pool, partial(_sum_block, task, design.washout), jobs, "training")


def _iter_runs_with_progress(task: Objective) -> Iterator[Examples]:
    with track_progress("training", len(task.data.runs)) as advance:
        for run in task.iter_runs():
            yield run
            advance(1)


def _sum_block(task: Objective, washout: int, job: tuple[Block, Ints]) -> NormalEquations:
    block, outputs = job
    return readouts.accumulate_equations(Network([block]), [outputs], task.iter_runs(), washout)[0]


def search_hyperparameters(
    design: Design, data: Dataset, *, seed: int = 0, pool: Executor | None = None
) -> tuple[Design, list[dict[str, float]]]:
    """Vary each unset field of `design` in turn, and return the best variant and every trial.

    The validation split of `data` is not read, so the final error is unbiased. Raises `InputError`
    with fewer than 3 runs.
    """
    if len(data.runs) < 3:
        detail = " needs 3 different runs or more, to train, tune and validate on"
        raise InputError(Parameter("search"), f"{detail}, and there are {len(data.runs)}")
    training, tuning = data.split_runs()[0].split_runs()
    ridges = (design.ridge,) if "ridge" in design.model_fields_set else _RIDGES
    free_keys = [key for key in design.searched if key not in design.model_fields_set]
    trials: list[tuple[float, Design]] = []

    def evaluate_candidate(candidate: Design) -> Design:
        # All ridge values share one pass over each split.
        network, equations = sum_equations(candidate, training, seed, pool)
        networks = {}
        for ridge in ridges:
            try:
                networks[ridge] = readouts.solve_readouts(network, equations, ridge)
            except SingularError:
                if ridge == max(ridges):
                    raise
        runs = candidate.create_task(tuning).iter_runs()
        errors = readouts.compute_validation_errors([*networks.values()], runs, candidate.washout)
        error, ridge = min(zip(errors, networks, strict=True))
        trials.append((error, candidate.model_copy(update={"ridge": ridge})))
        return min(trials, key=lambda trial: trial[0])[1]

    best = evaluate_candidate(design)
    for key in free_keys:
        start, factors = getattr(design, key), design.searched[key]
        for value in sorted({_scale_value(start, factor) for factor in factors} - {start}):
            values = best.model_dump() | {key: value}
            best = evaluate_candidate(validate_document(type(design), values, "search trial"))
    return best, [
        {key: getattr(variant, key) for key in (*free_keys, "ridge")} | {"tuning_nrmse": error}
        for error, variant in trials
    ]


def _scale_value(value: float, factor: float) -> float:
    return max(round(value * factor), 1) if isinstance(value, int) else round(value * factor, 12)
