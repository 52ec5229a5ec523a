"""The handshake and the roles of controllers. No I/O: replies and events are queued in lists."""

import hmac
import math
from dataclasses import dataclass
from itertools import count

from paceloop_protocol.codec import encode
from paceloop_protocol.events import Activation, Event, EventKind, LossCause
from paceloop_protocol.messages import VERSION, Bye, Hello, Ready, Refuse, Role, Welcome
from paceloop_protocol.session.successor_token import SuccessorToken
from paceloop_protocol.session.transitions import TRANSITIONS, Trigger
from paceloop_protocol.status import TickStatus

MAX_PEERS = 8
_MAX_PENDING_HELLOS = 64
STARTUP_TIMEOUT_S = 60.0  # for a controller to become ready, and for a plant to appear


@dataclass
class Peer:
    """A registered controller. `peer_id` is its ZeroMQ routing id."""

    peer_id: bytes
    name: str
    role: Role
    warmup_ticks: int
    params: str = ""
    swap_tick: int | None = None  # of a successor whose swap is scheduled
    active_index: int | None = None  # numbers the peers in order of their first activation
    consecutive_successes: int = 0
    consecutive_misses: int = 0
    silent_ticks: int = 0
    answered_tick: int = -1


class PeerRegistry:
    """The registered controllers. At most one is active; any other role requires `token`."""

    def __init__(self, welcome: Welcome, token: str) -> None:
        self._run, self._welcome, self._token = welcome.run, encode(welcome), token.encode()
        self._pending_hellos: dict[bytes, Hello] = {}
        self._deferred_hellos: dict[bytes, Hello] = {}
        self.takeover_ticks = round(welcome.leads.rate_hz)  # 1 s without an answer
        self._active_indices = count()
        self.peers: dict[bytes, Peer] = {}
        self.active: Peer | None = None
        self.outbox: list[tuple[bytes, bytes]] = []  # peer id and payload
        self.events: list[Event] = []

    def handle_hello(self, peer_id: bytes, hello: Hello) -> None:
        """Queue a welcome or a refusal, or defer `hello` while the active controller is silent."""
        if peer_id in self.peers:
            return
        is_active = hello.role == Role.ACTIVE
        secret = SuccessorToken.from_text(hello.token).secret
        if hello.version != VERSION:
            self.reject_peer(peer_id, f"protocol version {hello.version} is not {VERSION}")
        elif not is_active and not hmac.compare_digest(secret.encode(), self._token):
            self.reject_peer(peer_id, f"a {hello.role} needs the owner's token")
        elif rejection_reason := self._get_rejection_reason(hello):
            # A link that fails silently leaves the peer of a restarted controller registered.
            is_silent = is_active and self.active and self.active.silent_ticks
            if is_silent and len(self._deferred_hellos) < _MAX_PENDING_HELLOS:
                self._deferred_hellos[peer_id] = hello
            else:
                self.reject_peer(peer_id, rejection_reason)
        else:
            if len(self._pending_hellos) >= _MAX_PENDING_HELLOS:
                del self._pending_hellos[next(iter(self._pending_hellos))]
            self._pending_hellos[peer_id] = hello
            self.outbox.append((peer_id, self._welcome))

    def retry_deferred_hellos(self) -> None:
        """Answer each deferred hello once the active controller has answered or timed out."""
        if self._deferred_hellos:
            deferred, self._deferred_hellos = self._deferred_hellos, {}
            for peer_id, hello in deferred.items():
                self.handle_hello(peer_id, hello)

    def handle_ready(self, peer_id: bytes, ready: Ready) -> None:
        """Register `peer_id` with the role of its hello, or queue a refusal."""
        if peer_id in self.peers:
            return
        hello = self._pending_hellos.pop(peer_id, None)
        if hello is None or ready.run != self._run:
            self.reject_peer(peer_id, "ready must follow a welcome and repeat its run")
        elif rejection_reason := self._get_rejection_reason(hello):
            self.reject_peer(peer_id, rejection_reason)
        else:
            peer = Peer(
                peer_id, hello.name[:200] or "unnamed", hello.role, hello.warmup_ticks, hello.params
            )
            if peer.role == Role.SUCCESSOR:
                _, warmup_ticks, peer.swap_tick = SuccessorToken.from_text(hello.token)
                peer.warmup_ticks = warmup_ticks or hello.warmup_ticks
            self.peers[peer_id] = peer
            if peer.role == Role.ACTIVE:
                if self.active:
                    detail = f"gave no answer for 1 s and was replaced by {peer.name}"
                    self.apply_trigger(self.active, Trigger.TAKEOVER, detail)
                self.active = peer
            self.add_event(peer, EventKind.JOINED, f"{peer.name} as {peer.role}")

    def reject_peer(self, peer_id: bytes, reason: str) -> None:
        """Queue a refusal with `reason` for the unregistered `peer_id`."""
        self.outbox.append((peer_id, encode(Refuse(reason))))
        self.events.append(Event(EventKind.REFUSED, reason))

    def handle_refusal(self, peer_id: bytes, reason: str) -> None:
        """End the handshake of a controller that rejected the welcome for `reason`."""
        if self._pending_hellos.pop(peer_id, None):
            self.events.append(Event(EventKind.DECLINED, reason))

    def add_event(
        self, peer: Peer, kind: EventKind | TickStatus, detail: str, cause: LossCause | None = None
    ) -> None:
        """Queue an event with the name and current role of `peer`."""
        activation = None
        if kind == EventKind.PROMOTED or (kind == EventKind.JOINED and peer is self.active):
            if peer.active_index is None:
                peer.active_index = next(self._active_indices)
            activation = Activation(peer.active_index, peer.params, peer.swap_tick)
        self.events.append(Event(kind, detail, peer.role, peer.name, cause, activation))

    def apply_trigger(self, peer: Peer, trigger: Trigger, detail: str = "") -> None:
        """Change the role of `peer` as `TRANSITIONS` specifies; `detail` ends the event's text.

        Raises KeyError if `trigger` is not valid for the role.
        """
        next_role, kind, cause, sends_bye = TRANSITIONS[peer.role][trigger]
        if sends_bye:
            reason = f"the controller {detail}" if cause else ""
            self.outbox.append((peer.peer_id, encode(Bye(reason))))
        if kind:
            subject = f"the {peer.role}" if next_role else f"the {peer.role} controller"
            self.add_event(peer, kind, f"{subject} {peer.name} {detail}", cause)
        if next_role == Role.ACTIVE or peer is self.active:
            self.active = peer if next_role == Role.ACTIVE else None
        if next_role:
            peer.role, peer.swap_tick = next_role, None
        else:
            if peer.swap_tick is not None:
                detail = f"the swap at tick {peer.swap_tick} failed: {peer.name} {detail}"
                self.add_event(peer, EventKind.SWAP_FAILED, detail)
            del self.peers[peer.peer_id]

    def promote_peer(self, tick: int, standby_after: int, include_successors: bool) -> None:
        """Activate the first eligible controller, if any, from `tick`.

        A standby is eligible if its last answer was valid, and the active controller is absent or
        has `standby_after` consecutive misses. A successor is eligible after its warm-up, or from
        its `swap_tick` if it has one; that comes first, whatever the order of registration.
        """
        is_failing = self.active is None or self.active.consecutive_misses >= standby_after
        for peer in sorted(self.peers.values(), key=lambda peer: peer.swap_tick or math.inf):
            is_warm = peer.consecutive_successes >= max(peer.warmup_ticks, 1)
            is_due = is_warm if peer.swap_tick is None else tick >= peer.swap_tick
            if peer.role == Role.SUCCESSOR and include_successors and is_due:
                demotion, promotion = Trigger.SUPERSEDED, Trigger.WARMED_UP
            elif peer.role == Role.STANDBY and is_failing and peer.consecutive_successes:
                demotion, promotion = Trigger.MISS_LIMIT, Trigger.FAILOVER
            else:
                continue
            if self.active:
                self.apply_trigger(self.active, demotion, f"gave way to {peer.name}")
            self.apply_trigger(peer, promotion, f"from tick {tick}")
            return

    def _get_rejection_reason(self, hello: Hello) -> str | None:
        if hello.role == Role.ACTIVE:
            is_taken = self.active and self.active.silent_ticks < self.takeover_ticks
            return "another controller is active" if is_taken else None
        is_full = len(self.peers) >= MAX_PEERS
        return f"the limit of {MAX_PEERS} controllers is reached" if is_full else None
