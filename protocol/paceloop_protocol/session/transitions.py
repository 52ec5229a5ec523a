"""The role state machine of a registered controller.

A controller joins with the role of its hello. Every later change is one row of `TRANSITIONS`:

                     WARMED_UP                SUPERSEDED
        successor ─────────────▶  active  ─────────────────▶ removed
                                  ▲    │                        ▲
                         FAILOVER │    │ MISS_LIMIT             │ BYE, DISCONNECT, WATCHDOG
                                  │    ▼                        │
                                  standby                    any role

TAKEOVER also removes the active controller. A shadow never changes its role. Triggers are paired
so that at most one controller is active: SUPERSEDED precedes WARMED_UP, MISS_LIMIT precedes
FAILOVER, and TAKEOVER precedes the registration of the new active controller.
"""

from enum import Enum, auto
from typing import NamedTuple

from paceloop_protocol.events import EventKind, LossCause
from paceloop_protocol.messages import Role


class Trigger(Enum):
    """The reason for a role change."""

    BYE = auto()  # the controller sent bye or refuse
    DISCONNECT = auto()
    WATCHDOG = auto()  # no answer for `watchdog_s`
    TAKEOVER = auto()  # no answer for 1 s, and another controller is ready for the active role
    WARMED_UP = auto()  # `warmup_ticks` consecutive valid answers in time, or its `swap_tick`
    SUPERSEDED = auto()  # a successor has warmed up
    MISS_LIMIT = auto()  # `standby_after` consecutive misses, and a standby is ready
    FAILOVER = auto()  # the active role is vacant


class Transition(NamedTuple):
    """The next role (None: removed), the event to log, and whether the plant sends bye."""

    next_role: Role | None
    event_kind: EventKind | None
    cause: LossCause | None = None
    sends_bye: bool = False


_FROM_ANY_ROLE = {
    Trigger.BYE: Transition(None, EventKind.LEFT),
    Trigger.DISCONNECT: Transition(None, EventKind.LOST, LossCause.DISCONNECT),
    Trigger.WATCHDOG: Transition(None, EventKind.LOST, LossCause.WATCHDOG, sends_bye=True),
}
TRANSITIONS: dict[Role, dict[Trigger, Transition]] = {
    Role.ACTIVE: {
        **_FROM_ANY_ROLE,
        Trigger.TAKEOVER: Transition(None, EventKind.LOST, LossCause.TAKEOVER, sends_bye=True),
        Trigger.SUPERSEDED: Transition(None, EventKind.REPLACED, sends_bye=True),
        Trigger.MISS_LIMIT: Transition(Role.STANDBY, None),
    },
    Role.STANDBY: {**_FROM_ANY_ROLE, Trigger.FAILOVER: Transition(Role.ACTIVE, EventKind.PROMOTED)},
    Role.SUCCESSOR: {
        **_FROM_ANY_ROLE,
        Trigger.WARMED_UP: Transition(Role.ACTIVE, EventKind.PROMOTED),
    },
    Role.SHADOW: _FROM_ANY_ROLE,
}
