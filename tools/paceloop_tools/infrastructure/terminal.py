"""Writes to stderr that can be interleaved with the live view."""

import os
import sys
import threading
from contextlib import suppress

CLEAR_BELOW = "\x1b[J"
_NOTICE_TIMEOUT_S = 0.2


def can_draw() -> bool:
    """Return whether stderr is a UTF-8 terminal on which escape sequences are allowed."""
    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return sys.stderr.isatty() and sys.stderr.encoding.lower().startswith("utf") and not is_plain


def write_stderr(text: str) -> None:
    """Write `text` in one call, which `sys.stderr` would split. Write errors are ignored."""
    with suppress(OSError), open(sys.stderr.fileno(), "wb", closefd=False) as terminal:
        terminal.write(text.encode(sys.stderr.encoding, "backslashreplace"))


def write_notice(text: str) -> None:
    """Write the line `text` above the live view. A stalled terminal blocks for at most 0.2 s."""
    line = f"{CLEAR_BELOW if can_draw() else ''}{text}\n"
    thread = threading.Thread(target=write_stderr, args=[line], daemon=True)
    thread.start()
    thread.join(_NOTICE_TIMEOUT_S)
