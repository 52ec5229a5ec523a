"""Batching of runs into lanes, so that a reservoir's step is one matrix product.

The runs are concatenated and split into lanes of equal length. Each lane overlaps the end of the
previous one by the washout, so no example is lost.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from paceloop_protocol.array_types import Bools, Floats

# One run, as chunks of consecutive ticks: inputs (ticks, inputs) and targets (ticks, outputs).
Examples: TypeAlias = Iterable[tuple[Floats, Floats]]

_MAX_LANES = 32
_LANE_GROUP = 8  # fewer lanes take no less time
_MIN_LANE_TICKS = 400
_MAX_TICKS = 2**17  # of a batch, which is held in memory
_MAX_BYTES = 2**25


class Batch(NamedTuple):
    """Examples in lanes that advance together."""

    inputs: Floats  # (steps, lanes, inputs)
    targets: Floats
    valid_mask: Bools  # (steps, lanes): neither washout nor padding

    def iter_slices(self, samples: int) -> Iterator["Batch"]:
        """Yield consecutive steps, at most `samples` samples over all lanes."""
        steps = samples // self.valid_mask.shape[1]
        for first in range(0, len(self.valid_mask), steps):
            yield Batch._make(part[first : first + steps] for part in self)


def iter_batches(runs: Iterable[Examples], washout: int) -> Iterator[Batch]:
    """Yield bounded batches of `runs`. The first `washout` ticks of a run or lane are masked."""
    chunks: list[Batch] = []  # of one lane, without its axis
    ticks = 0
    for run in runs:
        run_ticks = 0
        for inputs, targets in run:
            mask = np.arange(run_ticks, run_ticks := run_ticks + len(inputs)) >= washout
            chunks.append(Batch(inputs, targets, mask))
            ticks += len(inputs)
            tick_bytes = 4 * (inputs.shape[1] + targets.shape[1])
            if ticks >= max(min(_MAX_TICKS, _MAX_BYTES // tick_bytes), 2 * washout):
                ticks, (batch, chunks) = washout, _split_into_lanes(chunks, washout)
                yield batch
    if ticks > washout:
        yield _split_into_lanes(chunks, washout)[0]


def _split_into_lanes(chunks: list[Batch], washout: int) -> tuple[Batch, list[Batch]]:
    """Return a batch, and its last `washout` ticks as the first chunk of the next batch."""
    ticks = sum(len(chunk.valid_mask) for chunk in chunks)
    groups = math.ceil(ticks / (_LANE_GROUP * max(8 * washout, _MIN_LANE_TICKS)))
    lanes = min(groups * _LANE_GROUP, _MAX_LANES)
    stride = math.ceil((ticks - washout) / lanes)
    in_lanes, overlap = [], []
    for parts in zip(*chunks, strict=True):
        padding = np.zeros((washout + lanes * stride - ticks, *parts[0].shape[1:]), parts[0].dtype)
        joined = np.concatenate([*parts, padding])
        windows = sliding_window_view(joined, washout + stride, axis=0)[::stride]
        in_lanes.append(np.moveaxis(windows, -1, 0))
        overlap.append(joined[ticks - washout : ticks].copy())
    inputs, targets, mask = in_lanes
    mask = mask & (np.arange(len(mask)) >= washout)[:, None]
    return Batch(inputs, targets, mask), [Batch._make(overlap)]
