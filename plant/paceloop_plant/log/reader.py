"""Reading a complete or truncated run log. Nothing in a log is imported or executed."""

import json
import reprlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from paceloop_plant.cells.model import resolve_name
from paceloop_plant.log import schema
from paceloop_plant.log.integrity import encode_end, verify_file
from paceloop_plant.log.migration import add_event_fields, derive_capabilities
from paceloop_plant.scenario.kinds import Capabilities
from paceloop_plant.statistics.window import StatisticsWindow
from paceloop_protocol.array_types import Bools, Floats
from paceloop_protocol.codec import deserialize_leads
from paceloop_protocol.errors import InputError
from paceloop_protocol.reference import Reference
from paceloop_protocol.runtime.file_errors import translate_read_errors

if TYPE_CHECKING:
    from paceloop_plant.scenario.schema import Scenario

Columns = dict[str, NDArray[Any]]

_HEADER_TYPES: dict[str, Any] = {
    **dict.fromkeys(("scenario", "goal", "controller"), str),
    **{"free_run": bool, "planned_ticks": int, "frame_ms": int | float},
}
_CHUNK_BYTES = 2**20


def is_run_directory(directory: Path) -> bool:
    """Return whether `directory` holds the header of a run log."""
    return (directory / schema.HEADER_FILE).is_file()


class RunLog:
    """The run log in `directory`. `schema.STREAMS` names the streams and their columns.

    Opening a finished run verifies every file against `end.json`, and raises InputError on damage.
    """

    def __init__(self, directory: Path | str) -> None:
        self.directory = directory = Path(directory)
        if not is_run_directory(directory):
            detail = f"has no {schema.HEADER_FILE}" if directory.is_dir() else "is not a directory"
            raise InputError(f"{directory} {detail if directory.exists() else 'does not exist'}")
        self.end: dict[str, Any] = {"ending": "unfinished", "problem": ""}
        is_end_valid = self._load_end()
        with self._wrap_read_errors(schema.HEADER_FILE) as path:
            self.header: dict[str, Any] = json.loads(path.read_bytes())
            if self.header["format"] != schema.FORMAT:
                raise ValueError(f"format = {self.header['format']!r}, not {schema.FORMAT!r}")
            if self.header["version"] > schema.FORMAT_VERSION:
                raise ValueError(f"version = {self.header['version']} needs a newer paceloop")
            for key, expected_type in _HEADER_TYPES.items():
                if not isinstance(self.header[key], expected_type):
                    raise ValueError(f"{key} = {reprlib.repr(self.header[key])} has the wrong type")
            self.leads = deserialize_leads(self.header["leads"])
            self.capabilities = self._read_capabilities()
            self.seed, self.clock = int(self.header["seed"]), str(self.header["clock"])
            rows, cols = self.header["shape"]
            self.shape: tuple[int, int] = rows, cols
        if not is_end_valid and self.header["version"] != 1:
            detail = "not a usable log: its content does not match its crc32"
            raise InputError(f"{directory / schema.END_FILE}: {detail}")

    @contextmanager
    def _wrap_read_errors(self, name: str) -> Iterator[Path]:
        with translate_read_errors(self.directory / name, "not a usable log"):
            yield self.directory / name

    def _read_capabilities(self) -> Capabilities:
        if not (declared := self.header.get("capabilities")):
            return derive_capabilities(self.leads)
        *flags, (low, high) = (declared[name] for name in Capabilities._fields)
        return Capabilities._make((*map(bool, flags), (float(low), float(high))))

    def _load_end(self) -> bool:
        """Read `end.json` and verify the files that it lists. Return False if it exists without a
        valid checksum of its own, as in version 1."""
        with self._wrap_read_errors(schema.END_FILE) as path:
            if not path.exists():  # the plant is running, or was killed
                return True
            content, end = path.read_bytes(), {}
            with suppress(ValueError, TypeError):
                end = dict(json.loads(content))
            self.end |= end
            if encode_end(end) != content.strip():
                return False
            files = dict(end["files"])
        for name, expected in files.items():
            with self._wrap_read_errors(Path(name).name) as path:
                verify_file(path, expected)
        return True

    @cached_property
    def scenario(self) -> "Scenario":
        """The scenario of the run. That of a user's plant cannot run: it has no `plant.source`."""
        from paceloop_plant.scenario.loader import load_logged_scenario

        return load_logged_scenario(self.directory / schema.SCENARIO_FILE)

    @cached_property
    def reference(self) -> Reference | None:
        """The target rhythm, with a channel per row of a sheet, or per leading sensor."""
        with self._wrap_read_errors(schema.REFERENCE_FILE) as path, np.load(path) as arrays:
            return Reference.from_arrays(arrays)

    @cached_property
    def beating_mask(self) -> Bools | None:
        """The cells that beat without control, or None if the plant ran no such trial."""
        with self._wrap_read_errors(schema.REFERENCE_FILE) as path, np.load(path) as arrays:
            beating: Bools | None = arrays.get("beating")
            return beating

    def iter_batches(self, stream: str) -> Iterator[Any]:
        """Yield the Arrow record batches of `stream`, up to the last complete one.

        Raises InputError if the columns are wrong, or if a completed run's stream is truncated.
        """
        file_name = schema.STREAM_FILES[stream]
        if stream in schema.OPTIONAL_STREAMS and not (self.directory / file_name).exists():
            return
        with self._wrap_read_errors(file_name) as path, path.open("rb") as file:
            row_count = 0
            entry = self.end.get("files", {}).get(path.name, {})
            expected_rows = self.header["planned_ticks"] if stream == "ticks" else entry.get("rows")
            try:
                reader = pa.ipc.open_stream(file)
                expected = _list_fields(schema.get_arrow_schema(stream))
                missing = {name for name, _ in expected - _list_fields(reader.schema)}
                if missing and missing != set(schema.EVENT_FIELD_NAMES):
                    raise ValueError(f"its columns are not those of {stream}")
                for batch in reader:
                    batch.validate(full=True)
                    self._validate_batch(stream, batch)
                    row_count += len(batch)
                    yield add_event_fields(batch) if missing else batch
                is_complete = expected_rows in (None, row_count)
            except (pa.ArrowException, OSError, MemoryError):  # a corrupt length can be huge
                is_complete = False
            if self.end["ending"] == "completed" and not is_complete:
                raise ValueError("it is cut short or damaged")

    def _validate_batch(self, stream: str, batch: Any) -> None:
        """Raise ValueError unless array lengths and lead indices agree with the header."""
        if stream in ("beats", "pulses"):
            name = "sensor" if stream == "beats" else "injector"
            indices, count = batch[name].to_numpy(), len(getattr(self.leads, f"{name}s"))
            if ((indices < 0) | (indices >= count)).any():
                raise ValueError(f"column {name} has an index outside 0 to {count - 1}")
        for name, width in self._column_widths.get(stream, {}).items():
            column = batch[name]
            offsets = column.offsets.to_numpy()
            if len(column.values) != width * len(batch) or (np.diff(offsets) != width).any():
                raise ValueError(f"column {name} does not hold {width} values in every row")

    @cached_property
    def _column_widths(self) -> dict[str, dict[str, int]]:
        cell_count = self.shape[0] * self.shape[1]
        return {
            "ticks": {"sensors": len(self.leads.sensors), "currents": len(self.leads.injectors)},
            "electrogram": {"samples": len(self.leads.sensors)},
            "frames": {"field": cell_count},
            "states": {"values": cell_count},
            "cells": dict.fromkeys(StatisticsWindow._fields[4:], cell_count),
        }

    def chunks(self, stream: str, names: Sequence[str] | None = None) -> Iterator[Columns]:
        """Yield the columns `names` of `stream` as arrays, in chunks of about 1 MiB."""
        names = names or _list_array_columns(stream)
        return (_to_arrays(batch, names) for batch in self._iter_merged_batches(stream, names))

    def read_columns(self, stream: str, names: Sequence[str] | None = None) -> Columns:
        """Return the columns `names` of `stream`. Lists give 2-D arrays, and nulls give NaN."""
        names = names or _list_array_columns(stream)
        fields = pa.schema(map(schema.get_arrow_schema(stream).field, names))
        table = pa.Table.from_batches(self._iter_merged_batches(stream, names), fields)
        return _to_arrays({name: table[name].combine_chunks() for name in names}, names)

    def _iter_merged_batches(self, stream: str, names: Sequence[str]) -> Iterator[Any]:
        """A real-time log has thousands of small batches, and each call on one costs as much as
        on a large one. These are copies: a view would keep the other columns in memory too."""
        batches = self.iter_batches(stream)
        while group := [batch.select(names) for batch in _iter_chunk_batches(batches)]:
            table = pa.Table.from_batches(group)
            yield pa.record_batch({name: table[name].combine_chunks() for name in names})

    def iter_rows(self, stream: str) -> Iterator[dict[str, Any]]:
        """Yield each row of `stream` as Python values, the nested columns included."""
        for batch in self.iter_batches(stream):
            yield from batch.to_pylist()

    def iter_windows(self) -> Iterator[StatisticsWindow]:
        """Yield the rows of the `cells` stream."""
        end_tick = 0
        for chunk in self.chunks("cells"):
            yield from map(StatisticsWindow._make, zip(*chunk.values(), strict=True))
            end_tick = chunk["end_tick"][-1]
        with self._wrap_read_errors(schema.STREAM_FILES["cells"]):  # version 1 has no row counts
            if self.end["ending"] == "completed" and end_tick != self.header["planned_ticks"]:
                raise ValueError(f"it is cut short or damaged: it ends at tick {end_tick}")

    def frames(self) -> Iterator[tuple[float, Floats]]:
        """Yield the time in ms and the field (rows, cols) of each frame."""
        for chunk in self.chunks("frames"):
            fields = chunk["field"].reshape(-1, *self.shape)
            yield from zip(chunk["time_ms"].tolist(), fields, strict=True)

    def read_state(self, name: str) -> tuple[Floats, Floats]:
        """Return the times in ms and the (frames, rows, cols) of `name` in `tissue.log_states`."""
        columns = self.read_columns("states")
        try:
            is_selected = columns["name"] == resolve_name(name, sorted(set(columns["name"])))
        except ValueError:
            logged = ", ".join(sorted(set(columns["name"]))) or "none"
            raise InputError(
                f"{name!r} names no single logged state; the log has {logged}"
            ) from None
        values = columns["values"][is_selected]
        return columns["time_ms"][is_selected], values.reshape(-1, *self.shape)


def _list_fields(fields: Any) -> set[tuple[str, Any]]:
    """Return the names and types of the columns, and of the required members of a pulse."""
    columns = {(field.name, field.type) for field in fields if field.name != "pulses"}
    members = fields.field("pulses").type.value_type if "pulses" in fields.names else ()
    return columns | {(f"pulses.{m.name}", m.type) for m in members if m.name != "cancel_from_ms"}


def _iter_chunk_batches(batches: Iterator[Any]) -> Iterator[Any]:
    size = 0
    for batch in batches:
        yield batch
        if (size := size + batch.get_total_buffer_size()) >= _CHUNK_BYTES:
            return


def _list_array_columns(stream: str) -> list[str]:
    return [name for name in schema.STREAMS[stream] if name not in ("amplitudes", "pulses")]


def _to_arrays(batch: Any, names: Sequence[str]) -> Columns:
    arrays = {}
    for name in names:
        column = batch[name]
        if pa.types.is_list(column.type):
            values = column.values.to_numpy()
            arrays[name] = values.reshape(len(column), len(values) // max(len(column), 1))
        else:
            arrays[name] = column.to_numpy(zero_copy_only=False)
    return arrays
