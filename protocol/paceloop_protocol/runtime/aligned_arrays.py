"""Arrays that start on a cache line, since a vector load that spans two lines costs double."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_CACHE_LINE_BYTES = 64


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return an aligned, C-contiguous array of zeros with the given `shape` and `dtype`."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + _CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return buffer[start : start + byte_count].view(dtype).reshape(shape)


def copy_aligned(array: NDArray[Any]) -> NDArray[Any]:
    """Return an aligned, C-contiguous copy of `array`."""
    aligned = allocate_aligned(array.shape, array.dtype)
    aligned[...] = array
    return aligned
