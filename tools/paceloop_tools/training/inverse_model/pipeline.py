"""`train`, and the thesis's method for `learn`: record under random currents, fit, validate."""

import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any, cast

from threadpoolctl import threadpool_limits

from paceloop_plant.log.reader import RunLog
from paceloop_plant.rig import Rig
from paceloop_plant.scenario.loader import change_scenario
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.analysis.metrics.summary import summarise_run
from paceloop_tools.execution.request import RunRequest
from paceloop_tools.infrastructure.outputs import stage_output_file
from paceloop_tools.infrastructure.worker_pool import count_cores, open_worker_pool
from paceloop_tools.training import closed_loop_check
from paceloop_tools.training.dataset import IMITATION_VALIDATION_FRACTION, Dataset
from paceloop_tools.training.designs import Design, find_design_files, load_design, run_design_job
from paceloop_tools.training.imitation.fitting import train_imitation
from paceloop_tools.training.inverse_model.data_collection import record_runs
from paceloop_tools.training.inverse_model.trainer import search_hyperparameters, train
from paceloop_tools.training.objectives.teacher_answers import has_shadow_teacher
from paceloop_tools.training.results import ClosedLoopCheck, LearnResult, TrainResult

_TICKS, _QUICK_TICKS = 60_000, 15_000


def train_from_logs(
    runs: Sequence[Path],
    out: Path,
    *,
    design: str = "plain",
    params: Mapping[str, Any] | None = None,
    search: bool = False,
    scenario: Scenario | None = None,
    check_runs: int = 0,
    seed: int = 0,
    workers: int | None = None,
    force: bool = False,
) -> TrainResult:
    """Fit `design` to `runs` (runs or directories of runs), and write the model to `out`.

    `params` are fixed hyper-parameters, and `search` tunes the others. The model is checked in
    `check_runs` closed-loop runs of `scenario`, by default that of the logs. Raises `InputError`
    for an invalid design, unsuitable logs, or an existing `out` without `force`.
    """
    if not runs:
        raise InputError("train needs at least one run")
    cores = min(workers or count_cores(), count_cores())
    with stage_output_file(out, force, inputs=find_design_files(design)) as path:
        data = Dataset.open(runs)
        if scenario:
            data.leads.require_compatible(Rig(scenario, free_run=False).leads)
        job = partial(_fit_model, data, path, design, params, search, seed, cores)
        result: TrainResult = {**run_design_job(design, job), "model": str(out)}
    if check_runs:
        result["check"] = _check_model(out, data, result, scenario, check_runs, cores)
    return result


def _check_model(
    model: Path,
    data: Dataset,
    result: TrainResult,
    scenario: Scenario | None,
    run_count: int,
    cores: int,
) -> ClosedLoopCheck:
    """A log's controller is never run: the held-out logs give its score, on their own seeds."""
    logged = data.runs[-1].scenario
    if not scenario and logged.plant and not logged.plant.source:
        reason = "reading a log runs no code, so `scenario` must name the plant's scenario file"
        return closed_loop_check.skip_check(reason)
    requests, teacher = closed_loop_check.create_requests(scenario or logged, run_count), None
    if result["parameters"]["objective"] == "imitation":
        held_out = data.split_runs(IMITATION_VALIDATION_FRACTION)[1].runs
        logs = [log for log in held_out if _has_teacher_score(log)][:run_count]
        if len(logs) >= closed_loop_check.MIN_RUNS:
            requests = [_create_request(log, scenario) for log in logs]
            teacher = list(map(summarise_run, logs))
    elif cells := result["parameters"].get("sensors"):
        selected = change_scenario(scenario or logged, {"leads.sensors": cells})
        requests = closed_loop_check.create_requests(selected, run_count)
    with open_worker_pool(cores) as pool:
        return closed_loop_check.check_model(model, requests, pool, teacher)


def _has_teacher_score(log: RunLog) -> bool:
    return log.end["ending"] == "completed" and not has_shadow_teacher(log)


def _create_request(log: RunLog, scenario: Scenario | None) -> RunRequest:
    return RunRequest(scenario or log.scenario, log.end["ticks"] / log.leads.rate_hz, log.seed)


def train_inverse_model(
    scenario: Scenario,
    out: Path,
    *,
    design: str | None,
    quick: bool,
    seed: int,
    pool: Executor,
    flash_bytes: int | None = None,
) -> LearnResult:
    """Record `scenario`, fit `design`, and write the model to `out`.

    The default design is `plain` with delay_ticks = 1. `quick` records a quarter of the ticks.
    Raises `InputError`, before recording, if the scenario does not suit the design.
    """
    loaded = load_design(design) if design else load_design("plain", {"delay_ticks": 1})
    _check_scenario(scenario, loaded)
    seconds = (_QUICK_TICKS if quick else _TICKS) / scenario.loop.rate_hz
    with tempfile.TemporaryDirectory(prefix="paceloop-") as scratch:
        record_runs(scenario, seconds, Path(scratch), seed=seed, pool=pool)
        data = Dataset.open([Path(scratch)])
        loaded = loaded.limit_to_flash(loaded.create_task(data), seed, flash_bytes)
        model, report = train(loaded, data, seed=seed, pool=pool)
    model.to_file().save(out)
    result = {"design": design or "plain", "recorded_s": seconds, **report}
    del result["validation_runs"]  # they were temporary
    return cast(LearnResult, result)


def _fit_model(
    data: Dataset,
    path: Path,
    design: str,
    params: Mapping[str, Any] | None,
    search: bool,
    seed: int,
    cores: int,
) -> TrainResult:
    loaded = load_design(design, params)
    is_imitation = loaded.objective == "imitation"
    if search and is_imitation:
        raise InputError(Parameter("search"), " applies only to the inverse objective")
    with open_worker_pool(cores) as workers, threadpool_limits(cores):
        pool = workers if cores > 1 else None
        if search:
            loaded, trials = search_hyperparameters(loaded, data, seed=seed, pool=pool)
        fit = train_imitation if is_imitation else partial(train, pool=pool)
        model, report = fit(loaded, data, seed=seed)
    model.to_file().save(path)
    result = cast(TrainResult, {"model": str(path), "design": design, **report})
    if search:
        result["search"] = trials
    return result


def _check_scenario(scenario: Scenario, design: Design) -> None:
    tissue, sensor_count = scenario.tissue, scenario.count_leads()["sensors"]
    if scenario.goal != "rhythm":
        raise InputError(
            f"{scenario.name}: score.goal = {scenario.goal!r} gives this design no rhythm to follow"
        )
    if design.needs_sheet and not scenario.capabilities.has_tissue:
        message = f"{scenario.name}: this design needs a sheet of tissue; use "
        raise InputError(message, Parameter("design", "plain"))
    if tissue and sensor_count < (tissue.rows * tissue.cols if design.needs_every_cell else 1):
        raise InputError(
            f"{scenario.name}: leads.sensors has {sensor_count} sensors, too few for this design; "
            "train and run the model with ",
            Parameter("settings", "leads.sensors=all"),
        )
