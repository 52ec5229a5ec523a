"""The tick rules: from messages and their delays to a tick result. No sockets and no clocks."""

import math
from collections.abc import Callable
from typing import NamedTuple

from paceloop_protocol.codec import (
    BadMessageError,
    check_currents,
    decode_to_plant,
    get_max_answer_bytes,
)
from paceloop_protocol.events import EventKind
from paceloop_protocol.messages import Answer, Bye, Currents, Hello, Ready, Refuse, Role, Welcome
from paceloop_protocol.session.peer_registry import Peer, PeerRegistry
from paceloop_protocol.session.transitions import Trigger
from paceloop_protocol.status import TickStatus, classify_answer, is_overrun

_APPLIED = TickStatus.APPLIED  # a global is faster than an enum attribute


class TickResult(NamedTuple):
    """The outcome of a tick. `currents` and `round_trip_ms` are set only if it is applied."""

    status: TickStatus
    currents: Currents | None = None
    round_trip_ms: float | None = None


class UnappliedAnswer(NamedTuple):
    """A valid answer that came late, or from a controller that is not active."""

    tick: int
    controller: str
    reason: TickStatus | Role  # LATE, or the role of a controller that is not active
    round_trip_ms: float | None  # None if the link lost it
    currents: Currents


class SessionConfig(NamedTuple):
    """The scenario's `loop` settings that the tick rules use."""

    standby_after: int = 2  # consecutive misses
    watchdog_s: float = 10.0
    count_compute: bool = False  # add the reported compute time to the round trip


def get_processing_time_us(currents: Currents) -> float:
    """Return the time that a controller reports for `currents`, with a device's codec time."""
    device = currents.device
    return (currents.compute_us or 0.0) + (device.decoding_us + device.encoding_us if device else 0)


class Session:
    """The plant's side of the protocol for the run that `welcome` describes.

    For each tick call `open_tick`, then `receive` until `pending_peer_ids` is empty or the budget
    ends, then `close_tick`. `receive` may also be called between ticks.
    """

    def __init__(self, welcome: Welcome, token: str, config: SessionConfig) -> None:
        self.welcome, self.config = welcome, config
        self.registry = PeerRegistry(welcome, token)
        self.pending_peer_ids: set[bytes] = set()
        self.unapplied: list[UnappliedAnswer] = []
        # Maps the active controller's answer and round trip to those with a line's wire time.
        self.add_wire_time: Callable[[Answer, float], tuple[Currents, float]] | None = None
        self._tick = -1
        self._results: dict[bytes, TickResult] = {}
        self._watchdog_ticks = math.ceil(config.watchdog_s * welcome.leads.rate_hz)
        self._max_message_bytes = get_max_answer_bytes(len(welcome.leads.injectors))

    def open_tick(self, tick: int) -> None:
        """Start `tick`: make any due promotion, and expect an answer from every peer."""
        self._tick, self._results = tick, {}
        self._promote_peer(include_successors=True)
        self.pending_peer_ids = set(self.registry.peers)

    def receive(self, peer_id: bytes, payload: bytes, elapsed_ms: float) -> None:
        """Handle `payload`, which arrived `elapsed_ms` after the last reading was sent."""
        peer = self.registry.peers.get(peer_id)
        try:
            message = decode_to_plant(payload, self._max_message_bytes)
            if isinstance(message, Answer):
                if peer:
                    self._handle_answer(peer, message, elapsed_ms)
                else:
                    self.registry.reject_peer(peer_id, "currents from an unregistered controller")
            elif isinstance(message, Hello):
                self.registry.handle_hello(peer_id, message)
            elif isinstance(message, Ready):
                self.registry.handle_ready(peer_id, message)
            elif peer:
                detail = f"left: {message.reason}" if message.reason else "left"
                self._remove_peer(peer, Trigger.BYE, detail)
            elif isinstance(message, Refuse | Bye):
                self.registry.handle_refusal(peer_id, message.reason)
        except BadMessageError as error:
            if peer:
                self._handle_bad_message(peer, error)
            else:
                self.registry.reject_peer(peer_id, f"{error.cause}: {error}")

    def handle_disconnect(self, peer_id: bytes) -> None:
        """Remove `peer_id`, whose connection has closed, if it is registered."""
        if peer := self.registry.peers.get(peer_id):
            self._remove_peer(peer, Trigger.DISCONNECT, "disconnected")

    def handle_watchdog_timeout(self, peer: Peer) -> None:
        """Remove `peer`, which has not answered for `config.watchdog_s`."""
        detail = f"gave no answer for {self.config.watchdog_s:g} s"
        self.registry.apply_trigger(peer, Trigger.WATCHDOG, detail)
        self.pending_peer_ids.discard(peer.peer_id)

    def close_tick(self, override_status: TickStatus | None = None) -> TickResult:
        """Close the current tick and return its result.

        `override_status` replaces the status `timeout` or `late`; pass it for a plant overrun or
        an injected link fault.
        """
        active = self.registry.active
        result = self._results.get(active.peer_id, _TIMEOUT) if active else _NO_CONTROLLER
        if override_status and result.status in (TickStatus.TIMEOUT, TickStatus.LATE):
            result = TickResult(override_status)
        elif active and active.silent_ticks == self.registry.takeover_ticks:
            detail = f"the controller {active.name} has given no answer for 1 s"
            self.registry.add_event(active, EventKind.SILENT, detail)
        if not (override_status and is_overrun(override_status)):
            for peer in list(self.registry.peers.values()):
                self._update_counters(peer)
            if result.status != _APPLIED:
                result = self._fail_over_to_standby() or result
        self.pending_peer_ids = set()
        self.registry.retry_deferred_hellos()
        return result

    def _fail_over_to_standby(self) -> TickResult | None:
        """Return the result of a standby that takes over as the budget ends, if one does."""
        previous = self.registry.active
        self._promote_peer(include_successors=False)
        if (active := self.registry.active) is None or active is previous:
            return None
        # Its consecutive successes include this tick, so it has a result.
        return self._results[active.peer_id]._replace(round_trip_ms=self.welcome.leads.budget_ms)

    def _promote_peer(self, include_successors: bool) -> None:
        if len(self.registry.peers) > (self.registry.active is not None):
            self.registry.promote_peer(self._tick, self.config.standby_after, include_successors)

    def _handle_answer(self, peer: Peer, answer: Answer, elapsed_ms: float) -> None:
        if answer.run != self.welcome.run:
            raise BadMessageError(TickStatus.WRONG_RUN, "the answer is for another run")
        if answer.tick > self._tick:
            raise BadMessageError(TickStatus.FUTURE_TICK, "the answer is for a future tick")
        currents, leads = answer.currents, self.welcome.leads
        peer.silent_ticks = 0
        if answer.tick <= peer.answered_tick:
            detail = f"{peer.name} answered an old tick again"
            self.registry.add_event(peer, EventKind.STALE, detail)
            return
        check_currents(currents, leads)
        peer.answered_tick = answer.tick
        if self.config.count_compute:
            elapsed_ms += get_processing_time_us(currents) / 1000
        is_active = peer is self.registry.active
        if self.add_wire_time and is_active:
            currents, elapsed_ms = self.add_wire_time(answer, elapsed_ms)
        if answer.tick == self._tick and peer.peer_id in self.pending_peer_ids:
            self.pending_peer_ids.remove(peer.peer_id)
            status = classify_answer(elapsed_ms, leads.budget_ms)
            result = TickResult(status, currents, elapsed_ms) if status == _APPLIED else _LATE
            self._results[peer.peer_id] = result
            if is_active and status == _APPLIED:
                return
        reason = TickStatus.LATE if is_active else peer.role
        elapsed_ms += (self._tick - answer.tick) * leads.tick_ms
        round_trip_ms = elapsed_ms if math.isfinite(elapsed_ms) else None
        self.unapplied.append(
            UnappliedAnswer(answer.tick, peer.name, reason, round_trip_ms, currents)
        )

    def _handle_bad_message(self, peer: Peer, error: BadMessageError) -> None:
        self.registry.add_event(peer, error.cause, f"{peer.name}: {error}")
        if peer.peer_id in self.pending_peer_ids:
            self._results[peer.peer_id] = TickResult(error.cause)
            # In real time a valid answer may still follow. Lockstep has no deadline to end on.
            if self.welcome.lockstep:
                self.pending_peer_ids.remove(peer.peer_id)
                peer.answered_tick = self._tick

    def _remove_peer(self, peer: Peer, trigger: Trigger, detail: str) -> None:
        was_active = peer is self.registry.active
        self.registry.apply_trigger(peer, trigger, detail)
        if was_active and self.pending_peer_ids:  # a standby has this reading, so no tick is lost
            self._promote_peer(include_successors=False)
        self.pending_peer_ids.discard(peer.peer_id)

    def _update_counters(self, peer: Peer) -> None:
        if self._results.get(peer.peer_id, _TIMEOUT).status == _APPLIED:
            peer.consecutive_successes, peer.consecutive_misses = peer.consecutive_successes + 1, 0
            return
        peer.consecutive_successes, peer.consecutive_misses = 0, peer.consecutive_misses + 1
        if peer.peer_id in self.pending_peer_ids and not self.welcome.lockstep:
            peer.silent_ticks += 1
            if peer.silent_ticks >= self._watchdog_ticks:
                self.handle_watchdog_timeout(peer)


_TIMEOUT = TickResult(TickStatus.TIMEOUT)
_LATE = TickResult(TickStatus.LATE)
_NO_CONTROLLER = TickResult(TickStatus.NO_CONTROLLER)
