"""The most recent ticks and frames of a log that is still being written."""

from collections import deque
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paceloop_plant.log.reader import RunLog
from paceloop_plant.log.tail_reader import TailReader
from paceloop_protocol.array_types import Floats
from paceloop_tools.analysis.metrics.timing import count_failed_ticks
from paceloop_tools.visualization.lead_selection import select_displayed_leads

KEPT_TICKS = 400
_KEPT_FRAME_MS = 1000.0


class TickSeries(NamedTuple):
    """The plotted columns of consecutive ticks."""

    sensors: Floats  # of the traced leads, as are the currents
    currents: Floats
    round_trip_ms: Floats  # NaN if no answer was applied
    compute_us: Floats


class LogMonitor:
    """Follows the log in `directory`, and keeps its last `KEPT_TICKS` ticks in `recent`."""

    def __init__(self, directory: Path) -> None:
        self.log = RunLog(directory)
        leads = self.log.leads
        self.sensors = select_displayed_leads(leads.sensors)
        self.injectors = select_displayed_leads(leads.injectors)
        self.tick_count = self.missed = self.overruns = 0
        widths = (len(self.sensors),), (len(self.injectors),), (), ()
        self.recent = TickSeries(*(np.zeros((0, *width)) for width in widths))
        self._frames: deque[tuple[float, Floats]] = deque()
        self._tick_tail = TailReader(directory, "ticks")
        self._frame_tail = TailReader(directory, "frames")

    def update(self, with_frames: bool) -> None:
        """Read the ticks and, if `with_frames`, the frames written since the previous call."""
        for batch in self._tick_tail.iter_new_batches():
            self._add_ticks(batch)
        for batch in self._frame_tail.iter_new_batches() if with_frames else ():
            fields = batch["field"].values.to_numpy().reshape(-1, *self.log.shape)
            self._frames.extend(zip(batch["time_ms"].to_pylist(), fields, strict=True))
            while self._frames[0][0] < self._frames[-1][0] - _KEPT_FRAME_MS:
                self._frames.popleft()

    def get_nearest_frame(self, time_ms: float) -> Floats | None:
        """Return the buffered frame nearest to `time_ms`, or None if there is none."""
        nearest = min(self._frames, key=lambda frame: abs(frame[0] - time_ms), default=None)
        return nearest[1] if nearest else None

    def _add_ticks(self, batch: Any) -> None:
        counts = count_failed_ticks(batch["status"].to_pylist())
        self.tick_count += len(batch)
        self.missed += counts["missed"]
        self.overruns += counts["overruns"]
        added = [
            batch[name].values.to_numpy().reshape(len(batch), -1)[:, indices]
            for name, indices in (("sensors", self.sensors), ("currents", self.injectors))
        ]
        added += [batch[name].to_numpy(zero_copy_only=False) for name in TickSeries._fields[2:]]
        pairs = zip(self.recent, added, strict=True)
        self.recent = TickSeries(*(np.concatenate(pair)[-KEPT_TICKS:] for pair in pairs))
