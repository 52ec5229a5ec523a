"""Model files: named arrays and a JSON header in one `.npz`. Loading never runs code."""

import json
import os
import zipfile
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paceloop_protocol.runtime.file_errors import translate_read_errors

FORMAT = "paceloop-model"
FORMAT_VERSION = 1
MAX_UNPACKED_BYTES = 2**30
_END_RECORD_BYTES = 22  # of a ZIP file, without its comment


@dataclass(frozen=True)
class ModelFile:
    """The content of a model file. `kind` selects the class that interprets the rest."""

    kind: str
    settings: Mapping[str, Any]  # plain JSON values
    arrays: Mapping[str, NDArray[Any]]

    def save(self, path: Path) -> None:
        """Write the file to exactly `path`."""
        header = {"format": FORMAT, "version": FORMAT_VERSION, "kind": self.kind}
        text = json.dumps(header | {"settings": self.settings})
        entries: dict[str, Any] = {"header": np.array(text), **self.arrays}
        with path.open("wb") as file:  # given a name, numpy would append ".npz" to it
            np.savez(file, **entries)

    @classmethod
    def load(cls, path: Path) -> "ModelFile":
        """Read `path`. Raise `InputError` if it is corrupt, too large, or holds NaN or infinity."""
        with translate_model_errors(path):
            _verify_archive(path)
            with np.load(path, allow_pickle=False) as entries:
                arrays = dict(entries)
            header = json.loads(str(arrays.pop("header")))
            if header["format"] != FORMAT:
                raise ValueError(f"format = {header['format']!r}, not {FORMAT!r}")
            if header["version"] > FORMAT_VERSION:
                raise ValueError(f"version = {header['version']} needs a newer paceloop")
            for name, array in arrays.items():
                if not np.isfinite(array).all():
                    raise ValueError(f"{name} holds NaN or infinity")
            return cls(header["kind"], header["settings"], arrays)


def _verify_archive(path: Path) -> None:
    """Raise unless the ZIP file `path` is within the size limit, complete and passes its CRCs."""
    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
        if sum(entry.file_size for entry in entries) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB")
        if name := archive.testzip():  # numpy can stop reading an entry before its CRC is checked
            raise ValueError(f"the entry {name!r} is corrupt")
        # zipfile ignores the entry count of the end record, so a corrupt length in the central
        # directory can hide entries, and an absent array has a default.
        file.seek(-_END_RECORD_BYTES - len(archive.comment), os.SEEK_END)
        end_record = file.read(_END_RECORD_BYTES)
        entry_count = int.from_bytes(end_record[10:12], "little")
        if end_record.startswith(b"PK\5\6") and entry_count not in (len(entries), 0xFFFF):
            raise ValueError(f"its ZIP directory lists {len(entries)} of {entry_count} entries")


def translate_model_errors(path: Path) -> AbstractContextManager[None]:
    """Convert any exception from decoding the model file `path` to `InputError`."""
    return translate_read_errors(path, "not a usable model file")
