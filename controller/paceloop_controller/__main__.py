"""`python -m paceloop_controller` is `paceloop controller`, for a machine without the tools."""

import sys

from paceloop_controller.client.cli import format_option, main
from paceloop_protocol.errors import exit_on_error
from paceloop_protocol.runtime.signals import raise_on_signals

with exit_on_error(format_option), raise_on_signals():
    main(sys.argv[1:])
