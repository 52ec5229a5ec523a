"""`learn` for an arrhythmia that is to be ended once: DAgger on a teacher's triggers."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from paceloop_controller.network.array_model import ELECTRODE_LAG_TICKS, ArrayEncoder, ArrayModel
from paceloop_controller.network.network import Block
from paceloop_controller.network.reservoir import Reservoir
from paceloop_plant.rig import Rig
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.array_types import Floats
from paceloop_protocol.errors import InputError
from paceloop_protocol.status import TickStatus
from paceloop_tools.infrastructure.worker_pool import map_jobs
from paceloop_tools.training.array_policy import teachers
from paceloop_tools.training.array_policy.episodes import (
    Episode,
    create_resting_episode,
    create_training_rig,
    record_episode,
)
from paceloop_tools.training.flash_budget import limit_block
from paceloop_tools.training.regression.ridge import NormalEquations
from paceloop_tools.training.reservoir_factory import create_delay_line, create_reservoir
from paceloop_tools.training.results import LearnResult
from paceloop_tools.training.seeds import TRAINING_SEEDS
from paceloop_tools.training.sheet_policy.config import measure_cycle_ms
from paceloop_tools.training.sheet_policy.rollouts import clone_rig

UNITS, ELECTRODE_UNITS = 128, 16
_ELECTRODE_DRAWS = 100
_HEART_COUNT, _QUICK_HEART_COUNT = 40, 12
_ROUNDS = 3  # the teacher controls the first, and the network the others
_ELECTRODE_RIDGE = 3e-4  # of each feature's mean square
_DUE_TRIGGER = -0.25  # above this a label is a target, and below it only an upper bound
_WITHHOLD_BOUND, _HEALTHY_BOUND = -0.2, -0.5  # the latter for a run that needs no pulse at all
_ACTIVE_SET_ITERATIONS, _CROSSING_RANGE = 10, 0.1


def is_supported(scenario: Scenario) -> bool:
    """Return whether `scenario` has `score.demand`, or an electrode array and the goal `quiet`."""
    return scenario.score.demand or (scenario.goal == "quiet" and scenario.leads.array is not None)


@dataclass(frozen=True)
class ArrayTrainer:
    """The training stages for `scenario`. `seed` selects the reservoir; `quick` uses less data."""

    scenario: Scenario
    pool: Executor
    seed: int = 0
    quick: bool = False
    flash_bytes: int | None = None

    @property
    def teacher_class(self) -> type[teachers.Teacher]:
        """The teacher for the scenario's goal."""
        is_ring = self.scenario.score.demand
        return teachers.RingTeacher if is_ring else teachers.DefibrillationTeacher

    @cached_property
    def rigs(self) -> list[Rig]:
        """The hearts with an arrhythmia, and then a quarter as many healthy ones."""
        count = _QUICK_HEART_COUNT if self.quick else _HEART_COUNT
        create = partial(create_training_rig, self.scenario, False)
        rigs = map_jobs(self.pool, create, TRAINING_SEEDS[:count], "inducing arrhythmias")
        if not (rigs := [rig for rig in rigs if rig.induced]):
            raise InputError(f"{self.scenario.name}: none of {count} seeds has an arrhythmia")
        create = partial(create_training_rig, self.scenario, True)
        return rigs + map_jobs(self.pool, create, TRAINING_SEEDS[-count // 4 :], "healthy hearts")

    @cached_property
    def cycle_ms(self) -> float:
        """The healthy cycle of a ring, or else the arrhythmia's, at time scale 1."""
        cycles_ms = [
            (rig.reference.period_ms if rig.reference else measure_cycle_ms(clone_rig(rig)))
            / teachers.get_time_scale(rig)
            for rig in self.rigs[:5]
            if rig.scenario.reset
        ]
        return float(np.median(cycles_ms))

    def write_model(self, design: str, path: Path) -> LearnResult:
        """Train `design` (pacer or linear), write it to `path`, and return the report."""
        model, episodes = self.create_untrained_model(design == "linear"), []
        if self.scenario.stimulus:
            episodes.append(
                create_resting_episode(model, self.rigs[0], self.teacher_class.width_ms)
            )
        settings = self.teacher_class.fit_settings
        for index in range(_ROUNDS):
            episodes += self.record_round(model, index)
            model = replace(model, timing=fit_timing_block(model.timing, episodes, settings))
        notes = LearnResult(design=design, seed=self.seed, quick=self.quick)
        replace(model, notes={**notes, "scenario": self.scenario.name}).to_file().save(path)
        return {**notes, "training_runs": len(episodes)}

    def create_untrained_model(self, is_linear: bool) -> ArrayModel:
        """Return a model without a timing readout. `is_linear` selects a delay line."""
        leads, encoder = self.rigs[0].leads, self.teacher_class.encoder
        if not (len(leads.sensors) and len(leads.injectors)):
            raise InputError(f"{self.scenario.name}: learning needs a sensor and an injector")
        groups = self.teacher_class.group_injectors(leads)
        input_count = encoder.count_inputs(len(leads.sensors), len(groups))
        create = partial(
            create_timing_block, self.teacher_class.fit_settings, input_count, is_linear, self.seed
        )
        timing = limit_block(create, UNITS, len(groups) + 1, self.flash_bytes, leads)
        is_paired = leads.sensors.positions == leads.injectors.positions
        electrode = _fit_electrode_block(encoder, self.rigs[0]) if is_paired else None
        return ArrayModel(leads, encoder, groups, timing, electrode)

    def record_round(self, model: ArrayModel, index: int) -> list[Episode]:
        """Return an episode on each heart, for round number `index` from 0."""
        record = partial(record_episode, model, self.teacher_class, self.cycle_ms)
        jobs = [(rig, rig.seed * _ROUNDS + index) for rig in self.rigs]
        return map_jobs(self.pool, record, jobs, f"imitating, round {index + 1} of {_ROUNDS}")


def create_timing_block(
    settings: teachers.FitSettings, input_count: int, is_linear: bool, seed: int, units: int = UNITS
) -> Block:
    """Return a reservoir of `units` units, or if `is_linear` a delay line of at least as many."""
    if is_linear:
        return Block(create_delay_line(input_count, -(-units // input_count)))
    rng = np.random.default_rng(seed)
    input_weights = rng.normal(0, settings.input_gain / np.sqrt(input_count), (input_count, units))
    leak, bias = np.exp(rng.uniform(np.log(settings.min_leak), 0, units)), rng.normal(0, 0.5, units)
    reservoir = create_reservoir(
        input_weights,
        rng,
        connectivity=0.08,
        spectral_radius=settings.spectral_radius,
        leak=leak,
        bias=bias,
        quantized=True,
    )
    return Block(reservoir)


def fit_timing_block(
    block: Block, episodes: Sequence[Episode], settings: teachers.FitSettings
) -> Block:
    """Return `block` with its readout fitted to the triggers and widths of `episodes`."""
    features = np.concatenate([block.compute_features(episode.inputs) for episode in episodes])
    targets = np.concatenate([episode.targets for episode in episodes])
    is_healthy = np.concatenate(
        [np.full(len(e.targets), e.targets[:, :-1].max() == teachers.WITHHOLD) for e in episodes]
    )
    bounds = np.where(is_healthy, _HEALTHY_BOUND, _WITHHOLD_BOUND)
    columns = [_fit_trigger(features, labels, bounds, settings) for labels in targets[:, :-1].T]
    widths, is_due = NormalEquations(block.feature_count, 1), targets[:, :-1].max(1) > _DUE_TRIGGER
    widths.add(features[is_due], targets[is_due, -1:])
    return replace(
        block, readout=np.hstack([*columns, _solve_readout(widths, 10 * settings.ridge)])
    )


def _fit_trigger(
    features: Floats, labels: Floats, bounds: Floats, settings: teachers.FitSettings
) -> Floats:
    """Return a readout that follows `labels` near zero, and elsewhere stays below `bounds`.

    Only the zero crossing matters. Plain regression spends its weights on the many ticks without a
    pulse, and then fires late. This repeats it on just the ticks that violate their bound,
    unless `settings.fits_crossings` is false.
    """
    if not settings.fits_crossings:
        equations = NormalEquations(features.shape[1], 1)
        equations.add(features, labels[:, None])
        return _solve_readout(equations, settings.ridge)
    is_due = labels > _DUE_TRIGGER
    targets, is_active = np.where(is_due, labels, bounds)[:, None], np.ones(len(labels), bool)
    for _ in range(_ACTIVE_SET_ITERATIONS):
        equations = NormalEquations(features.shape[1], 1)
        equations.add(features[is_active], targets[is_active])
        readout = _solve_readout(equations, settings.ridge)
        is_active = is_due | ((features @ readout)[:, 0] > bounds)
    # The bounds pull the output down, which would delay every pulse.
    if (is_near := abs(labels) < _CROSSING_RANGE).any():
        readout[-1] += np.median(targets[is_near] - features[is_near] @ readout)
    return readout


def _fit_electrode_block(encoder: ArrayEncoder, rig: Rig) -> Block:
    """Fit the teacher's width factors to the sensors of `rig`, over 1 s without pacing."""
    rig, readings = clone_rig(rig), []
    for _ in range(round(rig.leads.rate_hz)):
        readings.append(rig.reading.sensors)
        rig.step_without_command(TickStatus.IDLE)
    lag, rng = ELECTRODE_LAG_TICKS, np.random.default_rng(0)
    voltages_mv, earlier_mv = np.concatenate(readings[lag:]), np.concatenate(readings[:-lag])
    inputs = encoder.scale_sensors(np.column_stack([voltages_mv, earlier_mv]))
    targets = teachers.compute_width_factors(voltages_mv, earlier_mv)[:, None]

    def fit_random_units() -> tuple[float, Block]:
        weights = rng.normal(0, 2.5, (2, ELECTRODE_UNITS)).astype(np.float32)
        centres = rng.choice(inputs, ELECTRODE_UNITS)
        block = Block(Reservoir(weights, bias=-(centres.T * weights).sum(axis=0)))
        equations = NormalEquations(block.feature_count, 1)
        equations.add(features := block.compute_features(inputs), targets)
        readout = _solve_readout(equations, _ELECTRODE_RIDGE)
        return float(np.std(features @ readout - targets)), replace(block, readout=readout)

    # So few units vary much in quality between draws.
    return min((fit_random_units() for _ in range(_ELECTRODE_DRAWS)), key=lambda fit: fit[0])[1]


def _solve_readout(equations: NormalEquations, ridge: float) -> Floats:
    return equations.solve_ridge(ridge * equations.gram.diagonal() + 1e-9).astype(np.float32)
