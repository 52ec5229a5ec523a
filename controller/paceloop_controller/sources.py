"""The sources of controllers that ship with paceloop. `registry.SOURCES` selects among them."""

import pkgutil
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from paceloop_controller import dependencies
from paceloop_controller.interface import ControllerFactory
from paceloop_controller.registry import BUILT_INS, load_model
from paceloop_controller.spec import ControllerSpec, ParameterSpec
from paceloop_protocol.errors import InputError
from paceloop_protocol.leads import Leads
from paceloop_protocol.runtime.user_code import import_name

_PORT_PATTERN = re.compile(r"\bbridge\b|/dev/(tty|pts/|serial/|cu\.)")


class BuiltInSpec(ControllerSpec):
    """A key of `BUILT_INS`, in any case."""

    @property
    def is_baseline(self) -> bool:
        """Whether this is `blind`."""
        return self.name.lower() == "blind"

    def load_factory(self) -> Any:
        """Import the built-in controller."""
        return pkgutil.resolve_name(BUILT_INS[self.name.lower()])

    def with_scenario(self, scenario_name: str) -> Self:
        """Select the file of `blind` or `esn`, because several scenarios have the same leads."""
        if self.name.lower() not in ("blind", "esn"):
            return self
        return self.with_params({"scenario": scenario_name, **self.params})


class ModelSpec(ControllerSpec):
    """The path of a model file."""

    def load_factory(self) -> Any:
        """Read the model file."""
        return load_model(Path(self.name)).create_controller

    def load_leads(self) -> Leads:
        """Return the leads that the model file stores."""
        return load_model(Path(self.name)).leads

    def find_files(self) -> list[Path]:
        """Return the model file."""
        return dependencies.filter_files([self.name])

    def with_absolute_path(self) -> Self:
        """Make the path of the model file absolute."""
        return replace(self, name=str(Path(self.name).absolute()))


class ClassSpec(ControllerSpec):
    """`file.py:Class` or `module:Class`. A function that returns a controller also serves."""

    runs_user_code = True

    def load_factory(self) -> Any:
        """Import the class."""
        source, class_name = self.name.rsplit(":", 1)
        factory = import_name(source, class_name)
        if isinstance(factory, type) and not hasattr(factory, "step"):
            raise InputError(f"{source}: {class_name} has no method step(reading)")
        return factory

    def get_process_name(self) -> str:
        """Return `script.py:Class` for `__main__:Class`, since a child has another `__main__`."""
        source, class_name = self.name.rsplit(":", 1)
        script = source == "__main__" and getattr(sys.modules[source], "__file__", None)
        return f"{script}:{class_name}" if script else self.name

    def find_files(self) -> list[Path]:
        """Return the source file of the class."""
        source = self.get_process_name().rpartition(":")[0]
        module_file = dependencies.find_module_file(source, [*sys.path, ""])
        return dependencies.filter_files([source, module_file])

    def with_absolute_path(self) -> Self:
        """Make the path of `file.py` absolute."""
        source, class_name = self.get_process_name().rsplit(":", 1)
        files = dependencies.filter_files([source])
        return replace(self, name=f"{files[0]}:{class_name}") if files else self


@dataclass(frozen=True, eq=False)
class CallableSpec(ControllerSpec):
    """A class or function object. In another process it is the `ClassSpec` of its import name."""

    factory: Callable[..., Any] = field(kw_only=True)

    runs_user_code = True

    @classmethod
    def from_callable(cls, factory: Callable[..., Any], params: Mapping[str, Any]) -> Self:
        """Create the spec of `factory`. The keywords of a `partial` become parameters."""
        if isinstance(factory, partial) and not factory.args:
            params, factory = {**factory.keywords, **params}, factory.func
        return cls(getattr(factory, "__name__", type(factory).__name__), params, factory=factory)

    def __reduce__(self) -> tuple[Any, ...]:
        return ClassSpec, (self.get_process_name(), self.params)

    def load(self) -> ControllerFactory:
        """Bind `params` to the object itself. It receives the caller's values, not copies."""
        ParameterSpec.from_factory(self.factory).validate_params(self.name, self.params)
        return partial(self.factory, **self.params)

    def load_factory(self) -> Any:
        """Return the object itself, so that this process does not import it again."""
        return self.factory

    def get_process_name(self) -> str:
        """Return `module:Class`, or `file.py:Class` for a module that no import finds."""
        if source := self._find_source():
            return f"{source}:{self.name}"
        raise InputError(
            f"{self} can only run in this process, because another cannot import it: define it at "
            f"the top level of a file, and pass the class or a name such as 'file.py:{self}'"
        )

    def find_files(self) -> list[Path]:
        """Return the source file of the object, if it has one."""
        module = sys.modules.get(getattr(self.factory, "__module__", ""))
        return dependencies.filter_files([getattr(module, "__file__", None) or ""])

    def _find_source(self) -> str | None:
        module_name = getattr(self.factory, "__module__", "")
        module, files = sys.modules.get(module_name), self.find_files()
        if not files or getattr(module, self.name, None) is not self.factory:
            return None
        package = module_name.partition(".")[0]
        specs = (finder.find_spec(package, None) for finder in sys.meta_path)
        spec = None if package == "__main__" else next(filter(None, specs), None)
        if spec and (package != module_name or Path(spec.origin or "").absolute() == files[0]):
            return module_name
        return str(files[0])


class ProgramSpec(ControllerSpec):
    """`exec:COMMAND`. The command is split as a POSIX shell would, but no shell runs it."""

    is_program = True

    @property
    def is_exclusive(self) -> bool:
        """Whether the command, or a script that it names, mentions `bridge` or a serial port."""
        texts = [self.name, *map(dependencies.read_script, self.find_dependencies())]
        return any(map(_PORT_PATTERN.search, texts))

    def build_command(self) -> list[str]:
        """Return the words of the command. Raise `InputError` for an unbalanced quote."""
        try:
            return shlex.split(self.name.partition(":")[2]) or [""]
        except ValueError as error:
            raise InputError(f"{self} cannot be started: {error}") from None

    def find_files(self) -> list[Path]:
        """Return the program, and the files among its arguments."""
        with suppress(InputError):  # starting the program reports the syntax error
            program, *arguments = words = self.build_command()
            values = [word.partition("=")[2] for word in words]
            paths = [shutil.which(program) or program, *arguments, *values]
            return dependencies.filter_files(paths)
        return []

    def find_dependencies(self) -> set[Path]:
        """Also follow the code that the command names inside quotes or after `-m`."""
        paths = {*self.find_files(), *dependencies.find_named_code(self.name, Path())}
        for module in re.findall(r"\s-m\s*([\w.]+)", self.name):
            names = (module, f"{module}.__main__")
            sources = [dependencies.find_module_file(name, ["", *sys.path]) for name in names]
            paths.update(dependencies.filter_files(sources))
        return dependencies.collect_references(paths)
