"""Temporary directories for socket files."""

import os
import tempfile
from pathlib import Path

from paceloop_protocol.errors import InputError

# A socket's path holds 103 bytes on macOS and 107 on Linux. "/paceloop-XXXXXXXX/plant" takes 24.
_MAX_PARENT_BYTES = 103 - 24


def create_socket_directory() -> tempfile.TemporaryDirectory[str]:
    """Create a temporary directory, of mode 0700, whose path is short enough for a socket file."""
    for parent in (tempfile.gettempdir(), os.environ.get("XDG_RUNTIME_DIR", ""), "/tmp"):
        is_short = len(os.fsencode(parent)) <= _MAX_PARENT_BYTES
        if is_short and Path(parent).is_absolute() and os.access(parent, os.W_OK | os.X_OK):
            return tempfile.TemporaryDirectory(prefix="paceloop-", dir=parent)
    raise InputError(
        f"TMPDIR = {tempfile.gettempdir()} is too long for a socket path, and /tmp is not "
        f"writable; set TMPDIR to a directory of at most {_MAX_PARENT_BYTES} bytes"
    )
