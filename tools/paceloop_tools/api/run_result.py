"""A run as arrays and scores, and how the API reports a run that did not pass."""

from __future__ import annotations

import os
import warnings
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from paceloop_tools.api.arguments import AnyPath

if TYPE_CHECKING:
    from paceloop_plant.log.reader import Columns
    from paceloop_protocol.array_types import Floats
    from paceloop_tools.analysis.metrics.registry import Summary
    from paceloop_tools.analysis.tissue_measurement import TissueMeasurement


class VerdictWarning(UserWarning):
    """A run's verdict is failed or inconclusive."""


def warn_unless_passed(verdict: str, message: str) -> None:
    """Issue a `VerdictWarning` at the line that called the decorated API function."""
    from paceloop_tools.analysis.metrics.verdict import Verdict

    if verdict != Verdict.PASSED:
        warnings.warn(f"verdict {verdict}: {message}", VerdictWarning, stacklevel=4)


def attach_result(error: BaseException, result: object) -> BaseException:
    """Return `error`, with what was produced before it as the attribute `partial_result`."""
    vars(error)["partial_result"] = result
    return error


def open_finished_run(directory: Path, error: BaseException | None) -> Run:
    """Return the run in `directory`, or raise `error` with the run's summary attached."""
    result = Run(directory)
    if error:
        raise attach_result(error, result.summary)
    return result


class Run(os.PathLike[str]):
    """The log in the run directory `folder`, complete or truncated. It also serves as a path.

    Each array is read on first use; units are ms, mV and µA/cm². `log` streams the same data, for
    a run that does not fit in memory. Raise `InputError` if there is no readable log.
    """

    def __init__(self, folder: AnyPath) -> None:
        from paceloop_plant.log.reader import RunLog

        self.directory = Path(folder)
        self.log = RunLog(self.directory.absolute())
        self.leads = self.log.leads

    def __fspath__(self) -> str:
        return str(self.log.directory)

    def __repr__(self) -> str:
        return f"Run({str(self.directory)!r})"

    @cached_property
    def summary(self) -> Summary:
        """The scores and the verdict."""
        from paceloop_tools.analysis.metrics.summary import summarise_run

        summary = summarise_run(self.log)
        summary["run"] = str(self.directory)
        return summary

    @property
    def verdict_message(self) -> str:
        """The reasons for the verdict as one line, which is empty if the run passed."""
        from paceloop_tools.analysis.metrics.verdict import format_reasons

        return format_reasons(self.summary["verdict_reasons"])

    @cached_property
    def time_ms(self) -> Floats:
        """The start time of each tick, with shape (ticks,)."""
        return self._read_column("ticks", "tick") * self.leads.tick_ms

    @cached_property
    def sensors(self) -> Floats:
        """The values that the controller read, with shape (ticks, sensors)."""
        return self._read_column("ticks", "sensors")

    @cached_property
    def currents(self) -> Floats:
        """The mean current that reached the plant in each tick, with shape (ticks, injectors)."""
        return self._read_column("ticks", "currents")

    @cached_property
    def reference(self) -> Floats | None:
        """The target rhythm, shaped like `sensors` (an oscillator's has x and y), or None."""
        reference = self.log.reference
        return reference.select_sensors(self.leads).at(self.time_ms) if reference else None

    @cached_property
    def field_time_ms(self) -> Floats:
        """The time of each frame, with shape (frames,)."""
        return self._read_column("frames", "time_ms")

    @cached_property
    def field(self) -> Floats:
        """The value of every cell, with shape (frames, rows, cols)."""
        return self._read_column("frames", "field").reshape(-1, *self.log.shape)

    @cached_property
    def beats(self) -> Columns:
        """The arrays `tick`, `sensor` and `time_ms`, with an entry for each sensed beat."""
        return self.log.read_columns("beats")

    @cached_property
    def pulses(self) -> Columns:
        """The arrays `tick`, `injector`, `amplitude`, `time_ms`, `width_ms` and `fate`."""
        return self.log.read_columns("pulses")

    def measure_tissue(
        self,
        start_ms: float = 0.0,
        end_ms: float | None = None,
        *,
        repolarisation_mv: float = -70.0,
        electrode: tuple[float, float, float] | None = None,
    ) -> TissueMeasurement:
        """Replay the plant, and return its activations and pseudo-ECG from `start_ms` to `end_ms`.

        An action potential ends as it falls through `repolarisation_mv`. `electrode` is the row,
        column and height of the pseudo-ECG's electrode, in cells. Raise `InputError` if the plant
        has no tissue, and `RunError` if the replay differs from the log.
        """
        from paceloop_tools.verification.replay.tissue import measure_tissue

        return measure_tissue(self.log, start_ms, end_ms, repolarisation_mv, electrode)

    def _read_column(self, stream: str, name: str) -> Floats:
        return self.log.read_columns(stream, [name])[name]
