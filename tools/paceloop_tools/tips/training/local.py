"""Train the local finder on generated sequences."""

import tempfile
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paceloop_controller.tips.detections import Tips
from paceloop_controller.tips.local import filter_bank
from paceloop_controller.tips.local.finder import LocalFinder
from paceloop_controller.tips.local.frame_statistics import (
    FrameStatistics,
    compute_frame_statistics,
)
from paceloop_controller.tips.local.stage import Stage
from paceloop_protocol.errors import InputError
from paceloop_tools.infrastructure.worker_pool import map_jobs
from paceloop_tools.tips.datasets.sequence import (
    TIPLESS_SCENES,
    RandomStream,
    Scene,
    SequenceSource,
    create_rng,
)
from paceloop_tools.tips.training.samples import Samples, SamplingConfig, collect_samples
from paceloop_tools.tips.training.stage_fit import fit_stage

# The extractor, the radius in px, the range of noise levels, and the two counts of samples.
_SCREEN = SamplingConfig(filter_bank.SCREENING_EXTRACTOR, 6.0, (-0.15, 0.36), 24, 100)
_LOCATORS = (
    SamplingConfig(filter_bank.CLEAN_EXTRACTOR, 4.5, (-0.025, 0.01), 48, 4),
    SamplingConfig(filter_bank.NOISY_EXTRACTOR, 4.5, (-0.01, 0.36), 48, 4),
)
_WITH_TIPS: tuple[Scene, ...] = ("spirals", "spirals", "disturbed") * 2
_SCENES: list[Scene] = [scene for tipless in TIPLESS_SCENES for scene in (tipless, *_WITH_TIPS)]
_TIPS_PER_FRAME = 3  # a run with fewer is sampled again, with new augmentations
_MAX_AUGMENTATIONS = 3


@dataclass(frozen=True)
class Hyperparameters:
    """The number of training frames and steps, and the layer widths of the locators and screen."""

    frames: int = 5600
    steps: int = 5000  # of gradient descent
    units: tuple[int, ...] = (96, 64, 64)
    screen_units: tuple[int, ...] = (64, 48)

    @classmethod
    def from_options(cls, quick: bool = False, tuned: bool = True) -> "Hyperparameters":
        """Return the defaults, reduced if `quick`. Unless `tuned`, use one wide random layer."""
        config = cls(frames=400, steps=300) if quick else cls()
        return config if tuned else replace(config, steps=0, units=(1024,), screen_units=(256,))


class _StoredSequence(NamedTuple):
    """A training run whose frames are stored in the file `path`."""

    path: Path
    labels: list[Tips]
    frame_statistics: FrameStatistics | None


def train_local_finder(
    source: SequenceSource, config: Hyperparameters, seed: int, pool: Executor
) -> LocalFinder:
    """Return a finder trained on runs of `source`. Raises InputError if none has a spiral.

    The result depends on `config` and `seed`, and not on the number of workers in `pool`.
    """
    run_count = max(config.frames // source.run_frames, 4)
    with tempfile.TemporaryDirectory(prefix="paceloop-tips-") as directory:
        store_sequence = partial(_store_sequence, source, seed, Path(directory))
        sequences = map_jobs(pool, store_sequence, range(run_count), f"simulating {source.name}")
        statistics = [stored.frame_statistics for stored in sequences if stored.frame_statistics]
        if not statistics:
            raise InputError(
                f"{source.name}: no spiral in {run_count} runs, so there is nothing to learn; "
                "name a system, or a scenario such as `spiral`"
            )
        train_stage = partial(_train_stage, source, seed, sequences)
        fit_screen = partial(train_stage, 3, config.screen_units, config.steps // 2)
        [screen] = map_jobs(pool, fit_screen, [_SCREEN], "fitting the screen")
        fit_locator = partial(train_stage, 1, config.units, config.steps)
        samplings = [replace(sampling, screen=screen) for sampling in _LOCATORS]
        for_clean, for_noisy = map_jobs(pool, fit_locator, samplings, "fitting the locators")
    median = FrameStatistics(*np.median(statistics, axis=0).tolist())
    return LocalFinder(screen, for_clean, for_noisy, source.name, median)


def _store_sequence(
    source: SequenceSource, seed: int, directory: Path, index: int
) -> _StoredSequence:
    rng, path = create_rng(seed, RandomStream.TRAINING, index), directory / f"{index}.npy"
    scene = _SCENES[index % len(_SCENES)]
    stride = 2 if scene in TIPLESS_SCENES else 5
    sequence = source.generate_sequence(scene, rng, source.run_frames, stride)
    np.save(path, sequence.frames)
    has_tips = np.array([len(tips) > 0 for tips in sequence.labels])
    statistics = compute_frame_statistics(sequence.frames[has_tips][::15])
    return _StoredSequence(path, sequence.labels, statistics)


def _train_stage(
    source: SequenceSource,
    seed: int,
    sequences: list[_StoredSequence],
    stride: int,
    units: tuple[int, ...],
    steps: int,
    sampling: SamplingConfig,
) -> Stage:
    rng, parts = create_rng(seed, RandomStream.FITTING), []
    for stored in sequences:
        frames, tip_count = np.load(stored.path), sum(map(len, stored.labels))
        pass_count = -(-_TIPS_PER_FRAME * len(frames) // tip_count) if tip_count else 1
        for pass_index in range(min(pass_count, _MAX_AUGMENTATIONS)):
            rows = slice(pass_index % stride, None, stride)
            parts.append(collect_samples(sampling, source, frames[rows], stored.labels[rows], rng))
    return fit_stage(sampling.extractor, Samples.from_parts(parts), units, steps, rng)
