"""Serial links made of pseudo-terminals."""

import os
import select
import tty
from contextlib import ExitStack, contextmanager

from support.c_build import run_in_background


@contextmanager
def open_pseudo_terminal():
    """Yield the far end's descriptor, and the port's name."""
    far_end, port = os.openpty()
    tty.setraw(port)
    try:
        yield far_end, os.ttyname(port)
    finally:
        os.close(far_end)
        os.close(port)


def pass_frame(frame, is_from_host):
    return frame


def forward_bytes(host, device, corrupt, stop):
    """Copy in both directions until `stop` is set, passing each frame through `corrupt`."""
    unfinished = {host: b"", device: b""}
    while not stop.is_set():
        for source in select.select([host, device], [], [], 0.05)[0]:
            if not (data := os.read(source, 4096)):
                return
            *pieces, unfinished[source] = (unfinished[source] + data).split(b"\0")
            corrupted = b"".join(corrupt(piece, source == host) + b"\0" for piece in pieces)
            os.write(device if source == host else host, corrupted)


@contextmanager
def open_serial_link(corrupt=pass_frame):
    """Yield the names of the host's port and the device's."""
    with ExitStack() as stack:
        (host, host_port), (device, device_port) = (
            stack.enter_context(open_pseudo_terminal()) for _ in "ab"
        )
        stack.enter_context(run_in_background(forward_bytes, host, device, corrupt))
        yield host_port, device_port
