"""Check that a reading and its answer cross a serial line within the budget."""

import math
import warnings
from typing import NamedTuple

from paceloop_protocol import codec
from paceloop_protocol.compact import (
    TIMING_BYTES,
    CompactCodec,
    compute_wire_time_us,
    get_frame_size,
)
from paceloop_protocol.errors import InputError, Parameter
from paceloop_protocol.messages import Beat, Currents, Outcome, Welcome
from paceloop_protocol.status import TickStatus
from paceloop_tools.infrastructure.synthetic_readings import create_synthetic_reading

_LARGE_TICK = 100_000  # msgpack encodes it in five bytes
_RUN_ID = "0" * 16  # as long as a plant's, so that `check` needs the same baud rate as `run`


class TickTraffic(NamedTuple):
    """The total size of the two frames of one tick, and the time allowed for them."""

    size_bytes: int
    budget_ms: float

    @property
    def min_baud(self) -> int:
        """The baud rate at which the transfer takes the whole budget."""
        return math.ceil(compute_wire_time_us(self.size_bytes, 1) / 1000 / self.budget_ms)

    def describe_transfer(self, baud: int) -> str:
        """Return the size, the transfer time at `baud` and the budget, for a message."""
        transfer_ms = compute_wire_time_us(self.size_bytes, baud) / 1000
        return (
            f"{self.size_bytes} bytes, which take {transfer_ms:.1f} ms at {baud} baud, "
            f"and the budget is {self.budget_ms:g} ms"
        )


def check_bandwidth(baud: int, welcome: Welcome, is_compact: bool) -> None:
    """Raise InputError if `baud` is too slow for a quiet tick; warn if it is for a busy one."""
    if baud < (quiet := estimate_traffic(welcome, is_compact, is_busy=False)).min_baud:
        raise InputError(
            Parameter("baud", baud),
            f" is too slow: a reading and its answer are {quiet.describe_transfer(baud)}. "
            f"Use over {quiet.min_baud} baud or a longer loop.budget_ms; "
            "or, in lockstep or over native USB, set ",
            Parameter("allow_slow"),
        )
    if baud < (busy := estimate_traffic(welcome, is_compact, is_busy=True)).min_baud:
        transfer = busy.describe_transfer(baud)
        warnings.warn(f"a tick with a beat and a pulse at every lead is {transfer}", stacklevel=2)


def estimate_traffic(welcome: Welcome, is_compact: bool, is_busy: bool) -> TickTraffic:
    """Return the traffic of a real-time tick for the leads of `welcome`.

    A busy tick has a beat at every sensor and a pulse at every injector, and a quiet one has none.
    """
    leads, injectors = welcome.leads, welcome.leads.injectors
    previous, reading = (create_synthetic_reading(leads, _LARGE_TICK + n) for n in (0, 1))
    beats = [Beat(sensor, reading.time_ms - 5) for sensor in range(len(leads.sensors) * is_busy)]
    reading = reading._replace(
        beats=tuple(beats), last=Outcome(_LARGE_TICK, TickStatus.APPLIED, 3.0)
    )
    currents = Currents.pulse(injectors, injectors.limit * is_busy, width_ms=1.0, offset_ms=5.0)
    if is_compact:
        compact = CompactCodec(welcome)
        compact.encode_reading(previous._replace(time_ms=reading.time_ms - leads.tick_ms))
        compact.encode_answer(previous.tick, currents)
        request = compact.encode_reading(reading)
        response = compact.encode_answer(reading.tick, currents) + bytes(TIMING_BYTES)
    else:
        request = codec.encode_reading(_RUN_ID, reading)
        response = codec.encode_answer(_RUN_ID, reading.tick, currents, None)
    return TickTraffic(get_frame_size(request) + get_frame_size(response), leads.budget_ms)
