"""A loopback message that warms the CPU caches just before a real one is due.

After a few milliseconds of sleep, ZeroMQ's I/O thread and the kernel's socket code have left the
processor's caches, and the first message through them takes several times as long as the second.
"""

from contextlib import suppress
from pathlib import Path

import zmq

from paceloop_protocol.runtime.clock import get_deadline_ns
from paceloop_protocol.runtime.directories import create_socket_directory
from paceloop_protocol.transport.endpoints import create_private_endpoint
from paceloop_protocol.transport.poll import wait_readable

WARMUP_LEAD_NS = 700_000  # enough to wake and run the warm-up
_CONNECT_TIMEOUT_S = 1.0


class SocketWarmup:
    """A connected pair of ipc sockets that share the I/O thread of `context`."""

    def __init__(self, context: zmq.Context[zmq.Socket[bytes]]) -> None:
        self._sender, self._receiver = context.socket(zmq.PAIR), context.socket(zmq.PAIR)
        self._sender.linger = self._receiver.linger = 0
        self._sender.reconnect_ivl = -1
        # The connection outlives the socket's file, so a killed process leaves nothing behind.
        with create_socket_directory() as directory:
            endpoint = create_private_endpoint(Path(directory))
            self._receiver.bind(endpoint)
            self._sender.connect(endpoint)
            self.run(get_deadline_ns(_CONNECT_TIMEOUT_S))

    def run(self, until_ns: int) -> None:
        """Send an empty message, and spin until it arrives or until `until_ns`."""
        with suppress(zmq.Again):
            while True:  # drain messages from earlier calls that timed out
                self._receiver.recv(zmq.NOBLOCK)
        with suppress(zmq.Again):
            self._sender.send(b"", zmq.NOBLOCK)
        if wait_readable(self._receiver, until_ns, until_ns):
            self._receiver.recv()

    def close(self) -> None:
        """Close both sockets."""
        self._sender.close()
        self._receiver.close()
