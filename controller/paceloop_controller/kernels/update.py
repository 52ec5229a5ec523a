"""The reservoir's equation, for numpy arrays and for the symbolic vectors of a kernel."""

from collections.abc import Callable
from typing import Any, TypeVar

Vector = TypeVar("Vector", bound=Any)

WEIGHT_LEVELS = 127  # a W of integer multiples of one step, up to ± this, is multiplied as int8


def compute_next_state(
    state: Vector, drive: Vector, leak: Vector | None, tanh: Callable[[Vector], Vector]
) -> Vector:
    """Return (1 − α) `state` + α tanh(`drive`), where α is `leak`, or 1 if that is None."""
    activation = tanh(drive)
    updated: Vector = activation if leak is None else state + leak * (activation - state)
    return updated
