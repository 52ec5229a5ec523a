"""The tables of docs/control.md for `fibrillation-array` and `reentry-demand`.

    uv run python tools/benchmarks/termination.py SCENARIO CONTROLLER [CONDITION...] [--seeds N]

Each run is 10 s in lockstep, without a log. Tissue at rest stays at rest without a pulse, so from
then on the solver is skipped, and the controller gets the resting voltages with sensor noise.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import paceloop
from paceloop_controller.registry import load_model
from paceloop_controller.shipped_networks import SHIPPED_MODEL_DIRECTORY
from paceloop_plant.rig import Rig
from paceloop_plant.statistics.rhythm import is_restored
from paceloop_plant.statistics.window import RESTORED_S, TERMINATED_S
from paceloop_protocol.messages import Beat
from paceloop_tools.api.experiments import FIRST_TEST_SEED
from paceloop_tools.experiments.comparison.confidence_intervals import (
    estimate_mean,
    format_estimate,
)
from paceloop_tools.infrastructure.worker_pool import map_jobs, open_worker_pool
from paceloop_tools.training.array_policy.episodes import create_dead_electrode_faults
from paceloop_tools.training.sheet_policy.rollouts import clone_rig, is_at_rest

RUN_MS = 10_000.0
REPOLARISATION_MS = 60.0
CONDITIONS = ("nominal", "shuffled", "fast", "slow", "dead", "delay", "healthy", "resting")
ARRAY_CONDITIONS = {
    "6x6": {"leads.array.rows": 6, "leads.array.cols": 6},
    "field": {"leads.injectors": [{"sites": 200}]},
}


def apply_condition(scenario, condition, seed):
    rng, (low, high) = np.random.default_rng(seed), scenario.tissue_ranges["time_scale"]
    if condition == "dead":
        dead = rng.choice(scenario.count_leads()["injectors"], 4, replace=False).tolist()
        return scenario.model_copy(update={"fault": create_dead_electrode_faults(dead)})
    if condition == "healthy" and scenario.goal == "quiet":
        period = {"period_ms": rng.uniform(300, 1000)}
        stimuli = [stimulus.model_copy(update=period) for stimulus in scenario.stimulus]
        scenario = scenario.model_copy(update={"stimulus": stimuli})
    changes = {
        "fast": {"tissue.time_scale": 0.9 * low},
        "slow": {"tissue.time_scale": 1.1 * high},
        "delay": {"loop.actuator_delay_ms": 5},
        "healthy": {"reset": []},
        "resting": {
            "reset": [],
            "stimulus": [],
            "score.demand": False,
            "start.free_run_ms": [0, 0],
        },
        **ARRAY_CONDITIONS,
    }
    return paceloop.change_scenario(scenario, changes.get(condition, {}))


def create_controller(model, leads):
    """Pooled inputs fit any array, so the same weights serve other leads."""
    if leads.injectors != model.leads.injectors:
        electrode = model.electrode if len(leads.injectors) == len(leads.sensors) else None
        groups = (tuple(range(len(leads.injectors))),)
        model = replace(model, leads=leads, groups=groups, electrode=electrode)
    return model.create_controller(leads)


def run_episode(rig, model, shuffled=None):
    """Return the scores and the readings. `shuffled` replaces the readings of the controller."""
    controller, tick_ms = create_controller(model, rig.leads), rig.leads.tick_ms
    rng, noise_sd = np.random.default_rng(rig.seed), rig.scenario.leads.noise_sd
    is_driven = any(stimulus.period_ms for stimulus in rig.scenario.stimulus)
    readings, pulse_count, active_ms, current_ms, current_sum = [], 0, 0.0, 0.0, 0.0
    for tick in range(round(RUN_MS / tick_ms)):
        now_ms, reading = tick * tick_ms, rig.reading
        if now_ms == RUN_MS - RESTORED_S * 1000:
            rig.accumulator.close_window(rig.tick)
        if is_skipped := not is_driven and now_ms - active_ms > REPOLARISATION_MS:
            sensors = rig.plant.read_sensors() + rng.normal(0, noise_sd, len(reading.sensors))
            sensors = np.where(reading.sensors == 0, 0, sensors).astype(np.float32)  # detached
            reading = reading._replace(sensors=sensors, beats=())
        readings.append(reading := reading._replace(tick=tick, time_ms=now_ms))
        if shuffled:
            shift_ms = now_ms - shuffled[tick].time_ms
            beats = tuple(Beat(sensor, ms + shift_ms) for sensor, ms in shuffled[tick].beats)
            reading = reading._replace(sensors=shuffled[tick].sensors, beats=beats)
        currents = controller.step(reading)
        pulse_count += bool(currents.pulses)
        if is_skipped and rig.scenario.goal == "quiet" and not currents.pulses:
            continue
        if magnitude := rig.step(currents).magnitude:
            current_ms, current_sum = now_ms + tick_ms, current_sum + magnitude
        if magnitude or not is_at_rest(rig):
            active_ms = now_ms + tick_ms
    scores = {"paced": pulse_count > 0, "pulses": pulse_count, "charge": rig.charge}
    if rig.induced and rig.reference:
        window = rig.accumulator.close_window(rig.tick)
        beating = rig.beating_mask | (window.intervals > 0)
        is_in_rhythm = is_restored(window, beating, rig.reference, tick_ms)
        scores["restored"] = bool(is_in_rhythm and current_ms <= RUN_MS - RESTORED_S * 1000)
        scores["mean_current"] = current_sum / len(readings)
    elif rig.induced and not is_driven:
        scores["terminated"] = active_ms <= RUN_MS - TERMINATED_S * 1000
        scores["within 2 s"] = active_ms <= 2000
    return scores, readings


def score_seed(scenario, path, condition, seed):
    rig, model = Rig(apply_condition(scenario, condition, seed), seed), load_model(path)
    scores, readings = run_episode(clone_rig(rig), model)
    if condition == "shuffled":
        order = np.random.default_rng(seed).permutation(len(readings))
        scores, _ = run_episode(rig, model, [readings[tick] for tick in order])
    return scores


def format_row(runs):
    cells = [f"{len(runs)} runs"]
    for key in dict.fromkeys(key for run in runs for key in run):
        values = [run[key] for run in runs if key in run]
        estimate = format_estimate(estimate_mean(values), isinstance(values[0], bool))
        cells.append(f"{key} {estimate} of {len(values)}")
    return "; ".join(cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("scenario")
    parser.add_argument("controller", help="esn, or a model file of `learn`")
    parser.add_argument("conditions", nargs="*", choices=[*CONDITIONS, *ARRAY_CONDITIONS])
    parser.add_argument("--seeds", type=int, default=100)
    options = parser.parse_args()
    shipped = SHIPPED_MODEL_DIRECTORY / f"{options.scenario}.npz"
    model_path = shipped if options.controller == "esn" else Path(options.controller)
    seeds = range(FIRST_TEST_SEED, FIRST_TEST_SEED + options.seeds)
    with open_worker_pool() as pool:
        for name in options.conditions or CONDITIONS:
            job = partial(score_seed, paceloop.load_scenario(options.scenario), model_path, name)
            print(f"{name}: {format_row(map_jobs(pool, job, seeds, name))}")
