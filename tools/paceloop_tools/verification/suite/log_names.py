"""The names of a suite's run directories, which do not depend on the position of a case."""

import hashlib
import json
import re
from collections.abc import Iterable

_MAX_PART_LENGTH = 48  # four parts and their digests fit a file name of 255 bytes


def create_slug(text: str) -> str:
    """Return `text` for use in a file name, with its digest unless it is only short plain words."""
    words = re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-")[:_MAX_PART_LENGTH].rstrip("-")
    is_lossless = words == re.sub(r"[,:]? ", "-", text.lower()) and words
    return words if is_lossless else f"{words}-{compute_digest(text)}".lstrip("-")


def compute_digest(value: object) -> str:
    """Return six hexadecimal digits that identify `value`, which holds TOML data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:6]


def add_duplicate_suffixes(names: Iterable[str]) -> list[str]:
    """Return `names`, with `-run-2`, `-run-3` and so on after each repetition of a name."""
    counts: dict[str, int] = {}
    unique_names = []
    for name in names:
        counts[name] = counts.get(name, 0) + 1
        unique_names.append(name if counts[name] == 1 else f"{name}-run-{counts[name]}")
    return unique_names
