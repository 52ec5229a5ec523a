"""A lockstep run of SECONDS through `bridge`, with this process as the serial device."""

import os
import select
import subprocess
import sys
import tty

import msgpack
from measurement import PACELOOP

from paceloop_tools.devices.serial_bridge.framing import FrameDecoder, encode_frame


def build_reply(message: dict) -> dict:
    if message["type"] == "welcome":
        return {"type": "ready", "run": message["run"]}
    if message["type"] == "reading":
        return {
            "type": "currents",
            "amplitudes": [0.0],
            "run": message["run"],
            "tick": message["tick"],
        }
    return {"type": "bye"}


if __name__ == "__main__":
    master_fd, slave_fd = os.openpty()
    tty.setraw(slave_fd)
    bridge = f"exec:paceloop bridge {os.ttyname(slave_fd)}"
    command = [*PACELOOP, "run", "vdp", "--lockstep", "--controller", bridge]
    decoder, has_welcome = FrameDecoder(), False
    with subprocess.Popen([*command, "--seconds", sys.argv[1]]) as run:
        while run.poll() is None:
            if select.select([master_fd], [], [], 0.5)[0]:
                for payload in filter(None, decoder.feed_bytes(os.read(master_fd, 4096))):
                    message = msgpack.unpackb(payload)
                    if has_welcome := has_welcome or message["type"] == "welcome":
                        os.write(master_fd, encode_frame(msgpack.packb(build_reply(message))))
            elif not has_welcome:
                os.write(master_fd, encode_frame(msgpack.packb({"type": "hello", "version": 1})))
    sys.exit(run.returncode)
