"""Fitting readouts to streams of examples, in memory that does not grow with the data."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import repeat

import numpy as np

from paceloop_controller.network.network import Block, Network
from paceloop_protocol.array_types import Floats, Ints
from paceloop_protocol.errors import InputError
from paceloop_tools.analysis.metrics.sheet import compute_nrmse
from paceloop_tools.training.regression.batches import Batch, Examples, iter_batches
from paceloop_tools.training.regression.quantized_gram import QuantizedGramAccumulator
from paceloop_tools.training.regression.ridge import NormalEquations

_SLICE_SAMPLES = 768  # enough for matrix products to reach their speed, and few enough for cache
_MIN_QUANTIZED_FEATURES = 256  # fewer are summed quickly enough in float64


class _ExactGramAccumulator:
    """The interface of `QuantizedGramAccumulator`, with float64 sums."""

    def __init__(self, features: int, outputs: int, max_samples: int) -> None:
        self.rows = np.empty((max_samples, features + outputs), np.float32)
        self._features, self._equations = features, NormalEquations(features, outputs)

    def add(self, samples: int) -> None:
        self._equations.add(*np.hsplit(self.rows[:samples], [self._features]))

    def get_equations(self) -> NormalEquations:
        return self._equations


def accumulate_equations(
    network: Network, outputs: Sequence[Ints], runs: Iterable[Examples], washout: int
) -> list[NormalEquations]:
    """Return the normal equations of each block on `runs`, for its target columns in `outputs`.

    Raises `InputError` if no run is longer than `washout` ticks.
    """
    blocks, samples = list(zip(network.blocks, outputs, strict=True)), 0
    sums = [_create_accumulator(block.feature_count, len(columns)) for block, columns in blocks]
    for batch in iter_batches(runs, washout):
        samples += int(batch.valid_mask.sum())
        for (block, columns), total in zip(blocks, sums, strict=True):
            target_columns = total.rows[:, block.feature_count :]
            for targets in _fill_features(total.rows, block, batch):
                target_columns[: len(targets), : len(columns)] = targets[:, columns]
                total.add(len(targets))
    if not samples:
        raise InputError(f"the runs are too short: each loses its first {washout} ticks to washout")
    equations = [sums.pop(0).get_equations() for _ in blocks]  # one at a time, as they are large
    for each in equations:
        each.sample_count = samples
    return equations


def solve_readouts(network: Network, sums: Sequence[NormalEquations], ridge: float) -> Network:
    """Return `network` with each block's readout solved from its `sums` with `ridge`."""
    readouts = (np.ascontiguousarray(each.solve_ridge(ridge), np.float32) for each in sums)
    pairs = zip(network.blocks, readouts, strict=True)
    return Network([replace(block, readout=readout) for block, readout in pairs])


def compute_validation_errors(
    networks: Sequence[Network], runs: Iterable[Examples], washout: int
) -> list[float]:
    """Return the NRMSE on `runs` of each of `networks`, which differ only in their readouts.

    Outputs with constant targets are ignored. Raises `InputError` if all are constant.
    """
    squared_errors, target_sums, samples = np.zeros((1, 1)), np.zeros((2, 1)), 0
    blocks = networks[0].blocks
    buffers = [np.empty((_SLICE_SAMPLES, block.feature_count), np.float32) for block in blocks]
    for batch in iter_batches(runs, washout):
        samples += int(batch.valid_mask.sum())
        slices = map(_fill_features, buffers, blocks, repeat(batch))
        for targets, *_ in zip(*slices, strict=True):
            outputs = [
                [each.blocks[index].compute_outputs(rows[: len(targets)]) for each in networks]
                for index, rows in enumerate(buffers)
            ]
            expected = targets.astype(float)
            errors = np.concatenate(outputs, axis=-1) - expected
            squared_errors = squared_errors + (errors**2).sum(axis=1)
            target_sums = target_sums + np.stack([expected, expected**2]).sum(axis=1)
    varies = target_sums[1] * samples > target_sums[0] ** 2 * (1 + 1e-9)
    if not varies.any():
        raise InputError("the validation runs are too short, or their currents never change")
    total, squares = target_sums[:, varies]
    return list(map(float, compute_nrmse(squared_errors[:, varies], total, squares, samples)))


def _create_accumulator(
    features: int, outputs: int
) -> QuantizedGramAccumulator | _ExactGramAccumulator:
    if features < _MIN_QUANTIZED_FEATURES:
        return _ExactGramAccumulator(features, outputs, _SLICE_SAMPLES)
    return QuantizedGramAccumulator(features, outputs, _SLICE_SAMPLES)


def _fill_features(rows: Floats, block: Block, batch: Batch) -> Iterator[Floats]:
    """For each slice of `batch`, write the features into `rows` and yield the targets.

    Both are zero for a masked sample.
    """
    stepper = block.reservoir.create_stepper(batch.valid_mask.shape[1])
    for inputs, targets, mask in batch.iter_slices(len(rows)):
        block.compute_features(inputs, stepper, rows[: mask.size])
        if mask.any():
            rows[np.flatnonzero(~mask)] = 0
            yield (targets * mask[..., None]).reshape(mask.size, -1)
