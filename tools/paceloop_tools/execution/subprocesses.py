"""Child processes that report their errors to the parent and do not outlive it.

This module is imported before the plant process starts, so it has no slow imports.
"""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from paceloop_protocol.errors import InputError, PaceloopError, RunError, read_error_file
from paceloop_protocol.runtime.environment import (
    ERROR_FILE_VARIABLE,
    IMPORT_PATH_VARIABLE,
    PARAMS_FILE_VARIABLE,
    SINGLE_THREAD_ENVIRONMENT,
    TOKEN_VARIABLE,
)
from paceloop_tools.execution import reaper

if TYPE_CHECKING:
    from paceloop_controller.spec import ControllerSpec

EXIT_TIMEOUT_S = 3.0  # for a child to exit by itself at the end of a run
_STDERR = 2


class ChildProcess:
    """Runs `python -m module arguments` until the context exits. `label` names it in errors.

    Both of its output streams go to the descriptor `output`, so that stdout holds only results.
    If this process dies first, a reaper process kills the child and removes `owned_directory`. A
    child whose `stdin` is a pipe has no reaper: it must exit when that pipe closes. `files` maps
    an environment variable to the content of the private file that it names.
    """

    def __init__(
        self,
        label: str,
        module: str,
        arguments: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
        stdin: int | None = None,
        output: int = _STDERR,
        files: Mapping[str, bytes] | None = None,
        owned_directory: Path | None = None,
    ) -> None:
        self.label, self._is_detached = label, False
        with ExitStack() as stack:
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="paceloop-"))
            self._error_file = Path(directory, "error")
            variables = {**os.environ, **SINGLE_THREAD_ENVIRONMENT, **(environment or {})}
            variables[ERROR_FILE_VARIABLE] = str(self._error_file)
            variables[IMPORT_PATH_VARIABLE] = os.pathsep.join(map(str, sys.path))
            for variable, content in (files or {}).items():
                Path(directory, variable).write_bytes(content)
                variables[variable] = str(Path(directory, variable))
            reaper_pipe = None
            if stdin != subprocess.PIPE and os.name == "posix":
                paths = filter(None, (reaper.__file__, directory, owned_directory))
                command = [sys.executable, "-I", "-S", *map(str, paths)]
                process = subprocess.Popen(
                    command, 0, stdin=subprocess.PIPE, start_new_session=True
                )
                reaper_pipe = stack.enter_context(process).stdin
                stack.callback(process.kill)
            # -P keeps files in the working directory from shadowing libraries. In its own session
            # the child gets no Ctrl-C, so the parent controls the order of shutdown.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *arguments],
                stdin=stdin,
                stdout=output,
                stderr=output,
                env=variables,
                start_new_session=True,
            )
            stack.callback(lambda: None if self._is_detached else self.kill_group())
            if reaper_pipe:
                reaper_pipe.write(b"%d" % self.process.pid)
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def detach_process(self) -> None:
        """Let the child outlive this context and this process."""
        self._is_detached = True
        threading.Thread(target=self.process.wait, daemon=True).start()

    def has_exited(self, timeout_s: float = 0.0) -> bool:
        """Wait up to `timeout_s` seconds, and return whether the child has exited."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout_s)
        return self.process.returncode is not None

    def kill_group(self) -> None:
        """Kill the child and all of its descendants."""
        if os.name == "posix":
            reaper.kill_process_tree(self.process.pid)
        self.process.kill()
        self.process.wait()
        if self.process.stdin:
            with suppress(BrokenPipeError):
                self.process.stdin.close()

    def get_failure(self) -> PaceloopError | None:
        """Return the child's error, or None if it is running or exited with status 0."""
        if not (status := self.process.returncode):
            return None
        if parts := read_error_file(self._error_file):
            return InputError(*parts) if status == InputError.exit_status else RunError(*parts)
        return RunError(self.describe_exit())

    def get_startup_failure(self) -> PaceloopError:
        """Return the error of a child that exited before it was ready."""
        return self.get_failure() or InputError(f"{self.label} ended before it was ready")

    def describe_exit(self) -> str:
        """Return its signal or exit status; "" if that is 0 or it reported an error itself."""
        if not (status := self.process.returncode) or read_error_file(self._error_file):
            return ""
        cause = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return f"{self.label} {cause}"


def start_plant() -> ChildProcess:
    """Start a plant process. It loads its imports, then waits for the job from `launch_run`."""
    module = "paceloop_tools.execution.plant_process"
    return ChildProcess("the plant", module, stdin=subprocess.PIPE)


def start_controller(
    controller: "ControllerSpec",
    endpoint: str,
    *,
    token: str = "",
    output: int = _STDERR,
    owned_directory: Path | None = None,
    **options: Any,
) -> ChildProcess:
    """Start `controller` in a process that connects to `endpoint` and presents `token`.

    `output` and `owned_directory` are those of `ChildProcess`, and `options` are keywords of
    `build_arguments`. Raise `InputError` if the controller cannot be copied to another process.
    """
    from paceloop_controller.client.cli import build_arguments
    from paceloop_protocol.runtime.parameters import serialize_params

    return ChildProcess(
        f"the controller {controller}",
        "paceloop_controller",
        build_arguments(controller.get_process_name(), endpoint, **options),
        {TOKEN_VARIABLE: token} if token else {},
        None if output == _STDERR else subprocess.DEVNULL,
        output,
        {PARAMS_FILE_VARIABLE: serialize_params(controller.params)},
        owned_directory,
    )
