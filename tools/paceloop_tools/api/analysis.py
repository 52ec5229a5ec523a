"""Scores, profiles, reports and exports of a run log."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Literal, NotRequired, TypeAlias, TypedDict, get_args, overload

from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.api.arguments import AnyPath, validate_choice
from paceloop_tools.api.run_result import Run

if TYPE_CHECKING:
    from paceloop_tools.analysis.latency.profile import Profile, ProfileComparison
    from paceloop_tools.analysis.metrics.registry import Summary
    from paceloop_tools.devices.c_export.header import CExportResult

Format: TypeAlias = Literal["npz", "csv", "wfdb", "c"]


class ExportResult(TypedDict):
    """The path `out` of an exported run, and for WFDB the `files` of the record."""

    out: str
    files: NotRequired[list[str]]


def score(run: AnyPath) -> Summary:
    """Return the scores and the verdict of the run directory `run`, complete or truncated."""
    return Run(run).summary


@overload
def profile(
    run: AnyPath, other: None = None, *, trace: AnyPath | None = None, force: bool = False
) -> Profile: ...
@overload
def profile(
    run: AnyPath, other: AnyPath, *, trace: AnyPath | None = None, force: bool = False
) -> ProfileComparison: ...
def profile(
    run: AnyPath, other: AnyPath | None = None, *, trace: AnyPath | None = None, force: bool = False
) -> Profile | ProfileComparison:
    """Return the duration in µs of each phase of a tick in `run`, or compare it with `other`.

    `trace` is a file to which `run` is written as a JSON trace for Perfetto.
    """
    from paceloop_plant.log.reader import RunLog
    from paceloop_tools.analysis.latency.perfetto_trace import write_trace
    from paceloop_tools.analysis.latency.profile import compare_profiles, compute_profile
    from paceloop_tools.infrastructure.outputs import stage_output_file

    logs = [RunLog(Path(directory)) for directory in (run, other) if directory]
    profiles = list(map(compute_profile, logs))
    if trace:
        with stage_output_file(Path(trace), force, "trace") as staged:
            write_trace(logs[0], staged)
    return compare_profiles(*profiles) if other else profiles[0]


def report(*runs: AnyPath, out: AnyPath, maps: bool = False, force: bool = False) -> Path:
    """Write the self-contained HTML page `out` and return its path. It compares several `runs`.

    `maps` adds the results of `Run.measure_tissue`, for which each run's plant is replayed.
    """
    from paceloop_tools.infrastructure.outputs import stage_output_file
    from paceloop_tools.visualization.report.page import render_page

    if maps:  # the solver is slow to import
        from paceloop_tools.verification.replay.tissue import measure_final_span
    with stage_output_file(Path(out), force) as staged:
        page = render_page([Path(run) for run in runs], measure_final_span if maps else None)
        staged.write_text(page, "utf-8", "replace")
    return Path(out)


def export(
    source: AnyPath, to: Format, *, out: AnyPath, small: bool = False, force: bool = False
) -> ExportResult | CExportResult:
    """Write the run `source` to `out` in the format `to`.

    For "c", `source` is a model file, and `small` rounds its reservoirs' weights to 8 bits.
    """
    from paceloop_tools.analysis.export.tables import write_csv, write_npz
    from paceloop_tools.analysis.export.wfdb_writer import export_wfdb
    from paceloop_tools.devices.c_export.header import export_c
    from paceloop_tools.infrastructure.outputs import stage_output_file

    validate_choice("to", to, get_args(Format))
    if to == "c":
        return export_c(Path(source), Path(out), force, small)
    if small:
        raise InputError(Parameter("small"), " needs ", Parameter("to", "c"))
    log = Run(source).log
    if to == "wfdb":
        return {"out": str(out), "files": list(map(str, export_wfdb(log, Path(out), force)))}
    with stage_output_file(Path(out), force) as path:
        (write_npz if to == "npz" else write_csv)(log, path)
    return {"out": str(out)}
