"""Estimate the minimum `nrmse` that a scenario's injectors allow, with no cost on current.

    uv run python tools/benchmarks/control_floor.py SCENARIO

The search starts from the built-in `blind` pattern. Before each cycle it tries changes to every
pulse on a clone of the rig, future ectopic beats included, and keeps those that lower `nrmse`.
"""

import copy
import sys
from functools import partial

import numpy as np

import paceloop
from paceloop_controller.baselines.open_loop import TUNED_PATTERN_DIRECTORY, OpenLoopModel
from paceloop_controller.baselines.pulse_train import PulseTrain
from paceloop_controller.registry import load_model
from paceloop_plant.rig import Rig
from paceloop_protocol.messages import Pulse
from paceloop_tools.analysis.metrics.sheet import compute_window_nrmse
from paceloop_tools.experiments.comparison.confidence_intervals import (
    estimate_mean,
    format_estimate,
)
from paceloop_tools.infrastructure.worker_pool import map_jobs, open_worker_pool
from paceloop_tools.training.sheet_policy.rollouts import clone_rig

SEEDS = range(101, 107)
SETTLING_CYCLES, SCORED_CYCLES, CYCLES_AHEAD = 19, 28, 2
CHANGES_MS = ((-1.5, 0), (1.5, 0), (0, 2), (0, -2))  # of the start and of the width


def pace_until(rig: Rig, train: PulseTrain, until_ms: float) -> float:
    """Step `rig` with `train` until `until_ms`, and return the delivered charge."""
    charge = 0.0
    while rig.reading.time_ms < until_ms:
        charge += rig.step(train.step(rig.reading)).magnitude * rig.leads.tick_ms
    return charge


def replace_cycle(train: PulseTrain, cycle: list[Pulse]) -> PulseTrain:
    """Return a copy of `train` that uses `cycle` for the pulses not yet scheduled."""
    train_copy = copy.copy(train)
    train_copy.cycle = cycle
    return train_copy


def predict_nrmse(rig: Rig, train: PulseTrain, period_ms: float, cycle: list[Pulse]) -> float:
    rig_clone = clone_rig(rig)
    rig_clone.accumulator.close_window(rig_clone.tick)
    pace_until(
        rig_clone, replace_cycle(train, cycle), rig.reading.time_ms + CYCLES_AHEAD * period_ms
    )
    return compute_window_nrmse(rig_clone.accumulator.close_window(rig_clone.tick))


def run_lookahead_search(name: str, pattern: OpenLoopModel, seed: int) -> tuple[float, float]:
    rig, cycle, period_ms = (
        Rig(paceloop.load_scenario(name), seed),
        list(pattern.cycle),
        pattern.period_ms,
    )
    train, charge = pattern.create_controller(rig.leads), 0.0
    pace_until(rig, train, 1000)
    for cycle_index in range(10, SETTLING_CYCLES + SCORED_CYCLES):
        if cycle_index == SETTLING_CYCLES:
            rig.accumulator.close_window(rig.tick)
            charge = 0.0
        error = partial(predict_nrmse, rig, train, period_ms)
        for index, pulse in enumerate(cycle):
            candidates = [pulse] + [
                pulse._replace(
                    offset_ms=pulse.offset_ms + shift,
                    width_ms=np.clip(pulse.width_ms + widening, 0.1, 20),
                )
                for shift, widening in CHANGES_MS
            ]
            cycle[index] = min(
                candidates, key=lambda p, i=index: error([*cycle[:i], p, *cycle[i + 1 :]])
            )
        train = replace_cycle(train, list(cycle))
        charge += pace_until(rig, train, (cycle_index + 1) * period_ms)
    return compute_window_nrmse(
        rig.accumulator.close_window(rig.tick)
    ), charge / SCORED_CYCLES / period_ms


if __name__ == "__main__":
    scenario = sys.argv[1]
    job = partial(
        run_lookahead_search, scenario, load_model(TUNED_PATTERN_DIRECTORY / f"{scenario}.npz")
    )
    with open_worker_pool() as pool:
        errors, currents = zip(*map_jobs(pool, job, SEEDS, "lookahead search"), strict=True)
    print(
        "nrmse",
        format_estimate(estimate_mean(errors)),
        "mean_current",
        format_estimate(estimate_mean(currents)),
    )
