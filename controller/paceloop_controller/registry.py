"""The tables of controller sources, built-in controllers and model kinds.

Entries are import names, so that a process imports only the controller that it runs.
"""

import os
import pkgutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

from paceloop_controller.interface import Controller, ControllerFactory
from paceloop_controller.model_file import ModelFile, translate_model_errors
from paceloop_controller.pacemakers.settings import MODES
from paceloop_controller.spec import ControllerSpec
from paceloop_protocol.errors import InputError
from paceloop_protocol.leads import Leads

AnyController: TypeAlias = ControllerSpec | str | os.PathLike[str] | Callable[..., Controller]


class Source(NamedTuple):
    """One syntax for naming a controller."""

    syntax: str  # for help and error messages
    matches: Callable[[str], bool]
    spec_class: str  # the import name of a subclass of `ControllerSpec`


class Model(Protocol):
    """The content of a controller's model file."""

    @property
    def leads(self) -> Leads:
        """The leads that the model was trained for."""

    def create_controller(self, leads: Leads) -> Controller:
        """Return a controller for `leads`. Raise `InputError` if they do not match the model."""


BUILT_INS = {
    "none": "paceloop_controller.baselines.simple:NoPacing",
    "blind": "paceloop_controller.baselines.open_loop:load_tuned_controller",
    "esn": "paceloop_controller.shipped_networks:load_shipped_controller",
    "burst": "paceloop_controller.baselines.simple:create_burst_controller",
    "threshold": "paceloop_controller.baselines.simple:ThresholdPacing",
    **{mode: f"paceloop_controller.pacemakers.modes:{mode.title()}" for mode in MODES},
    "shock": "paceloop_controller.baselines.defibrillation:Shock",
    "periodic": "paceloop_controller.baselines.defibrillation:Periodic",
    "decelerating": "paceloop_controller.baselines.defibrillation:Decelerating",
    "minima": "paceloop_controller.baselines.defibrillation:Minima",
    "atp": "paceloop_controller.pacemakers.antitachycardia:Atp",
}
# Each class is a `Model` with the constructor `from_file(ModelFile)`.
_MODEL_KINDS = {
    "array": "paceloop_controller.network.array_model:ArrayModel",
    "blind": "paceloop_controller.baselines.open_loop:OpenLoopModel",
    "network": "paceloop_controller.network.model:NetworkModel",
}
_SOURCES = "paceloop_controller.sources"
# The first match wins.
SOURCES = (
    Source(", ".join(BUILT_INS), lambda name: name.lower() in BUILT_INS, f"{_SOURCES}:BuiltInSpec"),
    Source("exec:COMMAND", lambda name: name.startswith("exec:"), f"{_SOURCES}:ProgramSpec"),
    Source(
        "qemu:FILE.elf",
        lambda name: name.startswith("qemu:"),
        "paceloop_tools.devices.emulator.spec:QemuSpec",
    ),
    Source(
        "FILE.fmu",
        lambda name: name.lower().endswith(".fmu"),
        "paceloop_tools.devices.fmu.spec:FmuSpec",
    ),
    Source(
        "a model file",
        lambda name: not name.endswith(".py") and Path(name).is_file(),
        f"{_SOURCES}:ModelSpec",
    ),
    Source(
        "file.py:Class, module:Class",
        lambda name: ":" in name[1:] and name.rpartition(":")[2].isidentifier(),
        f"{_SOURCES}:ClassSpec",
    ),
)
CONTROLLER_SYNTAX = ", ".join(source.syntax for source in SOURCES)


def parse_controller(
    controller: AnyController, params: Mapping[str, Any] | None = None
) -> ControllerSpec:
    """Return the spec of `controller`: a name, a path, a class or function, or a spec.

    `params` is added to the parameters of a spec. No user code is imported. Raise `InputError`
    if no source matches, or if a program is given `params`.
    """
    spec: ControllerSpec
    params = dict(params or {})
    if isinstance(controller, ControllerSpec):
        spec = controller.with_params({**controller.params, **params})
    elif isinstance(controller, str | os.PathLike):
        name = os.fspath(controller)
        spec = pkgutil.resolve_name(_find_source(name).spec_class)(name, params)
    elif callable(controller):
        spec = pkgutil.resolve_name(f"{_SOURCES}:CallableSpec").from_callable(controller, params)
    else:
        raise InputError(f"pass the class {type(controller).__name__}, not an instance of it")
    if spec.is_program and spec.params:
        raise InputError(f"{spec}: give a program its settings in its own command")
    return spec


def load_controller(
    controller: AnyController, params: Mapping[str, Any] | None = None
) -> ControllerFactory:
    """Return `factory(leads)` for `controller` with `params`, to run in this process."""
    return parse_controller(controller, params).load()


def load_model(path: Path) -> Model:
    """Read the model file `path`. Raise `InputError` if it is invalid or not a controller."""
    file = ModelFile.load(path)
    with translate_model_errors(path):
        if file.kind not in _MODEL_KINDS:
            raise ValueError(f"kind = {file.kind!r} is not a controller")
        model: Model = pkgutil.resolve_name(_MODEL_KINDS[file.kind]).from_file(file)
    return model


def _find_source(name: str) -> Source:
    for source in SOURCES:
        if source.matches(name):
            return source
    if name.endswith(".py"):
        raise InputError(f"{name}: name the class too, as in {name}:Class")
    raise InputError(f"{name} is not a model file or another controller: {CONTROLLER_SYNTAX}")
