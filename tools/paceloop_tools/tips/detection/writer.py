"""The tips of a movie, spooled to a temporary file so that memory use is constant."""

import csv
import json
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO, Literal, TypedDict

from paceloop_controller.tips.detections import Tips

_KEYS = ("tips", "confidence", "chirality", "track")
_COLUMNS = ("frame", "time_ms", "track", "row", "col", "confidence", "chirality")


class TipSummary(TypedDict, total=False):
    """The settings that the method used, followed by totals over the movie."""

    method: Literal["reservoir", "jacobian", "phase"]
    system: str
    zoom: float
    inverted: bool
    lag: int
    smooth_px: float
    level: float
    frames: int
    shape: tuple[int, ...]
    tips_per_frame: float
    track_count: int
    warnings: list[str]


class FrameTips(TypedDict):
    """The tips of one frame. Each list has one entry per tip; `tips` holds [row, col]."""

    time_ms: float | None
    tips: list[list[float]]
    confidence: list[float]
    chirality: list[int | None]
    track: list[int]


class TipListing:
    """The `summary` of a search. Iterating over it yields a `FrameTips` for each frame."""

    def __init__(self, summary: TipSummary) -> None:
        self.summary, self.tip_count, self._has_times = summary, 0, False
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._spool.close)

    def __iter__(self) -> Iterator[FrameTips]:
        offset = self._spool.seek(0)
        while line := self._spool.readline():
            offset += len(line)
            yield json.loads(line)
            self._spool.seek(offset)  # another iterator may have moved it

    def add_frame(self, time_ms: float | None, tips: Tips, tracks: list[int]) -> None:
        """Append a frame's `tips` and their track numbers. Call it only before iterating."""
        entry = FrameTips(
            time_ms=time_ms,
            tips=tips.positions.astype(float).round(3).tolist(),
            confidence=tips.confidence.astype(float).round(3).tolist(),
            chirality=[sign or None for sign in tips.chirality.tolist()],
            track=tracks,
        )
        self._spool.write(json.dumps(entry, allow_nan=False).encode() + b"\n")
        self._has_times = time_ms is not None
        self.tip_count += len(tips)

    def write_json(self, file: IO[str]) -> None:
        """Write one object to `file`: the summary, then lists with an entry for each frame."""
        file.write(json.dumps(self.summary).removesuffix("}"))
        for key in (*_KEYS, "time_ms") if self._has_times else _KEYS:
            file.write(f', "{key}": [')
            for index, entry in enumerate(self):
                file.write(", " * (index > 0) + json.dumps(entry.get(key)))
            file.write("]")
        file.write("}\n")

    def write_csv(self, file: IO[str]) -> None:
        """Write a header and one row per tip to `file`."""
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(_COLUMNS)
        for index, entry in enumerate(self):
            columns = entry["track"], entry["tips"], entry["confidence"], entry["chirality"]
            for track, position, *scores in zip(*columns, strict=True):
                writer.writerow([index, entry["time_ms"], track, *position, *scores])
