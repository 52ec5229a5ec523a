"""Waits on a ZeroMQ socket with microsecond resolution, by sleeping and then spinning."""

import os
import select
import time
from time import monotonic_ns
from typing import Any

import zmq

_FD_SETSIZE = 1024
_EVENTS, _FD, _POLLIN = int(zmq.EVENTS), int(zmq.FD), int(zmq.POLLIN)  # enums are slow
_get_socket_option: Any = zmq.backend.Socket.get

# ZeroMQ's own I/O thread needs a core to deliver the awaited message.
_yield_cpu = getattr(os, "sched_yield", lambda: time.sleep(0))


class SpinBackoff:
    """Suspends spinning on a shared core, where the scheduler favours a sleeping thread."""

    TIME_SLICE_NS = 1_000_000  # a longer yield means that another process had the core
    _MIN_PAUSE_NS, _REPEAT_WINDOW_NS, _MAX_PAUSE_NS = 2_000_000, 35_000_000, 2_000_000_000

    def __init__(self) -> None:
        self.until_ns = self._pause_ns = 0

    def record_preemption(self, now_ns: int) -> None:
        """Suspend spinning from `now_ns`, for a pause that grows if preemption recurs soon."""
        is_repeated = now_ns - self.until_ns < self._REPEAT_WINDOW_NS
        pause_ns = 4 * self._pause_ns if is_repeated else self._pause_ns // 16
        self._pause_ns = min(max(pause_ns, self._MIN_PAUSE_NS), self._MAX_PAUSE_NS)
        self.until_ns = now_ns + self._pause_ns


spin_backoff = SpinBackoff()


def wait_readable(socket: zmq.Socket[bytes], until_ns: int, spin_until_ns: int = 0) -> bool:
    """Return whether a message can be read before `until_ns`, on the monotonic clock.

    It spins up to `spin_until_ns`, and sleeps from then on.
    """
    while not _get_socket_option(socket, _EVENTS) & _POLLIN:
        now_ns = monotonic_ns()
        if now_ns >= until_ns:
            return False
        if spin_backoff.until_ns < now_ns < spin_until_ns:
            _yield_cpu()
            if monotonic_ns() - now_ns > SpinBackoff.TIME_SLICE_NS:
                spin_backoff.record_preemption(monotonic_ns())
        else:
            _wait_for_descriptor(_get_socket_option(socket, _FD), until_ns - now_ns)
    return True


def _wait_for_descriptor(descriptor: int, timeout_ns: int) -> None:
    """May return early. `select` rejects high descriptors, and `poll` takes whole milliseconds."""
    if descriptor < _FD_SETSIZE:
        select.select([descriptor], [], [], timeout_ns / 1e9)
    elif timeout_ns >= 1_000_000:
        poller = select.poll()
        poller.register(descriptor, select.POLLIN)
        poller.poll(timeout_ns // 1_000_000)
    else:
        time.sleep(min(timeout_ns, 50_000) / 1e9)
