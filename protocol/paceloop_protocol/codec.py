"""Messages to and from MessagePack. Every message from a controller is validated."""

import math
from contextlib import suppress
from dataclasses import asdict
from typing import Any, TypeVar

import msgpack
import numpy as np

from paceloop_protocol.leads import LeadGroup, Leads
from paceloop_protocol.messages import (
    Answer,
    Beat,
    Bye,
    Currents,
    DeviceTiming,
    Hello,
    Marker,
    Outcome,
    Pulse,
    Reading,
    Ready,
    Refuse,
    Role,
    ToController,
    ToPlant,
    Welcome,
)
from paceloop_protocol.status import TickStatus

MAX_INJECTORS = 1024
MAX_TO_PLANT_BYTES = 512 * MAX_INJECTORS  # the maximum of get_max_answer_bytes
MAX_TO_CONTROLLER_BYTES = 16 * 1024 * 1024
MAX_PULSE_WIDTH_MS = 1000.0
MAX_ANNOTATION_COUNT = 32  # of the markers in one answer, and of its values
MAX_LABEL_LENGTH = 32  # characters in a marker's label or a value's name
MAX_MARKER_MS = 60_000.0  # the magnitude of a marker's offset, and its duration
DAMAGED_FRAME = b"\xc1"  # from the bridge: the one byte that msgpack never uses
_MAX_TEXT_LENGTH = 1000
_TYPE_NAMES = {tuple: "an array", int: "an integer", str: "a string", dict: "a map"}
_MAX_KNOWN_DEPTH = 4  # containers around a known value: message, pulses, pulse, cancel_on
_MAP_MARKERS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])
_ARRAY_MARKERS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])
_EXT_MARKERS = frozenset([*range(0xC7, 0xCA), *range(0xD4, 0xD9)])

Value = TypeVar("Value")


class BadMessageError(Exception):
    """A message violates the protocol. `cause` is the status of the resulting miss."""

    def __init__(self, cause: TickStatus, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause


def get_max_pulse_count(injector_count: int) -> int:
    """Return the limit on pulses per answer."""
    return max(256, 4 * injector_count)


def get_max_answer_bytes(injector_count: int) -> int:
    """Return 128 bytes per pulse (one without `cancel_on` takes 70), and at least 64 KiB."""
    return max(64 * 1024, 128 * get_max_pulse_count(injector_count))


def encode(message: Hello | Welcome | Ready | Refuse | Bye) -> bytes:
    """Return the payload of a control `message`."""
    fields = {"type": type(message).__name__.lower(), **vars(message)}
    if isinstance(message, Welcome):
        fields |= serialize_leads(fields.pop("leads"))
    return _pack_fields(fields)


def encode_reading(run: str, reading: Reading) -> bytes:
    """Return the payload of `reading` for the run id `run`."""
    tick, time_ms, sensors, beats, last, activity, electrogram = reading
    fields = {
        "type": "reading",
        "run": run,
        "tick": tick,
        "time_ms": time_ms,
        "sensors": sensors.tolist(),
        "beats": [{"sensor": sensor, "time_ms": at_ms} for sensor, at_ms in beats],
        "last": last and {"tick": last[0], "status": last[1], "delay_ms": last[2]},
    }
    if activity is not None:
        fields["activity"] = activity
    if electrogram is not None:
        fields["electrogram"] = electrogram.tolist()
    return _pack_fields(fields)


def encode_answer(run: str, tick: int, currents: Currents, compute_us: float | None) -> bytes:
    """Return the payload of the answer to `tick`. `compute_us` replaces that of `currents`."""
    fields = {"type": "currents", "run": run, "tick": tick, "amplitudes": currents.amplitudes}
    if currents.pulses:
        fields["pulses"] = [_serialize_pulse(pulse) for pulse in currents.pulses]
    if compute_us is not None:
        fields["compute_us"] = compute_us
    if currents.markers:
        fields["markers"] = [marker._asdict() for marker in currents.markers]
    if currents.values:
        fields["values"] = dict(currents.values)
    if currents.device:
        fields["device"] = currents.device._asdict()
    return _pack_fields(fields)


def decode_to_plant(payload: bytes, max_bytes: int = MAX_TO_PLANT_BYTES) -> ToPlant:
    """Decode a controller's `payload` of at most `max_bytes`, or raise `BadMessageError`."""
    fields = _unpack_fields(payload, max_bytes)
    match fields.get("type"):
        case "currents":
            return Answer(
                _get_text(fields, "run"), _get_field(fields, "tick", int), _decode_currents(fields)
            )
        case "hello":
            if (role := _get_text(fields, "role", "active")) not in list(Role):
                detail = f"role = {role!r} is not one of {', '.join(Role)}"
                raise BadMessageError(TickStatus.WRONG_TYPE, detail)
            name, token = _get_text(fields, "name", ""), _get_text(fields, "token", "")
            warmup_ticks = _get_field(fields, "warmup_ticks", int, Hello.warmup_ticks)
            version, params = _get_field(fields, "version", int), fields.get("params")
            params = params if type(params) is str else ""  # another type is an unknown key
            return Hello(version, name, Role(role), token, warmup_ticks, params)
        case "ready":
            return Ready(_get_text(fields, "run"))
        case "reset":
            raise BadMessageError(TickStatus.DEVICE_RESET, "the device restarted")
    return _decode_termination(fields)


def decode_to_controller(payload: bytes) -> ToController:
    """Decode the plant's `payload`, or raise `BadMessageError`."""
    fields = _unpack_fields(payload, MAX_TO_CONTROLLER_BYTES)
    try:
        match fields.get("type"):
            case "reading":
                last, electrogram = fields.get("last"), fields.get("electrogram")
                return Reading(
                    fields["tick"],
                    fields["time_ms"],
                    np.array(fields["sensors"], np.float32),
                    tuple([Beat(beat["sensor"], beat["time_ms"]) for beat in fields["beats"]]),
                    last and Outcome(last["tick"], last["status"], last.get("delay_ms")),
                    fields.get("activity"),
                    None if electrogram is None else np.array(electrogram, np.float32),
                )
            case "welcome":
                run, version, leads = fields["run"], fields["version"], deserialize_leads(fields)
                return Welcome(run, leads, fields["lockstep"], fields["timeout_s"], version)
    except (KeyError, TypeError, ValueError) as error:
        raise BadMessageError(
            TickStatus.WRONG_TYPE, f"a {fields['type']} is malformed: {error}"
        ) from None
    return _decode_termination(fields)


def check_currents(currents: Currents, leads: Leads) -> None:
    """Raise `BadMessageError` unless `currents` fit `leads`. Amplitudes are clamped later."""
    injector_count = len(leads.injectors.high)
    if len(currents.amplitudes) != injector_count:
        detail = f"{len(currents.amplitudes)} amplitudes for {injector_count} injectors"
        raise BadMessageError(TickStatus.WRONG_LENGTH, detail)
    if len(currents.pulses) > (max_count := get_max_pulse_count(injector_count)):
        detail = f"{len(currents.pulses)} pulses exceed the limit of {max_count} per answer"
        raise BadMessageError(TickStatus.BAD_PULSE, detail)
    for pulse in currents.pulses:
        if not 0 <= pulse.injector < injector_count:
            detail = f"injector = {pulse.injector} is not one of {injector_count}"
        elif not 0 < pulse.width_ms <= MAX_PULSE_WIDTH_MS:
            detail = f"width_ms = {pulse.width_ms:g} is outside (0, {MAX_PULSE_WIDTH_MS:g}]"
        elif pulse.offset_ms >= (limit_ms := 2 * leads.tick_ms + leads.actuator_delay_ms):
            detail = f"offset_ms = {pulse.offset_ms:g} is not below {limit_ms:g}"
        elif not all(0 <= sensor < len(leads.sensors) for sensor in pulse.cancel_on):
            detail = "cancel_on names a sensor that does not exist"
        elif len(pulse.cancel_from_ms) not in (0, len(pulse.cancel_on)):
            detail = "cancel_from_ms is neither empty nor as long as cancel_on"
        else:
            continue
        raise BadMessageError(TickStatus.BAD_PULSE, detail)
    for marker in currents.markers:
        if marker.sensor is not None and not 0 <= marker.sensor < len(leads.sensors):
            detail = f"a marker's sensor = {marker.sensor} is not one of {len(leads.sensors)}"
            raise BadMessageError(TickStatus.WRONG_TYPE, detail)


def serialize_leads(leads: Leads) -> dict[str, Any]:
    """Return `leads` as plain values, for the wire, run logs and model files."""
    groups = {"sensors": leads.sensors, "injectors": leads.injectors}
    return vars(leads) | {key: {"count": len(g), **asdict(g)} for key, g in groups.items()}


def deserialize_leads(fields: Any) -> Leads:
    """Invert `serialize_leads`. Invalid `fields` raise KeyError, TypeError or ValueError."""
    sensors, injectors = (
        LeadGroup(
            group["unit"],
            tuple(group["low"]),
            tuple(group["high"]),
            tuple((row, col) for row, col in group["positions"]),
            tuple(group["names"]),
        )
        for group in (fields["sensors"], fields["injectors"])
    )
    sheet = fields["sheet"] and tuple(fields["sheet"])
    rate_hz, budget_ms, wrap = fields["rate_hz"], fields["budget_ms"], fields["wrap"]
    actuator_delay_ms = fields.get("actuator_delay_ms") or 0.0
    return Leads(sensors, injectors, rate_hz, budget_ms, sheet, wrap, actuator_delay_ms)


def _serialize_pulse(pulse: Pulse) -> dict[str, Any]:
    """Omit the optional arrays that are empty."""
    items = pulse._asdict().items()
    return {key: value for key, value in items if type(value) is not tuple or value}


def _to_builtin(value: Any) -> Any:
    """Convert the numpy scalars and arrays in a controller's answer."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"cannot send a {type(value).__name__}")


def _pack_fields(fields: dict[str, Any]) -> bytes:
    # The default buffer of 256 KiB is memory-mapped again for every message.
    payload: bytes = msgpack.packb(fields, default=_to_builtin, buf_size=1024)
    return payload


def _unpack_fields(payload: bytes, max_bytes: int) -> dict[str, Any]:
    if len(payload) > max_bytes:
        raise BadMessageError(TickStatus.OVERSIZED, f"the message is over {max_bytes} bytes")
    try:
        fields = msgpack.unpackb(payload, use_list=False, unicode_errors="replace")
    except (ValueError, TypeError, OverflowError):
        fields = _unpack_leniently(payload)
    if type(fields) is not dict:
        raise BadMessageError(TickStatus.WRONG_TYPE, "the message is not a map")
    return fields


def _unpack_leniently(payload: bytes) -> Any:
    """Decode a payload that `unpackb` rejects, such as one with integer keys or reserved ext types.

    Entries with non-string keys are dropped. Ext values, and containers deeper than any known
    value, become `b""`, which no known key accepts.
    """
    unpacker = msgpack.Unpacker(unicode_errors="replace")

    def read_value(depth: int) -> Any:
        marker = payload[unpacker.tell()]
        if marker in _MAP_MARKERS and depth < _MAX_KNOWN_DEPTH:
            items = [read_value(depth + 1) for _ in range(2 * unpacker.read_map_header())]
            pairs = zip(items[::2], items[1::2], strict=True)
            return {key: value for key, value in pairs if type(key) is str}
        if marker in _ARRAY_MARKERS and depth < _MAX_KNOWN_DEPTH:
            return tuple([read_value(depth + 1) for _ in range(unpacker.read_array_header())])
        if marker in _MAP_MARKERS or marker in _ARRAY_MARKERS or marker in _EXT_MARKERS:
            unpacker.skip()
            return b""
        return unpacker.unpack()

    with suppress(ValueError, IndexError, msgpack.OutOfData):
        unpacker.feed(payload)
        value = read_value(0)
        if unpacker.tell() == len(payload):
            return value
    if payload == DAMAGED_FRAME:
        raise BadMessageError(TickStatus.UNDECODABLE, "a frame on the serial line was damaged")
    raise BadMessageError(TickStatus.UNDECODABLE, "the message is not one msgpack value")


def _decode_termination(fields: dict[str, Any]) -> Refuse | Bye:
    match _get_text(fields, "type"):
        case "refuse":
            return Refuse(_get_text(fields, "reason", ""))
        case "bye":
            return Bye(_get_text(fields, "reason", ""))
        case other:
            raise BadMessageError(
                TickStatus.UNKNOWN_TYPE, f"type = {other[:40]!r} is not expected here"
            )


def _decode_currents(fields: dict[str, Any]) -> Currents:
    amplitudes = _decode_numbers(fields, "amplitudes")
    pulses = _get_field(fields, "pulses", tuple, ())
    compute_us = fields.get("compute_us")
    if compute_us is not None:
        compute_us = max(_decode_number(compute_us, "compute_us"), 0.0)
    currents = Currents(amplitudes, tuple(map(_decode_pulse, pulses)), compute_us)
    if "markers" in fields or "values" in fields:
        currents = _add_annotations(currents, fields)
    if fields.get("device") is not None:
        device = _get_field(fields, "device", dict)
        numbers = [max(_get_number(device, key), 0.0) for key in DeviceTiming._fields]
        currents = currents._replace(device=DeviceTiming(*numbers))
    return currents


def _add_annotations(currents: Currents, fields: dict[str, Any]) -> Currents:
    markers = _get_field(fields, "markers", tuple, ())
    values = _get_field(fields, "values", dict, {})
    if (count := max(len(markers), len(values))) > MAX_ANNOTATION_COUNT:
        detail = f"{count} markers or values exceed the limit of {MAX_ANNOTATION_COUNT} per answer"
        raise BadMessageError(TickStatus.OVERSIZED, detail)
    numbers = {
        # A diagnostic value may be NaN or infinite without costing the tick.
        _decode_label(name): value
        if type(value) in (float, bool)
        else _decode_number(value, "values")
        for name, value in values.items()
    }
    return Currents(*currents[:3], tuple(map(_decode_marker, markers)), numbers or None)


def _decode_label(label: Any) -> str:
    if type(label) is not str or not label:
        detail = "a marker's label or a value's name is empty or is not a string"
        raise BadMessageError(TickStatus.WRONG_TYPE, detail)
    if len(label) > MAX_LABEL_LENGTH:
        detail = f"{label[:MAX_LABEL_LENGTH]!r}... is over {MAX_LABEL_LENGTH} characters"
        raise BadMessageError(TickStatus.OVERSIZED, detail)
    return _escape_text(label)


def _decode_marker(fields: Any) -> Marker:
    if type(fields) is not dict:
        raise BadMessageError(TickStatus.WRONG_TYPE, "a marker is not a map")
    offset_ms, duration_ms = _get_number(fields, "offset_ms"), _get_number(fields, "duration_ms")
    if abs(offset_ms) > MAX_MARKER_MS or not 0 <= duration_ms <= MAX_MARKER_MS:
        times = f"offset_ms = {offset_ms:g} or duration_ms = {duration_ms:g}"
        detail = f"a marker's {times} is outside ±{MAX_MARKER_MS:g} or [0, {MAX_MARKER_MS:g}]"
        raise BadMessageError(TickStatus.WRONG_TYPE, detail)
    sensor = None if fields.get("sensor") is None else _get_field(fields, "sensor", int)
    return Marker(_decode_label(fields.get("label")), offset_ms, duration_ms, sensor)


def _decode_pulse(fields: Any) -> Pulse:
    if type(fields) is not dict:
        raise BadMessageError(TickStatus.WRONG_TYPE, "a pulse is not a map")
    cancel_on = _get_field(fields, "cancel_on", tuple, ())
    if any(type(sensor) is not int for sensor in cancel_on):
        raise BadMessageError(
            TickStatus.WRONG_TYPE, "cancel_on holds something other than integers"
        )
    return Pulse(
        _get_field(fields, "injector", int),
        _decode_number(fields.get("amplitude"), "amplitude"),
        _decode_number(fields.get("width_ms"), "width_ms"),
        _get_number(fields, "offset_ms"),
        cancel_on,
        _decode_numbers(fields, "cancel_from_ms", ()),
    )


def _decode_numbers(fields: dict[str, Any], key: str, default: Any = None) -> tuple[float, ...]:
    return tuple([_decode_number(value, key) for value in _get_field(fields, key, tuple, default)])


def _decode_number(value: Any, key: str) -> float:
    if type(value) is not float and type(value) is not int:
        raise BadMessageError(
            TickStatus.WRONG_TYPE, f"{key} holds a {type(value).__name__}, not a number"
        )
    if not math.isfinite(value):
        raise BadMessageError(TickStatus.NOT_FINITE, f"{key} holds {value}")
    return float(value)


def _get_number(fields: dict[str, Any], key: str) -> float:
    """Return an optional number, which is 0 by default."""
    return 0.0 if (value := fields.get(key)) is None else _decode_number(value, key)


def _get_field(fields: dict[str, Any], key: str, kind: type[Value], default: Any = None) -> Value:
    if (value := fields.get(key)) is None:
        value = default
    if type(value) is not kind:
        raise BadMessageError(
            TickStatus.WRONG_TYPE, f"{key} is missing or is not {_TYPE_NAMES[kind]}"
        )
    return value


def _get_text(fields: dict[str, Any], key: str, default: str | None = None) -> str:
    """Return a string field, truncated and with control characters escaped, for terminals."""
    return _escape_text(_get_field(fields, key, str, default)[:_MAX_TEXT_LENGTH])


def _escape_text(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]
