"""The input and the output of a rule check."""

import math
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum, auto
from typing import NamedTuple

from paceloop_protocol.leads import ATRIUM, VENTRICLE
from paceloop_tools.analysis.metrics.marker_channel import CAPTURE_MS

TOLERANCE_MS = 8.0  # of every interval
ADJECTIVES = {ATRIUM: "atrial", VENTRICLE: "ventricular"}
Interval = tuple[float, float]  # a start and an end, in ms


class Rule(StrEnum):
    """The rules, as `docs/verify.md` states them."""

    LOWER_RATE = auto()
    UPPER_RATE = auto()
    AV_DELAY = auto()
    INHIBITION = auto()
    TRIGGER = auto()
    ASYNCHRONOUS = auto()
    VRP = auto()
    ARP = auto()
    PVARP = auto()
    BLANKING = auto()
    PVC = auto()
    HYSTERESIS = auto()
    RATE_SMOOTHING = auto()
    SAFETY_PACING = auto()
    PMT_TERMINATION = auto()
    NOISE_RESPONSE = auto()
    MODE_SWITCH = auto()
    RATE_RESPONSE = auto()
    OUTPUT = auto()
    CONTROLLER_ERROR = auto()  # it raised, exited or answered invalidly, so no rule can be checked


class LeadEvent(NamedTuple):
    """A sense or a pace. Sorting puts a pace before a sense at the same time."""

    time_ms: float
    is_sense: bool
    chamber: str
    amplitude: float | None = None  # of a pace, unless unknown
    width_ms: float | None = None


def drop_evoked_responses(events: Iterable[LeadEvent]) -> Iterator[LeadEvent]:
    """Yield `events` without the senses that are a chamber's response to its own pace."""
    paces_ms: dict[str, float] = {}
    for event in events:
        if not event.is_sense:
            paces_ms[event.chamber] = event.time_ms
        if (
            not event.is_sense
            or event.time_ms > paces_ms.pop(event.chamber, -math.inf) + CAPTURE_MS
        ):
            yield event


class EventStream(NamedTuple):
    """The senses and paces of one run, from time 0 to `end_ms`."""

    events: Sequence[LeadEvent]  # sorted
    end_ms: float
    gaps: Sequence[Interval] = ()  # in which the controller was not in control; sorted
    activity: Sequence[tuple[float, float, float]] = ()  # start, end and level
    delay_ms: float = 0.0  # the longest, from a reading to the effect of its answer


class Violation(NamedTuple):
    """A breach of `rule` at `time_ms`. The intervals are None where there is none to measure."""

    rule: Rule
    time_ms: float
    chamber: str
    expected_ms: float | None
    actual_ms: float | None
    message: str
    symptoms: tuple[str, ...]  # the most specific first; one bug tends to repeat its symptoms

    def to_dict(self) -> dict[str, str | float | None]:
        """Return the fields for users, as JSON values."""
        fields = self._asdict() | {"rule": self.rule.value}
        del fields["symptoms"]
        return {k: round(v, 3) if isinstance(v, float) else v for k, v in fields.items()}
