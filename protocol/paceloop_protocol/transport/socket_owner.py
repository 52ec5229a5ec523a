"""The user who owns the other end of a loopback TCP connection, from Linux's sock_diag(7)."""

import os
import socket
import struct
from contextlib import suppress

from paceloop_protocol.errors import InputError

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_TCP_LISTEN = 10
_ALL_STATES, _NO_COOKIE = 0xFFFFFFFF, b"\xff" * 8
# Both start with a struct nlmsghdr.
_REQUEST = struct.Struct("=IHHII BBxxI 2s2s16s16sI8s")  # struct inet_diag_req_v2
_RESPONSE = struct.Struct("=4xH10x xB62x II")  # struct inet_diag_msg: state, uid, inode


def get_peer_uid(connection: socket.socket, listening: bool = False) -> int | None:
    """Return the uid of the peer's socket, or None if no process holds that socket.

    With `listening`, return the uid of the listener at the peer's address instead.
    """
    with suppress(OSError, struct.error):
        (peer_host, peer_port), (host, port) = (
            address[:2] for address in (connection.getpeername(), connection.getsockname())
        )
        family = connection.family
        request = _REQUEST.pack(
            *(_REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0),
            *(family, socket.IPPROTO_TCP, _ALL_STATES),
            *(number.to_bytes(2, "big") for number in (peer_port, 0 if listening else port)),
            *(socket.inet_pton(family, address) for address in (peer_host, host)),
            *(0, _NO_COOKIE),
        )
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as netlink:
            netlink.send(request)
            message_type, state, uid, inode = _RESPONSE.unpack_from(netlink.recv(4096))
        # A socket that is closed or not yet accepted has inode 0, and may report uid 0.
        if message_type == _SOCK_DIAG_BY_FAMILY and inode and (state == _TCP_LISTEN) == listening:
            return int(uid)
    return None


def check_server_owner(connection: socket.socket, endpoint: str) -> None:
    """Raise `InputError` unless the server is this user's or root's, as a forwarder may be."""
    # The server may accept the connection and close its listener between two queries.
    for listening in (False, True, False):
        if (uid := get_peer_uid(connection, listening)) is not None:
            break
    if uid not in (0, os.geteuid()):
        owner = "has no known owner" if uid is None else f"belongs to another user (uid {uid})"
        raise InputError(f"{endpoint} {owner}; unencrypted TCP connects one user's programs only")


def clone_socket(descriptor: int) -> socket.socket:
    """Return a socket object for a copy of `descriptor`, which ZeroMQ owns."""
    duplicate = os.dup(descriptor)
    try:
        return socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK, fileno=duplicate)
    except OSError:
        os.close(duplicate)
        raise
