"""Orderly shutdown on SIGINT, SIGTERM and SIGHUP."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_SIGNAL_DEBOUNCE_S = 1.0  # `timeout` and a closing terminal both deliver one signal twice


class _SignalHandler:
    """Sets `stop` if there is one and it is clear; otherwise raises KeyboardInterrupt."""

    last_signal_s = -math.inf

    def __init__(self, stop: threading.Event | None) -> None:
        self._stop = stop

    def __call__(self, *_: object) -> None:
        if time.monotonic() - self.last_signal_s < _SIGNAL_DEBOUNCE_S:
            return
        self.last_signal_s = time.monotonic()
        if self._stop is None or self._stop.is_set():
            raise KeyboardInterrupt
        self._stop.set()


@contextmanager
def raise_on_signals() -> Iterator[None]:
    """Make SIGTERM and SIGHUP raise KeyboardInterrupt as SIGINT does, so that cleanup code runs."""
    with _install_handler(_SignalHandler(None)):
        yield


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """Yield an event that the first signal sets, so that a run ends with a complete log.

    A later signal raises KeyboardInterrupt, which also ends a controller that hangs in-process.
    """
    with _install_handler(_SignalHandler(stop := threading.Event())):
        yield stop


@contextmanager
def _install_handler(handler: _SignalHandler) -> Iterator[None]:
    """Skip any signal that is ignored, as under `nohup`, or that the application handles."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers: dict[signal.Signals, Any] = {}
    try:
        for number in _SIGNALS if is_main_thread else ():
            previous = signal.getsignal(number)
            is_default = previous in (signal.SIG_DFL, signal.default_int_handler)
            if is_default or isinstance(previous, _SignalHandler):
                previous_handlers[number] = signal.signal(number, handler)
        yield
    finally:
        for number, previous in previous_handlers.items():
            if isinstance(previous, _SignalHandler):  # the duplicate may still be pending
                previous.last_signal_s = handler.last_signal_s
            signal.signal(number, previous)
