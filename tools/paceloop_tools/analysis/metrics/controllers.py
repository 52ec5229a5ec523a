"""The controllers that were active in a run, and the scores of each one's ticks."""

from typing import Any, NamedTuple

import numpy as np

from paceloop_plant.log.reader import RunLog
from paceloop_protocol.array_types import Bools
from paceloop_protocol.logged_params import LoggedParams
from paceloop_tools.analysis.metrics.registry import Summary
from paceloop_tools.analysis.metrics.run_data import RunData
from paceloop_tools.analysis.metrics.timing import (
    compute_percentiles,
    count_failed_ticks,
    merge_late_answers,
)


class ActiveController(NamedTuple):
    """One controller of a run. `tick_mask` marks the ticks on which it was active."""

    name: str
    params: LoggedParams
    tick_mask: Bools

    def describe_ticks(self, statuses: Any) -> dict[str, Any]:
        """Return its identity and its counts of ticks, given the `statuses` of the whole run."""
        counts = count_failed_ticks(statuses[self.tick_mask].tolist())
        return {
            "controller": self.name,
            "params": self.params.values,
            "first_tick": int(self.tick_mask.argmax()),
            "ticks": int(self.tick_mask.sum()),
            "missed": counts["missed"],
            "overruns": counts["overruns"],
        }


def list_active_controllers(log: RunLog, tick_count: int) -> list[ActiveController]:
    """Return the controllers of the first `tick_count` ticks, in order of first activation.

    A tick without a controller belongs to the last one. A version 1 log gives an empty list.
    """
    rows = list(log.iter_rows("controllers"))
    row_indices = np.searchsorted([row["tick"] for row in rows], np.arange(tick_count), "right")
    indices = np.array([-1, *(row["index"] for row in rows)])[row_indices]
    return [
        ActiveController(row["controller"], LoggedParams.from_json(row["params"]), tick_mask)
        for index, row in {row["index"]: row for row in rows}.items()
        if (tick_mask := indices == index).any()
    ]


def score_controllers(run: RunData) -> Summary:
    """Return `controllers`, if more than one was active."""
    controllers, ticks = list_active_controllers(run.log, run.tick_count), run.ticks
    if len(controllers) < 2:
        return {}
    round_trips_us = merge_late_answers(run.log, ticks)[0] * 1000
    entries = []
    for controller in controllers:
        entry, tick_mask = controller.describe_ticks(ticks["status"]), controller.tick_mask
        entry["clamps"] = int(ticks["clamps"][tick_mask].sum())
        entry["mean_current"] = float(ticks["magnitude"][tick_mask].mean())
        if len(values := round_trips_us[tick_mask & np.isfinite(round_trips_us)]):
            entry["round_trip_us"] = compute_percentiles(values)
        entries.append(entry)
    return {"controllers": entries}
