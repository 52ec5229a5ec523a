"""Rendering of a run in progress as terminal lines, with lookup tables to limit its CPU cost."""

from itertools import zip_longest

import numpy as np

from paceloop_protocol.array_types import Floats
from paceloop_tools.visualization.colormap import PALETTE, to_colour_indices
from paceloop_tools.visualization.lead_selection import compute_plot_range, format_lead_label
from paceloop_tools.visualization.terminal.log_monitor import LogMonitor, TickSeries

_RESET, _DIM, _BLUE, _ORANGE, _GREEN, _RED = (
    f"\x1b[{code}m" for code in ("0", "2", "38;5;75", "38;5;209", "38;5;78", "38;5;203")
)
_BARS = np.array(list("▁▂▃▄▅▆▇█×"))
_LABEL_WIDTH = 9
_MAX_TRACE_LENGTH = 300
_MAX_HEIGHT = 26
# The nearest colours in the 6 x 6 x 6 cube of a 256-colour terminal
_CUBE = np.array([0, 95, 135, 175, 215, 255])
_CODES = 16 + abs(PALETTE[:, :, None] - _CUBE).argmin(axis=2) @ (36, 6, 1)


def format_status_line(monitor: LogMonitor) -> str:
    """Return the progress and the missed ticks, and in real time the overruns and round trips."""
    leads, recent = monitor.log.leads, monitor.recent
    planned_s = monitor.log.header["planned_ticks"] / leads.rate_hz
    line = f"{monitor.tick_count / leads.rate_hz:.1f} of {planned_s:g} s, {monitor.missed} missed"
    if monitor.log.clock != "real_time":
        return line
    line += f", {monitor.overruns} overruns"
    if len(answered_ms := recent.round_trip_ms[np.isfinite(recent.round_trip_ms)]):
        line += f", round trip p50 {np.median(answered_ms):.2f} max {answered_ms.max():.2f} ms"
    return line


def render_screen(monitor: LogMonitor, lag_ticks: int, width: int, height: int) -> list[str]:
    """Return at most `height` lines that show the run `lag_ticks` before its latest tick."""
    header, leads = monitor.log.header, monitor.log.leads
    height = min(height, _MAX_HEIGHT) - 2
    tissue_lines: list[str] = []
    tissue_width = 0
    field = monitor.get_nearest_frame((monitor.tick_count - lag_ticks) * leads.tick_ms)
    if monitor.log.capabilities.has_tissue and field is not None and height > 0:
        tissue_lines, tissue_width = _render_tissue(monitor, field, max(width // 3, 1), height)
    length = min(max(width - tissue_width - _LABEL_WIDTH - 2, 1), _MAX_TRACE_LENGTH)
    end = max(len(monitor.recent.sensors) - lag_ticks, 0)
    ticks = TickSeries(*(column[max(end - length, 0) : end] for column in monitor.recent))
    traces = _render_traces(monitor, ticks, height)
    title = f"{header['scenario']} · {header['controller']} · {leads.rate_hz:g} Hz"
    title = _replace_control_characters(title)
    pairs = zip_longest(tissue_lines, traces, fillvalue="")
    body = [left.ljust(tissue_width) + right for left, right in pairs]
    return [title[:width], *body[: max(height, 0)], format_status_line(monitor)[:width]]


def _render_tissue(
    monitor: LogMonitor, field: Floats, width: int, height: int
) -> tuple[list[str], int]:
    """Return the lines and their width. Each character shows two vertically adjacent cells."""
    (rows, cols), leads = field.shape, monitor.log.leads
    zoom = min(width / cols, 2 * height / rows)
    zoom = int(zoom) or zoom
    lines, columns = max(round(rows * zoom / 2), 1), max(int(cols * zoom), 1)
    sampled = field[np.arange(2 * lines) * rows // (2 * lines)]
    sampled = sampled[:, np.arange(columns) * cols // columns]
    codes = _CODES[to_colour_indices(sampled, *monitor.log.capabilities.field_range)].tolist()
    cells = [
        [f"\x1b[38;5;{top};48;5;{bottom}m▀" for top, bottom in zip(*pair, strict=True)]
        for pair in zip(codes[::2], codes[1::2], strict=True)
    ]
    sensors = [leads.sensors.positions[index] for index in monitor.sensors]
    for symbol, positions in (("o", sensors), ("+", leads.injectors.positions)):
        for row, col in positions:
            line, column = row * lines // rows, col * columns // cols
            cells[line][column] = f"\x1b[38;5;51;48;5;{codes[2 * line][column]}m{symbol}"
    return ["".join(line) + f"{_RESET}  " for line in cells], columns + 2


def _render_traces(monitor: LogMonitor, ticks: TickSeries, height: int) -> list[str]:
    leads, trace_count = monitor.log.leads, max((height - 4) // 2, 1)
    lines = []
    for name, group, indices, colour in (
        ("sensors", leads.sensors, monitor.sensors, _BLUE),
        ("currents", leads.injectors, monitor.injectors, _ORANGE),
    ):
        if indices:
            low, high = min(group.low), max(group.high)
            if group.names:  # the declared range of a named lead is far wider than its signal
                low, high = compute_plot_range(getattr(monitor.recent, name))
            unit = _replace_control_characters(group.unit)
            lines.append(f"{_DIM}{name}, {low:.0f} to {high:.0f} {unit}{_RESET}")
            for index, values in zip(indices[:trace_count], getattr(ticks, name).T, strict=False):
                label = format_lead_label(group, index)
                lines.append(_render_trace(label, values, low, high, colour))
    is_real_time = monitor.log.clock == "real_time"
    latency_ms = ticks.round_trip_ms if is_real_time else ticks.compute_us / 1000
    quantity = "round trip" if is_real_time else "compute time"
    title = f"{_DIM}{quantity}, 0 to the budget of {leads.budget_ms:g} ms; × unanswered{_RESET}"
    return [*lines, title, _render_trace("latency", latency_ms, 0, leads.budget_ms, _GREEN)]


def _render_trace(label: str, values: Floats, low: float, high: float, colour: str) -> str:
    steps = np.nan_to_num(((values - low) * (8 / (high - low))).clip(0, 7), nan=8).astype(int)
    bars = "".join(_BARS[steps].tolist()).replace("×", f"{_RED}×{colour}")
    label = _replace_control_characters(label)[:_LABEL_WIDTH]
    return f"{label:>{_LABEL_WIDTH}} {colour}{bars}{_RESET}"


def _replace_control_characters(text: str) -> str:
    """Prevent text from a log from injecting terminal escape sequences."""
    return "".join(character if character.isprintable() else "?" for character in text)
