"""Events for the log and the console, rate-limited when they repeat."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from paceloop_plant.log.schema import STREAMS
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.events import Event, EventKind

_MAX_ROWS_PER_WINDOW = 20  # per kind; the last row counts all further events
_MAX_CONSOLE_MESSAGES = 3  # per kind
_LOG_ONLY_KINDS = (
    EventKind.JOINED,
    EventKind.ECTOPIC,
    EventKind.FAULT_ON,
    EventKind.FAULT_OFF,
    EventKind.STALE,
)
_Key = tuple[str, str | None]  # kind and role


class EventBuffer:
    """Collects the rows of the `events` stream and the console lines.

    Rows are limited per window of ticks, not per flush, so that wall time does not affect them.
    """

    def __init__(self) -> None:
        self._rows: list[dict[str, Any]] = []
        self._row_counts: Counter[_Key] = Counter()
        self._overflow_rows: dict[_Key, dict[str, Any]] = {}
        self._message_counts: Counter[str] = Counter()
        self._lines: list[str] = []

    def add(self, tick: int, events: Iterable[Event]) -> None:
        """Add `events`, which occurred at `tick`."""
        for event in events:
            # A verdict depends on the role of each departure, and the tick of each promotion.
            key = event.kind, event.role if event.kind in (EventKind.LEFT, EventKind.LOST) else None
            row = {"tick": tick, "count": 0, **event._asdict()}
            self._row_counts[key] += 1
            if self._row_counts[key] < _MAX_ROWS_PER_WINDOW or event.kind == EventKind.PROMOTED:
                self._rows.append(row)
            else:
                row = self._overflow_rows.setdefault(key, row)
            row["count"] += 1
            if event.kind not in _LOG_ONLY_KINDS:
                self.queue_console_message(tick, event.kind, event.detail)

    def queue_console_message(self, tick: int, kind: str, detail: str) -> None:
        """Queue a console line, unless `kind` has reached its limit of lines."""
        self._message_counts[kind] += 1
        if self._message_counts[kind] <= _MAX_CONSOLE_MESSAGES:
            is_last = self._message_counts[kind] == _MAX_CONSOLE_MESSAGES
            suffix = " (any more are counted in the summary)" if is_last else ""
            self._lines.append(f"tick {tick}: {kind}: {detail}{suffix}")

    def close_window(self) -> None:
        """Append the rows that count the events over the limit, and reset the limit."""
        self._rows += self._overflow_rows.values()
        self._overflow_rows.clear()
        self._row_counts.clear()

    def drain_batch(self) -> tuple[list[list[Any]], list[str]]:
        """Return the log rows and the console lines added since the last call."""
        batch = [[row[name] for name in STREAMS["events"]] for row in self._rows], self._lines
        self._rows, self._lines = [], []
        return batch


def iter_fault_events(scenario: Scenario) -> Iterator[tuple[float, Event]]:
    """Yield the time in ms and the event of the start and the end of each fault of `scenario`."""
    for index, fault in enumerate(scenario.fault):
        yield fault.start_ms, Event(EventKind.FAULT_ON, f"fault[{index}]: {fault.kind}")
        yield fault.end_ms, Event(EventKind.FAULT_OFF, f"fault[{index}]: {fault.kind}")
