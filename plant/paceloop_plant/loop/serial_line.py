"""The time that the active controller's messages take on a serial line: `link.baud`."""

from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.compact import (
    TIMING_BYTES,
    CompactCodec,
    compute_wire_time_us,
    get_frame_size,
)
from paceloop_protocol.messages import Answer, Currents, DeviceTiming, Reading, Welcome
from paceloop_protocol.session.session import get_processing_time_us


class SerialLine:
    """A line of `scenario.link.baud`, in the run `welcome`.

    A bridge reports the bytes of its device. Any other controller is charged for the bytes that
    its messages have in the compact encoding.
    """

    def __init__(self, scenario: Scenario, welcome: Welcome) -> None:
        self._baud, self._is_lockstep = scenario.link.baud, welcome.lockstep
        self._codec = CompactCodec(welcome)
        self._reading_bytes, self._injected_ms = 0, 0.0

    def open_tick(self, reading: Reading, injected_ms: float) -> None:
        """Start the tick of `reading`, whose link faults add the latency `injected_ms`."""
        self._reading_bytes = get_frame_size(self._codec.encode_reading(reading))
        self._injected_ms = injected_ms

    def add_wire_time(self, answer: Answer, elapsed_ms: float) -> tuple[Currents, float]:
        """Return the currents of `answer` with their wire time, and `elapsed_ms` including it.

        In real time `elapsed_ms` may already include a physical line, so the model is a minimum.
        """
        currents = answer.currents
        device = currents.device or DeviceTiming()
        if not (byte_count := device.wire_bytes):
            answer_bytes = get_frame_size(self._codec.encode_answer(answer.tick, currents))
            byte_count = self._reading_bytes + answer_bytes + TIMING_BYTES
        wire_us = compute_wire_time_us(byte_count, self._baud)
        currents = currents._replace(device=device._replace(wire_bytes=byte_count, wire_us=wire_us))
        if self._is_lockstep:
            return currents, elapsed_ms + wire_us / 1000
        modelled_ms = self._injected_ms + (wire_us + get_processing_time_us(currents)) / 1000
        return currents, max(elapsed_ms, modelled_ms)
