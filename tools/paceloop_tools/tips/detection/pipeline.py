"""Find and track the tips of a whole movie, and write the output files."""

import warnings
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from paceloop_controller.tips.tracker import Tracker
from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.infrastructure.outputs import stage_output_file
from paceloop_tools.infrastructure.progress import track_progress
from paceloop_tools.tips.detection.detectors import detect_with_frame_pairs, detect_with_model
from paceloop_tools.tips.detection.frame_reader import TimeAxis, open_movie
from paceloop_tools.tips.detection.writer import TipListing


def find_tips(
    frames: str | PathLike[str] | NDArray[Any],
    *,
    model: str | PathLike[str] | None = None,
    method: Literal["reservoir", "jacobian", "phase"] = "reservoir",
    out: str | PathLike[str] | None = None,
    draw: str | PathLike[str] | None = None,
    dataset: str | None = None,
    time_axis: TimeAxis | None = None,
    raw: bool = False,
    zoom: float | None = None,
    inverted: bool | None = None,
    lag: int | None = None,
    smooth: float = 1.0,
    level: float | None = None,
    max_jump: float = 8.0,
    force: bool = False,
) -> TipListing:
    """Find the tips in each of `frames`, and link them into tracks of steps up to `max_jump` px.

    `frames` is a run, a movie file or an array of shape (frames, rows, cols). `dataset` selects an
    array of the file, and `time_axis` its frame axis; `raw` skips the camera corrections. The
    reservoir `method` applies `model` to frames resampled by `zoom`; `inverted` means that
    excitation lowers the values. The others compare frames `lag` apart, blurred by `smooth` px,
    about the value `level`. `out` (.json or .csv) and `draw` (an image) are replaced only with
    `force`. Raises InputError for an invalid movie, model, output or value.
    """
    if method not in ("reservoir", "jacobian", "phase"):
        raise InputError(Parameter("method", method), " must be reservoir, jacobian or phase")
    if (method == "reservoir") != bool(model):
        detail = " does not use " if model else ", unlike jacobian and phase, needs a trained "
        raise InputError(Parameter("method", method), detail, Parameter("model"))
    if not 0 <= max_jump <= 1e4:
        raise InputError(Parameter("max_jump", max_jump), " must be 0 to 10000 px")
    frames = Path(frames) if isinstance(frames, str | PathLike) else frames
    model, out, draw = (Path(path) if path else None for path in (model, out, draw))
    inputs = [path for path in (frames, model) if isinstance(path, Path)]
    with ExitStack() as stack:

        def stage_output(name: str, path: Path, *suffixes: str) -> Path:
            if path.suffix.lower() not in suffixes:
                raise InputError(Parameter(name, path), f" must end in {' or '.join(suffixes)}")
            return stack.enter_context(stage_output_file(path, force, name, inputs=inputs))

        out = out and stage_output("out", out, ".json", ".csv")
        draw = draw and stage_output("draw", draw, ".png", ".svg", ".pdf")
        movie, plot = open_movie(frames, dataset, time_axis, raw), None
        if method == "reservoir":
            assert model
            detection = detect_with_model(movie, model, zoom, inverted)
        else:
            detection = detect_with_frame_pairs(movie, method, lag, smooth, level)
        if draw:
            from paceloop_tools.tips.detection.plot import TipPlot

            plot = TipPlot(movie, draw)
        for message in (messages := movie.warnings + detection.warnings):
            warnings.warn(message, stacklevel=2)
        listing, tracker = TipListing(detection.settings), Tracker(max_jump)
        with track_progress("finding tips", movie.frame_count) as advance:
            for index, (time_ms, frame, tips) in enumerate(detection.results):
                tracks = tracker.link_tips(tips)
                listing.add_frame(time_ms, tips, tracks)
                if plot:
                    plot.add_frame(index, time_ms, frame, tips, tracks)
                advance(1)
        listing.summary |= {
            "frames": movie.frame_count,
            "shape": movie.shape,
            "tips_per_frame": listing.tip_count / movie.frame_count,
            "track_count": tracker.track_count,
            "warnings": messages,
        }
        if plot:
            plot.save()
        if out:
            with out.open("w", encoding="utf-8") as file:
                (listing.write_csv if out.suffix.lower() == ".csv" else listing.write_json)(file)
    return listing
