"""Train the networks of the controller `esn` again, and replace the shipped files.

    uv run python tools/benchmarks/shipped_models.py [SCENARIO...]

A built-in scenario that is not listed here uses the network of one with the same leads.
"""

import sys

import paceloop
from paceloop_controller.shipped_networks import SHIPPED_MODEL_DIRECTORY
from paceloop_tools.infrastructure.worker_pool import open_worker_pool
from paceloop_tools.training.array_policy.pipeline import ArrayTrainer

FULL_SCENARIOS = ("fibrillation-array", "reentry-demand")
QUICK_SCENARIOS = ("reentry", "reentry-placed", "scarred", "spiral", "vdp")


def train_model(name):
    path = SHIPPED_MODEL_DIRECTORY / f"{name}.npz"
    if name != "fibrillation":
        return paceloop.learn(name, out=path, quick=name in QUICK_SCENARIOS, force=True)
    # No known policy ends it from its four patches. This network at least needs no clock.
    with open_worker_pool() as pool:
        trainer = ArrayTrainer(paceloop.load_scenario(name), pool, quick=True)
        return trainer.write_model("pacer", path)


if __name__ == "__main__":
    for scenario in sys.argv[1:] or (*FULL_SCENARIOS, *QUICK_SCENARIOS, "fibrillation"):
        print(train_model(scenario))
