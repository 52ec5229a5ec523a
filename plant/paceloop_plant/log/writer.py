"""Conversion of rows to Arrow batches, which a background thread writes to disk."""

import os
import sys
import zlib
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from paceloop_plant.log.schema import STREAM_FILES, STREAMS, get_arrow_schema
from paceloop_protocol.errors import RunError

_MAX_QUEUED = 8  # tasks; beyond it the caller blocks, which bounds memory


class LogWriter:
    """Creates the stream files in `directory`. A failed write raises RunError in a later call."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._has_failed = directory, False
        self._files = {name: (directory / file).open("wb") for name, file in STREAM_FILES.items()}
        if sys.platform != "win32":  # Windows already refuses to delete an open file
            import fcntl

            fcntl.flock(self._files["ticks"], fcntl.LOCK_EX)  # `force` refuses a locked run
        # By stream: the totals over the whole batches that were written.
        self.checksums = {name: {"bytes": 0, "crc32": 0, "rows": 0} for name in STREAMS}
        self._thread = ThreadPoolExecutor(1, "log")
        self._queued: deque[Future[None]] = deque()
        self._write({name: (get_arrow_schema(name).serialize(), 0) for name in STREAMS})

    def warm_up(self) -> None:
        """Run the slow first conversion and start the thread, before the clock starts."""
        _build_batch("frames", [(0.0, np.zeros(1, np.float32))])
        self.submit_task(lambda: None)

    def write(self, rows: Mapping[str, Sequence[Sequence[Any]]]) -> None:
        """Queue `rows`, by stream. They are converted here: the thread would hold the GIL."""
        messages = {
            name: (_build_batch(name, stream).serialize(), len(stream))
            for name, stream in rows.items()
            if stream
        }
        self.submit_task(lambda: self._write(messages))

    def submit_task(self, task: Callable[[], None]) -> None:
        """Run the blocking `task` in the writer thread, in order with the writes."""
        self._queued.append(self._thread.submit(task))
        while self._queued and (self._queued[0].done() or len(self._queued) > _MAX_QUEUED):
            self._queued.popleft().result()

    def close(self) -> None:
        """Finish the queued tasks and close the files."""
        self._thread.shutdown()
        for name, file in self._files.items():
            with suppress(OSError):  # a failed write has been reported, or is about to be
                file.close()
            if self._has_failed:
                with suppress(OSError):  # remove the partial batch, which has no checksum
                    os.truncate(file.name, self.checksums[name]["bytes"])
        for future in self._queued:
            future.result()

    def _write(self, messages: Mapping[str, tuple[Any, int]]) -> None:
        if self._has_failed:
            return  # a batch after half a batch would be read as part of it
        try:
            for name, (message, row_count) in messages.items():
                self._files[name].write(message)
                self._files[name].flush()
                totals = self.checksums[name]
                totals["bytes"] += len(message)
                totals["crc32"] = zlib.crc32(message, totals["crc32"])
                totals["rows"] += row_count
        except OSError as error:
            self._has_failed = True
            raise create_write_error(self._directory, error) from None


def create_write_error(directory: Path, error: OSError) -> RunError:
    """Return the error to raise when `error` prevents writing the log in `directory`."""
    return RunError(f"cannot write the log in {directory}: {error.strerror or error}")


def _build_batch(stream: str, rows: Sequence[Sequence[Any]]) -> Any:
    schema = get_arrow_schema(stream)
    columns = map(_build_column, schema.types, zip(*rows, strict=True))
    return pa.RecordBatch.from_arrays(list(columns), schema=schema)


def _build_column(column_type: Any, values: Sequence[Any]) -> Any:
    if not isinstance(values[0], np.ndarray):
        return pa.array(values, column_type)
    flat = np.concatenate(values, dtype=f"f{column_type.value_type.byte_width}")
    offsets = np.arange(len(values) + 1, dtype=np.int32) * len(values[0])
    return pa.ListArray.from_arrays(offsets, flat)
