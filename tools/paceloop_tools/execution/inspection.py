"""Reads a controller's parameters without running a user's code in this process."""

import json
import sys
import tempfile
from pathlib import Path

from paceloop_controller.registry import AnyController, load_controller, parse_controller
from paceloop_controller.spec import ParameterSpec
from paceloop_protocol.errors import InputError, exit_on_error
from paceloop_protocol.session.peer_registry import STARTUP_TIMEOUT_S
from paceloop_tools.execution.subprocesses import ChildProcess


def inspect_controller(controller: AnyController) -> ParameterSpec:
    """Return the parameters that `controller` declares. A user's class is imported in a child.

    Raise `InputError` if it cannot be found or its import raises. If the import exits, aborts or
    hangs, the result accepts any parameter, and each run of the controller reports the failure.
    """
    spec = parse_controller(controller)
    if spec.is_program:
        return ParameterSpec({})
    if not spec.runs_user_code:
        return ParameterSpec.from_factory(spec.load_factory())
    with tempfile.TemporaryDirectory(prefix="paceloop-") as directory:
        result_file = Path(directory, "parameters.json")
        arguments = spec.get_process_name(), str(result_file)
        with ChildProcess(spec.name, __name__, arguments, owned_directory=Path(directory)) as child:
            child.has_exited(STARTUP_TIMEOUT_S)
            if isinstance(failure := child.get_failure(), InputError):
                raise failure
        if not result_file.exists():
            return ParameterSpec({}, accepts_any=True)
        return ParameterSpec(*json.loads(result_file.read_text()))


def _write_parameters(name: str, result_file: str) -> None:
    preloaded = set(sys.modules)
    spec = ParameterSpec.from_factory(load_controller(name))
    modules = [module for key, module in list(sys.modules.items()) if key not in preloaded]
    files = [getattr(module, "__dict__", {}).get("__file__") for module in modules]
    paths = {str(Path(f).absolute()) for f in files if isinstance(f, str) and Path(f).is_file()}
    Path(result_file).write_text(json.dumps(spec._replace(source_files=sorted(paths))))


if __name__ == "__main__":
    with exit_on_error():
        _write_parameters(*sys.argv[1:])
