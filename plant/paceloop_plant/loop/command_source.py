"""The interface through which the tick loop obtains the currents of each tick."""

from typing import NamedTuple, Protocol

from paceloop_protocol.events import Event
from paceloop_protocol.messages import Reading
from paceloop_protocol.session.session import TickResult, UnappliedAnswer
from paceloop_protocol.status import TickStatus


class TickTimestamps(NamedTuple):
    """Nanoseconds on the plant's monotonic clock; 0 for a phase that did not occur."""

    encoding_ns: int = 0
    encoded_ns: int = 0
    due_ns: int = 0
    woke_ns: int = 0
    sent_ns: int = 0
    received_ns: int = 0  # the active controller's answer
    decoded_ns: int = 0
    closed_ns: int = 0  # the wait for answers is over, and the plant's step begins


class CommandSource(Protocol):
    """A source of currents. The recorder drains `events` and `unapplied`."""

    events: list[Event]
    unapplied: list[UnappliedAnswer]

    def request_command(self, reading: Reading) -> tuple[TickResult, TickTimestamps]:
        """Deliver `reading`, and return the result and the timestamps of its tick."""


class NoController:
    """The command source of a plant that runs without a controller."""

    _idle_response = TickResult(TickStatus.IDLE), TickTimestamps()

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.unapplied: list[UnappliedAnswer] = []

    def request_command(self, reading: Reading) -> tuple[TickResult, TickTimestamps]:
        """Return the status `idle` for any `reading`."""
        return self._idle_response
