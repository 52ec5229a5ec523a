"""Rollouts: short closed-loop runs without a log, each reduced to a cost."""

import copy
import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import TypeAlias

import numpy as np

from paceloop_controller.interface import Controller
from paceloop_plant.rig import Delivery, Rig
from paceloop_plant.scenario.schema import Scenario
from paceloop_plant.statistics.window import RESTING_MV
from paceloop_protocol.array_types import Floats
from paceloop_protocol.codec import BadMessageError, check_currents
from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.analysis.metrics import sheet as tissue
from paceloop_tools.training.sheet_policy.domain_randomization import randomize_scenario

# Creates a controller. An expert observes the whole rig; other policies use only its leads.
Policy: TypeAlias = Callable[[Rig], Controller]

DEFAULT_PRICES = {"rhythm": 0.002, "quiet": 0.03}
SETTLING_CYCLES, SCORED_CYCLES = 11, 5  # long enough to enter and leave a wrong entrainment
QUIET_TRIAL_MS = 4000.0
_QUIET_FOR_MS = 200.0
_PRICED_RUN_MS = 10_000.0  # a charge that is spent once is priced as the mean over such a run
_POLICIES_PER_JOB = 4
_MAX_CACHED_CELLS = 20_000


@dataclass(frozen=True)
class RolloutTask:
    """A scenario and its cost function.

    The cost is `price` × `mean_current`, plus `nrmse` if the goal is a rhythm. It is 1 if the goal
    is quiet and the activity persists.
    """

    scenario: Scenario
    price: float

    @classmethod
    def from_price(cls, scenario: Scenario, price: float | None = None) -> "RolloutTask":
        """Use the goal's default if `price` is None. Raises `InputError` unless it is 0 to 1."""
        if price is not None and not 0 <= price <= 1:
            raise InputError(Parameter("price", price), " should be from 0 to 1")
        return cls(scenario, DEFAULT_PRICES.get(scenario.goal, 0.0) if price is None else price)

    @cached_property
    def _cache_key(self) -> bytes:
        return pickle.dumps(self.scenario)

    def create_rig(self, seed: int) -> Rig:
        """Return a new rig for the scenario, randomised by `seed`."""
        sheet = self.scenario.tissue
        is_large = sheet is not None and sheet.rows * sheet.cols > _MAX_CACHED_CELLS
        create = _create_cached_rig.__wrapped__ if is_large else _create_cached_rig
        return clone_rig(create(self._cache_key, seed))

    def evaluate_policy(self, rig: Rig, policy: Policy) -> float:
        """Return the cost of one rollout of `policy`, which advances `rig`."""
        if self.scenario.goal == "quiet":
            return _compute_quiet_cost(rig, policy(rig), self.price)
        return _compute_rhythm_cost(rig, policy(rig), self.price)

    def evaluate_policies(
        self, pool: Executor, policies: Sequence[Policy], seeds: Sequence[int]
    ) -> Floats:
        """Return the mean cost of each of `policies`, all on the same `seeds`."""
        size = _POLICIES_PER_JOB
        groups = [policies[first : first + size] for first in range(0, len(policies), size)]
        jobs = [[pool.submit(self._evaluate_on_seed, s, group) for group in groups] for s in seeds]
        means: Floats = np.mean([[c for job in row for c in job.result()] for row in jobs], axis=0)
        return means

    def _evaluate_on_seed(self, seed: int, policies: Sequence[Policy]) -> list[float]:
        rig = self.create_rig(seed)
        return [self.evaluate_policy(clone_rig(rig), policy) for policy in policies]


def iter_closed_loop(rig: Rig, controller: Controller) -> Iterator[Delivery]:
    """Advance `rig` by one tick under `controller` for each item, without end.

    As in a logged run, an answer that does not fit the leads is not applied and counts as a miss.
    """
    while True:
        currents = controller.step(rig.reading)
        try:
            check_currents(currents, rig.leads)
        except BadMessageError as error:
            yield rig.step_without_command(error.cause)
        else:
            yield rig.step(currents)


def clone_rig(rig: Rig) -> Rig:
    """Return an independent copy of `rig` that shares its immutable parts."""
    shared = (rig.scenario, rig.leads, rig.reference, rig.plant.sensors, rig.plant.injectors)
    return copy.deepcopy(rig, {id(part): part for part in shared})


def is_at_rest(rig: Rig) -> bool:
    """Return whether every cell of `rig` is below `RESTING_MV`."""
    return bool(rig.plant.field.max() < RESTING_MV)


@lru_cache(maxsize=256)
def _create_cached_rig(pickled_scenario: bytes, seed: int) -> Rig:
    return Rig(randomize_scenario(pickle.loads(pickled_scenario), seed), seed)


def _compute_rhythm_cost(rig: Rig, controller: Controller, price: float) -> float:
    assert rig.reference
    period_ms, tick_ms = rig.reference.period_ms, rig.leads.tick_ms
    deliveries = iter_closed_loop(rig, controller)
    for _ in range(math.ceil(SETTLING_CYCLES * period_ms / tick_ms)):
        next(deliveries)
    rig.accumulator.close_window(rig.tick)
    ticks = math.ceil(SCORED_CYCLES * period_ms / tick_ms)
    current = sum(delivery.magnitude for delivery in islice(deliveries, ticks)) / ticks
    window = rig.accumulator.close_window(rig.tick)
    cost = tissue.compute_window_nrmse(window) + price * current
    # Premature beats break the rhythm whatever a controller does.
    if rig.beating_mask is not None and not rig.scenario.ectopic:
        fraction = tissue.compute_fraction_in_rhythm(
            window, rig.beating_mask, period_ms, rig.tick * tick_ms
        )
        cost += min(4 * max(0.99 - fraction, 0), 0.2)
    return cost


def _compute_quiet_cost(rig: Rig, controller: Controller, price: float) -> float:
    tick_ms, charge, active_ms, paced_ms = rig.leads.tick_ms, 0.0, 0.0, 0.0
    deliveries = iter_closed_loop(rig, controller)
    while (now_ms := rig.reading.time_ms) < min(QUIET_TRIAL_MS, paced_ms + 4 * _QUIET_FOR_MS):
        if magnitude := next(deliveries).magnitude:
            charge, paced_ms = charge + magnitude * tick_ms, now_ms
        if magnitude or not is_at_rest(rig):
            active_ms = now_ms
        elif now_ms - active_ms >= _QUIET_FOR_MS:
            return price * charge / _PRICED_RUN_MS
    return 1.0  # independent of charge, or a search that rarely succeeds would stop pacing
