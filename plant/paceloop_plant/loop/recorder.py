"""Buffers the rows of a run log, and flushes them to the writer in batches."""

import json
import math
import platform
import time
from collections.abc import Callable
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from paceloop_plant.log import schema
from paceloop_plant.log.integrity import compute_checksum, write_end
from paceloop_plant.log.writer import LogWriter, create_write_error
from paceloop_plant.loop.command_source import CommandSource, TickTimestamps
from paceloop_plant.loop.event_buffer import EventBuffer, iter_fault_events
from paceloop_plant.rig import Delivery, Rig
from paceloop_plant.scenario.loader import save_scenario
from paceloop_plant.statistics.window import RESTORED_S, TERMINATED_S, get_first_scored_tick
from paceloop_protocol.array_types import Floats
from paceloop_protocol.codec import serialize_leads
from paceloop_protocol.errors import InputError, Parameter, RunError
from paceloop_protocol.logged_params import LoggedParams
from paceloop_protocol.messages import Currents, Reading
from paceloop_protocol.session.session import TickResult
from paceloop_protocol.status import TickStatus, is_overrun

FRAME_BUDGET_BYTES = 32 * 2**20
MAX_FRAME_BYTES = 64 * 2**30
_FLUSH_NS = 400_000_000
_FLUSH_BYTES = 4 * 2**20
_NO_ANSWER = (None, None, None)
_NORMAL_STATUSES = (TickStatus.APPLIED, TickStatus.IDLE)


class RunConfig(NamedTuple):
    """The planned length of a run, its clock, its frame rate and the controller's name."""

    ticks: int
    clock: Literal["real_time", "lockstep", "none"]
    frame_ms: float | None = None  # None: as many frames as fit the budget
    frame_budget_bytes: int = FRAME_BUDGET_BYTES
    controller: str = ""
    params: dict[str, Any] | None = None  # the recorder takes them from the controller's hello

    def get_frame_interval_ms(self, cell_count: int, tick_ms: float) -> float:
        """Return the interval between logged frames. Raises `InputError` for a bad `frame_ms`."""
        every_tick_bytes = self.ticks * cell_count * 4
        if self.frame_ms is None:
            return tick_ms * math.ceil(every_tick_bytes / self.frame_budget_bytes)
        if not 0 < self.frame_ms < math.inf:
            raise InputError(Parameter("frame_ms", self.frame_ms), " should be a positive number")
        if (size := every_tick_bytes * tick_ms / self.frame_ms) > MAX_FRAME_BYTES:
            sizes = f"{size / 2**30:.0f} GiB of frames, and the limit is {MAX_FRAME_BYTES >> 30}"
            raise InputError(Parameter("frame_ms", self.frame_ms), f" would write {sizes}")
        return self.frame_ms


class Recorder:
    """Writes the log of `rig` and `source` to `directory`. Raises `RunError` on a write error.

    `announce` receives console messages, on the writer's thread.
    """

    def __init__(
        self,
        directory: Path,
        rig: Rig,
        source: CommandSource,
        config: RunConfig,
        announce: Callable[[str], None] | None = None,
    ) -> None:
        self.planned_ticks = config.ticks
        self._directory, self._rig, self._source, self._announce = directory, rig, source, announce
        rate_hz, tick_ms, cell_count = rig.leads.rate_hz, rig.leads.tick_ms, len(rig.plant.field)
        frame_size = cell_count * (1 + len(rig.logged_states))
        frame_ms = config.get_frame_interval_ms(frame_size, tick_ms)
        rig.enable_frame_capture(frame_ms)
        rig.plant.samples_ecg = True
        if activations := [event.activation for event in source.events if event.activation]:
            config = config._replace(params=LoggedParams.from_json(activations[-1].params).values)
        self._writer = _open_log(directory, rig, config, frame_ms)
        self._event_buffer = EventBuffer()
        names = schema.HEADER_FILE, schema.SCENARIO_FILE, schema.REFERENCE_FILE
        paths = [*(directory / name for name in names), *sorted(directory.glob("scenario.*.npy"))]
        self._checksums = {path.name: compute_checksum(path) for path in paths}
        self._rows: dict[str, list[Any]] = {name: [] for name in schema.STREAMS}
        self._faults = sorted(iter_fault_events(rig.scenario), key=lambda pair: pair[0])
        self._ticks_per_second = round(rate_hz)
        self._window_boundaries = {
            config.ticks - round(seconds * rate_hz) for seconds in (RESTORED_S, TERMINATED_S)
        }
        self._window_boundaries.add(get_first_scored_tick(config.ticks, rate_hz))
        tick_bytes = 1000 + 4 * len(rig.leads.sensors) + 4 * frame_size * tick_ms / frame_ms
        self._batch_ticks = max(_FLUSH_BYTES // (tick_bytes + 40 * cell_count / rate_hz), 1)
        self._window_start = 0
        self._writer.warm_up()
        self._started_ns = self._flushed_ns = time.monotonic_ns()

    def add(
        self, reading: Reading, result: TickResult, timestamps: TickTimestamps, delivery: Delivery
    ) -> None:
        """Record the tick of `reading`, after the rig's step that produced `delivery`."""
        now_ns, rig, rows, tick = time.monotonic_ns(), self._rig, self._rows, reading.tick
        status, currents, round_trip_ms = result
        answer = currents[:3] if currents else _NO_ANSWER
        rows["ticks"].append(
            (tick, reading.sensors, status, round_trip_ms, *answer, *delivery, *timestamps, now_ns)
        )
        for beat in rig.beats:
            rows["beats"].append((tick + 1, *beat))
        if reading.activity is not None:
            rows["activity"].append((tick, reading.activity))
        if reading.electrogram is not None:
            self._add_electrogram(reading, reading.electrogram)
        if currents and (currents.markers or currents.values):
            self._add_annotations(tick, currents)
        if currents and currents.device:
            rows["device"].append((tick, *currents.device))
        if status not in _NORMAL_STATUSES:
            kind = "overrun" if is_overrun(status) else "miss"
            self._event_buffer.queue_console_message(tick, kind, status)
        if self._source.events or rig.plant.events or self._faults:
            self._collect_events(tick, tick * rig.leads.tick_ms)
        if is_end_of_second := (tick + 1) % self._ticks_per_second == 0:
            self._event_buffer.close_window()
        if is_end_of_second or tick + 1 in self._window_boundaries:
            self._close_window()
        if now_ns - self._flushed_ns > _FLUSH_NS or len(rows["ticks"]) >= self._batch_ticks:
            self._flushed_ns = now_ns
            self._flush()

    def close(self, end_status: str, error_message: str) -> None:
        """Flush and close the streams, and write `end_status` and `error_message` to the log."""
        try:
            with closing(self._writer):
                self._rig.injectors.close()
                self._collect_events(self._rig.tick, -1.0)
                self._event_buffer.close_window()
                self._close_window()
                self._flush()
        except RunError as error:
            if not error_message:
                end_status, error_message = "failed", str(error)
            raise
        finally:
            self._write_end(end_status, error_message)

    def _add_electrogram(self, reading: Reading, samples: Floats) -> None:
        end_ms = math.floor(reading.tick * self._rig.leads.tick_ms + 1e-6)
        for time_ms, column in enumerate(samples.T, end_ms + 1 - samples.shape[1]):
            self._rows["electrogram"].append((reading.tick, time_ms, column))

    def _add_annotations(self, tick: int, currents: Currents) -> None:
        time_ms = tick * self._rig.leads.tick_ms
        for label, offset_ms, duration_ms, sensor in currents.markers:
            self._rows["markers"].append((tick, label, time_ms + offset_ms, duration_ms, sensor))
        for name, value in (currents.values or {}).items():
            self._rows["values"].append((tick, name, float(value)))

    def _write_end(self, end_status: str, error_message: str) -> None:
        streams = {f"{name}.arrows": totals for name, totals in self._writer.checksums.items()}
        end = {"ending": end_status, "problem": error_message, "ticks": self._rig.tick}
        end["wall_s"] = (time.monotonic_ns() - self._started_ns) / 1e9
        if self._rig.scenario.goal == "quiet":
            end["last_active_ms"] = self._rig.accumulator.last_active_ms
        if self._rig.capabilities.has_cell_leads:
            end["charge"] = self._rig.charge
        try:
            write_end(self._directory, end | {"files": self._checksums | streams})
        except OSError as error:
            if not error_message:  # report only the first error
                raise create_write_error(self._directory, error) from None

    def _collect_events(self, tick: int, time_ms: float) -> None:
        while self._faults and self._faults[0][0] <= time_ms:
            self._event_buffer.add(tick, [self._faults.pop(0)[1]])
        for events in (self._source.events, self._rig.plant.events):
            count = len(events)  # the authenticator's thread may append meanwhile
            self._event_buffer.add(tick, events[:count])
            for event in events[:count]:
                if event.activation:
                    self._rows["controllers"].append((tick, event.controller, *event.activation))
            del events[:count]

    def _close_window(self) -> None:
        if self._rig.tick > self._window_start:
            self._window_start = self._rig.tick
            self._rows["cells"].append(self._rig.accumulator.close_window(self._rig.tick))

    def _flush(self) -> None:
        rig, rows, unapplied = self._rig, self._rows, self._source.unapplied
        rows["events"], lines = self._event_buffer.drain_batch()
        rows["frames"], rows["pulses"] = rig.frames, rig.injectors.finished_pulses
        rows["ecg"] = rig.plant.ecg
        rows["activations"], rows["states"] = rig.plant.activations, rig.state_frames
        rows["unapplied"] = [(*answer[:-1], *answer.currents[:3]) for answer in unapplied]
        for tick, _, reason, _, currents in unapplied:
            if reason == TickStatus.LATE and currents.device:
                rows["device"].append((tick, *currents.device))
        try:
            self._writer.write(rows)
        finally:
            for stream in (*rows.values(), unapplied):
                stream.clear()
        if lines and (announce := self._announce):
            self._writer.submit_task(lambda: announce("\n".join(lines)))


def _open_log(directory: Path, rig: Rig, config: RunConfig, frame_ms: float) -> LogWriter:
    """Create the files of the log. On an error, remove those that were created."""
    existing_paths = set(directory.iterdir())
    try:
        _write_header(directory, rig, config, frame_ms)
        return LogWriter(directory)
    except (OSError, RunError) as error:
        for path in set(directory.iterdir()) - existing_paths:
            path.unlink()
        if isinstance(error, RunError):
            raise
        raise create_write_error(directory, error) from None


def _write_header(directory: Path, rig: Rig, config: RunConfig, frame_ms: float) -> None:
    save_scenario(rig.scenario, directory / schema.SCENARIO_FILE)
    arrays = rig.reference.to_arrays() if rig.reference else {}
    if rig.beating_mask is not None:
        arrays["beating"] = rig.beating_mask
    np.savez(directory / schema.REFERENCE_FILE, **arrays)
    header = {
        "format": schema.FORMAT,
        "version": schema.FORMAT_VERSION,
        "scenario": rig.scenario.name,
        "goal": rig.scenario.goal,
        "capabilities": rig.capabilities._asdict(),
        "seed": rig.seed,
        "draws": rig.scenario.draw_tissue_values(rig.seed),
        "free_run": rig.free_run,
        "induced": rig.induced,
        "clock": config.clock,
        "controller": config.controller,
        "params": config.params or {},
        "planned_ticks": config.ticks,
        "step_ms": rig.step_ms,
        "frame_ms": frame_ms,
        "shape": rig.plant.shape,
        "leads": serialize_leads(rig.leads),
        "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "versions": {"python": platform.python_version()}
        | {name: version(name) for name in ("paceloop", "numpy", "numba")},
    }
    if (sheet := rig.plant.sheet) and sheet.plan and sheet.plan.velocity_error is not None:
        header["lattice_velocity_error"] = round(sheet.plan.velocity_error, 4)
    (directory / schema.HEADER_FILE).write_text(json.dumps(header))
