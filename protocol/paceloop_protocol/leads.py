"""The description of the plant that a controller receives."""

from dataclasses import dataclass

import numpy as np

from paceloop_protocol.array_types import Floats
from paceloop_protocol.errors import InputError

ATRIUM, VENTRICLE = CHAMBERS = ("atrium", "ventricle")  # lead names on a heart with chambers


@dataclass(frozen=True)
class LeadGroup:
    """The sensors, or the injectors. Each tuple has one entry per lead."""

    unit: str
    low: tuple[float, ...]
    high: tuple[float, ...]
    positions: tuple[tuple[int, int], ...] = ()  # (row, col); empty if the plant has no tissue
    names: tuple[str, ...] = ()  # empty if the leads have none

    def __len__(self) -> int:
        return len(self.high)

    @property
    def count(self) -> int:
        """The number of leads."""
        return len(self.high)

    @property
    def limit(self) -> Floats:
        """The upper limits."""
        return np.array(self.high)


@dataclass(frozen=True)
class Leads:
    """The sensors and injectors, the tick rate, and the round-trip budget of an answer."""

    sensors: LeadGroup
    injectors: LeadGroup
    rate_hz: float
    budget_ms: float
    sheet: tuple[int, int] | None = None  # rows, cols
    wrap: bool = False  # the last row conducts into row 0
    actuator_delay_ms: float = 0.0  # from an answer's arrival to its effect

    @property
    def tick_ms(self) -> float:
        """The duration of a tick."""
        return 1000 / self.rate_hz

    def find_mismatch(
        self, other: "Leads", *, sensors: bool = True, rate: bool = True
    ) -> str | None:
        """Describe the first difference from `other` that affects a trained model, or return None.

        The sensors and `rate_hz` are compared only if `sensors` and `rate` are true.
        """
        if rate and self.rate_hz != other.rate_hz:
            return f"rate_hz is {self.rate_hz:g} against {other.rate_hz:g}"
        if self.sheet and other.sheet:  # a recording has none
            for key in ("sheet", "wrap"):
                if getattr(self, key) != getattr(other, key):
                    return f"{key} is {getattr(self, key)} against {getattr(other, key)}"
        for name in ("sensors", "injectors") if sensors else ("injectors",):
            group, other_group = getattr(self, name), getattr(other, name)
            if len(group) != len(other_group):
                return f"the number of {name} is {len(group)} against {len(other_group)}"
            if group.unit != other_group.unit:
                return f"the unit of the {name} is {group.unit!r} against {other_group.unit!r}"
            for key in ("names", "positions", "low", "high"):
                pairs = zip(getattr(group, key), getattr(other_group, key), strict=False)
                for index, (a, b) in enumerate(pairs):
                    if a != b:
                        return f"{name}.{key}[{index}] is {a} against {b}"
        return None

    def require_compatible(
        self, plant: "Leads", *, sensors: bool = True, rate: bool = True
    ) -> None:
        """Raise `InputError` if `find_mismatch` reports a difference from the leads of `plant`."""
        if difference := self.find_mismatch(plant, sensors=sensors, rate=rate):
            raise InputError(f"the model does not fit the plant: {difference}")
