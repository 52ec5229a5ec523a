"""The status of a tick, and the budget rule. The values appear on the wire and in run logs."""

from enum import StrEnum, auto


class TickStatus(StrEnum):
    """Whether a tick's answer was applied, or why not. `docs/protocol.md` defines each value."""

    APPLIED = auto()
    IDLE = auto()  # the plant runs without a controller
    TIMEOUT = auto()
    LATE = auto()
    NO_CONTROLLER = auto()
    UNDECODABLE = auto()
    OVERSIZED = auto()
    UNKNOWN_TYPE = auto()
    WRONG_TYPE = auto()
    WRONG_LENGTH = auto()
    NOT_FINITE = auto()
    BAD_PULSE = auto()
    WRONG_RUN = auto()
    FUTURE_TICK = auto()
    READING_DROPPED = auto()
    READING_REORDERED = auto()
    CURRENTS_DROPPED = auto()
    CURRENTS_REORDERED = auto()
    DEVICE_RESET = auto()
    OVERRUN_STEP = auto()
    OVERRUN_WAKE = auto()
    OVERRUN_STALL = auto()


INVALID_ANSWER_STATUSES = (
    TickStatus.UNDECODABLE,
    TickStatus.OVERSIZED,
    TickStatus.UNKNOWN_TYPE,
    TickStatus.WRONG_TYPE,
    TickStatus.WRONG_LENGTH,
    TickStatus.NOT_FINITE,
    TickStatus.BAD_PULSE,
    TickStatus.WRONG_RUN,
    TickStatus.FUTURE_TICK,
    TickStatus.DEVICE_RESET,
)
READING_LOST_STATUSES = (TickStatus.READING_DROPPED, TickStatus.READING_REORDERED)
CURRENTS_LOST_STATUSES = (TickStatus.CURRENTS_DROPPED, TickStatus.CURRENTS_REORDERED)
LINK_FAULT_STATUSES = READING_LOST_STATUSES + CURRENTS_LOST_STATUSES
OVERRUN_STATUSES = (TickStatus.OVERRUN_STEP, TickStatus.OVERRUN_WAKE, TickStatus.OVERRUN_STALL)
NON_MISS_STATUSES = (TickStatus.APPLIED, TickStatus.IDLE, *OVERRUN_STATUSES)
_APPLIED = TickStatus.APPLIED  # a global is faster than an enum attribute


def is_overrun(status: str) -> bool:
    """Return whether `status` is a failure of the plant to keep its schedule."""
    return status in OVERRUN_STATUSES


def is_miss(status: str) -> bool:
    """Return whether `status` is a failure of the controller or the link, as any unknown one is."""
    return status not in NON_MISS_STATUSES


def classify_answer(
    round_trip_ms: float, budget_ms: float, link_status: TickStatus | None = None
) -> TickStatus:
    """Return the status of a valid answer: `link_status` if it was lost, else applied or late."""
    return link_status or (_APPLIED if round_trip_ms <= budget_ms else TickStatus.LATE)
