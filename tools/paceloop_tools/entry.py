"""The entry point of the `paceloop` command."""

import os
import sys
from importlib.util import find_spec

from paceloop_protocol.errors import InputError, exit_on_error
from paceloop_protocol.runtime.environment import SINGLE_THREAD_ENVIRONMENT
from paceloop_protocol.runtime.signals import raise_on_signals

_REAL_TIME_COMMANDS = ("controller", "plant", "run")


def main() -> None:
    """Run the command in `sys.argv`. `controller` bypasses typer, so that its process is small."""
    command = sys.argv[1] if len(sys.argv) > 1 else ""
    if command in _REAL_TIME_COMMANDS:
        os.environ.update(SINGLE_THREAD_ENVIRONMENT)
    with exit_on_error(), raise_on_signals():
        if command == "controller":
            from paceloop_controller.client import cli

            with exit_on_error(cli.format_option):
                cli.main(sys.argv[2:])
        elif not find_spec("typer"):
            raise InputError(
                "this install can run `paceloop controller` only; for the other commands, "
                "install paceloop with its dependencies"
            )
        else:
            from paceloop_tools.cli.app import build_app

            build_app()(prog_name="paceloop")
