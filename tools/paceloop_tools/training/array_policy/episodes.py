"""The hearts that training uses, and labelled records of short runs on them."""

from typing import NamedTuple

import numpy as np

from paceloop_controller.network.array_model import ArrayController, ArrayModel
from paceloop_controller.network.controller import OnlineNetwork
from paceloop_controller.network.network import Network
from paceloop_plant.rig import Rig
from paceloop_plant.scenario.fault_schema import DeadInjector, SignalLoss
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.array_types import Floats
from paceloop_protocol.status import TickStatus
from paceloop_tools.training.array_policy.teachers import WITHHOLD, Teacher, get_time_scale
from paceloop_tools.training.sheet_policy.rollouts import clone_rig, is_at_rest

COARSE_STEP_MS = 0.2  # a quarter of the solver's work; the cycle length changes by about 2%
_HEALTHY_PERIODS_MS = (300.0, 1000.0)
_FREE_RUN_SPAN_MS, _MAX_LEAD_IN_MS = 800.0, 200.0
_FAULTY_SEED_STEP, _DEAD_FRACTION = 4, 1 / 16
_EPISODE_MS, _HEALTHY_EPISODE_MS = 3500.0, 2000.0
_REPOLARISATION_MS = 60.0  # after this long at rest, the sensors no longer change
_RESTING_TAIL_MS = 1200.0
_THRESHOLDS = (-0.12, 0.2)  # the teacher acts when its trigger passes a value drawn from these


class Episode(NamedTuple):
    """One row per tick of a run. `targets` has the teacher's triggers and then its width in ms."""

    inputs: Floats
    targets: Floats
    charge: float = 0.0  # nC/cm²
    is_resolved: bool = True  # whether the teacher saw no need for a pulse in the last cycles


def create_training_rig(scenario: Scenario, is_healthy: bool, seed: int) -> Rig:
    """Return a heart of `scenario`; if `is_healthy`, without the resets that start its arrhythmia.

    For the goal `quiet` the solver is coarser and the free run short, and the stimuli of a healthy
    heart repeat at a random period, and some seeds have an actuator delay and faulty electrodes.
    """
    assert scenario.tissue
    changes: dict[str, object] = {"reset": []} if is_healthy else {}
    rng = np.random.default_rng(seed)
    if scenario.goal == "quiet" and seed % _FAULTY_SEED_STEP == 1:
        delay_ms = max(scenario.loop.actuator_delay_ms, rng.uniform(0, scenario.loop.tick_ms / 2))
        changes["loop"] = scenario.loop.model_copy(update={"actuator_delay_ms": delay_ms})
        count = min(scenario.count_leads().values())
        if dead := rng.choice(count, int(count * _DEAD_FRACTION), replace=False).tolist():
            changes["fault"] = [*scenario.fault, *create_dead_electrode_faults(dead)]
    if scenario.goal == "quiet":
        first_ms, last_ms = (0, _FREE_RUN_SPAN_MS) if is_healthy else scenario.start.free_run_ms
        free_run_ms = first_ms, min(last_ms, first_ms + _FREE_RUN_SPAN_MS)
        start = {"free_run_ms": free_run_ms, "lasting_sd_ms": None}
        changes["start"] = scenario.start.model_copy(update=start)
        changes["tissue"] = scenario.tissue.model_copy(update={"step_ms": COARSE_STEP_MS})
        if is_healthy:
            period = {"period_ms": rng.uniform(*_HEALTHY_PERIODS_MS)}
            changes["stimulus"] = [s.model_copy(update=period) for s in scenario.stimulus]
    return Rig(scenario.model_copy(update=changes), seed)


def create_dead_electrode_faults(indices: list[int]) -> list[DeadInjector | SignalLoss]:
    """Return the faults of electrodes `indices` that deliver no current and read 0 mV."""
    return [
        DeadInjector(kind="dead", injectors=indices),
        SignalLoss(kind="detached", sensors=indices),
    ]


def record_episode(
    model: ArrayModel, teacher_class: type[Teacher], cycle_ms: float, job: tuple[Rig, int]
) -> Episode:
    """Run a copy of the rig of `job`, with its seed, and label each tick with the teacher.

    `model` is in control if it has a readout. Otherwise the teacher is, with jittered timing.
    """
    rig, rng = clone_rig(job[0]), np.random.default_rng(job[1])
    tick_ms = rig.leads.tick_ms
    for _ in range(round(rng.uniform(0, _MAX_LEAD_IN_MS) / tick_ms)):
        rig.step_without_command(TickStatus.IDLE)
    teacher, controller = teacher_class(rig, cycle_ms), ArrayController(model)
    network = None if model.timing.readout is None else OnlineNetwork(Network([model.timing]))
    width_ms, threshold = teacher.width_ms * get_time_scale(rig), rng.uniform(*_THRESHOLDS)
    is_driven = any(stimulus.period_ms for stimulus in rig.scenario.stimulus)
    inputs, targets, resting_ms, reading = [], [], 0.0, rig.reading
    for _ in range(round((_EPISODE_MS if rig.scenario.reset else _HEALTHY_EPISODE_MS) / tick_ms)):
        triggers = teacher.compute_triggers(max(controller.last_pulses_ms))
        inputs.append(controller.encode_reading(reading := rig.reading))
        targets.append([*triggers, width_ms])
        outputs = [*(trigger - threshold for trigger in triggers), width_ms]
        if network:
            outputs = network.step(inputs[-1]).tolist()
        if max(outputs[:-1]) > 0:
            threshold = rng.uniform(*_THRESHOLDS)
        rig.step(controller.decode_outputs(outputs, reading))
        resting_ms = resting_ms + tick_ms if is_at_rest(rig) else 0.0
        if resting_ms >= _REPOLARISATION_MS and rig.scenario.goal == "quiet" and not is_driven:
            for tick in range(1, round(_RESTING_TAIL_MS / tick_ms)):
                later = reading._replace(time_ms=reading.time_ms + tick * tick_ms)
                inputs.append(controller.encode_reading(later))
                targets.append([WITHHOLD] * len(triggers) + [width_ms])
            break
    labels = np.array(targets)
    is_resolved = labels[-round(5 * cycle_ms / tick_ms) :, :-1].max() == WITHHOLD
    return Episode(np.array(inputs), labels, rig.charge, bool(is_resolved))


def create_resting_episode(model: ArrayModel, rig: Rig, width_ms: float) -> Episode:
    """Return the record of a heart that stays in its initial state, before any stimulus."""
    reading = Rig(rig.scenario, rig.seed, free_run=False).reading
    tick_count = round(_EPISODE_MS / rig.leads.tick_ms)
    inputs = ArrayController(model).encode_reading(reading)
    targets = [WITHHOLD] * len(model.groups) + [width_ms]
    return Episode(np.tile(inputs, (tick_count, 1)), np.tile(targets, (tick_count, 1)))
