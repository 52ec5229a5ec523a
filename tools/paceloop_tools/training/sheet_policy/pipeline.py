"""`learn` for a sheet of tissue: tune an expert, imitate it, then optimise the readout."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paceloop_controller.baselines.open_loop import OpenLoopModel
from paceloop_controller.network.model import NetworkModel
from paceloop_protocol.array_types import Floats
from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.training.results import LearnResult
from paceloop_tools.training.seeds import TRAINING_SEEDS, VALIDATION_SEEDS
from paceloop_tools.training.sheet_policy import student_policy
from paceloop_tools.training.sheet_policy.cma_es import SearchResult, run_cma_es
from paceloop_tools.training.sheet_policy.config import (
    PolicyFactory,
    compute_trial_budget,
    get_training_config,
)
from paceloop_tools.training.sheet_policy.dagger import ROUNDS, run_dagger
from paceloop_tools.training.sheet_policy.expert_policies import create_open_loop_policy
from paceloop_tools.training.sheet_policy.pattern_space import PatternSpace
from paceloop_tools.training.sheet_policy.rollouts import RolloutTask
from paceloop_tools.training.sheet_policy.student_policy import ReadoutSpace, create_student_policy

MAX_SENSORS = 256
_BURST_LENGTHS = (-1, 0, 1, 2, 3, 4)  # steps of the search: from 11 to 38 pulses


class ExpertPattern(NamedTuple):
    """The expert's tuned pattern, as a point in a space, and the remaining trial budget."""

    space: PatternSpace
    centre: Floats
    trials: int


@dataclass(frozen=True)
class PolicyTrainer:
    """The training stages for `task`. `quick` reduces the trial budget."""

    task: RolloutTask
    pool: Executor
    seed: int
    quick: bool
    flash_bytes: int | None = None

    def write_model(self, design: str, path: Path) -> LearnResult:
        """Train `design` (pacer, linear or blind), write it to `path`, and return the report."""
        scenario = self.task.scenario
        notes = LearnResult(design=design, price=self.task.price, seed=self.seed, quick=self.quick)
        if design == "blind":
            pattern, cost = self.tune_open_loop()
            pattern.to_file().save(path)
        else:
            model, cost = self.train_network(self.tune_expert(), linear=design == "linear")
            replace(model, notes={**notes, "scenario": scenario.name}).to_file().save(path)
        if scenario.goal == "quiet" and cost > 0.5:
            notes["warning"] = "on most validation hearts the model did not end the activity"
        return {**notes, "validation_cost": cost}

    def tune_open_loop(self) -> tuple[OpenLoopModel, float]:
        """Return the best open-loop pattern and its validation cost."""
        space, trials = self._select_start(create_open_loop_policy)
        fraction, policy = 0.75 if space.timed else 1, create_open_loop_policy
        point, cost = self._run_search(policy, space, trials * fraction, "tuning blind pacing")
        if not space.timed:
            return space.build_model(point), cost
        # CMA-ES ranks on few seeds, so it underestimates the pulse count that rare seeds need.
        bursts = [space.build_model(np.append(point[:-1], length)) for length in _BURST_LENGTHS]
        seeds = VALIDATION_SEEDS[: max(round(trials * (1 - fraction) / len(bursts)), 4)]
        costs = self.task.evaluate_policies(self.pool, [partial(policy, b) for b in bursts], seeds)
        return bursts[int(costs.argmin())], float(costs.min())

    def tune_expert(self) -> ExpertPattern:
        """Return the expert's pattern. Raises `InputError` without tissue or suitable leads."""
        scenario = self.task.scenario
        if not scenario.capabilities.has_tissue:
            raise InputError(f"{scenario.name} has no tissue to pace; omit ", Parameter("design"))
        if not 1 <= (sensors := scenario.count_leads()["sensors"]) <= MAX_SENSORS:
            detail = f"has {sensors}, and this design takes 1 to {MAX_SENSORS}"
            raise InputError(f"{scenario.name}: leads.sensors {detail}")
        config = get_training_config(scenario)
        space, trials = self._select_start(policy := config.tuning_policy)
        centre, _ = self._run_search(
            policy, space, trials * config.expert_fraction, "tuning teacher"
        )
        if space.is_burst:  # the expert decides when to stop
            space, centre = replace(space, timed=False), centre[:-1]
        return ExpertPattern(space, centre, trials)

    def train_network(self, expert: ExpertPattern, linear: bool) -> tuple[NetworkModel, float]:
        """Return the model that imitates the expert, and its validation cost.

        With `linear`, a delay line replaces the reservoir.
        """
        space, centre, trials = expert
        pattern, config = space.build_model(centre), get_training_config(self.task.scenario)
        ticks = round(config.demonstration_cycles * pattern.period_ms / pattern.leads.tick_ms)
        runs = min(max(round(trials * config.demonstration_fraction / ROUNDS), 8), 300)
        model = student_policy.create_initial_model(pattern, linear, self.seed, self.flash_bytes)
        model = run_dagger(self.pool, self.task, pattern, model, ticks, runs)
        readouts, label = ReadoutSpace(model, space, centre), "evolving the readout"
        point, cost = self._run_search(create_student_policy, readouts, trials * 0.35, label)
        return readouts.build_model(point), cost

    def _run_search(
        self, policy: PolicyFactory, space: PatternSpace | ReadoutSpace, trials: float, label: str
    ) -> SearchResult:
        def evaluate_points(points: Sequence[Floats], seeds: Sequence[int]) -> Floats:
            policies = [partial(policy, space.build_model(point)) for point in points]
            return self.task.evaluate_policies(self.pool, policies, seeds)

        return run_cma_es(evaluate_points, space.size, round(trials), self.seed, label)

    def _select_start(self, policy_factory: PolicyFactory) -> tuple[PatternSpace, int]:
        """Return the initial search space and the remaining number of trials.

        The cost is discontinuous where a spiral or a wrong entrainment ends. A search seldom
        crosses such a step, so it starts from the best of a few distant patterns.
        """
        scenario, config = self.task.scenario, get_training_config(self.task.scenario)
        rig = self.task.create_rig(TRAINING_SEEDS[1])
        if not len(rig.leads.injectors):
            raise InputError(f"{scenario.name}: leads.injectors is empty, so nothing can pace")
        trials = compute_trial_budget(rig, self.quick)
        spaces = config.create_start_spaces(rig, self.quick)
        policies = [partial(policy_factory, s.build_model(np.zeros(s.size))) for s in spaces]
        seed_count = min(max(round(config.start_fraction * trials / len(spaces)), 4), 48)
        costs = self.task.evaluate_policies(self.pool, policies, TRAINING_SEEDS[:seed_count])
        return spaces[int(costs.argmin())], max(trials - seed_count * len(spaces), 0)
