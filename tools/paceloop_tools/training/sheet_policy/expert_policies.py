"""Expert policies: they follow a pattern, and use the full plant state to withhold pulses."""

import numpy as np

from paceloop_controller.baselines.open_loop import OpenLoopModel
from paceloop_controller.interface import Controller
from paceloop_plant.rig import Rig
from paceloop_protocol.messages import Currents, Reading
from paceloop_tools.training.sheet_policy.rollouts import clone_rig, is_at_rest

_EARLY_MS, _CAPTURE_MS = 10.0, 30.0  # a beat in this window around a pulse is on time
_LOCKED_CYCLES = 1.5
_LOOK_AHEAD_MS = 500.0


def create_open_loop_policy(pattern: OpenLoopModel, rig: Rig) -> Controller:
    """Return a controller for the leads of `rig` that delivers every pulse of `pattern`."""
    return pattern.create_controller(rig.leads)


def create_expert_policy(pattern: OpenLoopModel, rig: Rig) -> Controller:
    """Return the expert for the goal of `rig`. It follows `pattern` and observes `rig`."""
    return (_BurstExpert if rig.scenario.goal == "quiet" else _RhythmExpert)(pattern, rig)


class _RhythmExpert:
    """Withholds the pulses that keep the tissue entrained in a wrong pattern.

    Open-loop pacing can entrain a wave that runs backwards, which meets an injector just before
    each pulse and leaves it refractory. The heart is then regular, but that injector never
    captures. Pausing all injectors but the first row's, which set the phase, breaks the lock.
    """

    def __init__(self, pattern: OpenLoopModel, rig: Rig) -> None:
        self._pulse_train, self._rig = pattern.create_controller(rig.leads), rig
        self._period_ms = pattern.period_ms
        positions = np.array(rig.leads.injectors.positions)[[p.injector for p in pattern.cycle]]
        self._first_row = positions[:, 0].min(initial=len(rig.plant.field))
        # For each pulse, the cell whose beat shows a capture: two rows downstream.
        rows, cols = rig.plant.shape
        cells = (positions[:, 0] + 2) % rows * cols + positions[:, 1]
        beats = np.ones(len(cells), bool) if rig.beating_mask is None else rig.beating_mask[cells]
        self._probe_cells = cells[beats]
        self._starts_ms = np.array([pulse.offset_ms for pulse in pattern.cycle])[beats]

    def step(self, reading: Reading) -> Currents:
        currents = self._pulse_train.step(reading)
        if not (currents.pulses and self._is_wrongly_entrained(reading.time_ms)):
            return currents
        positions = self._rig.leads.injectors.positions
        kept = (p for p in currents.pulses if positions[p.injector][0] == self._first_row)
        return currents._replace(pulses=tuple(kept))

    def _is_wrongly_entrained(self, now_ms: float) -> bool:
        sums, period_ms = self._rig.accumulator, self._period_ms
        beats_ms = sums.last_beat_ms[self._probe_cells]
        irregular_ms = sums.last_irregular_ms[self._probe_cells].max(initial=period_ms)
        if now_ms - irregular_ms < _LOCKED_CYCLES * period_ms or not np.isfinite(beats_ms).all():
            return False
        lags_ms = (beats_ms - self._starts_ms + _EARLY_MS) % period_ms - _EARLY_MS
        return bool((lags_ms > _CAPTURE_MS).any())


class _BurstExpert:
    """Paces until a look-ahead without pacing predicts that the activity terminates."""

    def __init__(self, pattern: OpenLoopModel, rig: Rig) -> None:
        self._pulse_train, self._rig = pattern.create_controller(rig.leads), rig

    def step(self, reading: Reading) -> Currents:
        currents = self._pulse_train.step(reading)
        if currents.pulses and self._predict_termination():
            return currents._replace(pulses=())
        return currents

    def _predict_termination(self) -> bool:
        clone, off = clone_rig(self._rig), Currents.off(self._rig.leads.injectors)
        for _ in range(round(_LOOK_AHEAD_MS / clone.leads.tick_ms)):
            clone.step(off)
            if is_at_rest(clone):
                return True
        return False
