"""The compact serial encoding of `docs/serial.md`, from the host's side of the line."""

import math
import struct
from collections.abc import Iterable, Sized
from typing import NamedTuple

import numpy as np

from paceloop_protocol.codec import BadMessageError
from paceloop_protocol.leads import LeadGroup
from paceloop_protocol.messages import (
    Answer,
    Bye,
    Currents,
    DeviceTiming,
    Marker,
    Pulse,
    Reading,
    Ready,
    Refuse,
    Welcome,
)
from paceloop_protocol.microseconds import to_microseconds, to_threshold_ms
from paceloop_protocol.status import TickStatus

# A status's index is its code, so new ones go at the end.
STATUS_NAMES = (
    *("no_status", "applied", "other_miss", "timeout", "late", "no_controller", "undecodable"),
    *("oversized", "unknown_type", "wrong_type", "wrong_length", "not_finite", "bad_pulse"),
    *("wrong_run", "future_tick", "reading_dropped", "reading_reordered", "currents_dropped"),
    *("currents_reordered", "device_reset", "overrun_step", "overrun_wake", "overrun_stall"),
)
TIMING_BYTES = 3  # that a fast device appends to an answer
_APPLIED_BASE = 32  # a last outcome from here up is a delay
_WELCOME, _READY, _REFUSE, _BYE = 1, 2, 3, 4
_TICK_MESSAGE, _TICK_FLAGS, _ABSOLUTE = 0x40, 0x1F, 1
_HAS_AMPLITUDES, _HAS_PULSES, _HAS_MARKERS, _HAS_VALUES = 2, 4, 8, 16
_HAS_AMPLITUDE, _HAS_CANCELS, _INJECTOR_SHIFT = 1, 2, 2
_FRAME_OVERHEAD_BYTES = 7  # two delimiters, the CRC, and one code byte of COBS
_BITS_PER_BYTE = 10  # 8N1


class DeviceLimits(NamedTuple):
    """How many beats, and electrogram samples per sensor, a device accepts in one reading."""

    max_beats: int = 0xFFFF
    max_samples: int = 0xFFFF


def get_frame_size(message: Sized) -> int:
    """Return the bytes that `message` takes on the line; from 250 bytes up, an upper bound."""
    return len(message) + _FRAME_OVERHEAD_BYTES + (len(message) + 4) // 254


def compute_wire_time_us(byte_count: float, baud: int) -> float:
    """Return the time that `byte_count` bytes take at `baud`."""
    return byte_count * _BITS_PER_BYTE * 1e6 / baud


def is_compact(payload: bytes) -> bool:
    """Return whether `payload` has the header of a device's compact message."""
    return payload[0] in (_READY, _REFUSE, _BYE) or payload[0] & ~_TICK_FLAGS == _TICK_MESSAGE


def encode_control(message: Welcome | Refuse | Bye) -> bytes:
    """Return the payload of a control `message` to a device."""
    if not isinstance(message, Welcome):
        return bytes([_BYE if isinstance(message, Bye) else _REFUSE]) + message.reason.encode()
    leads = message.leads
    times_us = map(to_microseconds, (leads.tick_ms, leads.budget_ms, leads.actuator_delay_ms))
    return b"".join(
        [
            _pack_varints(_WELCOME, message.version, len(leads.sensors), len(leads.injectors)),
            _pack_varints(_pack_flags(message.lockstep, leads.wrap)),
            _pack_floats([leads.rate_hz]),
            _pack_varints(*times_us, math.ceil(message.timeout_s * 1000), *(leads.sheet or (0, 0))),
            _pack_text(leads.sensors.unit),
            _pack_text(leads.injectors.unit),
            _pack_leads(leads.sensors),
            _pack_leads(leads.injectors),
        ]
    )


class CompactCodec:
    """Translates the ticks of the run `welcome`, for a device with `limits`.

    A reading has the short form only if the device has answered the previous one. So both sides
    agree on all that the short forms omit, whatever the line has lost.
    """

    def __init__(self, welcome: Welcome, limits: DeviceLimits = DeviceLimits()) -> None:  # noqa: B008
        self._run, self._injectors, self._limits = welcome.run, welcome.leads.injectors, limits
        self._tick_us = to_microseconds(welcome.leads.tick_ms)
        self._tick = self._short_tick = self._answered_tick = -1
        self._time_us = self._last_code = 0
        self._timings_us = (0, 0, 0)

    def encode_reading(self, reading: Reading) -> bytes:
        """Return the payload of `reading`."""
        tick, time_us = reading.tick, to_microseconds(reading.time_ms)
        last_code = _encode_outcome(reading)
        is_short = (
            0 <= self._answered_tick == self._tick == tick - 1
            and time_us == self._time_us + self._tick_us
        )
        has_last = last_code != (self._last_code if is_short else 0)
        if tick > self._tick:
            self._tick, self._time_us, self._last_code = tick, time_us, last_code
        if is_short:
            self._short_tick = tick
        beats = reading.beats[max(len(reading.beats) - self._limits.max_beats, 0) :]
        samples = reading.electrogram if self._limits.max_samples else None
        optional = has_last, bool(beats), reading.activity is not None, samples is not None
        payload = bytes([_TICK_MESSAGE | _pack_flags(not is_short, *optional)])
        if not is_short:
            payload += _pack_varints(tick, time_us)
        if has_last:
            payload += _pack_varints(last_code)
        payload += reading.sensors.astype("<f4").tobytes()
        payload += _pack_list(
            _pack_varints(sensor, time_us - to_microseconds(time_ms)) for sensor, time_ms in beats
        )
        if reading.activity is not None:
            payload += _pack_floats([reading.activity])
        if samples is not None:
            rows = samples.T[-self._limits.max_samples :]
            payload += _pack_varints(len(rows)) + rows.astype("<f4").tobytes()
        return payload

    def encode_answer(self, tick: int, currents: Currents) -> bytes:
        """Return a device's payload for `currents`, without timings, and count it as received."""
        self._answered_tick = tick
        is_absolute, has_amplitudes = tick != self._short_tick, any(currents.amplitudes)
        values = currents.values or {}
        parts = has_amplitudes, bool(currents.pulses), bool(currents.markers), bool(values)
        return b"".join(
            [
                bytes([_TICK_MESSAGE | _pack_flags(is_absolute, *parts)]),
                _pack_varints(tick) * is_absolute,
                _pack_floats(currents.amplitudes) if has_amplitudes else b"",
                _pack_list(map(self._pack_pulse, currents.pulses)),
                _pack_list(map(_pack_marker, currents.markers)),
                _pack_list(_pack_text(name) + _pack_floats([values[name]]) for name in values),
            ]
        )

    def decode_message(self, payload: bytes) -> Answer | Ready | Refuse | Bye:
        """Decode a device's `payload`, for which `is_compact` holds, or raise `BadMessageError`."""
        if (header := payload[0]) == _READY:
            return Ready(self._run)
        if header in (_REFUSE, _BYE):
            reason = payload[1:].decode(errors="replace")
            return Bye(reason) if header == _BYE else Refuse(reason)
        reader = _Reader(payload)
        tick = reader.read_varint() if header & _ABSOLUTE else self._short_tick
        count = len(self._injectors)
        amplitudes = reader.read_floats(count) if header & _HAS_AMPLITUDES else (0.0,) * count
        pulses = [self._read_pulse(reader) for _ in reader.read_range(header & _HAS_PULSES)]
        markers = [_read_marker(reader) for _ in reader.read_range(header & _HAS_MARKERS)]
        values = {
            reader.read_text(): reader.read_floats(1)[0]
            for _ in reader.read_range(header & _HAS_VALUES)
        }
        if not reader.is_at_end:
            self._timings_us = reader.read_varint(), reader.read_varint(), reader.read_varint()
        if tick < 0 or not reader.is_at_end:
            raise BadMessageError(TickStatus.UNDECODABLE, "a compact answer is malformed")
        self._answered_tick = tick
        decoding_us, step_us, encoding_us = self._timings_us
        timing = DeviceTiming(decoding_us, encoding_us)
        currents = Currents(
            amplitudes, tuple(pulses), step_us, tuple(markers), values or None, timing
        )
        return Answer(self._run, tick, currents)

    def _pack_pulse(self, pulse: Pulse) -> bytes:
        has_amplitude = pulse.amplitude != self._injectors.high[pulse.injector]
        flags = _pack_flags(has_amplitude, bool(pulse.cancel_on))
        starts_ms = pulse.cancel_from_ms or (0.0,) * len(pulse.cancel_on)
        return (
            _pack_varints(pulse.injector << _INJECTOR_SHIFT | flags)
            + _pack_floats([pulse.amplitude]) * has_amplitude
            + _pack_varints(_round_to_us(pulse.width_ms), _round_to_us(pulse.offset_ms))
            + _pack_list(map(_pack_varints, pulse.cancel_on, map(_round_to_us, starts_ms)))
        )

    def _read_pulse(self, reader: "_Reader") -> Pulse:
        header, limits = reader.read_varint(), self._injectors.high
        injector = header >> _INJECTOR_SHIFT
        if header & _HAS_AMPLITUDE:
            amplitude = reader.read_floats(1)[0]
        else:  # the plant rejects an unknown injector
            amplitude = limits[injector] if injector < len(limits) else 0.0
        width_ms, offset_ms = reader.read_varint() / 1000, reader.read_varint() / 1000
        cancels = [
            (reader.read_varint(), to_threshold_ms(reader.read_varint()))
            for _ in reader.read_range(header & _HAS_CANCELS)
        ]
        sensors, starts_ms = zip(*cancels, strict=True) if cancels else ((), ())
        return Pulse(injector, amplitude, width_ms, offset_ms, sensors, starts_ms * any(starts_ms))


class _Reader:
    """Reads the fields after a payload's header. Raises `BadMessageError` past its end."""

    def __init__(self, payload: bytes) -> None:
        self._payload, self._index = payload, 1

    @property
    def is_at_end(self) -> bool:
        return self._index == len(self._payload)

    def read_bytes(self, size: int) -> bytes:
        start, self._index = self._index, self._index + size
        if self._index > len(self._payload):
            raise BadMessageError(TickStatus.UNDECODABLE, "a compact answer is truncated")
        return self._payload[start : self._index]

    def read_varint(self) -> int:
        value = 0
        for shift in range(0, 63, 7):
            byte = self.read_bytes(1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise BadMessageError(TickStatus.UNDECODABLE, "a varint is over 9 bytes")

    def read_range(self, is_present: int) -> range:
        return range(self.read_varint() if is_present else 0)

    def read_floats(self, count: int) -> tuple[float, ...]:
        return struct.unpack(f"<{count}f", self.read_bytes(4 * count))

    def read_text(self) -> str:
        return self.read_bytes(self.read_varint()).decode(errors="replace")


def _encode_outcome(reading: Reading) -> int:
    if (last := reading.last) is None:
        return 0
    if last.status == TickStatus.APPLIED:
        return _APPLIED_BASE + to_microseconds(last.delay_ms or 0.0)
    return STATUS_NAMES.index(last.status if last.status in STATUS_NAMES else "other_miss")


def _round_to_us(time_ms: float) -> int:
    return round(min(max(time_ms * 1000, 0), 2**32 - 1))


def _pack_flags(*flags: bool) -> int:
    return sum(flag << bit for bit, flag in enumerate(flags))


def _pack_varints(*values: int) -> bytes:
    """Pack each of `values` as unsigned LEB128. A negative one becomes 0."""
    packed = bytearray()
    for value in values:
        while value >= 0x80:
            packed.append(value & 0x7F | 0x80)
            value >>= 7
        packed.append(max(value, 0))
    return bytes(packed)


def _pack_floats(values: Iterable[float]) -> bytes:
    with np.errstate(over="ignore"):
        return np.fromiter(values, float).astype("<f4").tobytes()


def _pack_text(text: str) -> bytes:
    return _pack_varints(len(encoded := text.encode())) + encoded


def _pack_list(items: Iterable[bytes]) -> bytes:
    """Return the count and then `items`, or nothing if there are none."""
    packed = list(items)
    return _pack_varints(len(packed)) + b"".join(packed) if packed else b""


def _pack_leads(group: LeadGroup) -> bytes:
    packed, previous_limits = b"", None
    for index, limits in enumerate(zip(group.low, group.high, strict=True)):
        optional = (
            _pack_floats(limits) * (limits != previous_limits),
            _pack_varints(*group.positions[index]) if group.positions else b"",
            _pack_text(group.names[index]) if group.names else b"",
        )
        packed += bytes([_pack_flags(*map(bool, optional))]) + b"".join(optional)
        previous_limits = limits
    return packed


def _pack_marker(marker: Marker) -> bytes:
    offset_us = round(marker.offset_ms * 1000)
    zigzag = 2 * offset_us if offset_us >= 0 else -2 * offset_us - 1
    sensor = 0 if marker.sensor is None else marker.sensor + 1
    return _pack_text(marker.label) + _pack_varints(
        zigzag, _round_to_us(marker.duration_ms), sensor
    )


def _read_marker(reader: _Reader) -> Marker:
    label, zigzag = reader.read_text(), reader.read_varint()
    duration_ms, sensor = reader.read_varint() / 1000, reader.read_varint()
    offset_us = -(zigzag + 1) // 2 if zigzag & 1 else zigzag // 2
    return Marker(label, offset_us / 1000, duration_ms, sensor - 1 if sensor else None)
