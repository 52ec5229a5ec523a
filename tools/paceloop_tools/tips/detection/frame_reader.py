"""Stream the frames of a run log, a movie file or an array."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from paceloop_protocol.array_types import Floats
from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.tips.detection.array_files import StoredArray, open_array, translate_errors
from paceloop_tools.tips.detection.camera import Correction, estimate_correction
from paceloop_tools.tips.detection.time_axis import infer_time_axes

SIDE_RANGE = (8, 2048)
_SAMPLE_FRAMES = 10
_MIN_CONTRAST_FRACTION = 0.4  # of the movie's highest contrast
_CHUNK_BYTES = 2**22
# The block from which the time axis is inferred. Square frames need less evidence.
_CROP_SHAPE, _SQUARE_CROP_SHAPE = (128, 128, 128), (24, 64, 64)

TimeAxis = Literal["first", "last"]
Frames = Iterator[tuple[float | None, Floats]]  # the time in ms if known, and the frame


@dataclass(frozen=True)
class Movie:
    """A validated movie. Each call of `frames` starts a new pass over it."""

    name: str  # for messages
    frames: Callable[[], Frames]
    frame_count: int
    frame_ms: float | None
    sample: list[Floats]  # spread evenly over the frames that show waves
    upstroke_skew: float  # positive if the values rise faster than they fall; 0 if unknown
    warnings: list[str]

    @property
    def shape(self) -> tuple[int, ...]:
        """The rows and columns of a frame."""
        return self.sample[0].shape

    def get_sample_values(self) -> Floats:
        """Return the finite pixel values of all frames in `sample`."""
        return np.concatenate([frame[~np.isnan(frame)] for frame in self.sample], dtype=float)


def open_movie(
    source: Path | NDArray[Any],
    dataset: str | None = None,
    time_axis: TimeAxis | None = None,
    raw: bool = False,
) -> Movie:
    """Open `source`: a run directory, a movie file or an array. It is validated in a full pass.

    `dataset` selects one of a file's arrays, and `time_axis` is inferred if None. Camera artefacts
    are corrected unless `raw` is set or `source` is a run. Raises InputError if the movie is
    invalid or its layout is ambiguous.
    """
    correction, notes = Correction(), list[str]()
    path = source if isinstance(source, Path) else Path("frames")
    if time_axis not in (None, "first", "last"):
        raise InputError(Parameter("time_axis", time_axis), " must be first or last")
    if isinstance(source, Path) and path.is_dir():
        if dataset or time_axis:
            raise InputError(
                Parameter("dataset" if dataset else "time_axis"),
                f" does not apply to the run {path}",
            )
        frames = partial(_iter_run_frames, path)
        correction.upstroke_skew = np.inf  # a run holds voltages, which excitation raises
    else:
        array = (
            open_array(path, dataset)
            if isinstance(source, Path)
            else StoredArray.from_array(source)
        )
        read_frames, count, notes = _create_frame_reader(path, array, time_axis)
        correction = correction if raw else estimate_correction(str(path), read_frames, count)
        notes += [f"{note}; the raw option prevents that" for note in correction.notes]
        frames = partial(_iter_corrected_frames, read_frames, correction)
    contrasts = np.fromiter((_compute_contrast(frame) for _, frame in frames()), float)
    if not (contrasts >= 0).any():
        raise InputError(f"{path} holds no {'finite values' if len(contrasts) else 'frames'}")
    # Sample only frames with waves. The third-highest contrast is robust to two outliers.
    high_contrast = np.sort(contrasts[contrasts >= 0])[-3:][0]
    wave_indices = np.flatnonzero(contrasts >= _MIN_CONTRAST_FRACTION * high_contrast)
    sample_indices = set(
        wave_indices[np.linspace(0, len(wave_indices) - 1, _SAMPLE_FRAMES).astype(int)].tolist()
    )
    sample = [frame for index, (_, frame) in enumerate(frames()) if index in sample_indices]
    times_ms = [time_ms for time_ms, _ in islice(frames(), 2) if time_ms is not None]
    frame_ms = times_ms[1] - times_ms[0] if len(times_ms) == 2 else None
    warnings = [f"{path}: {note}" for note in notes]
    return Movie(
        str(path), frames, len(contrasts), frame_ms, sample, correction.upstroke_skew, warnings
    )


def _compute_contrast(frame: Floats) -> float:
    """Return the standard deviation over the tissue, or NaN if there is no tissue."""
    values = frame[~np.isnan(frame)]
    return float(values.std(dtype=float)) if len(values) else np.nan


def _iter_run_frames(path: Path) -> Frames:
    from paceloop_plant.log.reader import RunLog

    log = RunLog(path)
    _check_frame_size(path, log.shape)
    for time_ms, field in log.frames():
        yield time_ms, _as_frame(field)


def _iter_corrected_frames(
    read_frames: Callable[[], Iterator[Floats]], correction: Correction
) -> Frames:
    return ((None, correction.apply_to_frame(*item)) for item in enumerate(read_frames()))


def _create_frame_reader(
    path: Path, array: StoredArray, time_axis: TimeAxis | None
) -> tuple[Callable[[], Iterator[Floats]], int, list[str]]:
    """Return a function that iterates over the frames, their count, and notes for the user."""
    if array.dtype.kind not in "fiub":
        raise InputError(f"{path} holds {array.dtype}, and should hold real numbers")
    axes = [axis for axis, size in enumerate(array.shape) if size != 1 or len(array.shape) == 3]
    if len(axes) != 3:
        hint = "; save a single frame as frame[None]" if len(axes) == 2 else ""
        raise InputError(f"{path} has the shape {array.shape}, not (frames, rows, cols){hint}")
    shape = tuple(array.shape[axis] for axis in axes)

    def read(*slices: slice) -> NDArray[Any]:
        by_axis = dict(zip(axes, slices, strict=True))
        with translate_errors(path):
            return array.read(tuple(by_axis.get(axis, 0) for axis in range(len(array.shape))))

    notes = []
    if not time_axis and not array.is_time_first:
        time_axis = _detect_time_axis(path, shape, read)
        if time_axis == "last" or (not time_axis and shape[1] != shape[2]):
            conclusion = "is its last axis" if time_axis else "was assumed to be its first axis"
            notes.append(f"time {conclusion}; the time axis option overrides that")
    count, rows, cols = (shape[2], *shape[:2]) if time_axis == "last" else shape
    _check_frame_size(path, (rows, cols))
    if not count:
        raise InputError(f"{path} holds no frames")
    step, full = max(_CHUNK_BYTES // (array.dtype.itemsize * rows * cols), 1), slice(None)

    def read_frames() -> Iterator[Floats]:
        for start in range(0, count, step):
            chunk = slice(start, start + step)
            if time_axis == "last":
                yield from map(_as_frame, np.moveaxis(read(full, full, chunk), 2, 0))
            else:
                yield from map(_as_frame, read(chunk, full, full))

    return read_frames, count, notes


def _detect_time_axis(
    path: Path, shape: tuple[int, ...], read: Callable[..., NDArray[Any]]
) -> TimeAxis | None:
    """Return None if the array gives no evidence."""
    if min(shape) < SIDE_RANGE[0]:
        return "last" if path.suffix.lower() == ".mat" and shape[0] >= SIDE_RANGE[0] else "first"
    if max(shape) > SIDE_RANGE[1]:
        return "last" if shape[2] > SIDE_RANGE[1] >= shape[0] else "first"
    crop = _SQUARE_CROP_SHAPE if shape[0] != shape[1] == shape[2] else _CROP_SHAPE
    bounds = np.clip([np.subtract(shape, crop) // 2, np.add(shape, crop) // 2], 0, shape)
    block = _as_frame(read(*map(slice, *bounds.tolist())))
    axes = infer_time_axes(block, shape)
    if len(axes) == 2 or (not axes and path.suffix.lower() == ".mat"):
        detail = f"has the shape {shape}, and time could be its first or its last axis"
        raise InputError(f"{path} {detail}; set ", Parameter("time_axis"), " to first or last")
    return "last" if axes == {2} else "first" if axes else None


def _check_frame_size(path: Path, shape: tuple[int, ...]) -> None:
    min_side, max_side = SIDE_RANGE
    if not min_side <= min(shape) <= max(shape) <= max_side:
        raise InputError(
            f"{path} has frames of {shape[0]} x {shape[1]}; "
            f"rows and cols should each be {min_side} to {max_side}"
        )


def _as_frame(values: NDArray[Any]) -> Floats:
    """Return a lossless floating-point copy of `values`, with infinities replaced by NaN."""
    needs_float64 = not np.can_cast(values.dtype, np.float32)
    frame: Floats = np.array(values, np.float64 if needs_float64 else np.float32, order="C")
    frame[np.isinf(frame)] = np.nan
    return frame
