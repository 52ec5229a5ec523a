"""Apply a tip detector to every frame of a movie."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Literal

import numpy as np

from paceloop_controller.tips.classical_detectors import find_jacobian_tips, find_phase_tips
from paceloop_controller.tips.detections import Tips
from paceloop_controller.tips.filters import has_pattern, smooth_frame
from paceloop_controller.tips.loader import load_finder
from paceloop_controller.tips.local.calibration import calibrate_finder
from paceloop_controller.tips.whole_frame import WholeFrameFinder
from paceloop_protocol.array_types import Floats
from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.tips.datasets.sequence import LAG_FRAMES
from paceloop_tools.tips.detection.frame_reader import SIDE_RANGE, Movie
from paceloop_tools.tips.detection.writer import TipSummary

_HEART_LAG_MS = 10.0


@dataclass(frozen=True)
class Detection:
    """A lazy iterator over (time in ms, frame, tips), and the settings chosen for the movie."""

    results: Iterator[tuple[float | None, Floats, Tips]]
    settings: TipSummary
    warnings: list[str] = field(default_factory=list)


def detect_with_model(
    movie: Movie, model: Path, zoom: float | None, inverted: bool | None
) -> Detection:
    """Apply the finder in the file `model`. `zoom` and `inverted` are estimated if None.

    Raises InputError if the model is invalid or does not fit `movie`, or `zoom` is out of range.
    """
    finder = load_finder(model)
    settings = TipSummary(method="reservoir", system=finder.system)
    if isinstance(finder, WholeFrameFinder):
        if movie.shape != finder.shape:
            raise InputError(
                f"{movie.name} has frames of {movie.shape}, and {model} is a whole-frame model, "
                f"which takes only {finder.shape}"
            )
        find = finder.find
        warnings = [f"{model} is a whole-frame model, which is valid only for its training run"]
    else:
        max_zoom = SIDE_RANGE[1] / max(movie.shape)
        if zoom is not None and not 0.05 <= zoom <= max_zoom:
            raise InputError(
                Parameter("zoom", zoom), f" must be 0.05 to {max_zoom:.3g} for {movie.name}"
            )
        calibrated, notes = calibrate_finder(
            finder, movie.sample, zoom, inverted, max_zoom, movie.upstroke_skew
        )
        settings |= {"zoom": calibrated.zoom, "inverted": calibrated.inverted}
        find, warnings = calibrated.find, [f"{movie.name}: {note}" for note in notes]
    results = ((time_ms, frame, find(frame)) for time_ms, frame in movie.frames())
    return Detection(results, settings, warnings)


def detect_with_frame_pairs(
    movie: Movie,
    method: Literal["jacobian", "phase"],
    lag: int | None,
    smooth_px: float,
    level: float | None,
) -> Detection:
    """Apply `method` to frames `lag` apart, after a Gaussian blur of `smooth_px`.

    `level` is the origin of the phase, by default the mean. Raises InputError for a value out of
    range, or if `movie` has too few frames.
    """
    if lag is not None and lag not in range(1, 101):
        raise InputError(Parameter("lag", lag), " must be 1 to 100 frames")
    if not 0 <= smooth_px <= 32:
        raise InputError(Parameter("smooth", smooth_px), " must be 0 to 32 px")
    if not np.isfinite(level or 0):
        raise InputError(Parameter("level", level), " must be finite")
    if lag is None:
        lag = max(round(_HEART_LAG_MS / movie.frame_ms), 1) if movie.frame_ms else LAG_FRAMES
    if movie.frame_count <= lag:
        raise InputError(
            f"{movie.name} has {movie.frame_count} frames, too few for ",
            Parameter("lag", lag),
            "; the reservoir method needs only one",
        )
    values = movie.get_sample_values()
    centre, span = float(values.mean()) if level is None else level, np.ptp(values) or 1.0

    find_pair_tips = find_jacobian_tips if method == "jacobian" else find_phase_tips

    def iter_pair_tips() -> Iterator[Tips]:
        recent: deque[Floats] = deque(maxlen=lag + 1)
        for _, frame in movie.frames():
            levels = (frame.astype(float) - centre) / span
            # Smoothed noise has many phase singularities, so a frame of pure noise is masked.
            recent.append(
                smooth_frame(levels, smooth_px) if has_pattern(levels) else levels * np.nan
            )
            if len(recent) > lag:
                yield find_pair_tips(recent[-1], recent[0])

    # The first `lag` frames have no predecessor, so each uses the pair that starts with it.
    later = iter_pair_tips()
    first = list(islice(later, lag))
    tips = chain(islice(cycle(first), lag), first, later)
    results = ((*timed, each) for timed, each in zip(movie.frames(), tips, strict=True))
    settings = TipSummary(method=method, lag=lag, smooth_px=smooth_px)
    if method == "phase":
        settings["level"] = centre
    return Detection(results, settings)
