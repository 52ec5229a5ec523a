"""Connects a `Session` to a `Link`. The real-time and lockstep clocks share this."""

import math
import secrets
import threading
import time

from paceloop_plant.loop.command_source import CommandSource
from paceloop_plant.loop.link_faults import CURRENTS_LOST, READING_LOST, LinkFaults, LinkFaultSample
from paceloop_plant.loop.serial_line import SerialLine
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.codec import encode
from paceloop_protocol.leads import Leads
from paceloop_protocol.messages import Bye, Reading, Welcome
from paceloop_protocol.runtime.clock import get_deadline_ns
from paceloop_protocol.session.session import Session, SessionConfig
from paceloop_protocol.transport.plant_socket import Link

ANSWER_SPIN_NS = 1_000_000  # most answers arrive sooner, and waking from sleep would delay them
POLL_NS = 50_000_000
REPEAT_NS = 500_000_000  # between copies of a reading, when there is no new one to send
_BYE_TIMEOUT_S = 1.0
_MAX_UNLOGGED_EVENTS = 200


class ControllerChannel(CommandSource):
    """A `CommandSource` that exchanges messages with controllers over `link`.

    `seed` selects the link faults, and `token` is generated if it is empty. Any wait ends soon
    after `stop` is set.
    """

    lockstep: bool

    def __init__(
        self,
        scenario: Scenario,
        leads: Leads,
        seed: int,
        link: Link,
        stop: threading.Event,
        token: str = "",
    ) -> None:
        loop = scenario.loop
        self.run, self.token = secrets.token_hex(8), token or secrets.token_hex(16)
        config = SessionConfig(
            loop.standby_after, loop.watchdog_s, loop.count_compute and self.lockstep
        )
        # In lockstep the plant may first wait for the watchdog timeout of another peer.
        welcome = Welcome(self.run, leads, self.lockstep, loop.watchdog_s * (1 + self.lockstep))
        self._session = Session(welcome, self.token, config)
        self._registry = self._session.registry
        self.events = self._registry.events = link.events  # which may hold refused keys already
        self.unapplied = self._session.unapplied
        self._link, self._stop, self._loop = link, stop, loop
        self._faults = LinkFaults(scenario, seed)
        self._line = SerialLine(scenario, welcome) if scenario.link.baud else None
        self._session.add_wire_time = self._line.add_wire_time if self._line else None
        self._reordered_payloads: list[bytes] = []
        self._opened_ns = 0

    def await_controller(self, standbys: int = 0) -> str | None:
        """Wait for an active controller and `standbys` others. Return its name; None on stop."""
        while self._registry.active is None or len(self._registry.peers) <= standbys:
            if self._stop.is_set():
                return None
            if not self._process_message(time.monotonic_ns() + POLL_NS):
                self._link.check_startup()
            self._limit_events()
        return self._registry.active.name

    def send_bye(self, reason: str) -> None:
        """Send bye with `reason` to every controller, and wait up to 1 s for their replies."""
        bye = encode(Bye(reason))
        pending_ids = {peer_id for peer_id in self._registry.peers if self._link.send(peer_id, bye)}
        until_ns = get_deadline_ns(_BYE_TIMEOUT_S)
        while pending_ids & self._registry.peers.keys() and time.monotonic_ns() < until_ns:
            if not self._process_message(until_ns):
                break

    def _limit_events(self) -> None:
        """Keep only the oldest and newest events, since nothing drains them during a wait."""
        del self.events[_MAX_UNLOGGED_EVENTS // 2 : -_MAX_UNLOGGED_EVENTS // 2]

    def _process_message(self, until_ns: int, spin_until_ns: int = 0) -> bool:
        """Handle a handshake or late answer between ticks. Return whether a message arrived."""
        if message := self._link.receive(until_ns, spin_until_ns):
            self._session.receive(*message, (time.monotonic_ns() - self._opened_ns) / 1e6)
        self._send_replies()
        return message is not None

    def _send_replies(self) -> None:
        outbox = self._registry.outbox
        while outbox:
            self._link.send(*outbox.pop(0))

    def _broadcast_reading(
        self, reading: Reading, payload: bytes, fault_sample: LinkFaultSample
    ) -> None:
        self._session.open_tick(reading.tick)
        self._opened_ns = time.monotonic_ns()
        active = self._registry.active
        if active:  # first, so that shadows never delay it
            self._send_with_faults(active.peer_id, payload, fault_sample)
        for peer in list(self._registry.peers.values()):
            if peer is not active and not self._link.send(peer.peer_id, payload):
                self._session.handle_disconnect(peer.peer_id)
        if self._line:
            self._line.open_tick(reading, fault_sample.delay_ms)

    def _send_with_faults(
        self, peer_id: bytes, payload: bytes, fault_sample: LinkFaultSample
    ) -> None:
        if fault_sample.reading in READING_LOST:
            self._session.pending_peer_ids.discard(peer_id)
            if fault_sample.reading == "reorder":
                self._reordered_payloads = [payload]
            return
        if not self._link.send(peer_id, payload):
            self._session.handle_disconnect(peer_id)
        if fault_sample.reading == "duplicate":
            self._link.send(peer_id, payload)
        while self._reordered_payloads:
            self._link.send(peer_id, self._reordered_payloads.pop())

    def _is_active(self, peer_id: bytes) -> bool:
        return self._registry.active is not None and self._registry.active.peer_id == peer_id

    def _handle_answer(
        self, peer_id: bytes, payload: bytes, elapsed_ms: float, fault_sample: LinkFaultSample
    ) -> None:
        """Handle a message from the active controller. A reordered answer counts as lost."""
        is_lost = fault_sample.currents in CURRENTS_LOST
        self._session.receive(peer_id, payload, math.inf if is_lost else elapsed_ms)
        if fault_sample.currents == "duplicate":
            self._session.receive(peer_id, payload, elapsed_ms)
