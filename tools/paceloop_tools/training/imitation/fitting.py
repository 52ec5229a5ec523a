"""Fitting and validation of a readout for the imitation objective."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from paceloop_controller.network.model import NetworkModel
from paceloop_controller.network.network import Block, Network
from paceloop_plant.log.reader import RunLog
from paceloop_protocol.array_types import Floats
from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.training.dataset import IMITATION_VALIDATION_FRACTION, Dataset
from paceloop_tools.training.designs import Design
from paceloop_tools.training.designs.imitator import Imitator
from paceloop_tools.training.objectives.imitation import ImitationObjective
from paceloop_tools.training.regression.band import compute_bounds, fit_within_band
from paceloop_tools.training.regression.batches import Examples
from paceloop_tools.training.regression.ridge import NormalEquations
from paceloop_tools.training.results import FitReport

_MAX_FEATURE_BYTES = 2**28  # beyond this, a random sample of the ticks is fitted
_NEGLIGIBLE_NRMSE = 0.02
_SELECTION_RATIO = 1.5
_SLICE_SAMPLES = 10_000


def train_imitation(
    design: Design, data: Dataset, seed: int = 0, flash_bytes: int | None = None
) -> tuple[NetworkModel, FitReport]:
    """Fit `design` to the teacher of `data`, and return the model and its report.

    `seed` selects the reservoir, and `flash_bytes` limits it. Raises `InputError` if the runs or
    the design are unsuitable.
    """
    task = cast(ImitationObjective, design.create_task(data))
    task.check_data()
    training, validation = data.split_runs(IMITATION_VALIDATION_FRACTION)
    design = _select_inputs(design, task, training, seed)
    if isinstance(design, Imitator) and design.inputs in ("pulses", "events"):
        task = task.drop_reference()
    design = design.limit_to_flash(task, seed, flash_bytes)
    started_s = time.perf_counter()
    block, sample_count = _fit_block(design, task, training.runs, seed)
    elapsed_s = time.perf_counter() - started_s
    report = FitReport(
        validation_nrmse=_validate_block(block, task, validation.runs, design.washout),
        samples=sample_count,
        training_runs=len(training.runs),
        validation_runs=[run.directory.name for run in validation.runs],
        seed=seed,
        parameters=design.model_dump(mode="json", exclude_none=True),
    )
    model = task.build_model(Network([block]), {"design": type(design).__name__, **report})
    return model, {**report, "samples_per_second": sample_count / elapsed_s}


def _select_inputs(design: Design, task: ImitationObjective, data: Dataset, seed: int) -> Design:
    """Return the variant with the fewest inputs that predicts held-out runs about as well as any.

    Sensors predict a teacher's next pulse even if it ignores them, since its last pulse excited
    them. A student that relies on that drifts in closed loop.
    """
    if not (isinstance(design, Imitator) and design.inputs == "auto"):
        return design
    fitting, tuning = data.split_runs(IMITATION_VALIDATION_FRACTION)
    names = ["pulses", *["events"] * bool(task.input_encoder.traces_ms), "all"]
    variants, errors = [design.model_copy(update={"inputs": name}) for name in names], []
    if not (task.channels and tuning.runs):
        return variants[-1]
    for variant in variants:
        block, _ = _fit_block(variant, task, fitting.runs, seed)
        errors.append(_validate_block(block, task, tuning.runs, design.washout) or 0.0)
        if errors[-1] <= _NEGLIGIBLE_NRMSE:
            break
    limit = max(_SELECTION_RATIO * min(errors), _NEGLIGIBLE_NRMSE)
    return next(variant for variant, error in zip(variants, errors, strict=False) if error <= limit)


def _fit_block(
    design: Design, task: ImitationObjective, runs: Sequence[RunLog], seed: int
) -> tuple[Block, int]:
    """Return the trained block, and the number of its samples."""
    block, *others = design.assemble_network(task, seed).blocks
    if others:
        detail = f" takes a design of one block, and this has {1 + len(others)}"
        raise InputError(Parameter("objective", "imitation"), detail)
    rng = np.random.default_rng(seed)
    # Only pulses that depend on no reading can be shifted against the readings.
    is_open_loop = isinstance(design, Imitator) and design.inputs == "pulses"
    shifts_ms = rng.uniform(-0.5, 0.5, len(runs)) * task.leads.tick_ms * is_open_loop
    examples = map(task.iter_examples, runs, shifts_ms)
    features, targets = _collect_samples(task, block, runs, examples, design.washout)
    return replace(block, readout=_fit_readout(task, features, targets, design.ridge)), len(targets)


def _validate_block(
    block: Block, task: ImitationObjective, runs: Sequence[RunLog], washout: int
) -> float | None:
    if not runs:
        return None
    features, targets = _collect_samples(task, block, runs, map(task.iter_examples, runs), washout)
    return _compute_nrmse(task, block.compute_outputs(features), targets)


def _collect_samples(
    task: ImitationObjective,
    block: Block,
    runs: Sequence[RunLog],
    examples: Iterable[Examples],
    washout: int,
) -> tuple[Floats, Floats]:
    """Return features and targets. Each run starts from the zero state, as it does live."""
    ticks = sum(max(len(task.answers[run].held) - washout, 0) for run in runs)
    if not ticks:
        raise InputError(f"the runs are too short: each loses its first {washout} ticks to washout")
    count = min(ticks, _MAX_FEATURE_BYTES // (4 * block.feature_count))
    is_kept = np.random.default_rng(0).permutation(ticks) < count
    features = np.empty((count, block.feature_count), np.float32)
    targets, size = np.empty((count, task.output_count), np.float32), 0
    for run in examples:
        stepper, skipped = block.reservoir.create_stepper(), washout
        for inputs, expected in run:
            rows, expected = block.compute_features(inputs, stepper)[skipped:], expected[skipped:]
            skipped = max(skipped - len(inputs), 0)
            mask, is_kept = np.split(is_kept, [len(rows)])
            kept = slice(size, size := size + int(mask.sum()))
            features[kept], targets[kept] = rows[mask], expected[mask]
    return features, targets


def _fit_readout(
    task: ImitationObjective, features: Floats, targets: Floats, ridge: float
) -> Floats:
    """Return the readout. An output that never varies gets only its constant."""
    readout = np.zeros((features.shape[1], task.output_count), np.float32)
    first_countdown = task.output_count - len(task.channels)
    groups: dict[bytes, list[int]] = {}  # of the columns that are defined on the same samples
    for column, expected in enumerate(targets.T):
        is_defined = ~np.isnan(expected)
        if column >= first_countdown:
            readout[:, column] = fit_within_band(features, expected, task.band, ridge)
        elif is_defined.any():
            readout[-1, column] = np.median(expected[is_defined])
            if np.ptp(expected[is_defined]):
                groups.setdefault(is_defined.tobytes(), []).append(column)
    for mask, columns in groups.items():
        samples = np.flatnonzero(np.frombuffer(mask, bool))
        equations = NormalEquations(len(readout), len(columns))
        for rows in np.array_split(samples, len(samples) // _SLICE_SAMPLES + 1):
            equations.add(features[rows], targets[rows][:, columns] - readout[-1, columns])
        readout[:, columns] += equations.solve_ridge(ridge)
    return readout


def _compute_nrmse(task: ImitationObjective, outputs: Floats, targets: Floats) -> float | None:
    """Return the mean over the varying outputs, or None. A countdown is clipped to its band."""
    errors, first_countdown = [], task.output_count - len(task.channels)
    for column, (actual, expected) in enumerate(zip(outputs.T, targets.T, strict=True)):
        band, is_defined = task.band if column >= first_countdown else np.inf, ~np.isnan(expected)
        actual, expected = actual[is_defined], expected[is_defined]
        if len(expected) and np.ptp(clipped := expected.clip(-band, band)):
            residuals = actual - actual.clip(*compute_bounds(expected, band))
            errors.append(np.sqrt(np.mean(residuals**2)) / clipped.std())
    return float(np.mean(errors)) if errors else None
