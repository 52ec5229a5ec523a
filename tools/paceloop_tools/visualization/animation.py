"""A GIF of the start of several runs on one sheet, side by side."""

from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from paceloop_plant.log.reader import RunLog
from paceloop_protocol.array_types import Floats
from paceloop_tools.visualization.colormap import NO_VALUE, PALETTE, to_colour_indices

_DURATION_MS = 2000.0
_FRAME_DURATION_MS = 60
_CELL_PX, _CAPTION_PX, _GAP_PX, _MARKER_PX = 3, 16, 4, 8
_MARKER_MS = 30.0  # a pulse stays marked this long, so that it shows in several frames
_TEXT_COLOUR_INDEX = 0  # the darkest colour of the palette


def write_animation(logs: Mapping[str, RunLog], path: Path) -> None:
    """Write a GIF to `path`, with one panel per entry of `logs`, captioned with its key.

    The runs must have one sheet and equal frame times.
    """
    first = next(iter(logs.values()))
    pulses = {name: log.read_columns("pulses") for name, log in logs.items()}
    frame_sets = zip(*(log.frames() for log in logs.values()), strict=False)
    images = []
    for frames in takewhile(lambda frames: frames[0][0] <= _DURATION_MS, frame_sets):
        time_ms, panels = frames[0][0], []
        for (name, run_pulses), (_, field) in zip(pulses.items(), frames, strict=True):
            elapsed_ms = time_ms - run_pulses["time_ms"]
            injectors = run_pulses["injector"][(elapsed_ms >= 0) & (elapsed_ms <= _MARKER_MS)]
            caption = f"{name}, {time_ms:.0f} ms"
            panels.append(_render_panel(first, field, caption, injectors.tolist()))
        images.append(Image.fromarray(np.hstack(panels)))
        images[-1].putpalette(PALETTE.tobytes())
    images[0].save(
        path, save_all=True, append_images=images[1:], duration=_FRAME_DURATION_MS, loop=0
    )


def _render_panel(
    log: RunLog, field: Floats, caption: str, injectors: list[int]
) -> NDArray[np.uint8]:
    # Quantising to 16 colours reduces the file size.
    cells = to_colour_indices(field.T, *log.capabilities.field_range) // 16 * 16
    pixels = cells.repeat(_CELL_PX, 0).repeat(_CELL_PX, 1)
    padding = (_CAPTION_PX, 0), (0, _GAP_PX)
    panel = Image.fromarray(np.pad(pixels, padding, constant_values=NO_VALUE))
    draw = ImageDraw.Draw(panel)
    draw.fontmode = "1"  # no antialiasing: intermediate palette indices are unrelated colours
    draw.text((3, 2), caption, _TEXT_COLOUR_INDEX)
    for injector in injectors:
        row, col = log.leads.injectors.positions[injector]
        centre = (row + 0.5) * _CELL_PX, (col + 0.5) * _CELL_PX + _CAPTION_PX
        draw.circle(centre, _MARKER_PX, outline=NO_VALUE, width=2)
    return np.asarray(panel)
