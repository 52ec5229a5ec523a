"""Runs a grid in lockstep, resuming from the journal of an earlier attempt."""

import json
import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from paceloop_controller.dependencies import is_code
from paceloop_protocol.errors import InputError, PaceloopError, Parameter, RunError
from paceloop_tools.analysis.metrics.verdict import (
    Verdict,
    combine_verdicts,
    create_error_summary,
    format_reasons,
)
from paceloop_tools.experiments.sweep.grid import Grid, GridPoint
from paceloop_tools.experiments.sweep.table import FORMATS, Row, write_table
from paceloop_tools.infrastructure.formatting import flatten_mapping
from paceloop_tools.infrastructure.outputs import check_output_file, stage_output_file
from paceloop_tools.infrastructure.progress import track_progress
from paceloop_tools.infrastructure.worker_pool import open_worker_pool

_MAX_SUBMITTED = 1024  # keeps a large cluster busy, without a copy of the maps for every run
# The first three duplicate labels. The last would make the table depend on the machine.
_EXCLUDED_KEYS = ("scenario", "controller", "seed", "clock", "realtime_factor")
_JOURNAL_PREFIX = b'\n["'
_logger = logging.getLogger(__name__)


class SweepResult(NamedTuple):
    """The table of a sweep."""

    rows: list[Row]  # each has a `verdict`; that of a run without scores also has an `error`
    resumed: int  # the number of rows that came from the journal

    @property
    def verdict(self) -> Verdict:
        """The worst verdict of any row."""
        return combine_verdicts(row["verdict"] for row in self.rows)


class Journal:
    """The finished runs of a sweep, one JSON line each, in a file beside its `table`."""

    def __init__(self, table: Path) -> None:
        self.path = table.with_name(f"{table.name}.journal")

    def read(self) -> dict[str, Row]:
        """Return the scores of the finished runs by key.

        Raise `InputError` if the file is not a journal, since the sweep modifies and removes it.
        """
        check_output_file(self.path, force=True)
        finished = {}
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            if not _JOURNAL_PREFIX.startswith(
                file.read(len(_JOURNAL_PREFIX)).rstrip(b"\0")
            ):  # zeros: a power failure
                reason = f"{self.path} is not a journal; move it, or name another "
                raise InputError(reason, Parameter("out"))
            file.seek(0)
            for line in file:
                with suppress(ValueError, TypeError):  # a truncated line: that run is repeated
                    key, scores = json.loads(line)
                    finished[key] = dict(scores)
        return finished

    def append(self, key: str, scores: Row) -> None:
        """Record `scores` as the result of the grid point `key`."""
        with self.path.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps([key, scores]))  # the newline ends a truncated line


def run_sweep(
    grid: Grid,
    out: Path,
    force: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> SweepResult:
    """Score every point of `grid`, and write the table `out`, which `force` may replace.

    `workers` and `scheduler` are those of `open_worker_pool`. The journal remains until every run
    has a final result, so a second call repeats only the others. Raise `InputError` before any run
    for invalid input, and `RunError` if a controller's code changes meanwhile.
    """
    if out.suffix.lower() not in FORMATS:
        raise InputError(Parameter("out", out), f" should end in {' or '.join(FORMATS)}")
    points, journal = grid.list_points(), Journal(out)
    controller_files = {path for point in points for path in point.controller_files}
    inputs = controller_files.union(*(point.request.scenario.source_files for point in points))
    modification_times = {p: p.stat().st_mtime_ns for p in filter(is_code, controller_files)}
    with stage_output_file(out, force, inputs=inputs) as staged:
        scores = journal.read()
        if resumed := sum(point.key in scores for point in points):
            _logger.info("resuming: %d of %d runs are done", resumed, len(points))
        if pending := list({p.key: p for p in points if p.key not in scores}.values()):
            with (
                open_worker_pool(workers, scheduler) as pool,
                track_progress("sweeping", len(pending)) as advance,
            ):
                for key, result in _iter_results(pool, pending):
                    _check_unchanged(modification_times)
                    scores[key] = result
                    if _is_final(result):
                        journal.append(key, result)
                    advance(1)
        rows = [point.labels | scores[point.key] for point in points]
        write_table(rows, staged)
    if all(map(_is_final, rows)):
        journal.path.unlink(missing_ok=True)
    return SweepResult(rows, resumed)


def _is_final(row: Row) -> bool:
    """Return False for an error or an inconclusive verdict, which a second attempt could change."""
    return "error" not in row and row["verdict"] != Verdict.INCONCLUSIVE


def _check_unchanged(modification_times: dict[Path, int]) -> None:
    for path, modified_ns in modification_times.items():
        if path.stat().st_mtime_ns != modified_ns:
            raise RunError(f"{path} changed during the sweep; run the sweep again")


def _iter_results(pool: Executor, points: Sequence[GridPoint]) -> Iterator[tuple[str, Row]]:
    """Yield the key and the scores of each of `points`, in order of completion."""
    unsubmitted = iter(points)
    running: dict[Future[Row], str] = {}
    while True:
        for point in islice(unsubmitted, _MAX_SUBMITTED - len(running)):
            running[pool.submit(_score_point, point)] = point.key
        if not running:
            return
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            yield running.pop(future), future.result()


def _score_point(point: GridPoint) -> Row:
    from paceloop_tools.execution.job import RunJob, run_job

    try:
        summary: Row = dict(run_job(RunJob(point.request, point.controller)))
    except PaceloopError as error:
        summary = {**create_error_summary(str(error)), "error": str(error)}
    for key in summary.keys() & {"verdict_reasons", "hazards"}:
        summary[key] = format_reasons(summary[key]) or None
    return {k: v for k, v in flatten_mapping(summary).items() if k not in _EXCLUDED_KEYS}
