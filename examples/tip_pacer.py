"""Pace a spiral from the electrode nearest to its tip, and stop when no tip is left.

Waves that come faster than the spiral's push its tip away, and in the end off the sheet. The
electrode is chosen once: following the tip pushes it back and forth.

    paceloop tips learn spiral --out tips.npz
    paceloop run examples/tip_pacing.toml --controller examples/tip_pacer.py:TipPacer \\
        --param model=tips.npz
"""

import numpy as np

from paceloop_controller import Currents, Leads, Reading
from paceloop_controller.tips import load_finder

PATCH_CELLS = 2  # injectors within this distance form one electrode


class TipPacer:
    """Pulses of `width_ms` every `interval_ms`, while the finder in `model` detects a tip."""

    def __init__(
        self, leads: Leads, model: str, interval_ms: float = 82.0, width_ms: float = 6.0
    ) -> None:
        if not leads.sheet or len(leads.sensors) != np.prod(leads.sheet):
            raise ValueError('it needs leads.sensors = "all"')
        self.leads, self.sheet, self.finder = leads, leads.sheet, load_finder(model)
        self.interval_ms, self.width_ms, self.due_ms = interval_ms, width_ms, 0.0
        self.sites = np.array(leads.injectors.positions)
        self.electrode = None
        self.finder.find(np.eye(*self.sheet))  # the first call builds the filters

    def step(self, reading: Reading) -> Currents:
        """Return a pulse if `reading` has a tip and one is due in this tick."""
        injectors = self.leads.injectors
        tips = self.finder.find(np.reshape(reading.sensors, self.sheet))
        # Each pulse is planned a budget ahead, so that compute time does not shift it.
        self.due_ms = max(self.due_ms, reading.time_ms + self.leads.budget_ms)
        offset_ms = self.due_ms - reading.time_ms
        if not tips or offset_ms >= self.leads.budget_ms + self.leads.tick_ms:
            return Currents.off(injectors)
        self.due_ms += self.interval_ms
        if self.electrode is None:
            self.electrode = self.find_nearest_electrode(tips.positions[0])
        return Currents.pulse(injectors, injectors.limit * self.electrode, self.width_ms, offset_ms)

    def find_nearest_electrode(self, position: np.ndarray) -> np.ndarray:
        """Return a mask of the injectors that form the electrode nearest to `position`."""
        nearest = self.sites[np.linalg.norm(self.sites - position, axis=1).argmin()]
        return np.linalg.norm(self.sites - nearest, axis=1) <= PATCH_CELLS
