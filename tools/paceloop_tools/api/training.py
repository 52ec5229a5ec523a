"""Recording training data, training controllers and placing leads."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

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
    validate_choice,
)

if TYPE_CHECKING:
    from paceloop_controller.spec import ControllerSpec
    from paceloop_tools.training import results

_MAX_CHECK_RUNS = 1000
_MAX_FLASH_KB = 1_000_000


def _resolve_optional_controller(
    name: str, controller: AnyController | None, params: Values
) -> ControllerSpec | None:
    if controller is None and params:
        raise InputError(Parameter("params"), " needs ", Parameter(name))
    return None if controller is None else resolve_controller(controller, params)


def _validate_check_runs(count: int) -> None:
    if not isinstance(count, int) or not (count == 0 or 3 <= count <= _MAX_CHECK_RUNS):
        detail = f" must be 0, or an integer from 3 to {_MAX_CHECK_RUNS}"
        raise InputError(Parameter("check_runs", count), detail)


@normalize_arguments
def record(
    scenario: AnyScenario,
    seconds: float = 600.0,
    *,
    controller: AnyController | None = None,
    params: Values = None,
    noise: float = 0.0,
    settings: Values = None,
    out: AnyPath | None = None,
    runs: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
) -> results.RecordResult:
    """Record `runs` runs, `seconds` in total, in the directory `out`.

    The currents are those of `controller` with `params`, perturbed by `noise` (0 to 1), and random
    without one. The runs are made on `workers` processes, or on the Dask cluster at `scheduler`.
    """
    from paceloop_tools.training.inverse_model.data_collection import record_dataset

    loaded, path = resolve_scenario(scenario, settings), to_optional_path(out)
    return record_dataset(
        loaded,
        seconds,
        path,
        controller=_resolve_optional_controller("controller", controller, params),
        noise=noise,
        runs=runs,
        seed=seed,
        workers=workers,
        scheduler=scheduler,
        force=force,
    )


@normalize_arguments
def train(
    *runs: AnyPath,
    out: AnyPath,
    objective: str | None = None,
    design: str = "plain",
    params: Values = None,
    search: bool = False,
    scenario: AnyScenario | None = None,
    check_runs: int = 10,
    seed: int = 0,
    workers: int | None = None,
    force: bool = False,
) -> results.TrainResult:
    """Fit a network to `runs`, or directories of runs, and write the model file `out`.

    `objective` is `inverse` (the default) for logs of random currents, or `imitation` to copy the
    logged controller. `design` is a built-in design or `file.py:Class`. `params` are its
    hyper-parameters, including `squared` and `difference`; `search` optimises the others. The key
    `check` says whether the model works, in up to `check_runs` closed-loop runs of `scenario`,
    which is needed only for a user's plant.
    """
    _validate_check_runs(check_runs)
    if objective is not None:
        validate_choice("objective", objective, ("inverse", "imitation"))
        params = {**(params or {}), "objective": objective}
    from paceloop_tools.training.inverse_model.pipeline import train_from_logs

    return train_from_logs(
        [Path(run) for run in runs],
        Path(out),
        design=design,
        params=params,
        search=search,
        scenario=None if scenario is None else resolve_scenario(scenario, None),
        check_runs=check_runs,
        seed=seed,
        workers=workers,
        force=force,
    )


@normalize_arguments
def learn(
    scenario: AnyScenario,
    *,
    out: AnyPath,
    settings: Values = None,
    design: str | None = None,
    teacher: AnyController | None = None,
    params: Values = None,
    flash_kb: float | None = None,
    check_runs: int = 10,
    price: float | None = None,
    quick: bool = False,
    seed: int = 0,
    workers: int | None = None,
    force: bool = False,
) -> results.LearnResult:
    """Record, train and validate a controller for `scenario`, and write the model file `out`.

    The default `design` depends on the scenario. `price` is the cost of one unit of mean current,
    in units of the error. `quick` trains a smaller model on less data. With `teacher`, the model
    imitates that controller with `params`. The key `check` says whether the model works, in
    `check_runs` closed-loop runs. `flash_kb` limits the `flash_bytes` of the model's C export.
    """
    _validate_check_runs(check_runs)
    if flash_kb is not None and not 0 < flash_kb <= _MAX_FLASH_KB:
        detail = f" must be above 0 and at most {_MAX_FLASH_KB:,}"
        raise InputError(Parameter("flash_kb", flash_kb), detail)
    loaded, path = resolve_scenario(scenario, settings), Path(out)  # before the slow imports
    from paceloop_tools.devices.c_export.header import measure_flash_bytes
    from paceloop_tools.training.dispatch import train_controller

    result = train_controller(
        loaded,
        path,
        design=design,
        teacher=_resolve_optional_controller("teacher", teacher, params),
        flash_bytes=None if flash_kb is None else round(1000 * flash_kb),
        check_runs=check_runs,
        price=price,
        quick=quick,
        seed=seed,
        workers=workers,
        force=force,
    )
    if flash_kb is not None:
        result["flash_bytes"] = measure_flash_bytes(path)
    return result


@normalize_arguments
def place(
    scenario: AnyScenario,
    *,
    out: AnyPath,
    settings: Values = None,
    sensors: int | None = None,
    injectors: int | None = None,
    price: float | None = None,
    quick: bool = False,
    seed: int = 0,
    workers: int | None = None,
    force: bool = False,
) -> results.PlacementResult:
    """Optimise the lead positions of `scenario`, and write the scenario file `out`.

    `sensors` and `injectors` are lead counts, by default the scenario's. `price` and `quick` are as
    in `learn`.
    """
    loaded = resolve_scenario(scenario, settings)  # before the slow imports
    from paceloop_tools.training.sheet_policy.lead_placement import optimise_lead_positions

    return optimise_lead_positions(
        loaded,
        Path(out),
        sensors=sensors,
        injectors=injectors,
        quick=quick,
        price=price,
        seed=seed,
        workers=workers,
        force=force,
    )
