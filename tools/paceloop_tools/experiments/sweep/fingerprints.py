"""Digests of the code and data that determine a stored result."""

import hashlib
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

_PACKAGES = ("paceloop_protocol", "paceloop_plant", "paceloop_controller", "paceloop_tools")


def hash_files(paths: Iterable[Path]) -> str:
    """Return the SHA-256 digest of the contents of `paths`, in sorted order."""
    digest = hashlib.sha256()
    for path in sorted(paths):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@cache
def hash_paceloop() -> str:
    """Hash paceloop's source and built-in data, which can change without a new version number."""
    roots = [Path(spec.origin or "").parent for spec in map(find_spec, _PACKAGES) if spec]
    patterns = ("*.py", "*.npz", "*.toml", "*.csv")
    return hash_files(path for root in roots for name in patterns for path in root.rglob(name))
