"""`python -m paceloop_tools.devices.emulator FILE.elf` serves one run at PACELOOP_ENDPOINT."""

import os
import sys

from paceloop_protocol.errors import exit_on_error
from paceloop_protocol.runtime.environment import ENDPOINT_VARIABLE
from paceloop_protocol.runtime.signals import raise_on_signals

with exit_on_error(), raise_on_signals():
    from paceloop_tools.devices.emulator.port import EmulatorConfig
    from paceloop_tools.devices.serial_bridge.event_loop import serve_device

    config = EmulatorConfig(sys.argv[1], allow_slow=True)
    if failure := serve_device(config, os.environ[ENDPOINT_VARIABLE]).failure:
        raise failure
