"""One interface to FMI 2 and FMI 3 co-simulation units, through FMPy."""

import os
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from paceloop_protocol.errors import InputError, Parameter, RunError
from paceloop_protocol.runtime.environment import ERROR_FILE_VARIABLE
from paceloop_protocol.runtime.file_errors import translate_read_errors

try:
    import fmpy
    from fmpy.simulation import apply_start_values
except ImportError:
    raise InputError("an FMU needs FMPy: pip install 'paceloop[fmi]'") from None

MAX_UNPACKED_BYTES = 2**30
_ERROR_SUMMARY = "not a usable FMU"


class Archive:
    """The unpacked file `path`. Raises `InputError` unless it is a co-simulation unit."""

    def __init__(self, path: str) -> None:
        self.path = path
        # A parent removes the directory of the error file, even if it kills this process.
        error_file = os.environ.get(ERROR_FILE_VARIABLE)
        parent = Path(error_file).parent if error_file else None
        with translate_read_errors(path, _ERROR_SUMMARY):
            with zipfile.ZipFile(path) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                    raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB")
            self.description = description = fmpy.read_model_description(path, validate=False)
            if description.coSimulation is None or description.fmiVersion[0] not in "23":
                raise ValueError("export it as an FMI 2 or FMI 3 co-simulation unit")
            if fmpy.platform not in (platforms := fmpy.supported_platforms(path)):
                raise ValueError(f"it has no binary for {fmpy.platform}, only {platforms}")
            self.directory = tempfile.TemporaryDirectory(prefix="paceloop-", dir=parent)
            fmpy.extract(path, self.directory.name)

    def list_variables(self, *causalities: str) -> dict[str, Any]:
        """Return the variables of the FMI `causalities`, by name."""
        return {v.name: v for v in self.description.modelVariables if v.causality in causalities}


class Unit:
    """An instance of `archive` with `start_values`, initialised at time 0."""

    def __init__(self, archive: Archive, start_values: Mapping[str, Any]) -> None:
        description = archive.description
        self.can_roll_back: bool = description.coSimulation.canGetAndSetFMUstate
        self._is_fmi2, self._state = description.fmiVersion.startswith("2"), None
        settable = archive.list_variables("parameter", "input")
        for key in start_values.keys() - settable.keys():
            reason = f": {archive.path} has no such parameter or input; it has {list(settable)}"
            raise InputError(Parameter("params", f"{key}={start_values[key]}"), reason)
        with translate_read_errors(archive.path, _ERROR_SUMMARY):
            self._instance = instance = fmpy.instantiate_fmu(archive.directory.name, description)
            weakref.finalize(self, _free_instance, instance, archive)
            if self._is_fmi2:
                instance.setupExperiment()
            apply_start_values(instance, description, dict(start_values))
            instance.enterInitializationMode()
            instance.exitInitializationMode()

    def bind_input(self, variable: Any) -> Callable[[float], None]:
        """Return a function that sets the scalar `variable`."""
        set_values = partial(
            getattr(self._instance, f"set{variable.type}"), [variable.valueReference]
        )
        convert = float if variable.type.startswith(("Real", "Float")) else round
        return lambda value: set_values([convert(value)])

    def bind_output(self, variable: Any) -> Callable[[], float]:
        """Return a function that reads the scalar `variable`."""
        get_values = partial(
            getattr(self._instance, f"get{variable.type}"), [variable.valueReference]
        )
        return lambda: float(get_values()[0])

    def advance_step(self, time_ms: int) -> None:
        """Advance from `time_ms` by 1 ms. Raise `RunError` if the unit ends the simulation."""
        result = self._instance.doStep(time_ms / 1000, 0.001, not self.can_roll_back)
        if result and result[1]:  # FMI 3 only
            raise RunError(f"the FMU asked to terminate at {time_ms} ms")

    def save_state(self) -> None:
        """Keep the present state, in place of the earlier one. Requires `can_roll_back`."""
        if self._state is not None:
            self._call_state_function("free", self._state)
        self._state = self._call_state_function("get")

    def restore_state(self) -> None:
        """Return to the saved state."""
        self._call_state_function("set", self._state)

    def _call_state_function(self, verb: str, *arguments: Any) -> Any:
        name = f"{verb}FMUstate" if self._is_fmi2 else f"{verb}FMUState"
        return getattr(self._instance, name)(*arguments)


def _free_instance(instance: Any, archive: Archive) -> None:
    """Free `instance`. The reference to `archive` keeps its files until then."""
    instance.freeInstance()
