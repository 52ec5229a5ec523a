"""Incremental reading of a stream that the plant is still writing."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from paceloop_plant.log.schema import STREAM_FILES


class TailReader:
    """Reads `stream` of the log in `directory` by IPC message.

    An Arrow stream reader cannot continue after it has reached the end of the file.
    """

    def __init__(self, directory: Path, stream: str) -> None:
        self._path, self._offset, self._schema = directory / STREAM_FILES[stream], 0, None

    def iter_new_batches(self) -> Iterator[Any]:
        """Yield the complete record batches written since the previous call."""
        # The file may not exist yet, and its last message may be incomplete.
        with suppress(OSError, EOFError, pa.ArrowInvalid), self._path.open("rb") as file:
            file.seek(self._offset)
            while True:
                message = pa.ipc.read_message(file)
                self._offset = file.tell()
                if self._schema is None:
                    self._schema = pa.ipc.read_schema(message)
                else:
                    batch = pa.ipc.read_record_batch(message, self._schema)
                    batch.validate(full=True)
                    yield batch
