"""A QEMU process whose UART is one end of a socket pair, which no other process can reach."""

import ctypes
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress

from paceloop_tools.devices.emulator.spec import EMULATOR
from paceloop_tools.devices.serial_bridge.event_loop import SerialConfig
from paceloop_tools.devices.serial_bridge.ports import Port

# With shift=4, each instruction advances the guest's timers by 16 ns: 62.5 million a second.
_OPTIONS = ("-machine", "mps2-an386", "-icount", "shift=4", "-nodefaults", "-display", "none")
_EXIT_TIMEOUT_S = 2.0
_PR_SET_PDEATHSIG = 1


class EmulatorConfig(SerialConfig):
    """A `SerialConfig` whose `port` is the path of a firmware image."""

    def open_port(self) -> Port:
        """Start the emulator."""
        return EmulatorPort(self.port)


class EmulatorPort:
    """The `Port` to UART0 of the firmware in the file `image`. Closing it ends the emulator."""

    def __init__(self, image: str) -> None:
        self._socket, uart = socket.socketpair()
        self._socket.setblocking(False)
        self._stderr = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        # The multiplexer buffers input for the one-byte UART, which saves two thirds of QEMU's CPU
        # time. Its escape character is 256, which no byte equals.
        chardev = f"socket,id=uart,mux=on,fd={uart.fileno()}"
        serial = "-chardev", chardev, "-echr", "256", "-serial", "chardev:uart"
        with uart:
            self._process = subprocess.Popen(
                [EMULATOR, *_OPTIONS, *serial, "-kernel", image],
                stdin=subprocess.DEVNULL,
                stderr=self._stderr,
                pass_fds=[uart.fileno()],
                preexec_fn=_exit_with_parent if sys.platform == "linux" else None,
            )

    def fileno(self) -> int:
        """Return the descriptor to wait on."""
        return self._socket.fileno()

    def recv(self, size: int) -> bytes:
        """Return up to `size` bytes. Raise `ConnectionError` with the cause if QEMU has exited."""
        with suppress(ConnectionError):
            if data := self._socket.recv(size):
                return data
        raise ConnectionError(self._describe_exit())

    def send(self, data: bytes) -> int:
        """Write a prefix of `data`, and return its length. Errors are those of `recv`."""
        try:
            return self._socket.send(data)
        except ConnectionError:
            raise ConnectionError(self._describe_exit()) from None

    def close(self) -> None:
        """End the emulator."""
        self._process.kill()
        self._process.wait()
        self._socket.close()
        self._stderr.close()

    def _describe_exit(self) -> str:
        try:
            status = self._process.wait(_EXIT_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            return "the emulator closed its UART"
        cause = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        self._stderr.seek(0)
        errors = [line.strip() for line in self._stderr if "warning:" not in line]
        return ": ".join([f"the emulator {cause}", *errors[:1]])


def _exit_with_parent() -> None:
    """Have Linux kill this process when its parent dies, also of SIGKILL."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
