"""The number of threads that advance a sheet."""

import multiprocessing
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

MIN_CELLS_PER_THREAD = 8192  # with fewer, the barrier costs a noticeable part of a step
_reserved_cores = ContextVar("reserved_cores", default=0)


@contextmanager
def reserve_cores(count: int) -> Iterator[None]:
    """Make the sheets that are created in this context leave `count` cores unused."""
    token = _reserved_cores.set(count)
    try:
        yield
    finally:
        _reserved_cores.reset(token)


def count_threads(cell_count: int, max_threads: int | None) -> int:
    """Return the threads for `cell_count` cells. A worker of a pool defaults to one."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    limit = max_threads or (1 if multiprocessing.parent_process() else cores)
    return max(min(limit, cores - _reserved_cores.get(), cell_count // MIN_CELLS_PER_THREAD), 1)
