"""Progress reports: a bar if stderr is a terminal, and periodic log records otherwise."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LOG_INTERVAL_S = 5.0
_logger = logging.getLogger(__name__)


@contextmanager
def track_progress(label: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function that adds its argument to the completed part of `total`, named `label`."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as bars:
            task = bars.add_task(escape(label), total=total)
            yield lambda amount: bars.advance(task, amount)
        return

    completed, logged_s = 0.0, time.monotonic()

    def advance(amount: float) -> None:
        nonlocal completed, logged_s
        completed += amount
        if time.monotonic() - logged_s >= _LOG_INTERVAL_S:
            logged_s = time.monotonic()
            _logger.info("%s: %.0f%%", label, 100 * min(completed / total, 1))

    yield advance
