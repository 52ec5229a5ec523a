"""The lockstep clock: wall time does not count, so a run repeats bit for bit."""

from time import monotonic_ns

from paceloop_plant.loop.command_source import TickTimestamps
from paceloop_plant.loop.controller_channel import (
    ANSWER_SPIN_NS,
    POLL_NS,
    REPEAT_NS,
    ControllerChannel,
)
from paceloop_protocol.codec import encode_reading
from paceloop_protocol.errors import RunError
from paceloop_protocol.events import EventKind
from paceloop_protocol.messages import Reading, Role
from paceloop_protocol.session.session import TickResult


class LockstepChannel(ControllerChannel):
    """A channel that waits for every answer, up to the watchdog timeout."""

    lockstep = True

    def request_command(self, reading: Reading) -> tuple[TickResult, TickTimestamps]:
        """See the base class. Raises `RunError` if no active controller or standby remains."""
        session, receive = self._session, self._link.receive
        fault_sample = self._faults.sample_faults(reading.time_ms)
        encoding_ns = monotonic_ns()
        payload = encode_reading(self.run, reading)
        encoded_ns = monotonic_ns()
        self._broadcast_reading(reading, payload, fault_sample)
        now_ns = sent_ns = probed_ns = monotonic_ns()
        received_ns = decoded_ns = 0
        while session.pending_peer_ids:
            message = receive(now_ns + POLL_NS, sent_ns + ANSWER_SPIN_NS)
            now_ns = monotonic_ns()
            if message and self._is_active(message[0]):
                self._handle_answer(*message, fault_sample.delay_ms, fault_sample)
                received_ns, decoded_ns = now_ns, monotonic_ns()
            elif message:
                session.receive(*message, 0.0)
            self._send_replies()
            if now_ns - probed_ns > REPEAT_NS and session.pending_peer_ids:
                if self._stop.is_set():
                    raise KeyboardInterrupt
                probed_ns = now_ns
                self._probe_peers(
                    payload, is_timed_out=now_ns - sent_ns > self._loop.watchdog_s * 1e9
                )
        result = session.close_tick(fault_sample.override_status)
        if self._registry.active is None and not any(
            peer.role == Role.STANDBY for peer in self._registry.peers.values()
        ):
            details = [e.detail for e in self.events if e.kind in (EventKind.LOST, EventKind.LEFT)]
            detail = details[-1] if details else "no controller is left"
            raise RunError(f"{detail} (tick {reading.tick})")
        answer_ns = received_ns, decoded_ns, monotonic_ns()
        return result, TickTimestamps(encoding_ns, encoded_ns, 0, encoded_ns, sent_ns, *answer_ns)

    def _probe_peers(self, payload: bytes, is_timed_out: bool) -> None:
        """Repeat the reading, which controllers ignore, since only a send detects a disconnect."""
        self._limit_events()
        for peer_id in list(self._session.pending_peer_ids):
            if not self._link.send(peer_id, payload):
                self._session.handle_disconnect(peer_id)
            elif is_timed_out:
                self._session.handle_watchdog_timeout(self._registry.peers[peer_id])
        self._send_replies()
