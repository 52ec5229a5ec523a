"""Kernel compilation with a verified disk cache. Importing this loads numba."""

import hashlib
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

Function = TypeVar("Function", bound=Callable[..., Any])

_IMPORT_PATTERN = re.compile(
    r"^ *(?:from|import) (paceloop[\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE
)


def compile_kernel(**options: Any) -> Callable[[Function], Function]:
    """Return a `numba.njit(**options)` decorator that caches on disk if a directory is writable.

    A kernel is recompiled if its cache entry is corrupt, or after a change to its module or to any
    paceloop module that this imports, directly or not.
    """

    def decorate_function(function: Function) -> Function:
        kernel = numba.njit(function, nogil=True, error_model="numpy", **options)
        with suppress(RuntimeError):  # no writable directory: compile on every start
            kernel._cache = _KernelCache(function)
        return cast(Function, kernel)

    return decorate_function


@cache
def hash_sources(path: Path) -> str:
    """Return the SHA-256 of the source file `path` and of its transitive paceloop imports."""
    digest, paths = hashlib.sha256(), [path]
    for source_path in paths:  # grows during the iteration
        source = source_path.read_bytes()
        digest.update(source)
        for module, names in _IMPORT_PATTERN.findall(source.decode()):
            package, *parts = module.split(".")
            if package not in sys.modules:  # not imported yet, so no kernel refers to it
                continue
            base = Path(sys.modules[package].__path__[0], *parts)
            candidates = [base.with_suffix(".py")]
            if base.is_dir():
                stems = ["__init__", *re.findall(r"\w+", names)]
                candidates = [base / f"{stem}.py" for stem in stems]
            paths += [file for file in candidates if file not in paths and file.is_file()]
    return digest.hexdigest()


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """numba's own cache is keyed on the kernel's file alone, and has no checksum."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = hash_sources(Path(function.__code__.co_filename)), llvmlite.__version__
        self._cache_file = _VerifiedCacheFile(self.cache_path, self._impl.filename_base, stamp)


class _VerifiedCacheFile(IndexDataCacheFile):  # type: ignore[misc]
    """The checksum covers the stamp and the key too.

    numba writes the index before the data file and reuses file names, so a current index can refer
    to the data of an older source or of another signature.
    """

    def save(self, key: Any, data: Any) -> None:
        payload = self._dump(data)
        with suppress(OSError):  # a full disk only costs another compilation
            super().save(key, (self._compute_checksum(key, payload), payload))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # a missing or corrupt entry is a cache miss
            checksum, payload = super().load(key)
            if checksum == self._compute_checksum(key, payload):
                return pickle.loads(payload)
        return None

    def _load_index(self) -> dict[Any, str]:
        with suppress(Exception):  # a corrupt index is an empty one
            return dict(super()._load_index())
        return {}

    def _compute_checksum(self, key: Any, payload: bytes) -> bytes:
        return hashlib.sha256(repr((self._source_stamp, key)).encode() + payload).digest()
