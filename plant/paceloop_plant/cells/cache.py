"""A disk cache, keyed by content, for parsed models, convergence checks and machine code."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_CHECKSUM_BYTES = 32


@cache
def _hash_sources() -> bytes:
    digest = hashlib.sha256()
    for package in ("cells", "solver"):
        for path in sorted((_PACKAGE_DIRECTORY / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()


def load_or_compute(key: object, compute: Callable[[], bytes]) -> bytes:
    """Return the bytes that are stored for `repr(key)`, or else store and return `compute()`.

    An entry is recomputed if it is corrupt, or after a change to the solver. If the directory
    `$XDG_CACHE_HOME/paceloop` is not writable, every call computes.
    """
    name = hashlib.sha256(_hash_sources() + repr(key).encode()).hexdigest()
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "paceloop", name)

    def compute_checksum(payload: bytes) -> bytes:
        return hashlib.sha256(name.encode() + payload).digest()

    with suppress(OSError):
        content = path.read_bytes()
        if content[:_CHECKSUM_BYTES] == compute_checksum(content[_CHECKSUM_BYTES:]):
            return content[_CHECKSUM_BYTES:]
    payload = compute()
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(compute_checksum(payload) + payload)
        Path(file.name).replace(path)
    return payload
