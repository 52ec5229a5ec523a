"""CURVE keys, in ZeroMQ's certificate files."""

from pathlib import Path
from typing import NamedTuple

from zmq.utils import z85

from paceloop_protocol.errors import InputError


class KeyPair(NamedTuple):
    """A public and a secret key, in Z85."""

    public: bytes
    secret: bytes


def load_public_key(path: Path) -> bytes:
    """Return the public key in the certificate `path`, or raise `InputError`."""
    return _load_certificate(path)[0]


def load_key_pair(path: Path) -> KeyPair:
    """Return both keys in the secret certificate `path`, or raise `InputError`."""
    public, secret = _load_certificate(path)
    if secret is None:
        raise InputError(f"{path} holds no secret key; name the .key_secret file")
    return KeyPair(public, secret)


def _load_certificate(path: Path) -> tuple[bytes, bytes | None]:
    from zmq.auth.certs import load_certificate  # its package imports asyncio, which is slow

    try:
        keys = load_certificate(path)
        if any(len(z85.decode(key)) != 32 for key in keys if key is not None):
            raise ValueError("a key is not 40 characters long")
    except (OSError, ValueError, KeyError, IndexError, OverflowError) as error:
        raise InputError(f"{path}: not a CURVE key file: {error}") from None
    return keys
