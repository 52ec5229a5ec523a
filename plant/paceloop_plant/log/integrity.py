"""`end.json`: the checksums of a finished run's files, and of itself."""

import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from paceloop_plant.log.schema import END_FILE

_BLOCK_BYTES = 2**20


def compute_checksum(path: Path) -> dict[str, int]:
    """Return the size and CRC-32 of a file, as its entry in `end.json` holds them."""
    size = crc = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            size, crc = size + len(block), zlib.crc32(block, crc)
    return {"bytes": size, "crc32": crc}


def verify_file(path: Path, expected: Mapping[str, int]) -> None:
    """Raise ValueError unless the file has the size and CRC-32 of its entry `expected`."""
    if not path.is_file():
        raise ValueError("it is missing, or not a regular file")
    for key, value in compute_checksum(path).items():
        if value != expected[key]:
            mismatch = f"{key} = {value}, but {END_FILE} records {expected[key]}"
            raise ValueError(f"it is cut short or damaged: {mismatch}")


def encode_end(end: Mapping[str, Any]) -> bytes:
    """Return `end` as JSON, with the CRC-32 of all other keys as the last key."""
    content = {key: value for key, value in end.items() if key != "crc32"}
    return json.dumps(content | {"crc32": zlib.crc32(json.dumps(content).encode())}).encode()


def write_end(directory: Path, end: Mapping[str, Any]) -> None:
    """Flush the files in `end["files"]` to disk, and only then create `end.json`, atomically."""
    staged_path = (directory / END_FILE).with_suffix(".new")
    try:
        staged_path.write_bytes(encode_end(end))
        for name in (*end["files"], staged_path.name):
            with (directory / name).open("r+b") as file:
                os.fsync(file)
        staged_path.replace(directory / END_FILE)
    finally:
        staged_path.unlink(missing_ok=True)
