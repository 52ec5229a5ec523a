"""Training settings for each goal: keeping a rhythm, or ending all activity."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from paceloop_controller.interface import Controller
from paceloop_plant.rig import Rig
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.errors import InputError
from paceloop_protocol.status import TickStatus
from paceloop_tools.training.sheet_policy import expert_policies, pattern_space
from paceloop_tools.training.sheet_policy.pattern_space import PatternSpace, create_rhythm_space
from paceloop_tools.training.sheet_policy.rollouts import SCORED_CYCLES, SETTLING_CYCLES

_OVERDRIVE = 0.72  # a period of pacing that often ends a spiral, relative to its rotation period
# Only periods within a few percent of the best end a spiral. A start is a number of steps from
# the overdrive, and the one patch that paces, or None for all.
_PERIOD_RATIO = 1.035
_BURST_STARTS = ((0, 0), (1, 0), (0, None), (-1, 0), (2, 0), (4, 0), (6, 0), (4, None))
_QUICK_FRACTION = 0.15
_OVERHEAD_CELLS = 200  # the interpreter overhead of a tick, as an equivalent cell count

PolicyFactory: TypeAlias = Callable[[Any, Rig], Controller]  # from a pattern or a model


@dataclass(frozen=True)
class TrainingConfig:
    """The budget and the search stages of one goal."""

    compute_budget: float  # of a whole pipeline, in cells × simulated ms: a few minutes of one core
    trial_ms: Callable[[Rig], float]  # typical
    create_start_spaces: Callable[[Rig, bool], list[PatternSpace]]  # takes the rig and `quick`
    tuning_policy: PolicyFactory  # under which the expert's pattern is tuned
    demonstration_cycles: int  # of each demonstration run
    # Fractions of the trial budget
    start_fraction: float
    expert_fraction: float
    demonstration_fraction: float


def get_training_config(scenario: Scenario) -> TrainingConfig:
    """Return the settings for the goal of `scenario`. Any goal but quiet counts as rhythm."""
    return _QUIET_CONFIG if scenario.goal == "quiet" else _RHYTHM_CONFIG


def compute_trial_budget(rig: Rig, quick: bool) -> int:
    """Return the number of rollouts of `rig` that fit the compute budget, reduced by `quick`.

    Raises `InputError` if the goal is not quiet and the scenario has no reference.
    """
    config = get_training_config(rig.scenario)
    budget = config.compute_budget * (_QUICK_FRACTION if quick else 1)
    return round(budget / (config.trial_ms(rig) * (len(rig.plant.field) + _OVERHEAD_CELLS)))


def estimate_overdrive_period_ms(rig: Rig) -> float:
    """Return a period shorter than `measure_cycle_ms(rig)`, which advances `rig`."""
    return _OVERDRIVE * measure_cycle_ms(rig)


def measure_cycle_ms(rig: Rig) -> float:
    """Advance `rig` by 1 s without pacing, and return the median beat interval of its cells.

    Raises `InputError` if no cell activates twice.
    """
    for _ in range(round(rig.leads.rate_hz)):
        rig.step_without_command(TickStatus.IDLE)
    window = rig.accumulator.close_window(rig.tick)
    if not window.intervals.any():
        raise InputError(
            f"{rig.scenario.name}: no cell activated twice in 1 s without pacing; "
            'score.goal = "quiet" requires sustained activity'
        )
    return float(np.median(window.compute_interval_mean_ms()[window.intervals > 0]))


def _get_rhythm_trial_ms(rig: Rig) -> float:
    if not rig.reference:
        raise InputError(
            f"{rig.scenario.name} has no reference rhythm to learn: use a ring long enough to keep "
            'a wave, or set score.goal = "quiet" to end its activity'
        )
    return (SETTLING_CYCLES + SCORED_CYCLES) * rig.reference.period_ms


def _create_rhythm_starts(rig: Rig, quick: bool) -> list[PatternSpace]:
    rows = rig.plant.shape[0]
    return [create_rhythm_space(rig, round(fraction * rows)) for fraction in (0, 0.1, 0.4, 1)]


def _create_burst_starts(rig: Rig, quick: bool) -> list[PatternSpace]:
    period_ms = estimate_overdrive_period_ms(rig)
    return [
        pattern_space.create_burst_space(rig.leads, period_ms * _PERIOD_RATIO**steps, patch)
        for steps, patch in _BURST_STARTS[: 3 if quick else None]
    ]


_RHYTHM_CONFIG = TrainingConfig(
    compute_budget=4e9,
    trial_ms=_get_rhythm_trial_ms,
    create_start_spaces=_create_rhythm_starts,
    tuning_policy=expert_policies.create_expert_policy,
    demonstration_cycles=16,
    start_fraction=0.05,
    expert_fraction=0.5,
    demonstration_fraction=0.1,
)
_QUIET_CONFIG = TrainingConfig(
    compute_budget=6e9,
    trial_ms=lambda rig: 1600.0,
    create_start_spaces=_create_burst_starts,
    # The expert's look-ahead would cost several rollouts per trial.
    tuning_policy=expert_policies.create_open_loop_policy,
    demonstration_cycles=22,
    start_fraction=0.15,
    expert_fraction=0.25,
    demonstration_fraction=0.05,
)
