"""Events of a run. Programs branch on their fields; `detail` is for people only."""

from enum import StrEnum, auto
from typing import NamedTuple

from paceloop_protocol.messages import Role
from paceloop_protocol.status import TickStatus


class EventKind(StrEnum):
    """What happened. `docs/logs.md` defines each value."""

    JOINED = auto()
    REFUSED = auto()  # by the plant
    DECLINED = auto()  # by the controller
    LEFT = auto()
    LOST = auto()
    REPLACED = auto()
    PROMOTED = auto()
    SWAP_FAILED = auto()
    SILENT = auto()
    STALE = auto()
    BEHIND = auto()
    ECTOPIC = auto()
    FAULT_ON = auto()
    FAULT_OFF = auto()


class LossCause(StrEnum):
    """Why a controller was lost."""

    DISCONNECT = auto()
    WATCHDOG = auto()  # no answer for `loop.watchdog_s`
    TAKEOVER = auto()  # no answer for 1 s, and another controller asked for the active role


class Activation(NamedTuple):
    """The details of a controller that becomes active."""

    peer_index: int  # 0 for the first controller that was active, 1 for the next new one, ...
    params: str  # the JSON of its `LoggedParams`
    swap_tick: int | None  # set if its swap was scheduled


class Event(NamedTuple):
    """One event. The kind of an invalid answer is its member of `INVALID_ANSWER_STATUSES`.

    `role` and `controller` are set if the event concerns a registered controller. `role` is the
    one that it held before the event, or that it joined with. `cause` is set for `lost`, and
    `activation` if the controller becomes active.
    """

    kind: EventKind | TickStatus
    detail: str
    role: Role | None = None
    controller: str | None = None
    cause: LossCause | None = None
    activation: Activation | None = None
