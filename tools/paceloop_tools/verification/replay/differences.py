"""The exact comparison of a logged value with its repetition."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from paceloop_protocol.leads import Leads
from paceloop_protocol.messages import Reading
from paceloop_protocol.session.session import TickResult
from paceloop_tools.verification.replay.log_messages import Difference


def compare_readings(logged: Reading, replayed: Reading) -> Iterator[Difference]:
    """Yield the differences in the sensors, beats, activity and electrogram of two readings."""
    tick = logged.tick
    yield from compare_arrays(tick, "sensors", logged.sensors, replayed.sensors)
    for name in ("beats", "activity"):
        if (old := getattr(logged, name)) != (new := getattr(replayed, name)):
            yield Difference(tick=tick, what=name, logged=old, replayed=new)
    old, new = (0 if r.electrogram is None else r.electrogram.size for r in (logged, replayed))
    if old != new:
        yield Difference(tick=tick, what="electrogram sample count", logged=old, replayed=new)
    elif logged.electrogram is not None and replayed.electrogram is not None:
        yield from compare_arrays(tick, "electrogram", logged.electrogram, replayed.electrogram)


def compare_arrays(
    tick: int, name: str, logged: ArrayLike, replayed: ArrayLike
) -> Iterator[Difference]:
    """Yield the first element whose float32 bits differ, if any. The shapes must be equal."""
    old, new = np.asarray(logged, np.float32), np.asarray(replayed, np.float32)
    if old.tobytes() != new.tobytes():
        index = np.argwhere(old.view(np.uint32) != new.view(np.uint32))[0].tolist()
        # As text, because a value may be NaN, and must show all its digits.
        logged, replayed = str(old[*index]), str(new[*index])
        yield Difference(tick=tick, what=f"{name}{index}", logged=logged, replayed=replayed)


def compare_answers(
    logged: TickResult, replayed: TickResult, leads: Leads
) -> Iterator[tuple[float, str, Any, Any]]:
    """Yield the size, name and both values of each difference. A non-numeric one has size inf."""
    old, new = logged.currents, replayed.currents
    if old is None or new is None:
        if logged.status != replayed.status:
            yield math.inf, "status", logged.status, replayed.status
        return
    limits = leads.injectors.high
    for index, (a, b) in enumerate(zip(old.amplitudes, new.amplitudes, strict=True)):
        yield abs(a - b) / limits[index], f"amplitudes[{index}]", a, b
    if len(old.pulses) != len(new.pulses):
        yield math.inf, "the number of pulses", len(old.pulses), len(new.pulses)
        return
    for index, pulses in enumerate(zip(sorted(old.pulses), sorted(new.pulses), strict=True)):
        scales = {"amplitude": limits[pulses[0].injector]}
        scales |= dict.fromkeys(("width_ms", "offset_ms"), leads.tick_ms)
        for key in pulses[0]._fields:
            a, b = (getattr(pulse, key) for pulse in pulses)
            if a != b:
                size = abs(a - b) / scales[key] if key in scales else math.inf
                if key == "cancel_from_ms" and len(a) == len(b):
                    size = max(abs(x - y) for x, y in zip(a, b, strict=True)) / leads.tick_ms
                yield size, f"pulses[{index}].{key}", a, b
