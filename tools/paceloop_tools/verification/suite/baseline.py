"""The comparison of a suite's runs with the logs of an earlier execution."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from paceloop_plant.log.reader import RunLog, is_run_directory
from paceloop_protocol.errors import InputError, Parameter
from paceloop_protocol.session.session import TickResult
from paceloop_tools.analysis.metrics.registry import Cause, Reason
from paceloop_tools.analysis.metrics.verdict import create_reason
from paceloop_tools.execution.job import RunJob
from paceloop_tools.infrastructure.output_files import SUITE_INDEX, read_suite_index
from paceloop_tools.verification.replay.controller import replay_controller
from paceloop_tools.verification.replay.differences import (
    compare_answers,
    compare_arrays,
    compare_readings,
)
from paceloop_tools.verification.replay.log_messages import (
    Difference,
    get_logged_answer,
    iter_logged_ticks,
)


def list_baseline_runs(baseline: Path, out: Path | None) -> list[str]:
    """Return the names of the runs in `baseline`.

    Raise `InputError` unless it holds a suite's logs, and is separate from the output `out`.
    """
    if not (names := read_suite_index(baseline)):
        detail = f"has no {SUITE_INDEX}" if baseline.exists() else "does not exist"
        hint = "; it must be the ", Parameter("out"), " of an earlier test"
        raise InputError(Parameter("baseline", baseline), f" {detail}", *hint)
    if out:
        old, new = baseline.resolve(), out.resolve()
        if old.is_relative_to(new) or new.is_relative_to(old):
            paths = Parameter("out", out), " overlaps ", Parameter("baseline", baseline)
            raise InputError(*paths, "; name a separate directory")
    return names


def compare_with_baseline(job: RunJob, baseline: Path) -> tuple[Difference | None, list[Reason]]:
    """Return the first difference of the finished `job` from the run `baseline`, and the reasons.

    A run that depends on wall time does not repeat, so its controller is replayed on the baseline's
    readings instead. Raise `InputError` for a damaged log, and `RunError` if that replay fails.
    """
    if not is_run_directory(baseline):
        return None, [create_reason(Cause.BASELINE, f"the baseline has no run {baseline.name}")]
    old, new = RunLog(baseline), RunLog(job.request.out or "")
    if first := next(_compare_setups(old, new), None):
        pass
    elif not job.is_timed:
        candidates = next(_compare_ticks(old, new), None), next(_compare_frames(old, new), None)
        first = min(filter(None, candidates), key=lambda one: one["tick"], default=None)
    elif any(len(list(log.iter_rows("controllers"))) > 1 for log in (old, new)):
        message = "not compared with the baseline: it depends on wall time and changes controllers"
        return None, [create_reason(Cause.INCOMPLETE, message)]
    else:
        first = replay_controller(old, job.controller)["first_difference"]
    if not first:
        return None, []
    message = "first differs from the baseline at tick {tick}: {what} is {replayed}, not {logged}"
    return first, [create_reason(Cause.BASELINE, message.format_map(first))]


def _compare_setups(old: RunLog, new: RunLog) -> Iterator[Difference]:
    """Yield the differences that rule out a comparison tick by tick."""
    if mismatch := new.leads.find_mismatch(old.leads):
        yield Difference(tick=0, what="leads", logged="the same", replayed=f"changed ({mismatch})")
    for key in ("shape", "clock"):
        if old.header[key] != new.header[key]:
            yield Difference(tick=0, what=key, logged=old.header[key], replayed=new.header[key])


def _compare_ticks(old: RunLog, new: RunLog) -> Iterator[Difference]:
    for tick, (a, b) in enumerate(zip_longest(iter_logged_ticks(old), iter_logged_ticks(new))):
        if not (a and b):
            states = ("running" if entry else "ended" for entry in (a, b))
            yield Difference(tick=tick, what="the run", logged=next(states), replayed=next(states))
            return
        (old_reading, old_row), (new_reading, new_row) = a, b
        yield from compare_readings(old_reading, new_reading)
        logged = TickResult(old_row["status"], get_logged_answer(old, old_row))
        replayed = TickResult(new_row["status"], get_logged_answer(new, new_row))
        for size, name, old_value, new_value in compare_answers(logged, replayed, old.leads):
            if size:
                yield Difference(tick=tick, what=name, logged=old_value, replayed=new_value)
        if (old_ms := old_row["delay_ms"]) != (new_ms := new_row["delay_ms"]):
            yield Difference(tick=tick, what="delay_ms", logged=old_ms, replayed=new_ms)
        yield from compare_arrays(tick, "currents", old_row["currents"], new_row["currents"])


def _compare_frames(old: RunLog, new: RunLog) -> Iterator[Difference]:
    """Yield the differences of the field, which show a change that has not reached a sensor."""
    for (old_ms, old_field), (new_ms, new_field) in zip(old.frames(), new.frames(), strict=False):
        if old_ms != new_ms:  # the interval between frames depends on the length of the run
            return
        yield from compare_arrays(
            int(old_ms / old.leads.tick_ms + 1e-6), "field", old_field, new_field
        )
