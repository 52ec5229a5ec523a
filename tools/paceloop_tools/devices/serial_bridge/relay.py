"""The state machine of the bridge. It does no I/O: output is queued for the caller to send."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import msgpack

from paceloop_protocol import codec, compact
from paceloop_protocol.errors import InputError, PaceloopError, RunError
from paceloop_protocol.messages import (
    Answer,
    Bye,
    DeviceTiming,
    Hello,
    Reading,
    Ready,
    Refuse,
    Role,
    Welcome,
)
from paceloop_tools.devices.serial_bridge.framing import FrameDecoder, encode_frame

_RESET = msgpack.packb({"type": "reset"})
_MAX_BACKLOG_BYTES = 64 * 1024
_MAX_TIMED_READINGS = 1000
COUNTER_NAMES = ("readings", "answers", "damaged_frames", "dropped_readings", "device_restarts")


class Relay:
    """Forwards messages between a device and a plant, through `to_plant` and `to_device`.

    `role` and `token` replace those of the device's hello. `check_welcome(welcome, is_compact)`
    raises InputError if the port cannot serve the plant. `baud` is the line's rate, if it has one.
    """

    def __init__(
        self,
        role: Role,
        token: str,
        check_welcome: Callable[[Welcome, bool], None],
        baud: int | None = None,
    ) -> None:
        self._role, self._token, self._check_welcome, self._baud = role, token, check_welcome, baud
        self.to_plant: list[bytes] = []
        # Resets a device that is still in the session of a killed bridge.
        self.to_device = bytearray(encode_frame(codec.encode(Bye("a new run begins"))))
        self.counts = Counter(dict.fromkeys(COUNTER_NAMES, 0))
        self.hello: Hello | None = None
        self.welcome: Welcome | None = None
        self.plant_ended = self.device_ended = False
        self.failure: PaceloopError | None = None
        self._decoder = FrameDecoder()
        self._limits: compact.DeviceLimits | None = None  # None: the device speaks MessagePack
        self._compact: compact.CompactCodec | None = None
        self._welcome_payload = b""
        self._queued_reading: Reading | None = None
        self._reading_sizes: dict[int, int] = {}  # frame bytes, by tick
        self.is_registered = self._device_ready = False
        self._tick = -1
        self._unanswered = self._damaged = self._has_received = False  # since the last reading

    def handle_device_bytes(self, data: bytes) -> None:
        """Process `data` from the port. Raises InputError for a malformed handshake message."""
        self._has_received = True
        for payload in self._decoder.feed_bytes(data):
            if self.device_ended:  # firmware says hello again at once
                return
            if payload is not None:
                self._handle_device_message(payload)
                continue
            self._record_damage()
            # In real time a later valid answer overrides this, so noise alone causes no miss.
            if self.welcome and not self.welcome.lockstep:
                self._report_damage()

    def handle_plant_message(self, payload: bytes) -> None:
        """Process `payload` from the plant. Raises RunError if it is malformed."""
        try:
            message = codec.decode_to_controller(payload)
        except codec.BadMessageError as error:
            raise RunError(f"the plant sent a bad message: {error}") from None
        if isinstance(message, Reading):
            self._forward_reading(message, payload)
        elif isinstance(message, Welcome):
            self._check_welcome(message, self._limits is not None)
            self.welcome, self._welcome_payload = message, payload
            self._send_welcome()
        else:
            self.plant_ended, self._queued_reading = True, None
            if isinstance(message, Refuse):
                self.device_ended = True  # the device does not reply to a refusal
                self.failure = InputError(f"the plant refused the device: {message.reason}")
            elif message.reason:
                self.failure = RunError(f"the plant ended the run: {message.reason}")
            self.to_device += self._encode_control_frame(message, payload)

    def flush_reading(self) -> None:
        """Queue the plant's readings since the last call for a compact device, merged into one."""
        reading, self._queued_reading = self._queued_reading, None
        if reading and self._compact:
            self._send_reading(reading.tick, self._compact.encode_reading(reading))

    def terminate_run(self, reason: str) -> None:
        """Queue a bye for both sides, or a refusal during the handshake, with `reason`."""
        message = Bye(reason) if self.is_registered else Refuse(reason)
        if self.hello:
            self.to_plant.append(payload := codec.encode(message))
            self.to_device += self._encode_control_frame(message, payload)

    def _encode_control_frame(self, message: Welcome | Refuse | Bye, payload: bytes) -> bytes:
        return encode_frame(compact.encode_control(message) if self._limits else payload)

    def _send_welcome(self) -> None:
        if self.welcome:
            limits = self._limits
            self._compact = compact.CompactCodec(self.welcome, limits) if limits else None
            frame = self._encode_control_frame(self.welcome, self._welcome_payload)
            if frame not in self.to_device:
                self.to_device += frame

    def _handle_device_message(self, payload: bytes) -> None:
        frame_size = compact.get_frame_size(payload)
        try:
            if not compact.is_compact(payload):
                message = codec.decode_to_plant(payload)
            elif self._compact:
                message = self._compact.decode_message(payload)
                if not isinstance(message, Answer):
                    message = codec.decode_to_plant(
                        payload := codec.encode(message)
                    )  # escapes text
            else:
                return  # from an earlier run
        except codec.BadMessageError as error:
            if not self.is_registered:
                raise InputError(f"the device sent a bad message: {error}") from None
            self.counts["answers"] += 1
            self._unanswered = False
            self.to_plant.append(
                codec.DAMAGED_FRAME if self._compact else payload
            )  # which it classifies
            return
        if isinstance(message, Hello):
            self._handle_hello(message, payload)
        elif isinstance(message, Ready):
            if self.welcome and not self.is_registered:
                self.to_plant.append(payload)
            self.is_registered = self._device_ready = self.welcome is not None
        elif isinstance(message, Answer):
            if self.is_registered:
                self._forward_answer(message, frame_size)
        elif self.welcome:  # otherwise it is stale, from an earlier run
            self._handle_device_exit(message, payload)

    def _forward_answer(self, answer: Answer, frame_size: int) -> None:
        run, tick, currents = answer
        self.counts["answers"] += 1
        self._unanswered = self._unanswered and tick != self._tick
        byte_count = self._reading_sizes.get(tick, 0) + frame_size
        wire_us = compact.compute_wire_time_us(byte_count, self._baud) if self._baud else 0.0
        device = DeviceTiming(*(currents.device or DeviceTiming())[:2], byte_count, wire_us)
        currents = currents._replace(device=device)
        self.to_plant.append(codec.encode_answer(run, tick, currents, currents.compute_us))

    def _handle_hello(self, hello: Hello, payload: bytes) -> None:
        """Forward only the first hello, also if the device retransmits or restarts."""
        if self.plant_ended:
            return
        if self.hello is None:
            self.hello = replace(hello, role=self._role, token=self._token)
            self.to_plant.append(codec.encode(self.hello))
        if self._device_ready:
            self.counts["device_restarts"] += 1
            self.to_plant += [_RESET] if self.counts["readings"] else []
        self._device_ready = self._unanswered = False
        self._limits, self._queued_reading = _read_compact_request(payload), None
        self._send_welcome()

    def _handle_device_exit(self, message: Refuse | Bye, payload: bytes) -> None:
        self.to_plant.append(payload)
        self.device_ended = True
        if isinstance(message, Refuse):
            self.failure = InputError(f"the device refused the plant: {message.reason}")
        elif not self.plant_ended:
            self.failure = RunError(f"the device left: {message.reason or 'no reason given'}")

    def _forward_reading(self, reading: Reading, payload: bytes) -> None:
        if (tick := reading.tick) > self._tick:
            self.counts["readings"] += 1
            self._tick, self._unanswered, self._damaged = tick, True, False
        elif tick == self._tick and self.welcome and self.welcome.lockstep:
            # The plant is still waiting, and a device does not answer the same tick twice.
            if not self._has_received and self._decoder.discard_partial_frame():
                self._record_damage()
            self._report_damage()
        self._has_received, queued = False, self._queued_reading
        if not self._device_ready or len(self.to_device) >= _MAX_BACKLOG_BYTES:
            self.counts["dropped_readings"] += 1
        elif not self._compact:
            self._send_reading(tick, payload)
        elif queued is None or tick > queued.tick:
            self._queued_reading = reading.merge_skipped(queued) if queued else reading

    def _send_reading(self, tick: int, payload: bytes) -> None:
        self.to_device += encode_frame(payload)
        # A repeat is not counted, since it depends on the host's load.
        self._reading_sizes.setdefault(tick, compact.get_frame_size(payload))
        if len(self._reading_sizes) > _MAX_TIMED_READINGS:
            del self._reading_sizes[next(iter(self._reading_sizes))]

    def _record_damage(self) -> None:
        self.counts["damaged_frames"] += 1
        self._damaged = True

    def _report_damage(self) -> None:
        """Send at most one undecodable message per tick, however the frame was split."""
        if self._damaged and self._unanswered:
            self.to_plant.append(codec.DAMAGED_FRAME)
            self._unanswered = False


def _read_compact_request(hello: bytes) -> compact.DeviceLimits | None:
    """Return the limits in the payload `hello`, if it asks for the compact encoding."""
    with suppress(ValueError, TypeError):  # an unusual value under an unknown key
        fields = msgpack.unpackb(hello, unicode_errors="replace")
        if fields.get("encoding") == "compact":
            limits = {key: fields.get(key) for key in compact.DeviceLimits._fields}
            counts = {key: n for key, n in limits.items() if type(n) is int and n >= 0}
            return compact.DeviceLimits(**counts)
    return None
