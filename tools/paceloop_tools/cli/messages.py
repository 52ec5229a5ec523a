"""Errors, warnings and log records of the library, as the command line shows them on stderr."""

import logging
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

from paceloop_protocol.errors import PaceloopError, Parameter
from paceloop_tools.api import VerdictWarning

_LOGGER_NAMES = ("paceloop_protocol", "paceloop_plant", "paceloop_controller", "paceloop_tools")


def format_parameter(flags: Mapping[str, str], parameter: Parameter) -> str:
    """Return `parameter` as an option if `flags` maps its name to one, and else as a keyword."""
    if not (flag := flags.get(parameter.name)):
        return str(parameter)
    return f"{flag} {parameter.value}" if isinstance(parameter.value, str) else flag


@contextmanager
def report_messages(flags: Mapping[str, str]) -> Iterator[None]:
    """Print log records and warnings, and rewrite errors, with the options in `flags`."""
    formatter, handler = partial(format_parameter, flags), logging.StreamHandler()

    def print_warning(warning: Warning | str, *details: object) -> None:
        text = warning.format_message(formatter) if isinstance(warning, PaceloopError) else warning
        print(f"warning: {text}", file=sys.stderr)

    with ExitStack() as stack, warnings.catch_warnings():
        warnings.showwarning = print_warning  # type: ignore[assignment]
        warnings.simplefilter("ignore", VerdictWarning)  # the command reports it as an error
        for logger in map(logging.getLogger, _LOGGER_NAMES):
            stack.callback(logger.setLevel, logger.level)
            stack.callback(logger.removeHandler, handler)
            logger.setLevel(logging.INFO)
            logger.addHandler(handler)
        try:
            yield
        except PaceloopError as error:
            error.args = (error.format_message(formatter),)
            raise
