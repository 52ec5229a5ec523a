"""Tuning of the published protocols and of `blind`, for scenarios with an arrhythmia to end.

The objective is the least charge at a success rate of `TARGET_RATE`, or else the highest rate.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paceloop_controller.baselines.open_loop import OpenLoopModel
from paceloop_controller.interface import Controller
from paceloop_controller.registry import load_controller
from paceloop_plant.rig import Rig
from paceloop_plant.scenario.schema import Scenario
from paceloop_plant.statistics.rhythm import is_restored
from paceloop_plant.statistics.window import RESTORED_S, TERMINATED_S
from paceloop_protocol.messages import Pulse
from paceloop_tools.infrastructure.outputs import stage_output_file
from paceloop_tools.infrastructure.worker_pool import map_jobs
from paceloop_tools.training.seeds import TRAINING_SEEDS
from paceloop_tools.training.sheet_policy.rollouts import clone_rig, is_at_rest, iter_closed_loop

Settings = dict[str, float]
Axes = Mapping[str, Sequence[float]]  # the values to try for each setting; the first is the start

TARGET_RATE = 0.9
RUN_S = 10.0
_QUIET_STEP_MS = 0.2  # a quarter of the solver's work; the cycle length changes by about 2%
_RACE_SEEDS = 4  # a candidate is compared with the best after each group of this many seeds
_RACE_MARGIN, _ACCEPT_MARGIN = 1.15, 0.98  # on the best's charge: before the last group, and in it
_AT_REST_MS = 30.0
_SETTLING_MS = 1000.0  # after the last pulse of an open-loop train

_PULSE_AXES = {"width_ms": (6, 4.5, 9, 13), "amplitude_share": (1, 0.7)}
_STOP_AXES = {"quiet_cycles": (0.3, 0.15)}
PROTOCOL_AXES: dict[str, Axes] = {
    "periodic": {
        "interval_cycles": (1.15, 1.08, 1.22),
        **_PULSE_AXES,
        "pulses": (12, 24),
        **_STOP_AXES,
    },
    "decelerating": {
        "longest_cycles": (1.4, 1.25, 2),
        "shortest_cycles": (1.05, 0.9),
        **_PULSE_AXES,
        "pulses": (12, 24),
        **_STOP_AXES,
    },
    "minima": {
        "blanking_cycles": (0.8, 0.5, 1),
        "delay_cycles": (0, 0.15),
        **_PULSE_AXES,
        "pulses": (24, 12),
        **_STOP_AXES,
    },
    "shock": {**_PULSE_AXES, "width_ms": (10, 60)},
}
# The intervals of a train go from `interval_ms` to `slowing` times that.
_BLIND_AXES: dict[str, Axes] = {
    "quiet": {"interval_ms": (215, 185, 245), "slowing": (1, 1.15), **_PULSE_AXES},
    "rhythm": {
        "interval_ms": (125, 110, 140),
        "slowing": (1, 1.15, 1.3),
        "pulses": (8, 5, 12),
        "width_ms": (6, 4, 9),
        "amplitude_share": (1, 0.75),
    },
}


class Episode(NamedTuple):
    """The outcome of one run without a log."""

    is_success: bool
    charge: float  # nC/cm²


class TuningResult(NamedTuple):
    """The best `settings`, and their outcome on each training seed."""

    settings: Settings
    episodes: list[Episode]


def run_episode(rig: Rig, controller: Controller, end_ms: float, min_ms: float = 0.0) -> Episode:
    """Advance `rig` to `end_ms`, and return whether the arrhythmia has ended by then.

    For the goal `quiet` it stops once the tissue is at rest after `min_ms`, so `controller` must
    not pace a resting heart after that time. Otherwise it judges `RESTORED_S` after `end_ms`.
    """
    deliveries, active_ms = iter_closed_loop(rig, controller), min_ms
    while (now_ms := rig.reading.time_ms) < end_ms:
        if next(deliveries).magnitude or not is_at_rest(rig):
            active_ms = max(now_ms, min_ms)
        elif not rig.reference and now_ms - active_ms >= _AT_REST_MS:
            break
    if not rig.reference:
        return Episode(is_at_rest(rig), rig.charge)
    rig.accumulator.close_window(rig.tick)
    current = sum(next(deliveries).magnitude for _ in range(round(RESTORED_S * rig.leads.rate_hz)))
    window = rig.accumulator.close_window(rig.tick)
    assert rig.beating_mask is not None
    beating = rig.beating_mask | (window.intervals > 0)
    is_in_rhythm = is_restored(window, beating, rig.reference, rig.leads.tick_ms)
    return Episode(is_in_rhythm and not current, rig.charge)


def search_settings(
    axes: Axes, run_seed: Callable[[Settings, int], Episode], seed_count: int
) -> TuningResult:
    """Try each value of `axes` in turn, and keep those that improve the objective.

    `run_seed(settings, index)` runs one of `seed_count` episodes. A candidate is dropped once it is
    behind the best settings on the seeds so far.
    """
    settings = {key: values[0] for key, values in axes.items()}
    best = TuningResult(settings, [run_seed(settings, index) for index in range(seed_count)])
    allowed_failures = math.floor((1 - TARGET_RATE) * seed_count + 1e-9)

    def compute_cost(episodes: Sequence[Episode], margin: float = 1.0) -> tuple[int, float]:
        failure_count = sum(not episode.is_success for episode in episodes)
        charge = sum(episode.charge for episode in episodes)
        return max(failure_count, allowed_failures), charge * margin

    for key, value in ((key, value) for key, values in axes.items() for value in values[1:]):
        candidate = TuningResult(best.settings | {key: value}, [])
        for count in range(1, seed_count + 1):
            candidate.episodes.append(run_seed(candidate.settings, count - 1))
            group_end = math.ceil(count / _RACE_SEEDS) * _RACE_SEEDS
            margin = _RACE_MARGIN if group_end < seed_count else _ACCEPT_MARGIN
            if compute_cost(candidate.episodes) > compute_cost(best.episodes[:group_end], margin):
                break
        else:
            best = candidate
    return best


def tune_protocol(scenario: Scenario, seed_count: int, name: str) -> TuningResult:
    """Tune the controller `name`, a key of `PROTOCOL_AXES`, on `seed_count` training seeds."""
    rigs = _create_training_rigs(scenario, seed_count)

    def run_seed(settings: Settings, index: int) -> Episode:
        rig = clone_rig(rigs[index])
        controller = load_controller(name, settings)(rig.leads)
        return run_episode(rig, controller, (RUN_S - TERMINATED_S) * 1000)

    return search_settings(PROTOCOL_AXES[name], run_seed, seed_count)


def tune_blind(scenario: Scenario, seed_count: int, charge: float | None = None) -> OpenLoopModel:
    """Return the best single train on `seed_count` training seeds.

    The goal `quiet` needs `charge`, which the train spends to the nearest pulse. On a ring each
    pulse travels once along the rows in its interval.
    """
    rigs = _create_training_rigs(scenario, seed_count)

    def run_seed(settings: Settings, index: int) -> Episode:
        rig, model = clone_rig(rigs[index]), _build_train(rigs[0], settings, charge)
        controller, stop_ms = model.create_controller(rig.leads), model.period_ms
        return run_episode(rig, controller, stop_ms + _SETTLING_MS, stop_ms)

    best = search_settings(_BLIND_AXES[scenario.goal], run_seed, seed_count)
    return _build_train(rigs[0], best.settings, charge)


def tune_protocols(
    scenario: Scenario, directory: Path, pool: Executor, seed_count: int = 12
) -> None:
    """Write the tuned `blind` of `scenario` to `directory`, as NAME.npz.

    For the goal `quiet`, also write the settings of the protocols as NAME.json. `blind` then gets
    the mean charge of the most successful protocol. Existing files are replaced.
    """
    charge = None
    if scenario.goal == "quiet":
        tune = partial(tune_protocol, scenario, seed_count)
        results = map_jobs(pool, tune, PROTOCOL_AXES, "tuning protocols")
        settings = {name: r.settings for name, r in zip(PROTOCOL_AXES, results, strict=True)}
        with stage_output_file(directory / f"{scenario.name}.json", force=True) as path:
            path.write_text(json.dumps(settings, indent=1) + "\n")
        means = [np.mean(result.episodes, axis=0) for result in results]
        charge = max(means, key=lambda mean: (min(mean[0], TARGET_RATE), -mean[1]))[1]
    model = pool.submit(tune_blind, scenario, seed_count, charge).result()
    with stage_output_file(directory / f"{scenario.name}.npz", force=True) as path:
        model.to_file().save(path)


def _create_training_rigs(scenario: Scenario, count: int) -> list[Rig]:
    if scenario.goal == "quiet" and scenario.tissue:
        tissue = scenario.tissue.model_copy(update={"step_ms": _QUIET_STEP_MS})
        scenario = scenario.model_copy(update={"tissue": tissue})
    rigs = (Rig(scenario, seed) for seed in TRAINING_SEEDS)
    return list(islice((rig for rig in rigs if rig.induced), count))


def _build_train(rig: Rig, settings: Settings, charge: float | None) -> OpenLoopModel:
    leads, width_ms = rig.leads, settings["width_ms"]
    amplitudes = settings["amplitude_share"] * leads.injectors.limit
    assert rig.plant.injector_cell_counts is not None
    pulse_charge = width_ms * float(amplitudes @ rig.plant.injector_cell_counts)
    count = max(round(charge / pulse_charge if charge else settings["pulses"]), 1)
    delays = [row / rig.plant.shape[0] * leads.wrap for row, _ in leads.injectors.positions]
    pulses, start_ms = [], leads.tick_ms
    for interval_ms in settings["interval_ms"] * np.linspace(1, settings["slowing"], count):
        pulses += [
            Pulse(injector, amplitude, width_ms, float(start_ms + delay * interval_ms))
            for injector, (amplitude, delay) in enumerate(
                zip(amplitudes.tolist(), delays, strict=True)
            )
        ]
        start_ms += interval_ms
    stop_ms = max(pulse.offset_ms for pulse in pulses) + width_ms
    return OpenLoopModel(leads, stop_ms, tuple(pulses), stop_ms)
