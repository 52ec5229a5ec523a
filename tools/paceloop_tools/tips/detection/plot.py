"""A figure of a few frames of a movie, with their tips and recent tracks."""

from collections import defaultdict, deque
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from paceloop_controller.tips.detections import Tips
from paceloop_protocol.array_types import Floats
from paceloop_tools.tips.detection.frame_reader import Movie

_PANELS = 4
_TRAIL_FRAMES = 40
_MARKERS = {0: ("o", "chirality unknown"), 1: (">", "clockwise"), -1: ("<", "anticlockwise")}


class TipPlot:
    """Draws up to four evenly spaced frames of `movie` into the image file `path`."""

    def __init__(self, movie: Movie, path: Path) -> None:
        self._path, panel_count = path, min(_PANELS, movie.frame_count)
        self._low, self._high = np.percentile(movie.get_sample_values(), [0.5, 99.5])
        self._figure = Figure(figsize=(3.2 * panel_count, 4), layout="constrained")
        frame_indices = [
            movie.frame_count * (panel + 1) // panel_count - 1 for panel in range(panel_count)
        ]
        self._axes = dict(
            zip(frame_indices, self._figure.subplots(1, panel_count, squeeze=False)[0], strict=True)
        )
        self._trail: deque[tuple[Tips, list[int]]] = deque(maxlen=_TRAIL_FRAMES)

    def add_frame(
        self, index: int, time_ms: float | None, frame: Floats, tips: Tips, tracks: list[int]
    ) -> None:
        """Record the `tips` and `tracks` of frame `index`, and draw `frame` if it has a panel."""
        self._trail.append((tips, tracks))
        if (axes := self._axes.get(index)) is None:
            return
        axes.imshow(frame, cmap="cividis", interpolation="nearest", vmin=self._low, vmax=self._high)
        axes.set_title(f"frame {index}" + ("" if time_ms is None else f", {time_ms:g} ms"))
        paths = defaultdict(list)
        for earlier_tips, numbers in self._trail:
            for number, position in zip(numbers, earlier_tips.positions, strict=True):
                paths[number].append(position)
        for number in tracks:
            axes.plot(*np.transpose(paths[number])[::-1], color="white", linewidth=0.8)
        for chirality, (marker, label) in _MARKERS.items():
            rows, cols = tips.positions[tips.chirality == chirality].T
            axes.scatter(
                cols, rows, 45, "red", marker=marker, edgecolors="w", zorder=3, label=label
            )

    def save(self) -> None:
        """Add the legend, and write the file."""
        handles, labels = self._figure.axes[0].get_legend_handles_labels()
        columns = min(len(self._axes), len(labels))
        self._figure.legend(
            handles, labels, loc="outside lower center", ncols=columns, frameon=False
        )
        self._figure.savefig(self._path, dpi=90)
