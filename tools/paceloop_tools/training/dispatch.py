"""`learn`: selection of the training pipeline for a scenario."""

import time
from functools import partial
from pathlib import Path
from typing import Any

from paceloop_controller.registry import parse_controller
from paceloop_controller.spec import ControllerSpec
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.infrastructure.outputs import stage_output_file
from paceloop_tools.infrastructure.worker_pool import open_worker_pool
from paceloop_tools.training.array_policy.pipeline import ArrayTrainer, is_supported
from paceloop_tools.training.closed_loop_check import check_model, create_requests
from paceloop_tools.training.demand_policy.pipeline import train_demand_policy
from paceloop_tools.training.designs import DESIGNS, find_design_files, load_design, run_design_job
from paceloop_tools.training.inverse_model.data_collection import limit_workers
from paceloop_tools.training.inverse_model.pipeline import train_inverse_model
from paceloop_tools.training.inverse_model.teacher_rounds import train_from_teacher
from paceloop_tools.training.results import LearnResult
from paceloop_tools.training.sheet_policy.pipeline import PolicyTrainer
from paceloop_tools.training.sheet_policy.rollouts import RolloutTask

PACING_DESIGNS = ("pacer", "linear", "blind")


def train_controller(
    scenario: Scenario,
    out: Path,
    *,
    design: str | None = None,
    teacher: ControllerSpec | None = None,
    flash_bytes: int | None = None,
    check_runs: int = 0,
    quick: bool = False,
    price: float | None = None,
    seed: int = 0,
    workers: int | None = None,
    force: bool = False,
) -> LearnResult:
    """Record, train and validate a controller for `scenario`, and write its model to `out`.

    `price` (0 to 1) is the cost of a unit of mean current. With `teacher` the model imitates that
    controller. `flash_bytes` limits its C export. It is then checked in `check_runs` closed-loop
    runs. Raises `InputError` if `design` is unknown or does not suit the scenario, or if `out`
    exists and `force` is not set.
    """
    started_s, task = time.monotonic(), RolloutTask.from_price(scenario, price)
    if design and ":" not in design:
        if design.lower() not in (known := (*PACING_DESIGNS, *DESIGNS)):
            detail = f" is none of {', '.join(known)}, nor file.py:Class"
            raise InputError(Parameter("design", design), detail)
        design = design.lower()
    if price is not None and (teacher or _has_array_policy(scenario, design)):
        raise InputError(Parameter("price"), " does not apply: this model imitates a teacher")
    if flash_bytes is not None and design in ("linear", "blind"):
        raise InputError(
            Parameter("flash_kb"), " needs a reservoir, not ", Parameter("design", design)
        )
    inputs = [*scenario.source_files, *find_design_files(design)]
    inputs += teacher.find_files() if teacher else ()
    workers = limit_workers(workers, teacher)
    with stage_output_file(out, force, inputs=inputs) as path:
        job = partial(_run_pipeline, task, path, design, teacher, quick, seed, workers, flash_bytes)
        result = run_design_job(design, job)
    if check_runs:
        if not teacher and scenario.capabilities.has_chambers and "teacher" in result:
            teacher = parse_controller(result["teacher"])
        with open_worker_pool(workers) as pool:
            result["check"] = check_model(out, create_requests(scenario, check_runs), pool, teacher)
    wall_s = time.monotonic() - started_s
    return {"model": str(out), "scenario": scenario.name, **result, "wall_s": wall_s}


def _run_pipeline(
    task: RolloutTask,
    path: Path,
    design: str | None,
    teacher: ControllerSpec | None,
    quick: bool,
    seed: int,
    workers: int | None,
    flash_bytes: int | None,
) -> LearnResult:
    scenario = task.scenario
    with open_worker_pool(workers) as pool:
        options: dict[str, Any] = {"pool": pool, "seed": seed, "quick": quick}
        options["flash_bytes"] = flash_bytes
        if teacher:
            loaded = load_design(design or "plain", {"objective": "imitation"})
            return train_from_teacher(scenario, path, teacher, loaded, **options)
        if scenario.capabilities.has_chambers:
            return train_demand_policy(scenario, path, design=design, **options)
        if _has_array_policy(scenario, design):
            return ArrayTrainer(scenario, **options).write_model(design or "pacer", path)
        if design in PACING_DESIGNS or (design is None and scenario.capabilities.has_tissue):
            return PolicyTrainer(task, **options).write_model(design or "pacer", path)
        return train_inverse_model(scenario, path, design=design, **options)


def _has_array_policy(scenario: Scenario, design: str | None) -> bool:
    return design in (None, "pacer", "linear") and is_supported(scenario)
