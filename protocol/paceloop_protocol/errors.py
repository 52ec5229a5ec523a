"""Errors that end a command with one line and an exit status, without a traceback."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

ERROR_FILE_VARIABLE = "PACELOOP_ERROR_FILE"  # where a child writes its error for the parent


class Parameter:
    """A keyword `name` of the public API, and optionally its `value`, as part of a message.

    `value` is stored as None, a bool or text, so that it can be copied between processes.
    `str` gives `seconds = 0`; a command line interface renders its own option instead.
    """

    def __init__(self, name: str, value: object = None) -> None:
        if isinstance(value, float):
            value = f"{value:.15g}"
        self.name = name
        self.value = value if value is None or isinstance(value, bool) else str(value)

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name} = {self.value}"

    def __repr__(self) -> str:
        return f"Parameter({self.name!r}, {self.value!r})"


MessagePart: TypeAlias = str | Parameter
ParameterFormatter: TypeAlias = Callable[[Parameter], str]


class PaceloopError(Exception):
    """Base class. The message is the concatenation of `parts`, without separators."""

    exit_status = 1

    def __init__(self, *parts: MessagePart) -> None:
        super().__init__(*(part if isinstance(part, Parameter) else str(part) for part in parts))

    @property
    def parts(self) -> tuple[MessagePart, ...]:
        """The parts of the message, for wrapping in another error."""
        return self.args

    def format_message(self, format_parameter: ParameterFormatter = str) -> str:
        """Return the message, rendering each `Parameter` with `format_parameter`."""
        return "".join(format_parameter(p) if isinstance(p, Parameter) else p for p in self.args)

    def __str__(self) -> str:
        return self.format_message()


class InputError(PaceloopError):
    """A file, parameter or controller is invalid. The message names it and the valid values."""

    exit_status = 2


class RunError(PaceloopError):
    """The operation started and could not finish."""


def read_error_file(path: Path) -> tuple[MessagePart, ...]:
    """Return the parts that a child's `exit_on_error` wrote to `path`, or () if it wrote none."""
    try:
        parts = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):  # a full disk leaves it truncated
        return ()
    return tuple(Parameter(**part) if isinstance(part, dict) else part for part in parts)


@contextmanager
def exit_on_error(format_parameter: ParameterFormatter = str) -> Iterator[None]:
    """Exit the process on a PaceloopError, OSError or KeyboardInterrupt.

    The message goes to the parent's error file if there is one, and otherwise to stderr, rendered
    with `format_parameter`.
    """
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(130)
    except (PaceloopError, OSError) as error:
        report = error if isinstance(error, PaceloopError) else RunError(_describe_os_error(error))
        if path := os.environ.get(ERROR_FILE_VARIABLE):
            with suppress(OSError):  # with a full disk, fall back to stderr
                Path(path).write_text(json.dumps(report.parts, default=vars))
                sys.exit(report.exit_status)
        if message := report.format_message(format_parameter):
            sys.stderr.write(f"error: {message}\n")
        sys.exit(report.exit_status)


def _describe_os_error(error: OSError) -> str:
    prefix = f"{error.filename}: " if error.filename and error.strerror else ""
    return prefix + (error.strerror or str(error))
