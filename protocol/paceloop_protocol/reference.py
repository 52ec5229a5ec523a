"""The reference rhythm, which is the target of scores and controllers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from paceloop_protocol.array_types import Floats
from paceloop_protocol.leads import Leads


@dataclass(frozen=True)
class Reference:
    """A periodic signal with several channels."""

    period_ms: float
    cycle: Floats  # (samples, channels), evenly spaced over one period from time 0

    def at(self, time_ms: ArrayLike) -> Floats:
        """Return the linearly interpolated values, of shape (*time_ms.shape, channels)."""
        sample_count = len(self.cycle)
        index: Any
        fraction: Any
        if isinstance(time_ms, float):  # avoids numpy's call overhead inside the budget
            position, fraction = divmod(time_ms * (sample_count / self.period_ms), 1)
            index = int(position)
        else:
            positions, fractions = np.divmod(
                np.asarray(time_ms, float) * (sample_count / self.period_ms), 1
            )
            index, fraction = positions.astype(np.intp), fractions.astype(np.float32)[..., None]
        low, high = self.cycle[index % sample_count], self.cycle[(index + 1) % sample_count]
        values: Floats = low + fraction * (high - low)
        return values

    def select_sensors(self, leads: Leads, sensors: slice = slice(None)) -> "Reference":
        """Map one channel per row of the sheet to one for each of the `sensors` of `leads`.

        Without a sheet the channels are sensors already.
        """
        if leads.sheet is None:
            return self
        rows = [row for row, _ in leads.sensors.positions[sensors]]
        return Reference(self.period_ms, self.cycle.take(np.array(rows, np.intp), axis=1))

    def to_arrays(self) -> dict[str, Any]:
        """Return the arrays to store in an `.npz` file."""
        return {"reference_period_ms": np.array(self.period_ms), "reference_cycle": self.cycle}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> "Reference | None":
        """Return the reference in `arrays`, or None. Raises ValueError if it is invalid."""
        if "reference_cycle" not in arrays:
            return None
        period_ms, cycle = float(arrays["reference_period_ms"]), arrays["reference_cycle"]
        if period_ms <= 0 or cycle.ndim != 2 or not len(cycle):
            raise ValueError("the reference has no period or no samples")
        return cls(period_ms, cycle)
