"""The report's section of activation, APD and velocity maps, restitution and the pseudo-ECG."""

import base64
import io
from html import escape

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from paceloop_protocol.array_types import Floats
from paceloop_tools.analysis.tissue_measurement import Maps, TissueMeasurement

_MAX_POINTS = 3000  # of the restitution of all cells
_MAX_ASPECT = 8  # a longer sheet is stretched
_COLOUR = "#c8501e"


def render_maps_section(name: str, measurement: TissueMeasurement) -> str:
    """Return the HTML section of the run `name`, with its figure embedded."""
    maps, times_ms = measurement.compute_maps(), measurement.ecg_time_ms
    details = [
        f"Measured from {times_ms[0] / 1000:.2f} to {times_ms[-1] / 1000:.2f} s",
        "the maps show the last wave",
        f"{np.isfinite(maps.activation_ms).sum():,} of {maps.activation_ms.size:,} cells activated",
        _format_median("APD", maps.apd_ms, "ms"),
        _format_median("conduction velocity", maps.velocity, measurement.velocity_unit),
    ]
    image = base64.b64encode(_draw_figure(measurement, maps)).decode()
    return (
        f'<section class="card"><h2>Maps of {escape(name)}</h2>'
        f'<p class="note">{" · ".join(details)}</p><img src="data:image/png;base64,{image}" '
        'alt="Activation, APD and velocity maps, the restitution curve and the pseudo-ECG">'
        "</section>"
    )


def _format_median(label: str, values: Floats, unit: str) -> str:
    if np.isnan(values).all():
        return f"no {label}"
    return f"median {label} {np.nanmedian(values):.1f} {unit}"


def _draw_figure(measurement: TissueMeasurement, maps: Maps) -> bytes:
    figure = Figure(figsize=(12, 6.4), layout="constrained")
    grid = figure.add_gridspec(2, 1, height_ratios=[1.2, 1])
    upper, lower = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    titles = (
        "Activation time, ms",
        f"APD to {measurement.repolarisation_mv:g} mV, ms",
        f"Velocity, {measurement.velocity_unit}",
    )
    for axes, title, values in zip(upper.subplots(1, 3), titles, maps, strict=True):
        axes.set(title=title, xlabel="column", ylabel="row", facecolor="0.9")
        _draw_map(axes, values, clips_outliers=values is maps.velocity)
    restitution, ecg = lower.subplots(1, 2, width_ratios=[1, 2.2])
    _draw_restitution(restitution, measurement)
    ecg.plot(measurement.ecg_time_ms, measurement.ecg, color=_COLOUR, lw=1)
    title = "Pseudo-ECG at row {:g}, column {:g}, height {:g}".format(*measurement.electrode)
    ecg.set(title=title, xlabel="ms", ylabel="mV·cm/ms")
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=100, metadata={"Software": None})
    return buffer.getvalue()


def _draw_map(axes: Axes, values: Floats, clips_outliers: bool) -> None:
    if np.isnan(values).all():
        _draw_placeholder(axes, "no wave")
        return
    # A velocity is unbounded where waves start or collide.
    limits = (0, 2 * np.nanmedian(values)) if clips_outliers else (None, None)
    is_narrow = max(values.shape) > _MAX_ASPECT * min(values.shape)
    aspect = "auto" if is_narrow else 1.0
    image = axes.imshow(values, clim=limits, aspect=aspect, interpolation="nearest")  # type: ignore[arg-type]
    axes.locator_params(integer=True, nbins="auto", min_n_ticks=1)
    axes.figure.colorbar(image, extend="max" if clips_outliers else "neither")


def _draw_restitution(axes: Axes, measurement: TissueMeasurement) -> None:
    axes.set(title="APD restitution", xlabel="diastolic interval, ms", ylabel="APD, ms")
    intervals_ms, apds_ms, _ = measurement.compute_restitution()
    if not len(apds_ms):
        _draw_placeholder(axes, "no cell has two complete beats")
        return
    stride = len(apds_ms) // _MAX_POINTS + 1
    axes.plot(intervals_ms[::stride], apds_ms[::stride], ".", ms=3, color="0.75", label="all cells")
    row, col = (size // 2 for size in measurement.shape)
    curve = measurement.compute_restitution((row, col))
    axes.plot(*curve[:2], "o", ms=4, color=_COLOUR, label=f"cell [{row}, {col}]")
    axes.legend(frameon=False)


def _draw_placeholder(axes: Axes, text: str) -> None:
    axes.text(0.5, 0.5, text, ha="center", va="center")
    axes.set(xticks=[], yticks=[])
