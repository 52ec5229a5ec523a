"""`reproduce`: each finished trial writes a file, so an interrupted reproduction resumes."""

import json
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path

from paceloop_controller.registry import parse_controller
from paceloop_plant.scenario.loader import load_scenario
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.execution.job import RunJob, run_job
from paceloop_tools.execution.request import RunRequest
from paceloop_tools.experiments.sweep.fingerprints import hash_paceloop
from paceloop_tools.experiments.thesis import tables
from paceloop_tools.experiments.thesis.plan import ThesisPlan, ThesisTrial
from paceloop_tools.experiments.thesis.results import ReproductionResult, Row
from paceloop_tools.infrastructure import outputs
from paceloop_tools.infrastructure.output_files import RECORDING, REPRODUCTION, TRAINING_LOGS
from paceloop_tools.infrastructure.worker_pool import map_jobs, open_worker_pool
from paceloop_tools.training.dataset import Dataset
from paceloop_tools.training.inverse_model.data_collection import record_runs
from paceloop_tools.training.inverse_model.trainer import train

_PLAN_FILE, _RECORDED_FILE = "plan.json", "recorded.json"
_SCORES = ("validation_nrmse", "closed_loop_nrmse", "uncontrolled_nrmse", "total_units", "cpu_s")


def reproduce_thesis(
    out: Path | None,
    *,
    quick: bool = False,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
) -> ReproductionResult:
    """Run the trials that `out` lacks, and write results.md, results.json and sizes.png there.

    `force` discards finished trials. Raises `InputError` if they have another `seed` or `quick`.
    """
    plan = ThesisPlan.create_quick(seed) if quick else ThesisPlan(seed)
    out = out or Path("runs", "reproduce-quick" if quick else "reproduce")
    with open_worker_pool(workers, scheduler) as pool, open_output_directory(plan, out, force):
        results = tables.collect_results(plan, run_trials(plan, out, pool))
        _write_text(out / "results.md", tables.format_markdown(results))
        _write_text(out / "results.json", json.dumps(results, indent=1))
        with outputs.stage_output_file(out / "sizes.png", force=True) as path:
            tables.draw_sizes(results, path)
    return {"out": str(out), "quick": quick, **results}


def run_trials(plan: ThesisPlan, directory: Path, pool: Executor) -> dict[ThesisTrial, Row]:
    """Return the scores of each trial of `plan`. Call it inside `open_output_directory`."""
    directory = directory.resolve()
    paths = {trial: _get_score_path(directory, trial) for trial in plan.list_trials()}
    pending = [trial for trial, path in paths.items() if not path.exists()]
    for trial in {trial.log_name: trial for trial in pending}.values():
        logs = directory / "logs" / trial.log_name
        if not (logs / _RECORDED_FILE).exists():
            outputs.remove_written_files(logs, RECORDING)  # from an interrupted recording
            scenario, seconds = trial.load_scenario(every_cell=True), plan.ticks / trial.rate_hz
            recorded = record_runs(scenario, seconds, logs, seed=plan.seed, pool=pool)
            _write_text(logs / _RECORDED_FILE, json.dumps(recorded))
    map_jobs(pool, partial(_run_trial, plan, directory), pending, "training")
    outputs.remove_written_files(directory, TRAINING_LOGS)  # 1 GB, reproducible from the seed
    return {trial: _read_scores(path) for trial, path in paths.items()}


@contextmanager
def open_output_directory(plan: ThesisPlan, directory: Path, force: bool) -> Iterator[None]:
    """Lock `directory`, and keep its finished trials unless `force` is set.

    Raises `InputError` if they belong to another `plan` or version.
    """
    plan_file = directory / _PLAN_FILE
    content = json.dumps(asdict(plan) | {"paceloop": hash_paceloop()})
    is_resumed = plan_file.exists() and not force
    with outputs.lock_directory(directory, force or is_resumed, REPRODUCTION):
        if not is_resumed:
            outputs.prepare_output_directory(directory, force, REPRODUCTION)
            _write_text(plan_file, content)
        elif plan_file.read_bytes() != content.encode():
            raise InputError(
                f"{directory} was started with another seed or quick setting, or another version "
                "of paceloop; use the same to resume, name another directory, or restart with ",
                Parameter("force", True),
            )
        yield


def _run_trial(plan: ThesisPlan, directory: Path, trial: ThesisTrial) -> None:
    started_s, design = time.process_time(), plan.create_design(trial)
    data = Dataset.open([directory / "logs" / trial.log_name])
    model, report = train(design, data, seed=plan.seed, quiet=True)
    model_file = directory / "logs" / f"{trial.name}.npz"
    model.to_file().save(model_file)
    scenario = trial.load_scenario(design.needs_every_cell)
    values = (
        report["validation_nrmse"],
        _measure_closed_loop_nrmse(plan, scenario, str(model_file)),
        _measure_uncontrolled_nrmse(plan, trial.plant, trial.rate_hz),
        sum(block.reservoir.units for block in model.network.blocks),
        time.process_time() - started_s,
    )
    model_file.unlink()
    scores = dict(zip(_SCORES, values, strict=True))
    _write_text(_get_score_path(directory, trial), json.dumps(scores))


@cache
def _measure_uncontrolled_nrmse(plan: ThesisPlan, plant: str, rate_hz: int) -> float:
    return _measure_closed_loop_nrmse(plan, load_scenario(plant, {"loop.rate_hz": rate_hz}), "none")


def _measure_closed_loop_nrmse(plan: ThesisPlan, scenario: Scenario, controller: str) -> float:
    """The training logs have random 53-bit seeds, so these small seeds are unseen."""
    spec, seeds = parse_controller(controller), range(1, plan.closed_loop_runs + 1)
    jobs = [RunJob(RunRequest(scenario, plan.closed_loop_s, seed), spec) for seed in seeds]
    return statistics.fmean(run_job(job)["nrmse"] for job in jobs)


def _get_score_path(directory: Path, trial: ThesisTrial) -> Path:
    return directory / "trials" / f"{trial.name}.json"


def _write_text(path: Path, text: str) -> None:
    with outputs.stage_output_file(path, force=True) as scratch:
        scratch.write_text(text)


def _read_scores(path: Path) -> dict[str, float]:
    try:
        stored = json.loads(path.read_bytes())
        return {key: stored[key] + 0 for key in _SCORES}
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged; delete it, and that trial runs again") from None
