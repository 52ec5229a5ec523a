"""The plant's ROUTER socket."""

import os
import sys
from collections.abc import Collection
from typing import Any, Protocol

import zmq

from paceloop_protocol.codec import MAX_TO_PLANT_BYTES
from paceloop_protocol.errors import InputError, Parameter
from paceloop_protocol.events import Event, EventKind
from paceloop_protocol.transport import endpoints
from paceloop_protocol.transport.connection_guard import ConnectionGuard
from paceloop_protocol.transport.curve_keys import KeyPair
from paceloop_protocol.transport.poll import wait_readable
from paceloop_protocol.transport.socket_warmup import SocketWarmup

_NOBLOCK, _MORE = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)
_SRCFD = int(zmq.SRCFD)
_raw: Any = zmq.backend.Socket  # skips pyzmq's Python wrappers, a microsecond each


class Link(Protocol):
    """A message transport between the plant and its peers. `events` are appended to the log."""

    endpoint: str
    events: list[Event]

    @property
    def warmup(self) -> SocketWarmup | None:
        """The warm-up to run before each reading, if the transport has one."""

    def send(self, peer_id: bytes, payload: bytes) -> bool:
        """Send `payload` without blocking. Return False if `peer_id` has disconnected."""

    def receive(self, until_ns: int, spin_until_ns: int = 0) -> tuple[bytes, bytes] | None:
        """Return the next peer id and payload, or None at `until_ns`; see `wait_readable`."""

    def check_startup(self) -> None:
        """Raise a `PaceloopError` if the first controller can no longer connect."""


class PlantSocket:
    """A `Link` bound to `endpoint`. With `key` it uses CURVE, and admits the `allowed` public keys.

    Raises `InputError` if the endpoint is invalid, unsafe or in use.
    """

    def __init__(
        self, endpoint: str, key: KeyPair | None = None, allowed: Collection[bytes] = ()
    ) -> None:
        endpoints.check_endpoint(endpoint, encrypted=key is not None)
        endpoints.check_endpoint_unused(endpoint)
        if bool(key) != bool(allowed):
            detail = " go together: the plant's key, and who may connect"
            raise InputError(Parameter("key"), " and ", Parameter("allow"), detail)
        self.endpoint, self._allowed = endpoint, allowed
        self.events: list[Event] = []
        self._context = zmq.Context()
        self.warmup = SocketWarmup(self._context)
        self._socket = self._context.socket(zmq.ROUTER)
        self._socket.linger = 0
        self._socket.router_mandatory = 1
        self._socket.rcvhwm = self._socket.sndhwm = 64
        self._socket.ipv6 = "[" in endpoint
        # ZeroMQ disconnects silently on a larger frame; below this the codec reports the cause.
        self._socket.maxmsgsize = 2 * MAX_TO_PLANT_BYTES
        self._authenticator: Any = None
        if key:
            self._enable_authentication(key)
        self._guard: ConnectionGuard | None = None
        if sys.platform == "linux":
            check_uid = endpoint.startswith("tcp://") and not key
            self._guard = ConnectionGuard(self._socket, endpoint, check_uid, self.events)
        previous_umask = os.umask(0o177)  # so that a socket file is created with mode 0600
        try:  # `bind` accepts addresses and interface names, but no host names
            self._socket.bind(endpoint.replace("tcp://localhost:", "tcp://127.0.0.1:"))
        except zmq.ZMQError as error:
            self._release_resources()
            is_in_use = error.errno == zmq.EADDRINUSE
            detail = "is already in use" if is_in_use else f"cannot be bound: {error.strerror}"
            raise InputError(f"{endpoint} {detail}") from None
        finally:
            os.umask(previous_umask)

    def send(self, peer_id: bytes, payload: bytes) -> bool:
        """See `Link.send`."""
        try:
            _raw.send(self._socket, peer_id, _MORE)
            _raw.send(self._socket, payload, _NOBLOCK)
        except zmq.ZMQError as error:
            return error.errno == zmq.EAGAIN  # a full queue: the peer is connected, but not reading
        return True

    def receive(self, until_ns: int, spin_until_ns: int = 0) -> tuple[bytes, bytes] | None:
        """See `Link.receive`."""
        socket = self._socket
        while wait_readable(socket, until_ns, spin_until_ns):
            peer_id, frame = socket.recv(), _raw.recv(socket, 0, False)
            payload, descriptor = frame.bytes, frame.get(_SRCFD)
            while frame.more:  # a message is one frame; more make it undecodable
                payload, frame = b"", _raw.recv(socket, 0, False)
            if self._guard is None or self._guard.accept_message(descriptor):
                return peer_id, payload
        return None

    def check_startup(self) -> None:
        """Do nothing: a bound socket waits for a controller without a timeout."""

    def close(self) -> None:
        """Close the socket, and remove its file."""
        self._release_resources()
        if path := endpoints.get_ipc_path(self.endpoint):
            path.unlink(missing_ok=True)

    def callback(self, domain: str, key: bytes) -> bool:
        """Return whether the client `key` is allowed. The authenticator's thread calls it."""
        if key not in self._allowed:
            self.events.append(Event(EventKind.REFUSED, f"the key {key.decode()} is not allowed"))
        return key in self._allowed

    def _enable_authentication(self, key: KeyPair) -> None:
        from zmq.auth.thread import ThreadAuthenticator

        # Without an authenticator CURVE would admit any key.
        self._authenticator = ThreadAuthenticator(self._context)
        self._authenticator.log.disabled = True
        self._authenticator.start()
        self._authenticator.configure_curve_callback(credentials_provider=self)
        self._socket.curve_publickey, self._socket.curve_secretkey = key
        self._socket.curve_server = True

    def _release_resources(self) -> None:
        if self._guard:
            self._guard.close()
        self._socket.close()
        self.warmup.close()
        if self._authenticator:
            self._authenticator.stop()
        self._context.term()
