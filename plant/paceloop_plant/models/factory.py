"""Construction of a plant model in its state at tick 0."""

import copy
import math
import pkgutil
from typing import NamedTuple

import numpy as np

from paceloop_plant.models.interface import PlantModel
from paceloop_plant.random_streams import create_random_stream
from paceloop_plant.scenario.schema import Scenario
from paceloop_plant.statistics.accumulator import CellAccumulator
from paceloop_plant.statistics.rhythm import is_restored
from paceloop_plant.statistics.window import RESTING_MV
from paceloop_protocol.array_types import Bools
from paceloop_protocol.errors import InputError, Parameter
from paceloop_protocol.reference import Reference

TRIAL_MS = 3000.0  # of an uncontrolled trial, from the start of the free run, at time scale 1
_MAX_INDUCTION_ATTEMPTS = 50
_REENTRY_BEATS = 3  # of one cell: two full rotations


class InitialState(NamedTuple):
    """The result of `create_plant`."""

    plant: PlantModel
    beating_mask: Bools | None  # the cells that beat without control, or None if no trial ran


def create_plant(scenario: Scenario, seed: int, free_run: bool = True) -> InitialState:
    """Build the model of `scenario`, and advance it through its free run if `free_run` is set.

    `seed` 0 applies each reset as written. Other seeds resample the resets until the arrhythmia
    satisfies `start.lasting_sd_ms`, and raise InputError if it never does.
    """
    scenario = scenario.draw_member(seed)
    model_class = pkgutil.resolve_name(f"paceloop_plant.models.{scenario.kind.model}")
    free_ms = _draw_free_run_ms(scenario, seed) * free_run
    varied = seed != 0 and any(r.vary_ms or r.vary_cells or r.mirror for r in scenario.reset)
    lasting_sd_ms = scenario.start.lasting_sd_ms if varied else None
    needs_beating = free_run and scenario.capabilities.has_tissue and scenario.goal == "rhythm"
    rng = create_random_stream(seed, "induction") if varied else None
    for _ in range(_MAX_INDUCTION_ATTEMPTS):
        plant = model_class(scenario, seed, rng)
        accumulator, beating = CellAccumulator(len(plant.field), None), None
        _run_uncontrolled(plant, scenario, 0, free_ms, accumulator)
        if needs_beating or lasting_sd_ms is not None:
            _run_uncontrolled(copy.deepcopy(plant), scenario, free_ms, TRIAL_MS, accumulator)
            window = accumulator.close_window(0)
            beating = window.last_beat_ms > -np.inf
            spread_ms = window.compute_interval_sd_ms()[window.intervals > 0].max(initial=-1.0)
            if lasting_sd_ms is not None and spread_ms < lasting_sd_ms * scenario.time_scale:
                continue
        plant.start_clock()
        return InitialState(plant, beating)
    raise InputError(
        f"{scenario.name}: none of {_MAX_INDUCTION_ATTEMPTS} draws of the reset gave sustained "
        f"beats with start.lasting_sd_ms = {lasting_sd_ms:g}; change the reset, or use ",
        Parameter("seed", 0),
    )


def check_induction(
    scenario: Scenario,
    plant: PlantModel,
    seed: int,
    free_run: bool,
    reference: Reference | None = None,
) -> bool | None:
    """Return whether `plant` has an arrhythmia at tick 0, or None if its goal needs none.

    A copy runs without control. For the goal `quiet`, it must not come to rest before some cell
    has beaten `_REENTRY_BEATS` times after the last of the scenario's single stimuli. For
    `score.demand`, it must still beat in the trial's last third, but not as `reference` does.
    """
    scenario = scenario.draw_member(seed)
    if scenario.score.demand and reference:
        return _has_abnormal_rhythm(copy.deepcopy(plant), scenario, reference)
    if scenario.goal != "quiet" or not scenario.capabilities.has_cell_leads:
        return None
    plant, tick_ms = copy.deepcopy(plant), scenario.loop.tick_ms / scenario.time_scale
    ends_ms = [s.end_ms for s in scenario.stimulus if s.end_ms < math.inf]
    from_ms = max(ends_ms, default=0) - _draw_free_run_ms(scenario, seed) * free_run
    from_ms = min(max(from_ms, 0), TRIAL_MS)
    no_current = np.zeros((plant.steps_per_tick, len(plant.injectors)), np.float32)
    beat_counts = np.zeros(len(plant.field), np.intp)
    for _ in range(math.ceil((from_ms + TRIAL_MS) / tick_ms)):
        activity = plant.advance(no_current)
        np.add.at(
            beat_counts, activity.cells[activity.times_ms >= from_ms * scenario.time_scale], 1
        )
        if plant.field.max() < RESTING_MV:
            break
        if beat_counts.max() >= _REENTRY_BEATS:
            return True
    return False


def _has_abnormal_rhythm(plant: PlantModel, scenario: Scenario, reference: Reference) -> bool:
    accumulator, tick_ms = CellAccumulator(len(plant.field), None), scenario.loop.tick_ms
    _run_uncontrolled(plant, scenario, 0, TRIAL_MS, accumulator)
    end_tick = round(TRIAL_MS * scenario.time_scale / tick_ms)
    window = accumulator.close_window(end_tick)._replace(first_tick=end_tick * 2 // 3)
    beating = window.intervals > 0
    return bool(beating.any()) and not is_restored(window, beating, reference, tick_ms)


def _draw_free_run_ms(scenario: Scenario, seed: int) -> int:
    return round(create_random_stream(seed, "free run").uniform(*scenario.start.free_run_ms))


def _run_uncontrolled(
    plant: PlantModel,
    scenario: Scenario,
    from_ms: float,
    to_ms: float,
    accumulator: CellAccumulator,
) -> None:
    """Advance `plant` without current, and accumulate the beats of the trial's last third.

    `from_ms` and `to_ms` are at time scale 1.
    """
    no_current = np.zeros((plant.steps_per_tick, len(plant.injectors)), np.float32)
    steps_per_ms = plant.steps_per_tick / scenario.loop.tick_ms * scenario.time_scale
    last_step = round(to_ms * steps_per_ms)
    for step in range(round(from_ms * steps_per_ms), last_step, len(no_current)):
        activity = plant.advance(no_current[: last_step - step])
        if step / steps_per_ms >= TRIAL_MS * 2 / 3:
            accumulator.add_beats(activity.cells, activity.times_ms)
