"""Firmware in QEMU as a controller: `qemu:FILE.elf`."""
