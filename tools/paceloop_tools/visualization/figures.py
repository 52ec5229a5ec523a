"""A static figure of runs on one sheet: the tissue, its leads, a sensor trace and the pulses."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from paceloop_plant.log.reader import RunLog
from paceloop_tools.visualization.colormap import PALETTE, to_colour_indices

_DURATION_MS = 1500.0


def draw_run_comparison(logs: Mapping[str, RunLog], path: Path) -> None:
    """Save a figure to `path` with a row per run: its last frame and the start of one trace."""
    figure = Figure(figsize=(10, 2.1 * len(logs) + 0.5), layout="constrained")
    grid = figure.subplots(len(logs), 2, width_ratios=[1, 1.7], squeeze=False)
    for (name, log), (sheet, trace) in zip(logs.items(), grid, strict=True):
        _draw_sheet(sheet, log, name)
        _draw_trace(trace, log)
    grid[-1, 1].set_xlabel("ms")
    handles = [handle for axes in grid[-1] for handle in axes.get_legend_handles_labels()[0]]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)
    figure.savefig(path, dpi=100)


def _draw_sheet(axes: Axes, log: RunLog, name: str) -> None:
    """The sheet is transposed, so that a wave runs from left to right."""
    *_, (time_ms, field) = log.frames()
    axes.imshow(PALETTE[to_colour_indices(field.T, *log.capabilities.field_range)])
    styles = {"sensor": ("o", "white"), "injector": ("s", "tab:cyan")}
    groups = (log.leads.sensors, log.leads.injectors)
    for group, (label, (marker, colour)) in zip(groups, styles.items(), strict=True):
        rows, cols = np.transpose(group.positions)
        axes.scatter(rows, cols, 30, colour, marker=marker, edgecolors="black", label=label)
    axes.set(title=f"{name}, at {time_ms / 1000:.1f} s", xticks=[], yticks=[])


def _draw_trace(axes: Axes, log: RunLog) -> None:
    assert log.reference
    row, col = log.leads.sensors.positions[-1]
    samples = [(at_ms, field[row, col]) for at_ms, field in log.frames() if at_ms <= _DURATION_MS]
    time_ms, voltage_mv = np.transpose(samples)
    healthy_mv = log.reference.at(time_ms)[:, row]
    axes.fill_between(time_ms, healthy_mv, -90, color="0.85", lw=0, label="healthy rhythm")
    axes.plot(time_ms, voltage_mv, color="tab:red", lw=1.2, label="the heart")
    pulses_ms = log.read_columns("pulses")["time_ms"]
    axes.vlines(pulses_ms, 32, 40, "tab:cyan", label="pulse")
    axes.set(xlim=(0, _DURATION_MS), ylim=(-90, 42), ylabel="mV", title=f"sensor [{row}, {col}]")
