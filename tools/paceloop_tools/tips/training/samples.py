"""Extract the training samples of a stage from labelled frames."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from paceloop_controller.tips.detections import Tips, round_to_pixels, sample_pixels
from paceloop_controller.tips.local.filter_bank import FeatureExtractor
from paceloop_controller.tips.local.finder import find_candidates
from paceloop_controller.tips.local.preprocess import NormalizedFrame, normalize_frame
from paceloop_controller.tips.local.stage import OUTPUT_COUNT, Stage
from paceloop_protocol.array_types import Floats, Ints
from paceloop_tools.tips.datasets.augmentation import augment_frame, generate_synthetic_wave
from paceloop_tools.tips.datasets.sequence import SequenceSource

_PLATEAU_FRACTION = 0.35  # of the radius, within which presence is 1
_SYNTHETIC_FRACTION = 0.06


class Samples(NamedTuple):
    """Features and targets, with one row per pixel."""

    features: Floats
    targets: Floats  # (samples, OUTPUT_COUNT); zero where no tip is within the radius

    @classmethod
    def from_parts(cls, parts: Iterable["Samples"]) -> "Samples":
        """Return the concatenation of `parts`."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class SamplingConfig:
    """How the pixels of a stage's training set are selected and labelled."""

    extractor: FeatureExtractor
    radius_px: float  # presence falls to 0 this far from a tip
    noise_range: tuple[float, float]  # of uniformly drawn levels; a negative level means no noise
    tip_sample_count: int  # pixels per frame
    uniform_sample_count: int
    screen: Stage | None = None  # its candidates are added as hard examples


def collect_samples(
    sampling: SamplingConfig,
    source: SequenceSource,
    frames: Floats,
    labels: list[Tips],
    rng: np.random.Generator,
) -> Samples:
    """Return samples from augmented copies of `frames` and `labels`, and from synthetic waves."""
    no_rows = np.zeros((0, sampling.extractor.feature_count), np.float32)
    parts = [Samples(no_rows, no_rows[:, :OUTPUT_COUNT])]
    for normalized, tips in _iter_augmented_frames(sampling, source, frames, labels, rng):
        pixels = _select_pixels(sampling, normalized, tips, rng)
        features, orientation = sampling.extractor.extract_features(normalized, pixels)
        targets = np.zeros((len(pixels), OUTPUT_COUNT), np.float32)
        if len(tips):
            nearest = tips[cdist(pixels, tips.positions).argmin(axis=1)]
            offset = (nearest.positions - pixels) @ [1j, 1]
            presence = np.clip(
                (1 - np.abs(offset) / sampling.radius_px) / (1 - _PLATEAU_FRACTION), 0, 1
            )
            chirality = nearest.chirality * orientation.mirror_sign * source.shows_chirality
            targets[:] = np.column_stack([presence, orientation.to_local(offset), chirality])
            targets[presence == 0] = 0
        parts.append(Samples(features, targets))
    return Samples.from_parts(parts)


def _iter_augmented_frames(
    sampling: SamplingConfig,
    source: SequenceSource,
    frames: Floats,
    labels: list[Tips],
    rng: np.random.Generator,
) -> Iterator[tuple[NormalizedFrame, Tips]]:
    labelled = list(zip(frames, labels, strict=True))
    for _ in range(max(round(_SYNTHETIC_FRACTION * len(frames)), 2)):
        wave = generate_synthetic_wave(frames.shape[1:], rng) * 2 * source.noise_unit
        labelled.append((wave, Tips.create_empty()))
    for clean, clean_tips in labelled:
        noise = max(rng.uniform(*sampling.noise_range), 0)
        frame, tips = augment_frame(clean, clean_tips, noise, source.noise_unit, rng)
        if normalized := normalize_frame(frame):
            yield normalized, tips[sample_pixels(normalized.mask.tissue, tips.positions)]


def _select_pixels(
    sampling: SamplingConfig, normalized: NormalizedFrame, tips: Tips, rng: np.random.Generator
) -> Ints:
    tissue, grid = normalized.mask.tissue, normalized.mask.grid
    pixel_groups = [grid[rng.integers(len(grid), size=sampling.uniform_sample_count)]]
    if len(tips):
        count = min(sampling.tip_sample_count, 12 * len(tips))
        centres = tips.positions[np.arange(count) % len(tips)]
        pixel_groups.append(
            round_to_pixels(rng.normal(centres, 0.45 * sampling.radius_px), tissue.shape)
        )
    if sampling.screen:
        pixel_groups.append(find_candidates(sampling.screen, normalized))
    return np.concatenate(pixel_groups)
