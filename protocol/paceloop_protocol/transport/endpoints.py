"""Parsing and validation of ZeroMQ endpoints."""

import ipaddress
import os
import socket
import sys
from contextlib import closing
from pathlib import Path

import zmq

from paceloop_protocol.errors import InputError


def create_private_endpoint(directory: Path) -> str:
    """Return an ipc endpoint in the private `directory`. Raises `InputError` if it is too long."""
    endpoint = f"ipc://{directory / 'plant'}"
    check_endpoint(endpoint, encrypted=False)
    return endpoint


def get_ipc_path(endpoint: str) -> Path | None:
    """Return the socket file of `endpoint`, or None if it is not ipc."""
    return Path(endpoint.removeprefix("ipc://")) if endpoint.startswith("ipc://") else None


def parse_tcp_address(endpoint: str) -> tuple[str, int]:
    """Return the host and port of a TCP endpoint that `check_endpoint` accepts."""
    host, _, port = endpoint.removeprefix("tcp://").rpartition(":")
    return host.strip("[]"), int(port)


def check_endpoint(endpoint: str, encrypted: bool) -> None:
    """Raise `InputError` unless `endpoint` is a socket file, loopback TCP or `encrypted` TCP."""
    scheme, _, address = endpoint.partition("://")
    if scheme == "ipc":
        if address.startswith(("@", "*")) or not address:
            raise InputError(f"{endpoint}: name a file, whose permissions keep other users out")
        if len(os.fsencode(address)) > zmq.IPC_PATH_MAX_LEN:
            raise InputError(f"{endpoint}: the path is over {zmq.IPC_PATH_MAX_LEN} bytes long")
        return
    host, _, port = address.rpartition(":")
    if scheme != "tcp" or not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise InputError(f"{endpoint}: write an endpoint as ipc://PATH or tcp://HOST:PORT")
    if not encrypted and not _is_loopback(host):
        raise InputError(
            f"{endpoint} is not loopback, so both sides need CURVE keys (see `paceloop keys`)"
        )
    if not encrypted and sys.platform != "linux":
        raise InputError(
            f"{endpoint}: only Linux identifies the user of a TCP connection; "
            "use ipc://PATH, or CURVE keys from `paceloop keys`"
        )


def check_endpoint_unused(endpoint: str) -> None:
    """Raise `InputError` for a file or live socket at an ipc path, which `bind` would delete."""
    path = get_ipc_path(endpoint)
    if path is None or not (path.exists() or path.is_symlink()):
        return
    if not path.is_socket():
        raise InputError(f"{endpoint}: {path} exists and is not a socket")
    with closing(socket.socket(socket.AF_UNIX)) as probe:
        probe.settimeout(1)
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            return  # a stale socket of a killed plant
        except OSError:
            pass
    raise InputError(f"{endpoint} is already in use")


def get_local_connect_endpoint(endpoint: str) -> str:
    """Return the endpoint that reaches the bound `endpoint` from any local working directory."""
    if path := get_ipc_path(endpoint):
        return f"ipc://{path.absolute()}"
    return endpoint.replace("://*:", "://127.0.0.1:").replace("://0.0.0.0:", "://127.0.0.1:")


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False
