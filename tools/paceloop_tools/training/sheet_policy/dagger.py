"""DAgger: fitting a readout to an expert's decisions over several rounds of logged runs.

The expert controls the first round. The student controls the later ones, and the expert's answers
are logged as a shadow's, so the student learns from the states that it reaches itself.
"""

import tempfile
import threading
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

import numpy as np

from paceloop_controller.baselines.open_loop import OpenLoopModel
from paceloop_controller.network.model import NetworkModel
from paceloop_plant.log.reader import RunLog
from paceloop_plant.loop.command_source import TickTimestamps
from paceloop_plant.loop.recorder import Recorder, RunConfig
from paceloop_plant.loop.tick_loop import run_ticks
from paceloop_plant.rig import Rig
from paceloop_protocol.array_types import Floats
from paceloop_protocol.codec import check_currents
from paceloop_protocol.events import Event
from paceloop_protocol.messages import Reading, Role
from paceloop_protocol.session.session import TickResult, UnappliedAnswer
from paceloop_protocol.status import TickStatus
from paceloop_tools.infrastructure.worker_pool import map_jobs
from paceloop_tools.training.dataset import iter_logged_inputs
from paceloop_tools.training.regression.ridge import NormalEquations
from paceloop_tools.training.seeds import TRAINING_SEEDS
from paceloop_tools.training.sheet_policy.expert_policies import create_expert_policy
from paceloop_tools.training.sheet_policy.rollouts import RolloutTask
from paceloop_tools.training.sheet_policy.student_policy import (
    create_student_policy,
    get_readout,
    replace_readout,
)

ROUNDS = 3
# The targets of a width lie outside 0..1, so that most decisions saturate.
_FIRE, _WITHHOLD = 2.0, -1.0
_RIDGE = 0.003  # of each feature's mean square


def run_dagger(
    pool: Executor,
    task: RolloutTask,
    pattern: OpenLoopModel,
    model: NetworkModel,
    ticks: int,
    runs: int,
) -> NetworkModel:
    """Return `model`, which follows `pattern`, with its width outputs fitted to the expert.

    Each of the `ROUNDS` rounds records `runs` logs of `ticks` ticks.
    """
    features, injectors = model.network.blocks[0].feature_count, len(model.leads.injectors)
    sums = {pulse.injector: NormalEquations(features, 1) for pulse in pattern.cycle}
    for index in range(ROUNDS):
        collect = partial(_collect_demonstration, task, pattern, model, ticks, index > 0)
        seeds = TRAINING_SEEDS[index * runs : (index + 1) * runs]
        label = f"imitating, round {index + 1} of {ROUNDS}"
        for decisions in map_jobs(pool, collect, seeds, label):
            for injector, (samples, targets) in decisions.items():
                sums[injector].add(samples, targets)
        readout = get_readout(model).copy()
        for injector, equations in sums.items():
            ridge = _RIDGE * equations.gram.diagonal() + 1e-9
            readout[:, injectors + injector] = equations.solve_ridge(ridge)[:, 0]
        model = replace_readout(model, readout)
    return model


def _collect_demonstration(
    task: RolloutTask,
    pattern: OpenLoopModel,
    model: NetworkModel,
    ticks: int,
    student_in_control: bool,
    seed: int,
) -> dict[int, tuple[Floats, Floats]]:
    rig, config = task.create_rig(seed), RunConfig(ticks, "lockstep", frame_budget_bytes=1)
    source = _ExpertLabelSource(rig, pattern, model if student_in_control else None)
    with tempfile.TemporaryDirectory(prefix="paceloop-") as directory:
        run_ticks(rig, source, Recorder(Path(directory), rig, source, config), threading.Event())
        return _extract_decisions(RunLog(directory), pattern, model)


class _ExpertLabelSource:
    """Applies the student's answer, or the expert's without one, and logs the expert's."""

    def __init__(self, rig: Rig, pattern: OpenLoopModel, student: NetworkModel | None) -> None:
        self._expert, self._leads = create_expert_policy(pattern, rig), rig.leads
        self._student = student and create_student_policy(student, rig)
        self.events: list[Event] = []
        self.unapplied: list[UnappliedAnswer] = []

    def request_command(self, reading: Reading) -> tuple[TickResult, TickTimestamps]:
        label = self._expert.step(reading)
        self.unapplied.append(UnappliedAnswer(reading.tick, "teacher", Role.SHADOW, 0.0, label))
        currents = self._student.step(reading) if self._student else label
        check_currents(currents, self._leads)
        return TickResult(TickStatus.APPLIED, currents, 0.0), TickTimestamps()


def _extract_decisions(
    log: RunLog, pattern: OpenLoopModel, model: NetworkModel
) -> dict[int, tuple[Floats, Floats]]:
    """Return, for each injector, the features and the expert's target at each scheduled pulse.

    The width output has no effect on other ticks, so they are not fitted.
    """
    block = model.network.blocks[0]
    inputs = np.concatenate(list(iter_logged_inputs(log, model.inputs)))
    features = block.compute_features(inputs)
    schedule = pattern.create_controller(log.leads)
    decisions: dict[int, list[tuple[int, float]]] = {}
    for answer in log.iter_rows("unapplied"):
        tick, fired = answer["tick"], {pulse["injector"] for pulse in answer["pulses"]}
        for pulse in schedule.step(Reading(tick, tick * log.leads.tick_ms, inputs[0])).pulses:
            target = _FIRE if pulse.injector in fired else _WITHHOLD
            decisions.setdefault(pulse.injector, []).append((tick, target))
    return {
        injector: (features[[tick for tick, _ in pairs]], np.array(pairs)[:, 1:])
        for injector, pairs in decisions.items()
    }
