"""The controller's DEALER socket."""

import socket
from contextlib import suppress
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from paceloop_protocol.codec import MAX_TO_CONTROLLER_BYTES
from paceloop_protocol.errors import InputError, Parameter, RunError
from paceloop_protocol.transport import endpoints
from paceloop_protocol.transport.curve_keys import KeyPair
from paceloop_protocol.transport.poll import wait_readable
from paceloop_protocol.transport.socket_owner import check_server_owner, clone_socket
from paceloop_protocol.transport.socket_warmup import SocketWarmup

_NOBLOCK = int(zmq.NOBLOCK)
_MONITORED_EVENTS = zmq.EVENT_CONNECTED | zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_SUCCEEDED
_MONITORED_EVENTS |= zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
_ZMTP_SIGNATURE = b"\xff"
_PROBE_TIMEOUT_S = 0.5
_raw: Any = zmq.backend.Socket


class ControllerSocket:
    """A connection to the plant at `endpoint`, under CURVE if `key` and `plant_key` are given.

    Over unencrypted TCP nothing is sent or received until the server's user has been verified,
    since a hello may hold the owner's token. Raises `InputError` for an invalid argument.
    """

    def __init__(
        self, endpoint: str, key: KeyPair | None = None, plant_key: bytes | None = None
    ) -> None:
        if bool(key) != bool(plant_key):
            raise InputError(Parameter("key"), " and ", Parameter("plant_key"), " go together")
        endpoints.check_endpoint(endpoint, encrypted=key is not None)
        self.endpoint, self._is_tcp = endpoint, endpoint.startswith("tcp://")
        self._must_check_owner = self._is_tcp and not key
        self._held_payloads: list[bytes] = []
        self._descriptor = -1  # of the latest connection
        self._has_connected = self._has_disconnected = False
        self._has_failed_handshake = self._plant_is_listening = False
        self._context = zmq.Context()
        self.warmup = SocketWarmup(self._context)
        self._socket = self._context.socket(zmq.DEALER)
        self._socket.linger = 0
        self._socket.reconnect_ivl = 100 if self._is_tcp else 10  # forwarders log each attempt
        self._socket.maxmsgsize = MAX_TO_CONTROLLER_BYTES
        self._socket.ipv6 = "[" in endpoint
        if key and plant_key:
            self._socket.curve_publickey, self._socket.curve_secretkey = key
            self._socket.curve_serverkey = plant_key
        self._monitor = self._socket.get_monitor_socket(_MONITORED_EVENTS)
        try:
            # IMMEDIATE stays off: the hello then waits in the queue for a plant that starts
            # later, and a bye that arrives just before a disconnect can still be read.
            self._socket.connect(endpoint)
        except zmq.ZMQError as error:
            self.close()
            raise InputError(f"{endpoint}: cannot connect: {error.strerror}") from None

    def send(self, payload: bytes) -> None:
        """Send `payload` without blocking. If the queue is full it is dropped, as it is late."""
        if self._must_check_owner:
            self._held_payloads.append(payload)
            return
        try:
            _raw.send(self._socket, payload, _NOBLOCK)
        except zmq.Again:
            return

    def receive(self, until_ns: int, spin_until_ns: int = 0) -> bytes | None:
        """Return the next payload, or None at `until_ns`. Spins until `spin_until_ns`.

        Raises `InputError` if the server belongs to another user.
        """
        while self._must_check_owner:
            if not wait_readable(self._monitor, until_ns):
                return None
            self._read_monitor()
        return self._socket.recv() if wait_readable(self._socket, until_ns, spin_until_ns) else None

    def fileno(self) -> int:
        """Return an edge-triggered descriptor, to wait on once after `receive` returned None."""
        return (self._monitor if self._must_check_owner else self._socket).fileno()

    def check_connection(self) -> None:
        """Raise `RunError` if the plant has disconnected and all its messages have been read.

        Raises `InputError` if the plant rejects the key, or belongs to another user.
        """
        self._read_monitor()
        if self._has_failed_handshake and not self._has_connected:
            # A port forwarder also accepts and disconnects, until the plant behind it starts.
            if self._plant_is_listening or not self._is_tcp:
                self._has_disconnected = True
            else:
                self._plant_is_listening = self._probe_plant()
                self._read_monitor()
        self._has_failed_handshake = False  # only a failure after the probe proves a rejection
        if self._has_disconnected and (self._must_check_owner or not self._socket.poll(0)):
            raise self._create_disconnect_error()

    def _read_monitor(self) -> None:
        while self._monitor.poll(0):
            message = recv_monitor_message(self._monitor)
            event = message["event"]
            if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                raise InputError(f"the plant at {self.endpoint} does not allow this key")
            if event == zmq.EVENT_CONNECTED:
                self._descriptor = int(message["value"])
            elif event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self._has_connected = True
            elif self._has_connected or event == zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL:
                self._has_disconnected = True  # ZeroMQ does not reconnect after a protocol error
            else:
                self._has_failed_handshake = True
        if self._must_check_owner and self._has_connected and not self._has_disconnected:
            self._check_owner()

    def _check_owner(self) -> None:
        try:
            with clone_socket(self._descriptor) as connection:
                check_server_owner(connection, self.endpoint)
        except OSError:
            raise self._create_disconnect_error() from None
        self._must_check_owner = False
        while self._held_payloads:
            self.send(self._held_payloads.pop(0))

    def _probe_plant(self) -> bool:
        """Return whether the TCP endpoint sends ZeroMQ's greeting."""
        address = endpoints.parse_tcp_address(self.endpoint)
        with suppress(OSError), socket.create_connection(address, _PROBE_TIMEOUT_S) as probe:
            return probe.recv(1) == _ZMTP_SIGNATURE
        return False

    def _create_disconnect_error(self) -> RunError:
        return RunError(
            f"the plant at {self.endpoint} hung up: it has ended, it expects other keys, "
            "or it belongs to another user"
        )

    def close(self) -> None:
        """Close the connection, waiting up to 200 ms for a queued bye to be sent."""
        self._monitor.close()
        self.warmup.close()
        self._socket.close(linger=200)
        self._context.term()
