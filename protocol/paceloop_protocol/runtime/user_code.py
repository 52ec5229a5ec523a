"""Imports a user's code, and locates the line of it that failed."""

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from paceloop_protocol.errors import InputError, RunError
from paceloop_protocol.runtime.environment import IMPORT_PATH_VARIABLE

_PACKAGES = ("paceloop_protocol", "paceloop_plant", "paceloop_controller", "paceloop_tools")


def import_name(source: str, name: str) -> Any:
    """Return the callable `name` of `source`, or raise `InputError`.

    `source` is a `.py` file, or a module on the import path or in the working directory.
    """
    is_file = source.endswith(".py")
    entries = os.environ.get(IMPORT_PATH_VARIABLE, "").split(os.pathsep)
    entries = [*filter(None, entries)] if is_file else [*entries, ""]  # "" is the working directory
    sys.path += [entry for entry in dict.fromkeys(entries) if entry not in sys.path]
    try:
        module = _import_file(Path(source)) if is_file else importlib.import_module(source)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{source} cannot be imported: {describe_failure(error)}") from error
    if not callable(attribute := getattr(module, name, None)):
        raise InputError(f"{source} has no class {name}")
    return attribute


@contextmanager
def wrap_user_code() -> Iterator[None]:
    """Redirect stdout to stderr and convert `sys.exit` to `RunError`, around a user's code."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except SystemExit as error:
        raise RunError(f"the user's code exited: {describe_failure(error)}") from None


def describe_failure(error: BaseException) -> str:
    """Return the type and text of `error`, and its last line in the outermost user's file."""
    lines = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in (*_PACKAGES, "importlib")
    ]
    location = f" ({lines[0][0]}, line {dict(lines)[lines[0][0]]})" if lines else ""
    return f"{type(error).__name__}: {error}{location}"


def _import_file(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    spec = importlib.util.spec_from_file_location(f"_controller_{path.stem}", path)
    assert spec
    assert spec.loader
    if (directory := str(path.resolve().parent)) not in sys.path:
        sys.path.append(directory)  # so that it can import its sibling modules
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
