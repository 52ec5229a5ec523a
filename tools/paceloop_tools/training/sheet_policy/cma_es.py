"""CMA-ES on noisy costs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from paceloop_protocol.array_types import Floats
from paceloop_tools.infrastructure.progress import track_progress
from paceloop_tools.training.seeds import TRAINING_SEEDS, VALIDATION_SEEDS

# The mean cost of each point over the given seeds.
CostFunction: TypeAlias = Callable[[Sequence[Floats], Sequence[int]], Floats]

POPULATION = 12
_SEEDS_PER_GENERATION = 2
_SEED_COUNT = 96
_CANDIDATE_COUNT = 4
_VALIDATION_FRACTION = 0.12


class SearchResult(NamedTuple):
    """The best point of a search, and its mean cost on validation seeds."""

    point: Floats
    validation_cost: float


def run_cma_es(
    evaluate: CostFunction, size: int, trials: int, seed: int, label: str
) -> SearchResult:
    """Minimise `evaluate` over `size` dimensions, with a budget of about `trials` rollouts.

    The search starts at the origin with a step size of 1, and each generation has its own seeds.
    The result is the best, on validation seeds, of the origin and some late means, so a search that
    only drifted is discarded. `label` names the progress display.
    """
    from cmaes import CMA

    generations = round(trials * (1 - _VALIDATION_FRACTION) / (POPULATION * _SEEDS_PER_GENERATION))
    optimiser = CMA(np.zeros(size), 1.0, seed=seed % 2**32, population_size=POPULATION)
    candidates = [np.zeros(size)]
    checkpoints = np.rint(generations * np.linspace(0.6, 1, _CANDIDATE_COUNT - 1))
    with track_progress(label, generations + 1) as advance:
        for generation in range(generations):
            points = [optimiser.ask() for _ in range(POPULATION)]
            first = generation * _SEEDS_PER_GENERATION % _SEED_COUNT
            costs = evaluate(points, TRAINING_SEEDS[first : first + _SEEDS_PER_GENERATION])
            optimiser.tell(list(zip(points, costs.tolist(), strict=True)))
            if generation + 1 in checkpoints:
                candidates.append(optimiser.mean.copy())
            advance(1)
        seed_count = max(round(trials * _VALIDATION_FRACTION / _CANDIDATE_COUNT), 4)
        costs = evaluate(candidates, VALIDATION_SEEDS[: min(seed_count, _SEED_COUNT)])
    return SearchResult(candidates[int(costs.argmin())], float(costs.min()))
