"""`learn` for a heart with chambers: an echo state network that imitates a standard mode."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from paceloop_controller.baselines.open_loop import create_fixed_rate_model
from paceloop_controller.network.input_encoder import InputEncoder
from paceloop_controller.network.model import NetworkModel
from paceloop_controller.network.network import Block, Network
from paceloop_controller.pacemakers.settings import Settings
from paceloop_controller.registry import parse_controller
from paceloop_plant.rig import Rig
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.array_types import Floats
from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.execution.job import RunJob, run_job
from paceloop_tools.execution.request import RunRequest
from paceloop_tools.infrastructure.worker_pool import map_jobs
from paceloop_tools.training.demand_policy.demonstrations import (
    EXPERT_MODES,
    RAMP_MS,
    record_demonstration,
)
from paceloop_tools.training.flash_budget import limit_block
from paceloop_tools.training.regression.band import fit_within_band
from paceloop_tools.training.reservoir_factory import create_reservoir
from paceloop_tools.training.results import LearnResult
from paceloop_tools.training.seeds import TRAINING_SEEDS, VALIDATION_SEEDS

UNITS = 400
# The clock input allows pacing after a pause so long that every trace has decayed.
_INPUTS = InputEncoder(
    half_range=1000.0,  # so that the readout ignores the electrograms
    period_ms=6e4 / Settings.lower_rate_bpm,
    harmonics=1,
    traces_ms=(100.0, 300.0, 1000.0),
)
_DEMONSTRATION_COUNT, _QUICK_DEMONSTRATION_COUNT = 120, 32
_INPUT_GAIN = 6.0
_RIDGE = 3e-3
_VALIDATION_S = 20.0


def train_demand_policy(
    scenario: Scenario,
    out: Path,
    *,
    design: str | None,
    quick: bool,
    seed: int,
    pool: Executor,
    flash_bytes: int | None = None,
) -> LearnResult:
    """Write the model to `out`, and return its settings and its scores on a validation seed.

    Raises `InputError` if the plant does not respond, or `design` is not pacer or blind.
    """
    if not scenario.capabilities.is_responsive:
        raise InputError(f"{scenario.name} is a recording; learning needs a heart that responds")
    if (design := design or "pacer") not in ("pacer", "blind"):
        detail = " does not suit a heart with chambers: pacer or blind"
        raise InputError(Parameter("design", design), detail)
    leads = Rig(scenario, free_run=False).leads
    notes = {"design": design, "seed": seed, "quick": quick}
    if design == "blind":
        create_fixed_rate_model(leads).to_file().save(out)
    else:
        notes["teacher"] = EXPERT_MODES[leads.injectors.names].__name__.lower()
        count = len(leads.injectors)
        block = limit_block(
            partial(_create_block, count, seed), UNITS, 2 * count, flash_bytes, leads
        )
        seeds = TRAINING_SEEDS[: _QUICK_DEMONSTRATION_COUNT if quick else _DEMONSTRATION_COUNT]
        record = partial(record_demonstration, scenario, _INPUTS)
        demonstrations = map_jobs(pool, record, seeds, "recording demonstrations")
        block = _fit_block(block, demonstrations, leads.tick_ms)
        widths_ms = (Settings.pulse_width_ms,) * len(leads.injectors)
        model = NetworkModel(leads, _INPUTS, Network([block]), "pulses", widths_ms=widths_ms)
        replace(model, notes=notes | {"scenario": scenario.name}).to_file().save(out)
    request = RunRequest(scenario, _VALIDATION_S, VALIDATION_SEEDS[0])
    summary = run_job(RunJob(request, parse_controller(out)))
    scores = {f"validation_{key}": value for key, value in summary.items()}
    declared = {key: scores[key] for key in LearnResult.__annotations__ if key in scores}
    return cast(LearnResult, notes | declared)


def _fit_block(
    block: Block, demonstrations: Sequence[tuple[Floats, Floats]], tick_ms: float
) -> Block:
    triggers = np.stack([expected for _, expected in demonstrations])
    count = triggers.shape[-1]
    features = np.empty((*triggers.shape[:2], block.feature_count), np.float32)
    for index, (inputs, _) in enumerate(demonstrations):
        features[index] = block.compute_features(inputs)
    features = features.reshape(-1, block.feature_count)
    readout = np.zeros((block.feature_count, 2 * count), np.float32)
    readout[-1, count:] = 1  # every pulse has its full width
    for lead, expected in enumerate(triggers.reshape(-1, count).T):
        readout[:, lead] = fit_within_band(features, expected, 0.2 + tick_ms / RAMP_MS, _RIDGE)
    return replace(block, readout=readout)


def _create_block(leads: int, seed: int, units: int) -> Block:
    """Return a reservoir on the beat traces. A tenth of its units also get a weak clock input."""
    rng = np.random.default_rng(seed)
    input_weights = rng.normal(0, _INPUT_GAIN, (_INPUTS.count_inputs(leads), units))
    sensors, clock, _ = np.split(input_weights, [leads, leads + 2])
    sensors[:] = clock[:, units // 10 :] = 0
    clock *= 0.2
    # Each unit is centred on some time since the last beats, or such gains would saturate it.
    since_ms = rng.uniform(0, 1.1 * _INPUTS.period_ms, (units, leads))
    centres = _INPUTS.encode(np.zeros((units, 1)), np.zeros((units, leads)), None, -since_ms)
    bias = -(centres * input_weights.T).sum(axis=1)
    return Block(
        create_reservoir(input_weights, rng, connectivity=0.05, spectral_radius=0.7, bias=bias)
    )
