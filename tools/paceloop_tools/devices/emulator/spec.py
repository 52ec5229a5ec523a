"""The controller source `qemu:FILE.elf`."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import Self

from paceloop_controller import dependencies
from paceloop_controller.spec import ControllerSpec
from paceloop_protocol.errors import InputError

EMULATOR = "qemu-system-arm"
_PREFIX = "qemu:"
_ELF32_LITTLE_ENDIAN = b"\x7fELF\x01\x01"
_ARM_EXECUTABLE = b"\x02\x00\x28\x00"  # e_type and e_machine, from byte 16


class QemuSpec(ControllerSpec):
    """Firmware for `mps2-an386`. Each process of it has an emulator of its own."""

    is_program = True

    @property
    def path(self) -> Path:
        """The firmware image."""
        return Path(self.name.removeprefix(_PREFIX)).expanduser()

    def build_command(self) -> list[str]:
        """Return the command of the bridge. Raise `InputError` if it has no image or emulator."""
        if not self.path.is_file():
            raise InputError(f"{self}: {self.path} is not a file; see `make -C examples/firmware`")
        with self.path.open("rb") as file:
            header = file.read(20)
        if not (header.startswith(_ELF32_LITTLE_ENDIAN) and header[16:] == _ARM_EXECUTABLE):
            raise InputError(f"{self}: {self.path} is not an ELF executable for 32-bit Arm")
        if not shutil.which(EMULATOR):
            raise InputError(
                f"{self} needs the program {EMULATOR}, which is not on PATH: install the package "
                f"{EMULATOR} (Debian, Ubuntu, Fedora) or qemu (Homebrew)"
            )
        return [sys.executable, "-P", "-m", __package__, str(self.path.absolute())]

    def find_files(self) -> list[Path]:
        """Return the firmware image."""
        return dependencies.filter_files([str(self.path)])

    def with_absolute_path(self) -> Self:
        """Make the path of the image absolute."""
        return replace(self, name=f"{_PREFIX}{self.path.absolute()}")
