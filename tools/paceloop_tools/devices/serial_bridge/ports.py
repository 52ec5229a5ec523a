"""The connection to the device: a serial port, or loopback TCP to an emulator."""

import errno
import os
import socket
import sys
import time
from typing import Protocol

import serial

from paceloop_protocol.errors import InputError, RunError
from paceloop_protocol.transport.endpoints import check_endpoint, parse_tcp_address
from paceloop_protocol.transport.socket_owner import check_server_owner

TCP_PREFIX = "tcp://"
_RETRY_S = 0.1


class Port(Protocol):
    """The subset of a non-blocking socket that the bridge uses."""

    def fileno(self) -> int:
        """Return the descriptor to wait on."""

    def recv(self, size: int, /) -> bytes:
        """Return up to `size` bytes. Call it only when the port is readable."""

    def send(self, data: bytes, /) -> int:
        """Write a prefix of `data`, and return its length."""

    def close(self) -> None:
        """Release the descriptor."""


def open_port(name: str, baud: int, wait_s: float) -> Port:
    """Open `name`: a serial port at `baud`, or a loopback tcp:// address.

    Raises InputError if `name` is unusable, and RunError if for `wait_s` the port is locked or
    nothing listens at the address.
    """
    return (
        _connect_tcp(name, wait_s)
        if name.startswith(TCP_PREFIX)
        else _SerialPort(name, baud, wait_s)
    )


class _SerialPort:
    """Uses pyserial only for configuration, because its `write` spins on a full buffer."""

    def __init__(self, name: str, baud: int, wait_s: float) -> None:
        deadline_s = time.monotonic() + wait_s
        while True:
            try:
                self._serial = serial.Serial(name, baud, exclusive=True)
                break
            except (OSError, ValueError, OverflowError) as error:
                if getattr(error, "errno", None) != errno.EWOULDBLOCK:  # another run's lock
                    detail = getattr(error, "strerror", None) or error
                    raise InputError(f"{name}: not a usable serial port: {detail}") from None
                if time.monotonic() > deadline_s:
                    raise RunError(f"{name} was in use by another run for {wait_s:g} s") from None
                time.sleep(_RETRY_S)
        self._descriptor: int = self._serial.fileno()
        os.set_blocking(self._descriptor, False)

    def fileno(self) -> int:
        return self._descriptor

    def recv(self, size: int) -> bytes:
        return os.read(self._descriptor, size)

    def send(self, data: bytes) -> int:
        return os.write(self._descriptor, data)

    def close(self) -> None:
        self._serial.close()


def _connect_tcp(name: str, wait_s: float) -> socket.socket:
    try:
        check_endpoint(name, encrypted=False)
    except InputError as error:
        if sys.platform != "linux":
            raise InputError(f"{name}: TCP needs Linux; use a pseudo-terminal") from error
        raise InputError(
            f"{name}: frames are not encrypted, so write a loopback address: tcp://127.0.0.1:PORT"
        ) from None
    deadline_s = time.monotonic() + wait_s
    while True:
        try:
            connection = socket.create_connection(parse_tcp_address(name), wait_s)
            break
        except ConnectionRefusedError:
            if time.monotonic() > deadline_s:
                raise RunError(f"nothing listened at {name} for {wait_s:g} s") from None
            time.sleep(_RETRY_S)
    try:
        check_server_owner(connection, name)
    except InputError:
        connection.close()
        raise
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setblocking(False)
    return connection
