"""A controller and its parameters, parsed once. `registry.parse_controller` creates one."""

import difflib
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from paceloop_controller.interface import ControllerFactory
from paceloop_protocol.errors import InputError, Parameter
from paceloop_protocol.leads import Leads
from paceloop_protocol.runtime.parameters import convert_scalars

_NUMERIC = (bool, int, float)


class ParameterSpec(NamedTuple):
    """The keyword parameters of `factory(leads, **params)`."""

    defaults: dict[str, float | None]  # None unless the default is a number or a boolean
    accepts_any: bool = False
    is_built_in: bool = False
    source_files: Sequence[str] = ()  # of the modules that importing a user's class loaded

    @classmethod
    def from_factory(cls, factory: Callable[..., Any]) -> Self:
        """Read the signature of `factory`."""
        declared = list(inspect.signature(factory).parameters.values())[1:]
        defaults = {
            parameter.name: parameter.default if type(parameter.default) in _NUMERIC else None
            for parameter in declared
        }
        accepts_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared)
        module = getattr(getattr(factory, "func", factory), "__module__", None) or ""
        return cls(defaults, accepts_any, module.startswith("paceloop_controller."))

    def has_parameter(self, key: str) -> bool:
        """Return whether the factory accepts the keyword `key`."""
        return self.accepts_any or key in self.defaults

    def validate_params(self, name: str, params: Mapping[str, Any]) -> None:
        """Raise `InputError` for an unknown key, or a scalar of another type than its default.

        A built-in controller also refuses any other type, nan, and inf unless that is the default.
        `name` is the controller's name, for the message.
        """
        for key, value in convert_scalars(dict(params)).items():
            if reason := self._get_rejection_reason(key, value):
                raise InputError(Parameter("params", f"{key}={value}"), f": {name} {reason}")

    def _get_rejection_reason(self, key: str, value: Any) -> str | None:
        if not self.has_parameter(key):
            matches, keys = difflib.get_close_matches(key, self.defaults, 1), list(self.defaults)
            hint = f"did you mean {matches[0]}?" if matches else f"it has {keys or 'none'}"
            return f"has no such parameter; {hint}"
        default = self.defaults.get(key)
        if default is None or not (self.is_built_in or type(value) in (str, *_NUMERIC)):
            return None
        if type(default) is bool:
            return None if type(value) is bool else "needs true or false"
        if type(value) not in (int, float):
            return "needs a number"
        if self.is_built_in and value != default and not abs(value) <= sys.float_info.max:
            return "needs a number that is finite"
        return None


@dataclass(frozen=True, eq=False)
class ControllerSpec:
    """A picklable description of a controller. Each source of controllers is a subclass.

    A subclass overrides `load_factory` if it runs inside a Python process, or sets `is_program`
    and overrides `build_command` if it is a program that speaks the wire protocol itself.
    """

    name: str  # the text that `parse_controller` accepts
    params: Mapping[str, Any] = field(default_factory=dict)

    is_program: ClassVar[bool] = False
    runs_user_code: ClassVar[bool] = False  # `load` imports code that can crash, hang or print

    def __str__(self) -> str:
        return self.name

    @property
    def is_baseline(self) -> bool:
        """Whether this is the tuned open-loop baseline that comparisons refer to."""
        return False

    @property
    def is_exclusive(self) -> bool:
        """Whether it uses a port, so that two runs of it must not overlap."""
        return False

    def needs_process(self, isolated: bool = True) -> bool:
        """Return whether it needs a process of its own. With `isolated`, user code does."""
        return self.is_program or (isolated and self.runs_user_code)

    def load(self) -> ControllerFactory:
        """Return `factory(leads)`, with `params` bound. Raise `InputError` if either is invalid."""
        factory = self.load_factory()
        ParameterSpec.from_factory(factory).validate_params(self.name, self.params)
        return partial(factory, **convert_scalars(dict(self.params)))

    def load_factory(self) -> Any:
        """Return `factory(leads, **params)`. Raise `InputError` for a program."""
        raise InputError(f"{self} is a program of its own, and cannot run inside this process")

    def load_leads(self) -> Leads | None:
        """Return the leads that the controller was trained for, or None if it declares none."""
        return None

    def build_command(self) -> list[str]:
        """Return the argument vector of a program. It reads the endpoint from its environment."""
        raise NotImplementedError

    def get_process_name(self) -> str:
        """Return the name that another process parses. Raise `InputError` if it has none."""
        return self.name

    def find_files(self) -> list[Path]:
        """Return the absolute paths of the existing files that `name` refers to."""
        return []

    def find_dependencies(self) -> set[Path]:
        """Return the files whose content is the controller's fingerprint.

        These are `find_files()` and the programs and modules that those name, recursively.
        """
        from paceloop_controller.dependencies import collect_references

        return collect_references(self.find_files())

    def with_params(self, params: Mapping[str, Any]) -> Self:
        """Return a copy in which `params` replaces all parameters."""
        return replace(self, params=dict(params))

    def with_scenario(self, scenario_name: str) -> Self:
        """Return the spec to start for a run of the scenario `scenario_name`."""
        return self

    def with_absolute_path(self) -> Self:
        """Return a spec that names the same file from any working directory."""
        return self
