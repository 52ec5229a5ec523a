"""Per-connection checks that ZeroMQ lacks: the peer's user, and the size of a whole message.

ZeroMQ limits single frames only, and buffers a multi-frame message until its last frame arrives.
So a thread compares the kernel's byte count of each connection with the messages delivered.
"""

import os
import socket
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass

import zmq
from zmq.utils.monitor import recv_monitor_message

from paceloop_protocol.events import Event, EventKind
from paceloop_protocol.transport.socket_owner import clone_socket, get_peer_uid

MAX_UNDELIVERED_BYTES = 2 * 1024 * 1024
_CHECK_INTERVAL_S = 0.02
_MAX_UNLOGGED_EVENTS = 200
_TCP_INFO = struct.Struct("=128xQ")  # struct tcp_info, up to tcpi_bytes_received
_SO_PEEK_OFF, _MAX_PEEK_OFFSET = 42, 2**31 - 1
_EVENTS, _POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)


@dataclass
class _Connection:
    duplicate: socket.socket  # stays valid when ZeroMQ closes and reuses its own descriptor
    is_authorized: bool
    has_delivered: bool = True
    delivered_bytes: int = 0

    def count_undelivered_bytes(self) -> int:
        """Return the bytes received since the last call that followed a delivered message."""
        has_delivered, self.has_delivered = self.has_delivered, False
        if self.duplicate.family == socket.AF_UNIX:
            # Every read decreases the peek offset by its length; see socket(7).
            if has_delivered:
                self.duplicate.setsockopt(socket.SOL_SOCKET, _SO_PEEK_OFF, _MAX_PEEK_OFFSET)
            return _MAX_PEEK_OFFSET - self.duplicate.getsockopt(socket.SOL_SOCKET, _SO_PEEK_OFF)
        info = self.duplicate.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        received_bytes: int = _TCP_INFO.unpack(info)[0]
        if has_delivered:
            self.delivered_bytes = received_bytes
        return received_bytes - self.delivered_bytes


class ConnectionGuard:
    """Closes connections that exceed the size limit or, with `check_uid`, are another user's.

    Linux only. Create it before `router` binds `endpoint`, and close it before `router` closes.
    Each refusal is appended to `events`.
    """

    def __init__(
        self, router: zmq.Socket[bytes], endpoint: str, check_uid: bool, events: list[Event]
    ) -> None:
        self._router, self._check_uid, self._events = router, check_uid, events
        self._endpoint = endpoint
        self._monitor = router.get_monitor_socket(zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        # By ZeroMQ's descriptor. An entry outlives its connection, whose messages may be queued.
        self._connections: dict[int, _Connection] = {}
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._check_periodically, daemon=True)
        self._thread.start()

    def accept_message(self, descriptor: int) -> bool:
        """Record a message from the connection `descriptor`, and return whether to accept it."""
        if self._check_uid:
            with self._lock:
                self._read_monitor()
        if (connection := self._connections.get(descriptor)) is None:
            return not self._check_uid
        connection.has_delivered = True
        return connection.is_authorized

    def close(self) -> None:
        """Stop the thread, and close the duplicated descriptors."""
        self._stop.set()
        self._thread.join()
        self._router.disable_monitor()
        self._monitor.close(linger=0)
        for connection in self._connections.values():
            connection.duplicate.close()

    def _check_periodically(self) -> None:
        while not self._stop.wait(_CHECK_INTERVAL_S):
            with self._lock:
                self._read_monitor()
                for connection in self._connections.values():
                    with suppress(OSError):  # the connection is closed
                        if connection.count_undelivered_bytes() > MAX_UNDELIVERED_BYTES:
                            reason = f"a message exceeds {MAX_UNDELIVERED_BYTES} bytes"
                            self._close_connection(connection, reason)

    def _read_monitor(self) -> None:
        while self._monitor.getsockopt(_EVENTS) & _POLLIN:  # type: ignore[operator]
            event = recv_monitor_message(self._monitor)
            descriptor = int(event["value"])
            if event["event"] == zmq.EVENT_ACCEPTED:
                self._connections.pop(descriptor, None)
                with suppress(OSError):  # the connection is closed already
                    self._add_connection(descriptor)
            elif connection := self._connections.get(descriptor):
                connection.duplicate.close()

    def _add_connection(self, descriptor: int) -> None:
        duplicate = clone_socket(descriptor)
        if not self._is_bound_address(duplicate):  # the descriptor has been reused
            duplicate.close()
            return
        uid = get_peer_uid(duplicate) if self._check_uid else os.geteuid()
        connection = self._connections[descriptor] = _Connection(duplicate, uid == os.geteuid())
        if not connection.is_authorized:
            owner = "an unknown user" if uid is None else f"uid {uid}"
            self._close_connection(connection, f"a connection from {owner} needs CURVE keys")

    def _is_bound_address(self, connection: socket.socket) -> bool:
        address = connection.getsockname()
        suffix = f"://{address}" if connection.family == socket.AF_UNIX else f"{address[1]}"
        return self._endpoint.endswith(suffix)

    def _close_connection(self, connection: _Connection, reason: str) -> None:
        if len(self._events) < _MAX_UNLOGGED_EVENTS:
            self._events.append(Event(EventKind.REFUSED, reason))
        with connection.duplicate:
            connection.duplicate.shutdown(socket.SHUT_RDWR)
