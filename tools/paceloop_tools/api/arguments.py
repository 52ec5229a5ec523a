"""The argument types that the API accepts, with their validation and conversion."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias, TypeVar

from paceloop_protocol.errors import InputError, Parameter

if TYPE_CHECKING:
    from paceloop_controller.interface import Controller
    from paceloop_controller.spec import ControllerSpec
    from paceloop_plant.scenario.schema import Scenario

AnyPath: TypeAlias = str | PathLike[str]
AnyScenario: TypeAlias = "Scenario | AnyPath | Mapping[str, Any]"
AnyController: TypeAlias = "AnyPath | Callable[..., Controller]"
Values: TypeAlias = Mapping[str, Any] | None

_P = ParamSpec("_P")
_T = TypeVar("_T")
_INTEGER_RANGES = {
    "seed": (0, 2**63 - 1),
    "priority": (1, 99),
    **dict.fromkeys(("workers", "runs", "warmup_ticks", "baud"), (1, 10**9)),
    **dict.fromkeys(("cpu", "plant_cpu", "controller_cpu"), (0, 10**6)),
}


def normalize_arguments(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Convert numpy scalar arguments to Python's, and check those named in `_INTEGER_RANGES`."""

    @wraps(function)
    def call_function(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        signature = inspect.signature(function)
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            parameter = signature.parameters[name]
            if value is parameter.default or parameter.kind == parameter.VAR_POSITIONAL:
                continue
            if name in _INTEGER_RANGES:
                bound.arguments[name] = validate_integer(name, value)
            elif getattr(value, "shape", None) == ():
                bound.arguments[name] = value.item()
        return function(*bound.args, **bound.kwargs)

    return call_function


def validate_integer(name: str, value: Any) -> int:
    """Return `value` as an int. Raise `InputError` if it is outside the range of `name`."""
    low, high = _INTEGER_RANGES[name]
    if not hasattr(value, "__index__") or not low <= value <= high:
        raise InputError(Parameter(name, repr(value)), f" must be an integer from {low} to {high}")
    return int(value)


def validate_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    """Raise `InputError` unless the `value` of the parameter `name` is one of `choices`."""
    if value not in choices:
        raise InputError(Parameter(name, repr(value)), f" must be one of {', '.join(choices)}")


def resolve_scenario(scenario: AnyScenario, settings: Values) -> Scenario:
    """Return `scenario` loaded, with the dotted keys of `settings` applied."""
    from paceloop_plant.scenario.loader import change_scenario, load_scenario
    from paceloop_plant.scenario.schema import Scenario

    if isinstance(scenario, Scenario):
        return change_scenario(scenario, settings) if settings else scenario
    source = scenario if isinstance(scenario, str | Mapping) else Path(scenario)
    return load_scenario(source, settings)


def resolve_controller(controller: AnyController, params: Values) -> ControllerSpec:
    """Return the spec of `controller`. One that is given by name gets a copy of `params`."""
    from paceloop_controller.registry import parse_controller
    from paceloop_protocol.runtime.parameters import deserialize_params, serialize_params

    if params and not callable(controller):
        params = deserialize_params(serialize_params(params))
    return parse_controller(controller, params)


def to_optional_path(path: AnyPath | None) -> Path | None:
    """Return `path` as a `Path`, or None."""
    return None if path is None else Path(path)
