"""Assembly of the report. Text from a log is escaped in HTML, and reaches the script as JSON."""

import base64
import hashlib
from collections.abc import Callable, Iterable, Sequence
from html import escape
from itertools import islice
from pathlib import Path
from string import Template
from typing import Any

from paceloop_plant.log.reader import RunLog
from paceloop_protocol.errors import InputError
from paceloop_tools.analysis.metrics.registry import METRICS, Summary, Trait, list_metric_keys
from paceloop_tools.analysis.metrics.summary import summarise_run
from paceloop_tools.analysis.tissue_measurement import TissueMeasurement
from paceloop_tools.infrastructure.formatting import iter_result_lines
from paceloop_tools.visualization.colormap import PALETTE
from paceloop_tools.visualization.report.overview import build_overview
from paceloop_tools.visualization.report.status_badges import iter_status_badges
from paceloop_tools.visualization.report.time_series import (
    build_time_series,
    encode_json,
    select_spans,
)
from paceloop_tools.visualization.report.timing_cycles import MAX_VIOLATIONS, build_timing_cycles

MAX_RUNS = 8
_MAX_EVENTS = 50
_TIMING_LIST_BYTES = 500_000  # for each of the four lists of the timing cycles, over all runs
_CLOCKS = {"real_time": "real time", "lockstep": "lockstep", "none": "unclocked"}


def render_page(
    directories: Sequence[Path], measure_tissue: Callable[[RunLog], TissueMeasurement] | None = None
) -> str:
    """Return the self-contained HTML report of the runs in `directories`.

    With `measure_tissue`, each run gets a section of maps. Raises InputError for a damaged log, or
    unless there are 1 to `MAX_RUNS` runs.
    """
    if not 1 <= len(directories) <= MAX_RUNS:
        raise InputError(f"a report takes 1 to {MAX_RUNS} runs, not {len(directories)}")
    logs = [RunLog(directory) for directory in directories]
    summaries = [summarise_run(log) for log in logs]
    names = _get_run_names(directories)
    ends_ms = [s["ticks"] * log.leads.tick_ms for log, s in zip(logs, summaries, strict=True)]
    spans = select_spans(logs, max(*ends_ms, 1.0))
    runs = [
        {"endMs": end_ms, "clock": log.clock} | build_time_series(log, spans) | build_overview(log)
        for log, end_ms in zip(logs, ends_ms, strict=True)
    ]
    max_bytes = _TIMING_LIST_BYTES // len(logs)
    for run, log, summary in zip(runs, logs, summaries, strict=True):
        run["timing"] = build_timing_cycles(log, spans, summary.get("violations", []), max_bytes)
    data = {"palette": PALETTE.tolist(), "spans": spans, "runs": runs}
    maps = ""
    if measure_tissue:  # matplotlib is slow to import
        from paceloop_tools.visualization.report.tissue_maps import render_maps_section

        maps = "".join(map(render_maps_section, names, map(measure_tissue, logs)))
    script = "".join(map(_read_asset, ("charts.js", "timing.js", "page.js")))
    return Template(_read_asset("page.html")).substitute(
        title=escape(" · ".join(names)),
        style=_read_asset("page.css"),
        runs="".join(map(_render_run_section, names, logs, summaries)),
        maps=maps,
        scores=_render_scores_table(names, summaries),
        events="".join(map(_render_events_table, names, logs)),
        data=encode_json(data),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _read_asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def _get_run_names(directories: Sequence[Path]) -> list[str]:
    """Return the shortest distinct path suffixes, so that a shared page discloses no full path."""
    paths = [directory.resolve() for directory in directories]
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(set(paths)):
        depth += 1
    return ["/".join(path.parts[-depth:]) for path in paths]


def _render_run_section(name: str, log: RunLog, summary: Summary) -> str:
    leads, texts = log.leads, dict(iter_result_lines(summary))
    badges = iter_status_badges(summary)
    details = [
        summary["scenario"],
        f"controller {summary['controller']}" if summary["controller"] else "no controller",
        f"seed {log.seed}",
        f"{summary['ticks'] / leads.rate_hz:g} s at {leads.rate_hz:g} Hz",
        _CLOCKS.get(log.clock, log.clock),
    ]
    return Template(_read_asset("run.html")).substitute(
        name=escape(name),
        description=escape(" · ".join(map(str, details))),
        badges="".join(f'<li class="{style}">{escape(text)}</li>' for style, text in badges),
        violations=_render_violations(summary),
        key_scores="".join(
            f"<div><dt>{METRICS[key].format_label()}</dt><dd>{texts[key]}</dd></div>"
            for key in list_metric_keys(Trait.IN_HEADLINE)
            if key in texts
        ),
    )


def _render_violations(summary: Summary) -> str:
    violations: list[dict[str, Any]] = summary.get("violations", [])
    rows = [
        f'<tr><td><a href="#{v["time_ms"] / 1000:.4f}">{v["time_ms"] / 1000:.3f} s</a></td>'
        f"<td>{escape(v['rule'])}</td><td>{escape(v['message'])}</td></tr>"
        for v in violations[:MAX_VIOLATIONS]
    ]
    if omitted_count := summary.get("violation_count", 0) - len(rows):
        rows.append(f'<tr><td colspan="3">and {omitted_count:,} more</td></tr>')
    return f'<div class="violations"><table>{"".join(rows)}</table></div>' if rows else ""


def _render_scores_table(names: Sequence[str], summaries: Sequence[Summary]) -> str:
    columns = [dict(iter_result_lines(summary)) for summary in summaries]
    shown_elsewhere = ("run", "violations")
    keys = dict.fromkeys(key for column in columns for key in column if key not in shown_elsewhere)
    return _render_table(["", *names], ([key, *(c.get(key, "-") for c in columns)] for key in keys))


def _render_events_table(name: str, log: RunLog) -> str:
    rows = [
        [f"{e['tick'] / log.leads.rate_hz:.2f}", e["kind"], e["detail"], str(e["count"])]
        for e in islice(log.iter_rows("events"), _MAX_EVENTS + 1)
    ]
    if not rows:
        return ""
    title = f"The first {_MAX_EVENTS} events" if len(rows) > _MAX_EVENTS else "Events"
    table = _render_table(["time, s", "kind", "detail", "count"], rows[:_MAX_EVENTS])
    return f'<section class="card"><h2>{title} of {escape(name)}</h2>{table}</section>'


def _render_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    html_rows = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells)
        for tag, cells in [("th", header), *(("td", row) for row in rows)]
    )
    return f"<table><tr>{'</tr><tr>'.join(html_rows)}</tr></table>"
