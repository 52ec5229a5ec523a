"""The schedule of a scenario's `[[script]]` events. Times are in ms from tick 0."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable

from paceloop_plant.scenario.chamber_schema import ScriptEvent
from paceloop_protocol.errors import RunError
from paceloop_protocol.leads import ATRIUM

_MAX_PENDING_EVENTS = 100_000


class Script:
    """Schedules each of `events` when its anchor occurs. Nothing is scheduled before `start`."""

    def __init__(self, events: Iterable[ScriptEvent]) -> None:
        self._events: list[ScriptEvent] = []
        self._anchors_ms: defaultdict[str, list[float]] = defaultdict(list)
        # Indices of events, by the name and number of the next anchor that they wait for.
        self._waiting: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
        self._pending: list[tuple[float, int, int]] = []  # time, index of the event, repeats left
        self.due_ms = math.inf  # of the earliest pending event
        for event in events:
            self.add_event(event, 0.0)

    def add_event(self, event: ScriptEvent, now_ms: float) -> None:
        """Append `event`. Raises ValueError if it would have occurred before `now_ms`."""
        anchors_ms = self._anchors_ms[event.after][event.number - 1 :]
        if anchors_ms and (time_ms := anchors_ms[0] + event.time_ms) < now_ms:
            raise ValueError(f"the event is due at {time_ms:g} ms, and the time is {now_ms:g} ms")
        index = len(self._events)
        self._events.append(event)
        for anchor_ms in anchors_ms if event.each else anchors_ms[:1]:
            self._schedule_event(index, anchor_ms)
        if event.each or not anchors_ms:
            self._waiting[event.after, event.number + len(anchors_ms)].append(index)

    def start(self) -> None:
        """Schedule the events that count from tick 0, and begin to count anchors."""
        self._count_anchor("start", 0.0)

    def get_anchor_times_ms(self, anchor: str) -> list[float]:
        """Return the times of `anchor`, a value of `after`. The list grows with the run."""
        return self._anchors_ms[anchor]

    def handle_anchor(self, chamber: str, kind: str, time_ms: float) -> None:
        """Count a "beat" or "pace" (`kind`) in `chamber`, and schedule the events after it."""
        if self._anchors_ms["start"]:
            prefix = "atrial" if chamber == ATRIUM else "ventricular"
            self._count_anchor(f"{prefix}_{kind}", time_ms)

    def pop_event(self) -> ScriptEvent:
        """Remove and return the event that is due at `due_ms`."""
        time_ms, index, repeats = heapq.heappop(self._pending)
        event = self._events[index]
        if repeats:
            heapq.heappush(self._pending, (time_ms + (event.period_ms or 0), index, repeats - 1))
        self.due_ms = self._pending[0][0] if self._pending else math.inf
        return event

    def _count_anchor(self, anchor: str, time_ms: float) -> None:
        self._anchors_ms[anchor].append(time_ms)
        number = len(self._anchors_ms[anchor])
        for index in self._waiting.pop((anchor, number), ()):
            self._schedule_event(index, time_ms)
            if self._events[index].each:
                self._waiting[anchor, number + 1].append(index)

    def _schedule_event(self, index: int, anchor_ms: float) -> None:
        if len(self._pending) >= _MAX_PENDING_EVENTS:
            detail = "script entries with each = true schedule events faster than they occur"
            raise RunError(f"{_MAX_PENDING_EVENTS} scripted events are pending: {detail}")
        event = self._events[index]
        heapq.heappush(self._pending, (anchor_ms + event.time_ms, index, event.count - 1))
        self.due_ms = self._pending[0][0]
