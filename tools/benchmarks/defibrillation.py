"""The table of docs/defibrillation.md: success and charge on unseen seeds.

uv run python tools/benchmarks/defibrillation.py SCENARIO CONTROLLER... [--seeds N]
"""

import argparse
from functools import partial

import paceloop
from paceloop_controller.registry import parse_controller
from paceloop_plant.rig import Rig
from paceloop_plant.statistics.window import RESTORED_S, TERMINATED_S
from paceloop_tools.api.experiments import FIRST_TEST_SEED
from paceloop_tools.experiments.comparison.confidence_intervals import (
    estimate_mean,
    format_estimate,
)
from paceloop_tools.infrastructure.worker_pool import map_jobs, open_worker_pool
from paceloop_tools.training.protocol_tuning import RUN_S, run_episode
from paceloop_tools.training.sheet_policy.rollouts import clone_rig


def score_seed(scenario, names, seed):
    """Return an episode for each controller of `names`, or none if there is no arrhythmia."""
    rig, episodes = Rig(scenario, seed), []
    end_ms = (RUN_S - (RESTORED_S if rig.reference else TERMINATED_S)) * 1000
    for name in names if rig.induced else ():
        controller = parse_controller(name).with_scenario(scenario.name).load()(rig.leads)
        min_ms = getattr(controller, "stop_ms", 0.0)  # an open-loop train paces a resting heart
        episodes.append(run_episode(clone_rig(rig), controller, end_ms, min_ms))
    return episodes


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("scenario")
    parser.add_argument("controllers", nargs="+")
    parser.add_argument("--seeds", type=int, default=100)
    options = parser.parse_args()
    job = partial(score_seed, paceloop.load_scenario(options.scenario), options.controllers)
    with open_worker_pool() as pool:
        rows = map_jobs(pool, job, range(FIRST_TEST_SEED, FIRST_TEST_SEED + options.seeds), "seeds")
    columns = zip(*filter(None, rows), strict=True)
    for name, episodes in zip(options.controllers, columns, strict=True):
        successes, charges = map(estimate_mean, zip(*episodes, strict=True))
        rate, charge = format_estimate(successes, as_percent=True), format_estimate(charges)
        print(f"| `{name}` | {len(episodes)} | {rate} | {charge} |")
