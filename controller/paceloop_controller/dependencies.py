"""Finds the code that a controller refers to, without importing or running it."""

import os
import re
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

_MAX_SCRIPT_BYTES = 2**20


def filter_files(paths: Iterable[str]) -> list[Path]:
    """Return the absolute path of each of `paths` that is an existing file."""
    return [Path(path).absolute() for path in paths if os.path.isfile(path)]  # noqa: PTH113


def is_code(path: Path) -> bool:
    """Return whether `path` is Python source or an executable."""
    return path.suffix == ".py" or os.access(path, os.X_OK)


def find_module_file(module: str, search_path: list[str]) -> str:
    """Return the source file of `module` in `search_path`, or "" if there is none."""
    origin = None
    for part in module.split("."):
        spec = PathFinder.find_spec(part, search_path)
        origin, search_path = (
            (spec.origin, list(spec.submodule_search_locations or ())) if spec else (None, [])
        )
    return origin or ""


def find_named_code(text: str, directory: Path) -> set[Path]:
    """Return the code files that words of `text` name, in `directory` or the working directory."""
    words = set(re.findall(r"[\w./-]+", text))
    modules = {word.strip(".").replace(".", "/") for word in words if "/" not in word} - {""}
    names = {*words, *(word.lstrip("/") for word in words)}  # "$HERE/program" is relative
    names |= {module + suffix for module in modules for suffix in (".py", "/__init__.py")}
    paths = {str((base / name).resolve()) for base in {Path(), directory} for name in names}
    return set(filter(is_code, filter_files(paths)))


def read_script(path: Path) -> str:
    """Return the text of `path`, or "" if it is installed, binary or over 1 MiB."""
    is_installed = path.is_relative_to(sysconfig.get_path("purelib"))
    if not is_installed and path.stat().st_size <= _MAX_SCRIPT_BYTES:
        with suppress(UnicodeDecodeError):
            return path.read_text("utf-8")
    return ""


def collect_references(paths: Iterable[Path]) -> set[Path]:
    """Return `paths` and the code that they name, recursively.

    This finds what a wrapper script starts, and what a class imports only once it runs.
    """
    pending, files = set(paths), set()
    while pending:
        files.add(path := pending.pop())
        pending |= find_named_code(read_script(path), path.parent) - files
    return files
