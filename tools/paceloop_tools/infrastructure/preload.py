"""Faster start-up: initializes pyarrow and numba without their optional imports.

On first use pyarrow imports pandas, and numba imports scipy.linalg. That is a third of a plant's
start-up time, and a plant needs neither. Both stay importable afterwards.
"""

import sys


def preload_arrow() -> None:
    """Import and initialize pyarrow without importing pandas."""
    with _ImportBlocker("pandas"):
        import pyarrow as pa

        pa.array([0])


def preload_numba() -> None:
    """Import and initialize numba without importing scipy.linalg."""
    with _ImportBlocker("scipy.linalg"):
        from numba.core.registry import cpu_target

        cpu_target.target_context.refresh()  # as loading the first kernel would


class _ImportBlocker:
    """A context in which importing `module` fails, unless it is already loaded."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __enter__(self) -> None:
        sys.meta_path.insert(0, self)

    def __exit__(self, *exception: object) -> None:
        sys.meta_path.remove(self)

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == self._module:
            raise ModuleNotFoundError(name=name)
