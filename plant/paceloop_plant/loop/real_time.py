"""The real-time clock: tick k is due at start + k / rate, and the plant does not wait."""

import gc
from time import monotonic_ns

from paceloop_plant.loop.command_source import TickTimestamps
from paceloop_plant.loop.controller_channel import ANSWER_SPIN_NS, REPEAT_NS, ControllerChannel
from paceloop_plant.loop.link_faults import READING_LOST, LinkFaultSample
from paceloop_protocol.codec import encode_reading
from paceloop_protocol.events import Event, EventKind
from paceloop_protocol.messages import Currents, Reading
from paceloop_protocol.runtime.clock import SPIN_NS, sleep_until
from paceloop_protocol.session.session import TickResult, get_processing_time_us
from paceloop_protocol.status import TickStatus
from paceloop_protocol.transport.socket_warmup import WARMUP_LEAD_NS

_START_DELAY_NS = 20_000_000  # before tick 0
_STALL_NS = 300_000  # a wait that returns this long after its deadline counts as a stall
_MAX_WAIT_TICKS = 1.25  # from a tick's due time; the next reading is skipped from 1.5
_MAX_DRAINED = 64
_COLLECT_EVERY_TICKS = 1000
_MAX_CARRIED_BEATS = 4096


class RealTimeChannel(ControllerChannel):
    """A channel that sends readings on schedule, and waits only for the budget."""

    lockstep = False
    _start_ns = 0
    _skipped: Reading | None = None
    _last_sent, _last_sent_ns = b"", 0

    def request_command(self, reading: Reading) -> tuple[TickResult, TickTimestamps]:
        """Wait until `reading` is due, and send it, or skip it if over half a tick late."""
        if reading.tick % _COLLECT_EVERY_TICKS == 0:
            gc.collect(1)  # the automatic collector is off, and here there is slack
        if self._skipped:
            reading, self._skipped = reading.merge_skipped(self._skipped), None
        fault_sample = self._faults.sample_faults(reading.time_ms)
        encoding_ns = monotonic_ns()
        payload = encode_reading(self.run, reading)
        encoded_ns = monotonic_ns()
        self._start_ns = self._start_ns or encoded_ns + _START_DELAY_NS
        due_ns = self._start_ns + round(reading.tick * 1e9 / self._loop.rate_hz)
        woke_ns = self._wait_until(due_ns)
        schedule_ns = encoding_ns, encoded_ns, due_ns, woke_ns
        # A later reading would be followed by the next within half a tick.
        if woke_ns - due_ns > self._loop.tick_ms * 1e6 / 2:
            self._skipped = reading._replace(beats=reading.beats[-_MAX_CARRIED_BEATS:])
            self._send_heartbeat(woke_ns, due_ns)
            status = TickStatus.OVERRUN_STEP if encoded_ns > due_ns else TickStatus.OVERRUN_WAKE
            return TickResult(status), TickTimestamps(*schedule_ns, closed_ns=woke_ns)
        self._broadcast_reading(reading, payload, fault_sample)
        sent_ns = monotonic_ns()
        if fault_sample.reading not in READING_LOST:
            self._last_sent, self._last_sent_ns = payload, woke_ns
        result, answer_ns = self._collect_answers(due_ns, woke_ns, sent_ns, fault_sample)
        return result, TickTimestamps(*schedule_ns, sent_ns, *answer_ns, monotonic_ns())

    def _send_heartbeat(self, now_ns: int, due_ns: int) -> None:
        """Repeat the last reading while far behind schedule, so that no controller times out."""
        if self._last_sent and now_ns - self._last_sent_ns > REPEAT_NS:
            self._last_sent_ns = now_ns
            for peer_id in self._registry.peers:
                self._link.send(peer_id, self._last_sent)
            lag = f"the plant is {(now_ns - due_ns) / 1e9:.1f} s behind real time"
            self.events.append(
                Event(EventKind.BEHIND, f"{lag}; if it cannot keep up, use lockstep")
            )

    def _wait_until(self, due_ns: int) -> int:
        """Sleep, warm up and spin until `due_ns`, handling handshakes and late answers."""
        warmup_ns = due_ns - WARMUP_LEAD_NS
        while self._process_message(warmup_ns) and monotonic_ns() < warmup_ns:
            pass
        if self._link.warmup and monotonic_ns() < due_ns - SPIN_NS:
            self._link.warmup.run(due_ns)
        while self._process_message(due_ns, due_ns) and monotonic_ns() < due_ns:
            pass
        return monotonic_ns()

    def _collect_answers(
        self, due_ns: int, woke_ns: int, sent_ns: int, fault_sample: LinkFaultSample
    ) -> tuple[TickResult, tuple[int, int]]:
        session, receive = self._session, self._link.receive
        deadline_ns = woke_ns + round(self._loop.budget_ms * 1e6)
        now_ns, timestamps, override_status = woke_ns, (0, 0), fault_sample.override_status
        while session.pending_peer_ids and now_ns < deadline_ns:
            message = receive(deadline_ns - SPIN_NS, woke_ns + ANSWER_SPIN_NS)
            message = message or receive(deadline_ns, deadline_ns)
            now_ns = arrival_ns = monotonic_ns()
            if message and self._is_active(message[0]) and message[0] in session.pending_peer_ids:
                arrival_ns += round(fault_sample.delay_ms * 1e6)
                if fault_sample.delay_ms and arrival_ns < deadline_ns:
                    now_ns = arrival_ns = sleep_until(arrival_ns)
                self._handle_answer(*message, (arrival_ns - woke_ns) / 1e6, fault_sample)
                timestamps = arrival_ns, arrival_ns + monotonic_ns() - now_ns
            elif message:
                session.receive(*message, (now_ns - woke_ns) / 1e6)
            self._send_replies()
        is_stalled = now_ns > deadline_ns + _STALL_NS
        if not override_status and (is_stalled or sent_ns > woke_ns + _STALL_NS):
            resumed_ns = now_ns if is_stalled else sent_ns
            if self._is_miss_explained_by_stall(due_ns, woke_ns, resumed_ns, fault_sample):
                override_status = TickStatus.OVERRUN_STALL
        return session.close_tick(override_status), timestamps

    def _is_miss_explained_by_stall(
        self, due_ns: int, woke_ns: int, resumed_ns: int, fault_sample: LinkFaultSample
    ) -> bool:
        """Return whether the active controller might have met the budget but for a plant stall.

        A stall may also delay the reading or the answer in ZeroMQ's I/O thread. So the controller
        gets one more budget from `resumed_ns`, if that does not cost the next tick.
        """
        session, active, budget_ms = self._session, self._registry.active, self._loop.budget_ms
        if active is None or fault_sample.delay_ms > budget_ms:
            return False
        until_ns = resumed_ns + round((budget_ms - fault_sample.delay_ms) * 1e6)
        can_wait = until_ns < due_ns + _MAX_WAIT_TICKS * self._loop.tick_ms * 1e6
        for _ in range(_MAX_DRAINED):
            timeout_ns = until_ns if can_wait and not active.silent_ticks else 0
            if active.peer_id not in session.pending_peer_ids:
                break
            if not (message := self._link.receive(timeout_ns)):
                break
            session.receive(*message, (monotonic_ns() - woke_ns) / 1e6)
        if active.peer_id in session.pending_peer_ids:
            return not can_wait and not active.silent_ticks
        return any(
            _get_reported_time_ms(answer.currents) + fault_sample.delay_ms <= budget_ms
            for answer in self.unapplied
            if answer.tick == active.answered_tick and answer.reason == TickStatus.LATE
        )


def _get_reported_time_ms(currents: Currents) -> float:
    wire_us = currents.device.wire_us if currents.device else 0.0
    return (get_processing_time_us(currents) + wire_us) / 1000
