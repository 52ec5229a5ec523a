"""Parameterisations of open-loop pacing patterns, for CMA-ES."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from paceloop_controller.baselines.open_loop import OpenLoopModel
from paceloop_plant.rig import Rig
from paceloop_plant.solver.stepping import BEAT_MV
from paceloop_protocol.array_types import Floats
from paceloop_protocol.leads import Leads
from paceloop_protocol.messages import Pulse
from paceloop_tools.training.sheet_policy.rollouts import QUIET_TRIAL_MS

_LEAD_MS = 9.0  # a pulse starts this long before the beat that it is to cause
_WIDTH_MS, _WIDE_MS = 6.0, 15.0
_BURST_PULSES, _BURST_WIDTH_MS = 14, 4.0


@dataclass(frozen=True)
class PatternSpace:
    """Maps points to patterns. The origin is `initial_model`.

    Each patch of adjacent injectors has a phase and a width, in units of `step_ms`. A burst also
    has a period and, if `timed`, a pulse count.
    """

    initial_model: OpenLoopModel
    patches: tuple[int, ...]  # of each pulse in the cycle
    step_ms: float
    is_burst: bool = False
    timed: bool = False

    @property
    def size(self) -> int:
        """The number of dimensions."""
        return 2 * (max(self.patches) + 1) + self.is_burst + self.timed

    def build_model(self, point: Floats) -> OpenLoopModel:
        """Return the pattern at `point`, without the pulses whose width is negligible."""
        count, period_ms, stop_ms = max(self.patches) + 1, self.initial_model.period_ms, None
        shifts_ms, widenings_ms = (point[: 2 * count].reshape(2, count) * self.step_ms).tolist()
        if self.is_burst:
            period_ms *= math.exp(0.015 * point[2 * count])
        if self.timed:
            pulses = max(round(_BURST_PULSES * math.exp(0.25 * point[-1])), 1)
            stop_ms = min(pulses * period_ms, QUIET_TRIAL_MS - 600)
        cycle = tuple(
            pulse._replace(
                offset_ms=(pulse.offset_ms + shifts_ms[patch]) % period_ms,
                width_ms=min(width_ms, period_ms / 2),
            )
            for pulse, patch in zip(self.initial_model.cycle, self.patches, strict=True)
            if (width_ms := pulse.width_ms + widenings_ms[patch]) > self.step_ms / 4
        )
        return replace(self.initial_model, period_ms=period_ms, cycle=cycle, stop_ms=stop_ms)

    def shift_all_patches(self, shift: float, widening: float) -> OpenLoopModel:
        """Return the pattern with the same phase `shift` and `widening` for every patch."""
        point, count = np.zeros(self.size), max(self.patches) + 1
        point[:count], point[count : 2 * count] = shift, widening
        return self.build_model(point)


def create_rhythm_space(rig: Rig, wide_rows: int = 0) -> PatternSpace:
    """Return the space in which each injector fires just before the reference's upstroke.

    Injectors above row `wide_rows` get pulses wide enough to capture recovering tissue.
    """
    assert rig.reference
    leads, reference = rig.leads, rig.reference
    period_ms, injectors = reference.period_ms, leads.injectors
    model = OpenLoopModel(leads, period_ms, (), reference=reference.select_sensors(leads))
    if not rig.capabilities.has_tissue:  # one positive and one negative pulse per period
        amplitudes = enumerate((injectors.high[0], injectors.low[0]))
        cycle = tuple(Pulse(0, value, period_ms / 8, n * period_ms / 2) for n, value in amplitudes)
        return PatternSpace(replace(model, cycle=cycle), (0, 1), period_ms / 10)
    above = reference.cycle > BEAT_MV
    upstrokes_ms = (above & ~np.roll(above, 1, axis=0)).argmax(axis=0) * period_ms / len(above)
    widths_ms = np.where(np.arange(len(upstrokes_ms)) < wide_rows, _WIDE_MS, _WIDTH_MS).tolist()
    cycle = tuple(
        Pulse(
            injector, injectors.high[injector], widths_ms[row], float(upstrokes_ms[row]) - _LEAD_MS
        )
        for injector, (row, _) in enumerate(injectors.positions)
    )
    return PatternSpace(replace(model, cycle=cycle), _label_patches(leads), step_ms=1.5)


def create_burst_space(leads: Leads, period_ms: float, patch: int | None) -> PatternSpace:
    """Return the space of bursts around `period_ms` from `patch`, or from all patches if None.

    The other patches start with a width just below zero, so the search can enable them.
    """
    patches = _label_patches(leads)
    cycle = tuple(
        Pulse(injector, limit, _BURST_WIDTH_MS if patch in (None, patches[injector]) else -0.5, 8.0)
        for injector, limit in enumerate(leads.injectors.high)
    )
    return PatternSpace(
        OpenLoopModel(leads, period_ms, cycle), patches, 0.5, is_burst=True, timed=True
    )


def _label_patches(leads: Leads) -> tuple[int, ...]:
    positions = np.array(leads.injectors.positions)
    adjacency = np.abs(positions[:, None] - positions).max(axis=-1) <= 1
    return tuple(connected_components(adjacency)[1].tolist())
