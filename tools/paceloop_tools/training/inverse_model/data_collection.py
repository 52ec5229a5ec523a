"""`record`: many short runs under random currents or a controller, each with its own seed."""

import math
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

import numpy as np

from paceloop_controller.spec import ControllerSpec
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.execution.in_process import run_in_process
from paceloop_tools.execution.job import RunJob, run_for_log
from paceloop_tools.execution.request import RunRequest
from paceloop_tools.infrastructure import output_files, outputs
from paceloop_tools.infrastructure.worker_pool import count_cores, map_jobs, open_worker_pool
from paceloop_tools.training.dataset import (
    EXCITATION_NAME,
    IMITATION_VALIDATION_FRACTION,
    count_training_runs,
)
from paceloop_tools.training.inverse_model.excitation import BLOCK_S, Excitation
from paceloop_tools.training.inverse_model.exploration import Exploration
from paceloop_tools.training.results import RecordingReport, RecordResult

MAX_RUNS = 10_000
_MAX_RUN_S = 150.0
_CONTROLLER_RUN_S = 10.0  # a controller does most of its work at the start of a run
_FRAME_BUDGET_BYTES = 2**17  # training reads only the sensors; a few frames suffice for viewing


def record_dataset(
    scenario: Scenario,
    seconds: float,
    out: Path | None,
    *,
    controller: ControllerSpec | None = None,
    noise: float = 0.0,
    runs: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
) -> RecordResult:
    """Record `runs` runs of `scenario`, `seconds` in total, into `out` or a new run directory.

    Raises `InputError` for an invalid length or `noise`, or an existing `out` without `force`.
    """
    if not 0 <= noise <= 1:
        raise InputError(Parameter("noise", noise), " should be from 0 to 1")
    if noise and not controller:
        raise InputError(Parameter("noise"), " needs ", Parameter("controller"))
    run_count = len(compute_run_lengths(scenario, seconds, runs, controller))
    out = out or outputs.create_run_directory("record")
    inputs = [*scenario.source_files, *(controller.find_files() if controller else ())]
    workers = limit_workers(min(workers or count_cores(), run_count), controller)
    with (
        outputs.stage_output_directory(out, force, output_files.RECORDING, inputs=inputs) as path,
        open_worker_pool(workers, scheduler) as pool,
    ):
        report = record_runs(
            scenario,
            seconds,
            path,
            seed=seed,
            pool=pool,
            runs=runs,
            controller=controller,
            exploration=Exploration(noise) if noise else None,
        )
    return {"out": str(out), **report}


def limit_workers(workers: int | None, controller: ControllerSpec | None) -> int | None:
    """Return `workers`, or 1 if `controller` is a device that serves one run at a time."""
    return 1 if controller and controller.is_exclusive else workers


def compute_run_lengths(
    scenario: Scenario,
    seconds: float,
    runs: int | None = None,
    controller: ControllerSpec | None = None,
) -> list[int]:
    """Return the tick count of each run, for `seconds` in total, independent of worker count.

    Raises `InputError` if `scenario` has no injectors or `runs` is out of range.
    """
    ticks = scenario.loop.count_ticks(seconds)
    if not scenario.count_leads()["injectors"]:
        raise InputError(f"{scenario.name}: leads.injectors is empty, so nothing can excite it")
    if runs is None and controller:
        runs = min(max(int(seconds / _CONTROLLER_RUN_S), 2), ticks, MAX_RUNS)
    elif runs is None:
        # Ten runs if each has a full block, so that a tenth can be held out; at least two.
        runs = max(math.ceil(seconds / _MAX_RUN_S), min(int(seconds / BLOCK_S), 10), 2)
        runs = min(runs, ticks)
    max_runs = min(ticks, MAX_RUNS)
    if not 1 <= runs <= max_runs:
        raise InputError(Parameter("runs", runs), f" should be at least 1 and at most {max_runs}")
    return [(ticks + index) // runs for index in range(runs)]


def record_runs(
    scenario: Scenario,
    seconds: float,
    directory: Path,
    *,
    seed: int,
    pool: Executor,
    runs: int | None = None,
    controller: ControllerSpec | None = None,
    exploration: Exploration | None = None,
) -> RecordingReport:
    """Write runs of `seconds` in total into `directory`, which all workers must share.

    Without `controller` the currents are random. The runs that imitation holds out get no noise
    from `exploration`, so that they show the controller's own score.
    """
    lengths = compute_run_lengths(scenario, seconds, runs, controller)
    children = np.random.SeedSequence(seed).spawn(len(lengths))
    requests = [
        RunRequest(
            scenario,
            ticks / scenario.loop.rate_hz,
            int(child.generate_state(1, np.uint64)[0] >> np.uint64(11)),  # exact in any JSON
            directory.resolve() / f"run-{index:04}",
            frame_budget_bytes=_FRAME_BUDGET_BYTES,
        )
        for index, (ticks, child) in enumerate(zip(lengths, children, strict=True))
    ]
    explored = count_training_runs(len(lengths), IMITATION_VALIDATION_FRACTION)
    if exploration and exploration.student:
        explored = len(lengths)
    jobs = [(run, exploration if index < explored else None) for index, run in enumerate(requests)]
    map_jobs(pool, partial(_record_run, controller), jobs, "recording")
    return {
        "scenario": scenario.name,
        "runs": len(lengths),
        "ticks": sum(lengths),
        "seconds": sum(lengths) / scenario.loop.rate_hz,
        "rate_hz": scenario.loop.rate_hz,
    }


def _record_run(
    controller: ControllerSpec | None, job: tuple[RunRequest, Exploration | None]
) -> None:
    request, exploration = job
    if not controller:
        run_in_process(request, partial(Excitation, seed=request.seed), EXCITATION_NAME)
    elif exploration:
        exploration.run(request, controller)
    else:
        run_for_log(RunJob(request, controller))
