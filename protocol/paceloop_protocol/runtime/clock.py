"""Deadlines and precise sleeps, in nanoseconds on the monotonic clock."""

import time
from time import monotonic_ns

# Waking from sleep takes tens to hundreds of microseconds, so spin this close to a deadline.
SPIN_NS = 400_000


def get_deadline_ns(timeout_s: float) -> int:
    """Return the time `timeout_s` seconds from now."""
    return monotonic_ns() + round(timeout_s * 1e9)


def sleep_until(deadline_ns: int) -> int:
    """Sleep and then spin until `deadline_ns`, and return the time of waking."""
    if (sleep_ns := deadline_ns - monotonic_ns() - SPIN_NS) > 0:
        time.sleep(sleep_ns / 1e9)
    while (now_ns := monotonic_ns()) < deadline_ns:
        pass
    return now_ns
