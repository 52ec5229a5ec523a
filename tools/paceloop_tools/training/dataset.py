"""Run logs as training data: discovery, compatibility checks, deduplication and splitting."""

import hashlib
import shlex
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from paceloop_controller.network.input_encoder import NEVER_MS, InputEncoder
from paceloop_plant.log import schema
from paceloop_plant.log.reader import RunLog, is_run_directory
from paceloop_protocol.array_types import Floats
from paceloop_protocol.errors import InputError, Parameter
from paceloop_protocol.leads import Leads
from paceloop_protocol.reference import Reference

EXCITATION_NAME = "excitation"  # the controller of a log of random currents
TEACHER_NAME = "teacher"  # the shadow whose answers are imitated in place of the applied ones
IMITATION_VALIDATION_FRACTION = 0.2
_VALIDATION_FRACTION = 0.1
_HEAD_TICKS = 8


@dataclass(frozen=True)
class Dataset:
    """Distinct runs of one plant, with the same leads and rate."""

    runs: tuple[RunLog, ...]
    leads: Leads
    recorded_s: float  # the total of all opened runs, before any split
    kept_sensors: tuple[int, ...] | None = None  # indices of logged sensors; None for all

    @classmethod
    def open(cls, paths: Iterable[Path]) -> Self:
        """Open `paths`, each a run or a directory of runs. Duplicates are dropped with a warning.

        Raises `InputError` if a run is unreadable, diverged, or differs in its leads or plant.
        """
        runs = [RunLog(directory) for path in paths for directory in _find_run_directories(path)]
        for run in runs:
            if run.end["ending"] == "not_finite":
                raise InputError(f"{run.directory}: its plant turned non-finite; leave it out")
            mismatch = run.leads.find_mismatch(runs[0].leads) or _find_plant_mismatch(run, runs[0])
            if mismatch:
                pair = f"{run.directory} and {runs[0].directory}"
                raise InputError(f"{pair} cannot be trained on together: {mismatch}")
        seconds = sum(run.end.get("ticks", 0) for run in runs) / runs[0].leads.rate_hz
        return cls(tuple(_deduplicate_runs(runs)), runs[0].leads, seconds)

    def split_runs(self, fraction: float = _VALIDATION_FRACTION) -> tuple[Self, Self]:
        """Return the training and validation splits. The latter is the last `fraction`, or none."""
        split = count_training_runs(len(self.runs), fraction)
        return replace(self, runs=self.runs[:split]), replace(self, runs=self.runs[split:])

    def iter_ticks(self, run: RunLog) -> Iterator[tuple[Floats, Floats]]:
        """Yield chunks of the readings of `run`, and of the currents applied after each."""
        widths = len(run.leads.sensors), len(run.leads.injectors)
        for chunk in run.chunks("ticks", ["sensors", "currents"]):
            sensors, currents = chunk["sensors"], chunk["currents"]
            matches = (sensors.shape[1], currents.shape[1]) == widths
            if not (matches and np.isfinite(sensors).all() and np.isfinite(currents).all()):
                raise InputError(f"{run.directory}: ticks are not finite, or do not fit its leads")
            yield sensors if self.kept_sensors is None else sensors[:, self.kept_sensors], currents

    def select_sensors(self, cells: Sequence[tuple[int, int]]) -> Self:
        """Return a view with only the sensors at `cells`. Raises `InputError` if one is missing."""
        logged = self.runs[0].leads.sensors
        index_by_cell = {cell: index for index, cell in enumerate(logged.positions)}
        if missing := [cell for cell in cells if cell not in index_by_cell]:
            requirement = f"a sensor at {list(missing[0])}"
            raise self.create_missing_sensor_error(requirement, [*map(list, cells)])
        kept = tuple(index_by_cell[cell] for cell in cells)
        low, high = (tuple(ends[index] for index in kept) for ends in (logged.low, logged.high))
        sensors = replace(logged, low=low, high=high, positions=tuple(cells), names=())
        return replace(self, leads=replace(self.leads, sensors=sensors), kept_sensors=kept)

    def get_reference(self) -> Reference:
        """Return the reference of the runs. Raises `InputError` if they have none."""
        run = self.runs[0]
        if run.reference is None:
            raise InputError(
                f"{run.directory}: score.goal = {run.header.get('goal')!r} gives no rhythm to "
                "follow, and an inverse model needs one"
            )
        return run.reference

    def get_sheet_shape(self) -> tuple[int, int]:
        """Return (rows, cols). Raises `InputError` if the plant has no sheet."""
        if self.leads.sheet is None:
            raise InputError(
                f"{self.runs[0].directory} has no sheet, and this design needs a sheet of tissue; "
                "record a scenario such as `scarred`, or use ",
                Parameter("design", "plain"),
            )
        return self.leads.sheet

    def require_every_cell(self) -> None:
        """Raise `InputError` unless every cell of the sheet has a sensor."""
        rows, cols = self.get_sheet_shape()
        if len(set(self.runs[0].leads.sensors.positions)) < rows * cols:
            requirement = f"a sensor at each of the {rows * cols} cells"
            raise self.create_missing_sensor_error(requirement, "all")

    def create_missing_sensor_error(self, requirement: str, sensors: object) -> InputError:
        """Return an error that states `requirement` and the command that records `sensors`."""
        self.get_reference()  # these two errors take precedence: other leads would not fix them
        self.get_sheet_shape()
        run = self.runs[0]
        scenario = shlex.quote(str(run.directory / schema.SCENARIO_FILE))
        return InputError(
            f"this design needs {requirement}, and {run.directory} has {len(run.leads.sensors)} "
            f"sensors; record new logs with: paceloop record {scenario} ",
            Parameter("settings", shlex.quote(f"leads.sensors={sensors}")),
            " ",
            Parameter("seconds", self.recorded_s or 600),
        )


def count_training_runs(run_count: int, validation_fraction: float) -> int:
    """Return how many of `run_count` runs are not held out: at least 1, and all but 1 at most."""
    return max(run_count - max(round(validation_fraction * run_count), 1), 1)


def _find_run_directories(path: Path) -> list[Path]:
    if is_run_directory(path) or not path.is_dir():
        return [path]
    entries = [entry for entry in sorted(path.iterdir()) if not entry.name.startswith(".")]
    if not (directories := [entry for entry in entries if is_run_directory(entry)]):
        raise InputError(f"{path} is not a run, and holds none; `paceloop record` makes them")
    return directories


def _find_plant_mismatch(run: RunLog, other: RunLog) -> str | None:
    values, other_values = (log.scenario.get_plant_parameters() for log in (run, other))
    for key, value in values.items():
        if not np.array_equal(value, other_value := other_values.get(key, "")):
            if np.ndim(value) or np.ndim(other_value):
                return f"their maps of {key} differ"
            return f"{key} is {value} against {other_value}"
    return None


def _deduplicate_runs(runs: Sequence[RunLog]) -> list[RunLog]:
    """Drop each run that equals another or its prefix, as runs with the same seed do."""
    by_head: dict[bytes, list[RunLog]] = {}
    for run in runs:
        by_head.setdefault(_compute_digest(run, _HEAD_TICKS), []).append(run)
    copies = set()
    for group in (group for group in by_head.values() if len(group) > 1):
        lengths = {run: sum(map(len, run.iter_batches("ticks"))) for run in group}
        originals: list[RunLog] = []
        for run in sorted(group, key=lambda log: -lengths[log]):
            digest = _compute_digest(run, lengths[run])
            equal = (log for log in originals if _compute_digest(log, lengths[run]) == digest)
            if original := next(equal, None):
                copies.add(run)
                message = f"{run.directory} is a copy of {original.directory}, and is left out"
                warnings.warn(message, stacklevel=3)
            else:
                originals.append(run)
    return [run for run in runs if run not in copies]


def _compute_digest(run: RunLog, ticks: int) -> bytes:
    digest = hashlib.sha256()
    for chunk in run.chunks("ticks", ["sensors", "currents"]):
        digest.update(np.hstack([chunk["sensors"][:ticks], chunk["currents"][:ticks]]).tobytes())
        if (ticks := ticks - len(chunk["sensors"])) <= 0:
            break
    return digest.digest()


def iter_logged_inputs(
    log: RunLog,
    encoder: InputEncoder,
    reference: Reference | None = None,
    pulse_states: Floats | None = None,
) -> Iterator[Floats]:
    """Yield chunks (ticks, inputs) equal to what `encoder` produces live.

    `reference` supplies the goals, and `pulse_states` the `PulseHistory.state` of each tick.
    """
    beats = log.read_columns("beats")
    last_beats_ms = np.full(len(log.leads.sensors), NEVER_MS)
    for chunk in log.chunks("ticks", ["tick", "sensors"]):
        ticks = chunk["tick"]
        in_chunk = slice(*np.searchsorted(beats["tick"], [ticks[0], ticks[-1] + 1]))
        latest_ms = np.full(chunk["sensors"].shape, NEVER_MS)
        latest_ms[0] = last_beats_ms
        rows = beats["tick"][in_chunk] - ticks[0]
        latest_ms[rows, beats["sensor"][in_chunk]] = beats["time_ms"][in_chunk]
        latest_ms = np.maximum.accumulate(latest_ms)
        last_beats_ms = latest_ms[-1]
        time_ms = ticks[:, None] * log.leads.tick_ms
        goal_ms = time_ms[:, 0] + encoder.goal_ticks * log.leads.tick_ms
        goals = reference.at(goal_ms) if reference else None
        pulses = None if pulse_states is None else pulse_states[ticks]
        yield encoder.encode(time_ms, chunk["sensors"], goals, latest_ms, pulses)
