"""The figures of docs/control.md. All of them take about an hour on two cores.

    uv run python tools/benchmarks/control.py DIRECTORY SCENARIO [PART...] [--seeds N] [--quick]

The parts are `baselines`, `robustness`, `reservoirs`, `wide-blind` and `real-time`. Models and
tuned parameters are cached in DIRECTORY.
"""

import argparse
import json
import math
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

import paceloop
from paceloop_controller.baselines.open_loop import TUNED_PATTERN_DIRECTORY
from paceloop_controller.registry import load_controller, load_model
from paceloop_plant.rig import Rig
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.messages import Beat, Currents, Reading
from paceloop_tools.api.experiments import FIRST_TEST_SEED
from paceloop_tools.cli.output import print_table
from paceloop_tools.experiments.comparison.confidence_intervals import format_estimate
from paceloop_tools.experiments.comparison.runner import PROPORTION_KEYS, estimate_scores
from paceloop_tools.infrastructure.worker_pool import map_jobs, open_worker_pool
from paceloop_tools.training.seeds import TRAINING_SEEDS
from paceloop_tools.training.sheet_policy.cma_es import run_cma_es
from paceloop_tools.training.sheet_policy.config import (
    compute_trial_budget,
    estimate_overdrive_period_ms,
)
from paceloop_tools.training.sheet_policy.domain_randomization import (
    perturb_tissue_maps,
)
from paceloop_tools.training.sheet_policy.pipeline import ExpertPattern, PolicyTrainer
from paceloop_tools.training.sheet_policy.rollouts import RolloutTask

SECONDS = 10.0
SCORES = ("nrmse", "restored", "restored_ms", "terminated", "terminated_ms", "mean_current")
RULE_BUDGET_FRACTION = 0.25  # of the trials of `learn`: a rule has fewer parameters


class ShuffledSensorController:
    """Pass a controller the readings of its own run with this seed, in a random order."""

    def __init__(self, name: str, scenario: Scenario, seed: int, leads: object) -> None:
        rig, factory, readings = Rig(scenario, seed), load_controller(name), []
        controller = factory(leads)
        for _ in range(scenario.loop.count_ticks(SECONDS)):
            readings.append(rig.reading)
            rig.step(controller.step(rig.reading))
        order = np.random.default_rng(seed).permutation(len(readings))
        self._readings, self._controller = [readings[tick] for tick in order], factory(leads)

    def step(self, reading: Reading) -> Currents:
        shuffled = self._readings[reading.tick]
        shift_ms = reading.time_ms - shuffled.time_ms
        beats = tuple(Beat(sensor, time_ms + shift_ms) for sensor, time_ms in shuffled.beats)
        return self._controller.step(reading._replace(sensors=shuffled.sensors, beats=beats))


def score_run(
    scenario: Scenario, controller: object, seed: int, perturbation: str = "", **options: object
) -> dict:
    if perturbation == "shuffled sensors":
        controller = partial(ShuffledSensorController, controller, scenario, seed)
    elif perturbation == "5 ms actuator delay":
        scenario = paceloop.change_scenario(scenario, {"loop.actuator_delay_ms": 5})
    elif perturbation == "maps perturbed by 5%":
        # Perturbed tissue may sustain only a regular, slow rhythm.
        scenario = perturb_tissue_maps(
            paceloop.change_scenario(scenario, {"start.lasting_sd_ms": 0}), 0.05, seed
        )
    with tempfile.TemporaryDirectory() as directory:
        run = paceloop.run(
            scenario, controller, SECONDS, seed=seed, out=directory, frame_ms=5000, **options
        )
        return run.summary


def compute_rule_params(rule: str, cycle_ms: float, is_burst: bool, point: Sequence[float]) -> dict:
    def scale_value(value: float, axis: int, step: float) -> float:
        return round(value * math.exp(step * point[axis]), 2)

    params = {"width_ms": min(scale_value(6, 0, 0.3), 20)}
    if rule == "threshold":
        return params | {
            "delay_ms": scale_value(0.8 * cycle_ms, 1, 0.1),
            "rest_ms": scale_value(20, 2, 0.7),
        }
    params |= {
        "interval_ms": scale_value(cycle_ms, 1, 0.06),
        "pulses": max(round(scale_value(14, 2, 0.3)), 1),
    }
    if is_burst:
        return params | {"stop_ms": round(params["interval_ms"] * params["pulses"] - 1, 2)}
    return params | {"pause_ms": scale_value(30, 3, 1.5)}


def create_rule_controller(rule: str, params: dict, rig: Rig) -> object:
    return load_controller(rule, params)(rig.leads)


@dataclass
class ControlBenchmark:
    directory: Path
    scenario: Scenario
    pool: Executor
    seeds: range
    quick: bool

    @cached_property
    def task(self) -> RolloutTask:
        return RolloutTask.from_price(self.scenario)

    @cached_property
    def expert_pattern(self) -> ExpertPattern:
        return PolicyTrainer(self.task, self.pool, 0, self.quick).tune_expert()

    def get_cached_path(self, name: str, create_file: Callable[[Path], object]) -> Path:
        if not (path := self.directory / f"{self.scenario.name}-{name}").exists():
            create_file(path)
        return path

    def get_network_path(self, seed: int = 0, linear: bool = False) -> str:
        """Seed 0 gives the model of `learn`. Other seeds change the reservoir, not the expert."""

        def train(path: Path) -> None:
            trainer = PolicyTrainer(self.task, self.pool, seed, self.quick)
            trainer.train_network(self.expert_pattern, linear)[0].to_file().save(path)

        return str(
            self.get_cached_path(f"{'linear' if linear else 'pacer'}{seed or ''}.npz", train)
        )

    def get_tuned_params(self, rule: str) -> dict:
        def tune_rule(path: Path) -> None:
            rig, is_burst = self.task.create_rig(TRAINING_SEEDS[1]), self.scenario.goal == "quiet"
            cycle_ms = estimate_overdrive_period_ms(rig) if is_burst else rig.reference.period_ms
            to_params = partial(compute_rule_params, rule, cycle_ms, is_burst)

            def evaluate_points(points: Sequence, seeds: Sequence[int]) -> np.ndarray:
                return self.task.evaluate_policies(
                    self.pool,
                    [partial(create_rule_controller, rule, to_params(p)) for p in points],
                    seeds,
                )

            best = run_cma_es(
                evaluate_points,
                4,
                round(RULE_BUDGET_FRACTION * compute_trial_budget(rig, self.quick)),
                0,
                rule,
            )
            path.write_text(json.dumps(to_params(best.point)))

        return json.loads(self.get_cached_path(f"{rule}.json", tune_rule).read_text())

    def build_row(self, label: str, controller: str, **options: object) -> list:
        job = partial(score_run, self.scenario, controller, **options)
        is_real_time = options.get("mode") == "real_time"  # sequential, to leave a core idle
        runs = (
            list(map(job, self.seeds))
            if is_real_time
            else map_jobs(self.pool, job, self.seeds, label)
        )
        score_estimates = estimate_scores(runs)
        return [
            label,
            *(format_estimate(score_estimates.get(key), key in PROPORTION_KEYS) for key in SCORES),
        ]

    def measure_baselines(self) -> list:
        rows = [self.build_row(name, name) for name in ("none", "blind")]
        for rule in ("threshold", "burst"):
            rows.append(self.build_row(rule, rule, params=self.get_tuned_params(rule)))
        return [
            *rows,
            self.build_row("linear", self.get_network_path(linear=True)),
            self.build_row("network", self.get_network_path()),
        ]

    def measure_robustness(self) -> list:
        rows = [self.build_row("network", self.get_network_path())]
        for perturbation in ("shuffled sensors", "5 ms actuator delay", "maps perturbed by 5%"):
            rows.append(
                self.build_row(
                    f"network, {perturbation}", self.get_network_path(), perturbation=perturbation
                )
            )
        return [*rows, self.build_row(f"blind, {perturbation}", "blind", perturbation=perturbation)]

    def measure_reservoirs(self) -> list:
        return [
            self.build_row(f"reservoir {seed}", self.get_network_path(seed)) for seed in range(5)
        ]

    def measure_wide_blind(self) -> list:
        """Score `blind` with wider pulses, which avoid a wrong lock but cost more current."""

        def write_wide_model(path: Path) -> None:
            model = load_model(TUNED_PATTERN_DIRECTORY / f"{self.scenario.name}.npz")
            rows = [row for row, _ in model.leads.injectors.positions]
            cycle = [p._replace(width_ms=16.0) if rows[p.injector] < 10 else p for p in model.cycle]
            replace(model, cycle=tuple(cycle)).to_file().save(path)

        return [
            self.build_row(
                "blind, 16 ms above row 10", str(self.get_cached_path("wide.npz", write_wide_model))
            )
        ]

    def measure_real_time(self) -> list:
        modes = ("in_process", "real_time")
        return [self.build_row(mode, self.get_network_path(), mode=mode) for mode in modes]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("directory", type=Path)
    parser.add_argument("scenario")
    parser.add_argument("parts", nargs="*", default=["baselines"])
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--quick", action="store_true", help="train and tune as `learn --quick`")
    options = parser.parse_args()
    options.directory.mkdir(exist_ok=True)
    test_seeds = range(FIRST_TEST_SEED, FIRST_TEST_SEED + options.seeds)
    with open_worker_pool() as workers:
        benchmark = ControlBenchmark(
            options.directory,
            paceloop.load_scenario(options.scenario),
            workers,
            test_seeds,
            options.quick,
        )
        for part in options.parts:
            print_table(
                [options.scenario, *SCORES],
                getattr(benchmark, "measure_" + part.replace("-", "_"))(),
                part,
            )
