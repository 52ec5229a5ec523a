"""The thesis's network designs, and the loader of built-in and user designs."""

import difflib
import inspect
from collections.abc import Callable, Mapping
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import Any, TypeVar

from paceloop_controller.sources import ClassSpec
from paceloop_plant.scenario.toml_validation import validate_document
from paceloop_protocol.errors import InputError, Parameter, RunError
from paceloop_protocol.runtime.user_code import import_name, wrap_user_code
from paceloop_tools.infrastructure.worker_pool import open_worker_pool
from paceloop_tools.training.designs.base import Design
from paceloop_tools.training.designs.imitator import Imitator
from paceloop_tools.training.designs.thesis import FullState, Local, Pca, Plain

__all__ = ["DESIGNS", "Design", "find_design_files", "load_design", "run_design_job"]

Result = TypeVar("Result")

DESIGNS: dict[str, type[Design]] = {
    "plain": Plain,
    "pca": Pca,
    "local": Local,
    "full-state": FullState,
}


def load_design(name: str, params: Mapping[str, Any] | None = None) -> Design:
    """Return the design `name` with the hyper-parameters `params`.

    `name` is a key of `DESIGNS`, `file.py:Class` or `module:Class`. Raises `InputError` for an
    unknown name, an unknown key or an invalid value.
    """
    source, _, class_name = name.rpartition(":")
    cls = import_name(source, class_name) if source else DESIGNS.get(name.lower())
    if not (isinstance(cls, type) and issubclass(cls, Design)) or inspect.isabstract(cls):
        detail = f" is none of {', '.join(DESIGNS)}, nor a file.py:Class that extends Design"
        raise InputError(Parameter("design", name), detail, " and has a method blocks")
    values = {key.lower().replace("-", "_"): value for key, value in (params or {}).items()}
    if values.get("objective") == "imitation":
        if not source and cls is not Plain:
            detail = " is an inverse model; imitation takes plain or file.py:Class"
            raise InputError(Parameter("design", name), detail)
        for key in sorted(values.keys() & {"delay_ticks", "difference", "sensors"}):
            raise InputError(Parameter("params", key), " applies only to the inverse objective")
        cls = cls if source else Imitator
    for key in sorted(values.keys() - cls.model_fields.keys()):
        matches = difflib.get_close_matches(key, cls.model_fields, 1)
        hint = f"did you mean {matches[0]}?" if matches else f"it has {', '.join(cls.model_fields)}"
        parameter = Parameter("params", f"{key}={values[key]}")
        raise InputError(parameter, f": {name} has no such parameter; {hint}")
    return validate_document(cls, values, f"hyper-parameters of {name}")


def find_design_files(name: str | None) -> list[Path]:
    """Return the source file of a user's design `name`, which no output may replace."""
    return ClassSpec(name).find_files() if name and ":" in name else []


def run_design_job(name: str | None, job: Callable[[], Result]) -> Result:
    """Return the result of `job`, which loads and uses the design `name`.

    For `file.py:Class` it runs in a worker process, so that a crash raises `RunError`.
    """
    if not name or not name.rpartition(":")[0].endswith(".py"):
        return _run_user_code(job)
    with open_worker_pool(1) as pool:
        try:
            return pool.submit(_run_user_code, job).result()
        except BrokenExecutor:
            raise RunError(
                f"the process that runs the design {name} died: it crashed or ran out of memory, "
                'or the calling script lacks `if __name__ == "__main__":`'
            ) from None


@wrap_user_code()
def _run_user_code(job: Callable[[], Result]) -> Result:
    return job()
