"""The pacing side of a lead on tissue: from the injector's value to the current in the cells."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from paceloop_plant.scenario.chamber_schema import NOMINAL_WIDTH_MS, LeadTable
from paceloop_protocol.array_types import Floats


class Polarisation:
    """The electrodes of `leads` charge up, so a constant current fades in the tissue.

    A pulse of `NOMINAL_WIDTH_MS` keeps its charge. A lead without `chronaxie_ms` is ideal.
    """

    def __init__(self, leads: Sequence[LeadTable], step_ms: float) -> None:
        self._leads, self._step_ms = leads, step_ms
        self._levels = [(0.0, 0)] * len(leads)  # the current that each opposes, and at which step

    def apply_fading(self, currents: Floats, first_step: int) -> Floats:
        """Return what reaches the tissue of `currents` (steps, leads), from `first_step` on."""
        faded = currents.copy()
        for index, lead in enumerate(self._leads):
            if not lead.chronaxie_ms:
                continue
            rate_per_ms = math.log(2) / lead.chronaxie_ms
            rate = rate_per_ms * self._step_ms
            gain = math.expm1(-rate) / math.expm1(-rate_per_ms * NOMINAL_WIDTH_MS)
            gain *= NOMINAL_WIDTH_MS / self._step_ms
            for first, end, current in list_constant_runs(currents[:, index]):
                if current:
                    level, step = self._levels[index]
                    excess = current - level * math.exp(rate * (step - first_step - first))
                    decay = np.exp(-rate * np.arange(end - first + 1))
                    faded[first:end, index] = gain * max(excess, 0) * decay[:-1]
                    self._levels[index] = current - excess * float(decay[-1]), first_step + end
        return faded


class Resampler:
    """Sums the currents of `count` leads over groups of `ratio` steps, each a solver step."""

    def __init__(self, ratio: int, count: int) -> None:
        self._ratio = ratio
        self._pending: Floats = np.zeros((0, count), np.float32)  # of the incomplete group
        self.has_pending_current = False

    def sum_groups(self, currents: Floats, has_current: bool) -> Floats:
        """Return the sum of each group that `currents` (steps, leads) completes."""
        if self._ratio == 1:
            return currents
        groups, rest = divmod(len(self._pending) + len(currents), self._ratio)
        if not (has_current or self.has_pending_current or rest or len(self._pending)):
            return currents[:groups]
        rows = np.concatenate([self._pending, currents])
        self._pending = rows[len(rows) - rest :]
        self.has_pending_current = bool(self._pending.any())
        sums: Floats = rows[: len(rows) - rest].reshape(groups, self._ratio, rows.shape[1]).sum(1)
        return sums


def list_constant_runs(currents: Floats) -> list[tuple[int, int, float]]:
    """Return the first step, the end step and the value of each constant run of `currents`."""
    if not len(currents):
        return []
    edges = [0, *((currents[1:] != currents[:-1]).nonzero()[0] + 1).tolist(), len(currents)]
    return [(first, end, currents.item(first)) for first, end in pairwise(edges)]
