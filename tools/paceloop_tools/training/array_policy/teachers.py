"""Teachers: they observe every cell and the heart's time scale, and label each tick of a run.

A label is one trigger per group of injectors. It rises with the time since the last pulse and
crosses zero when the next one is due. It is `WITHHOLD` while no pulse is needed.
"""

from enum import Enum, auto
from typing import NamedTuple, Protocol

import numpy as np

from paceloop_controller.network.array_model import ArrayEncoder
from paceloop_controller.tips.classical_detectors import find_phase_tips
from paceloop_plant.rig import Rig
from paceloop_plant.statistics.rhythm import is_restored
from paceloop_protocol.array_types import Floats
from paceloop_protocol.errors import InputError
from paceloop_protocol.leads import Leads
from paceloop_protocol.status import TickStatus
from paceloop_tools.training.sheet_policy.rollouts import clone_rig, is_at_rest

WITHHOLD = -0.5
_MAX_TRIGGER = 0.3
_PHASE_CENTRE_MV = -45.0
# Factors on the pulse width, by an electrode's voltage in mV. Recovering tissue needs a long pulse,
# and none changes tissue that has just been excited. At rest the factor depends on the earlier
# voltage: a short pulse captures tissue that has fully recovered.
_WIDTH_PROFILE = ((-42.0, 1.0), (-30.0, 0.65), (-18.0, 0.0))
_RESTING_WIDTH_PROFILE = ((-78.0, 0.15), (-58.0, 0.7))
_RESTING_RANGE_MV = (-76.0, -65.0)
_LOOK_AHEAD_CYCLES = 4

Groups = tuple[tuple[int, ...], ...]


class FitSettings(NamedTuple):
    """The hyper-parameters of the timing block that imitates a teacher."""

    input_gain: float
    spectral_radius: float
    min_leak: float  # leaks are log-uniform from this to 1
    ridge: float  # of each feature's mean square
    fits_crossings: bool  # fit the triggers only near zero, for precise timing


class Teacher(Protocol):
    """Constructed as `Class(rig, cycle_ms)`, where `cycle_ms` is at time scale 1."""

    encoder: ArrayEncoder  # the inputs from which a network can follow this teacher
    fit_settings: FitSettings
    width_ms: float  # of a full pulse, at time scale 1

    def __init__(self, rig: Rig, cycle_ms: float) -> None: ...

    @staticmethod
    def group_injectors(leads: Leads) -> Groups:
        """Return the sets of injectors that pulse together."""

    def compute_triggers(self, last_pulse_ms: float) -> list[float]:
        """Return the present tick's label. `last_pulse_ms` is negative before the first pulse."""


class DefibrillationTeacher:
    """Pulses the whole array somewhat slower than the spirals rotate, while any has a tip."""

    encoder = ArrayEncoder()
    fit_settings = FitSettings(1.2, 0.6, 0.015, 3e-4, fits_crossings=True)
    width_ms = 12.0
    interval_cycles, first_interval_cycles = 1.08, 1.6

    def __init__(self, rig: Rig, cycle_ms: float) -> None:
        self._rig, self._cycle_ms = rig, cycle_ms * get_time_scale(rig)
        self._start_ms, self._previous = rig.reading.time_ms, rig.plant.field.copy()

    @staticmethod
    def group_injectors(leads: Leads) -> Groups:
        """Return one group of all injectors."""
        return (tuple(range(len(leads.injectors))),)

    def compute_triggers(self, last_pulse_ms: float) -> list[float]:
        """Return the present tick's label. `last_pulse_ms` is negative before the first pulse."""
        plant, previous = self._rig.plant, self._previous
        self._previous = plant.field.copy()
        cycles = self.interval_cycles if last_pulse_ms >= 0 else self.first_interval_cycles
        elapsed_ms = self._rig.reading.time_ms - max(last_pulse_ms, self._start_ms)
        trigger = _clip_trigger(elapsed_ms / self._cycle_ms - cycles)
        if trigger == WITHHOLD:
            return [WITHHOLD]
        field, lagging = plant.field.reshape(plant.shape), previous.reshape(plant.shape)
        tips = find_phase_tips(field, lagging, (_PHASE_CENTRE_MV, _PHASE_CENTRE_MV))
        return [trigger if len(tips) else WITHHOLD]


class _Rhythm(Enum):
    HEALTHY = auto()
    ABNORMAL = auto()
    SILENT = auto()


class RingTeacher:
    """Ends a re-entry with one pulse below the first row, and restarts a silent ring from that row.

    A copy of the heart shows the outcome of each pulse. A ring that was never paced stays silent.
    """

    encoder = ArrayEncoder(pulse_traces_ms=(15.0, 100.0, 400.0, 3000.0), beat_trace_ms=60.0)
    # Timing hardly matters here, and a fit to the crossings makes the network repeat its pulses.
    fit_settings = FitSettings(2.0, 0.9, 0.03, 1e-4, fits_crossings=False)
    width_ms = 8.0
    interval_cycles = 4.0

    def __init__(self, rig: Rig, cycle_ms: float) -> None:
        self._rig, self._cycle_ms = rig, cycle_ms * get_time_scale(rig)
        self._start_ms = self._predicted_ms = rig.reading.time_ms
        self._rhythm = _Rhythm.ABNORMAL if rig.induced else _Rhythm.HEALTHY

    @staticmethod
    def group_injectors(leads: Leads) -> Groups:
        """Return the injectors of the first row, and the others. Raise `InputError` if none."""
        rows = np.array([row for row, _ in leads.injectors.positions])
        if len(set(rows)) < 2:
            raise InputError("score.demand: learning needs leads.injectors on two or more rows")
        is_first = rows == rows.min()
        return tuple(tuple(np.flatnonzero(mask).tolist()) for mask in (is_first, ~is_first))

    def compute_triggers(self, last_pulse_ms: float) -> list[float]:
        """Return the present tick's label. `last_pulse_ms` is negative before the first pulse."""
        now_ms, interval_ms = self._rig.reading.time_ms, self.interval_cycles * self._cycle_ms
        is_stale = self._rhythm is _Rhythm.ABNORMAL and now_ms > self._predicted_ms + interval_ms
        if is_stale or last_pulse_ms >= self._predicted_ms:
            self._rhythm, self._predicted_ms = self._predict_rhythm(), now_ms
        trigger = _clip_trigger((now_ms - max(last_pulse_ms, self._start_ms)) / interval_ms - 1)
        rhythms = _Rhythm.SILENT, _Rhythm.ABNORMAL
        return [trigger if self._rhythm is rhythm else WITHHOLD for rhythm in rhythms]

    def _predict_rhythm(self) -> _Rhythm:
        rig = clone_rig(self._rig)
        assert rig.reference
        assert rig.beating_mask is not None
        for _ in ("settling", "scored"):
            for _ in range(round(_LOOK_AHEAD_CYCLES * self._cycle_ms / rig.leads.tick_ms)):
                if not rig.step_without_command(TickStatus.IDLE).magnitude and is_at_rest(rig):
                    return _Rhythm.SILENT
            window = rig.accumulator.close_window(rig.tick)
        is_healthy = is_restored(window, rig.beating_mask, rig.reference, rig.leads.tick_ms)
        return _Rhythm.HEALTHY if is_healthy else _Rhythm.ABNORMAL


def compute_width_factors(voltages_mv: Floats, earlier_mv: Floats) -> Floats:
    """Return the teacher's factor on each electrode's pulse width, from two of its voltages."""
    resting = np.interp(voltages_mv, _RESTING_RANGE_MV, (1, 0))
    factors: Floats = resting * np.interp(earlier_mv, *np.transpose(_RESTING_WIDTH_PROFILE))
    factors += (1 - resting) * np.interp(voltages_mv, *np.transpose(_WIDTH_PROFILE))
    return factors


def get_time_scale(rig: Rig) -> float:
    """Return the time scale that the seed of `rig` drew."""
    return rig.scenario.draw_member(rig.seed).time_scale


def _clip_trigger(trigger: float) -> float:
    return min(max(trigger, WITHHOLD), _MAX_TRIGGER)
