"""Weight matrices as firmware stores them, shared by the C export and the flash budget."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paceloop_controller.kernels.update import WEIGHT_LEVELS
from paceloop_controller.network.network import Block
from paceloop_protocol.array_types import Floats

_LEVEL_TOLERANCE = 2 * WEIGHT_LEVELS * np.finfo(np.float32).eps
_MAX_SPARSE_COLUMNS = 2**16


def quantize_reservoir(block: Block) -> Block:
    """Return `block` with input and recurrent weights that `pack_matrix` stores in one byte."""
    reservoir = block.reservoir
    weights = None if reservoir.weights is None else _quantize_matrix(reservoir.weights)
    rounded = replace(
        reservoir, input_weights=_quantize_matrix(reservoir.input_weights), weights=weights
    )
    return replace(block, reservoir=rounded)


def _quantize_matrix(weights: Floats) -> Floats:
    """Round each column to multiples of its own step, unless the matrix fits bytes already."""
    if _find_exact_steps(weights) is not None:
        return weights
    steps = _compute_steps(abs(weights).max(axis=0))
    rounded: Floats = (np.rint(weights / steps) * steps).astype(np.float32)
    return rounded


def _compute_steps(peaks: Floats) -> Floats:
    return np.where(peaks > 0, peaks / WEIGHT_LEVELS, 1).astype(np.float32)


def _find_exact_steps(weights: Floats) -> Floats | None:
    """Return a step per column of which all `weights` are int8 multiples, or None."""
    peaks = abs(weights).max(axis=0)
    for steps in map(_compute_steps, (peaks, np.full_like(peaks, peaks.max()))):
        if abs((levels := weights / steps) - np.rint(levels)).max() <= _LEVEL_TOLERANCE:
            return steps
    return None


def pack_matrix(weights: Floats | None) -> dict[str, NDArray[Any]]:
    """Return the smallest exact form of `weights` (inputs, outputs), with one row per output.

    It has float32 `values`, or int8 `levels` and a step per row in `steps`. If sparse, it also has
    the `starts` of the rows and the `columns` of the entries. It is empty if all weights are zero.
    """
    if weights is None or not np.any(weights):
        return {}
    weights = np.asarray(weights, np.float32)
    rows, forms = weights.T, []
    codings: list[tuple[str, NDArray[Any], dict[str, Any]]] = [("values", rows, {})]
    if (steps := _find_exact_steps(weights)) is not None:
        codings.append(("levels", np.rint(weights / steps).astype(np.int8).T, {"steps": steps}))
    is_nonzero = rows != 0
    indices = {
        "starts": np.cumsum([0, *is_nonzero.sum(axis=1)], dtype=np.uint32),
        "columns": np.nonzero(is_nonzero)[1].astype(np.uint16),
    }
    for name, entries, extra in codings:
        forms.append({name: entries, **extra})
        if rows.shape[1] <= _MAX_SPARSE_COLUMNS:
            forms.append({name: entries[is_nonzero], **extra, **indices})
    return min(forms, key=count_bytes)


def count_bytes(packed: dict[str, NDArray[Any]]) -> int:
    """Return the size of a result of `pack_matrix`."""
    return sum(array.nbytes for array in packed.values())
