"""The messages of `examples/c/test_vectors.txt`. Run this file to print that one."""

from typing import NamedTuple

import numpy as np

from paceloop_protocol import compact
from paceloop_protocol.leads import CHAMBERS, LeadGroup, Leads
from paceloop_protocol.messages import (
    Beat,
    Bye,
    Currents,
    DeviceTiming,
    Marker,
    Outcome,
    Pulse,
    Reading,
    Welcome,
)
from paceloop_tools.devices.serial_bridge.framing import encode_frame

HEADING = """\
# One session in the compact encoding of docs/serial.md, as whole frames: > to the device, and
# < from it. The device's clock stands still, and its answers repeat parts of each reading."""
HELLO = (
    b"\x86\xa4type\xa5hello\xa7version\x01\xa8encoding\xa7compact"
    b"\xa9max_beats\xcd\x00\x0c\xabmax_samples\xcd\x00\x28\xa4name\xd9\x04echo"
)
LEADS = Leads(
    LeadGroup("mV", (-20.0, -30.0), (20.0, 30.0), ((1, 2), (200, 3)), CHAMBERS),
    LeadGroup("uA/cm2", (0.0, 0.0), (150.0, 150.0), ((1, 3), (200, 4)), CHAMBERS),
    rate_hz=100.0,
    budget_ms=5.0,
    sheet=(240, 8),
    actuator_delay_ms=1.5,
)
WELCOME = Welcome("run", LEADS, True, 20.0)
_QUIET, _BUSY = np.zeros(2, np.float32), np.array([1.25, -0.5], np.float32)
_SAMPLES = 1 + np.arange(80, dtype=np.float32).reshape(2, 40) / 997  # a COBS block of 254 bytes
_LATE_MS = 2.0**32
READINGS = (
    Reading(0, 0.0, _QUIET),
    Reading(1, 10.0, _QUIET, (), Outcome(0, "applied", 2.5)),
    Reading(2, 20.0, _QUIET, (), Outcome(1, "applied", 2.5)),
    Reading(3, 30.0, _BUSY, (Beat(0, 20.05), Beat(1, 30.0)), Outcome(2, "late")),
    Reading(300, _LATE_MS, _BUSY, (Beat(1, _LATE_MS - 0.5),), Outcome(299, "overrun_stall")),
    Reading(301, _LATE_MS + 10, _BUSY, (), Outcome(300, "applied", 0.0), 0.75, _SAMPLES),
)


class Vector(NamedTuple):
    direction: str
    message: object
    payload: bytes


def create_echo_answer(reading):
    """The answer of `tests/support/device_library/harness.h`."""
    last = reading.last or Outcome(0, "no_status")
    values = {"ms": reading.time_ms % 1000}
    values["last"] = 1000 * (last.delay_ms or 0) + compact.STATUS_NAMES.index(last.status)
    if reading.electrogram is not None:
        values |= {"activity": reading.activity, "sample": float(reading.electrogram[0, -1])}
    markers = tuple(
        Marker(CHAMBERS[sensor], round(time_ms - reading.time_ms, 3), 5.0, sensor)
        for sensor, time_ms in reading.beats
    )
    pulses = Pulse(1, 150.0, 0.4, 7.35, (0, 1), (0.0, 2.4999)), Pulse(0, -20.0, 1.5)
    amplitudes = tuple(reading.sensors.tolist())
    return Currents(amplitudes, pulses * bool(markers), 0, markers, values, DeviceTiming())


def iter_vectors():
    codec = compact.CompactCodec(WELCOME)
    yield Vector("<", "hello, in MessagePack: max_beats 12, max_samples 40", HELLO)
    yield Vector(">", WELCOME, compact.encode_control(WELCOME))
    yield Vector("<", "ready", b"\x02")
    for reading in READINGS:
        yield Vector(">", reading, codec.encode_reading(reading))
        payload = codec.encode_answer(reading.tick, answer := create_echo_answer(reading))
        yield Vector("<", answer, payload + bytes(3 * (payload[0] & 1)))  # absolute: with timings
    yield Vector(">", Bye("done"), compact.encode_control(Bye("done")))
    yield Vector("<", Bye(), b"\x04")


def format_vectors():
    with np.printoptions(threshold=6, linewidth=1000):
        entries = [
            f"# {' '.join(str(message).split())}\n{direction} {encode_frame(payload).hex(' ')}"
            for direction, message, payload in iter_vectors()
        ]
    return "\n\n".join([HEADING, *entries]) + "\n"


if __name__ == "__main__":
    print(format_vectors(), end="")
