"""Times as the whole microseconds that a device's timers and the compact encoding use."""

import math


def to_microseconds(time_ms: float) -> int:
    """Return `time_ms` rounded down, with 0.1 µs of tolerance for floating-point error."""
    return math.floor(time_ms * 1000 + 0.1)


def to_threshold_ms(time_us: int) -> float:
    """Return the earliest time, from 0 up, for which `to_microseconds` gives at least `time_us`."""
    return max(10 * time_us - 1, 0) / 10_000
