"""A plant model with its leads and faults, advanced one tick at a time. It does no I/O."""

import math
from typing import NamedTuple

import numpy as np

from paceloop_plant.leads.faults import InjectorFaults, SensorFaults
from paceloop_plant.leads.injectors import Injectors
from paceloop_plant.leads.sensing_lead import ELECTROGRAM_RANGE_MV
from paceloop_plant.leads.waveforms import get_sample_times_ms
from paceloop_plant.models.factory import check_induction, create_plant
from paceloop_plant.models.interface import NO_ACTIVITY
from paceloop_plant.scenario.schema import Scenario
from paceloop_plant.statistics.accumulator import CellAccumulator
from paceloop_protocol.array_types import Floats
from paceloop_protocol.errors import RunError
from paceloop_protocol.leads import Leads
from paceloop_protocol.messages import Beat, Currents, Outcome, Reading
from paceloop_protocol.status import TickStatus


class NotFiniteError(RunError):
    """The plant has diverged. Such a run is never scored."""


class Delivery(NamedTuple):
    """The currents that reached the plant during one tick."""

    currents: Floats  # the mean of each injector
    magnitude: float  # the mean of Σ|current|
    clamps: int
    delay_ms: float | None  # from the reading to the injectors, if the answer was applied


class Rig:
    """Read `reading`, then call `step` or `step_without_command`. A deep copy is independent.

    `seed` selects the initial state and the noise. `free_run` = False skips `start.free_run_ms`.
    Both step methods raise NotFiniteError if the plant has diverged.
    """

    def __init__(self, scenario: Scenario, seed: int = 0, free_run: bool = True) -> None:
        self.scenario, self.seed, self.free_run = scenario, seed, free_run
        self.capabilities = scenario.capabilities
        self.plant, self.beating_mask = plant, _ = create_plant(scenario, seed, free_run)
        loop, tissue = scenario.loop, scenario.tissue
        sheet, wrap = (plant.shape, tissue.wrap) if tissue else (None, False)
        layout = plant.sensors, plant.injectors, loop.rate_hz, loop.budget_ms
        self.leads = Leads(*layout, sheet, wrap, loop.actuator_delay_ms)
        self._tick_ms = loop.tick_ms
        self.step_ms = loop.tick_ms / plant.steps_per_tick
        self.reference = plant.compute_reference() if scenario.goal == "rhythm" else None
        self.induced = check_induction(scenario, plant, seed, free_run, self.reference)
        self.charge = 0.0  # nC/cm² so far, summed over the stimulated cells of a single sheet
        self.accumulator = CellAccumulator(len(plant.field), self.reference)
        self.injectors = Injectors(plant.injectors, self.step_ms)
        self.tick = 0
        self.frames: list[tuple[float, Floats]] = []  # time and field; the recorder empties it
        self.logged_states = (tissue.log_states if tissue else None) or []
        self.state_frames: list[tuple[float, str, Floats]] = []  # likewise, with a state's name
        self._frame_steps, self._next_frame, self._frames_taken = 1.0, math.inf, 0
        self._sensor_faults = SensorFaults(scenario, seed)
        self._injector_faults = InjectorFaults(scenario)
        self._low, self._high = np.array([plant.sensors.low, plant.sensors.high], np.float32)
        self._zero_currents = np.zeros((plant.steps_per_tick, len(plant.injectors)), np.float32)
        self._mean_weights = np.full(plant.steps_per_tick, 1 / plant.steps_per_tick)
        self._no_current: Floats = np.zeros(len(plant.injectors), np.float32)
        self._consecutive_misses = 0
        self._actuator_delay_ms, self._clock_start_ms = loop.actuator_delay_ms, loop.clock_start_ms
        self._activity = scenario.activity
        self._sends_electrogram = scenario.leads.sensing == "controller"
        self._needs_clipping = plant.has_cells or bool(self._sensor_faults)
        self.beats: tuple[Beat, ...] = ()  # those of `reading`, timed from tick 0
        if plant.has_cells:  # compile the kernels before the clock starts
            plant.advance(self._zero_currents[:0])
            accumulator = CellAccumulator(1, None)
            accumulator.add_field(plant.field[:1], 0.0)
            accumulator.add_beats(np.zeros(1, np.int64), np.zeros(1))
        self.reading = self._read([], None)

    def enable_frame_capture(self, every_ms: float) -> None:
        """Append the field to `frames` every `every_ms`, rounded to solver steps."""
        self._frame_steps = max(every_ms / self.step_ms, 1.0)
        self._next_frame = self.injectors.step

    def step(self, currents: Currents, round_trip_ms: float = 0.0) -> Delivery:
        """Apply validated `currents` that arrived after `round_trip_ms`, and advance one tick."""
        delay_ms = round_trip_ms + self._actuator_delay_ms
        self._consecutive_misses = 0
        self.injectors.schedule_currents(self.tick, currents, delay_ms)
        return self._advance(Outcome(self.tick, TickStatus.APPLIED, delay_ms))

    def step_without_command(self, status: str) -> Delivery:
        """Advance one tick that has no answer to apply, for the reason `status`."""
        loop = self.scenario.loop
        if self._consecutive_misses == loop.hold_ticks:
            self.injectors.switch_off(loop.budget_ms + loop.actuator_delay_ms)
        self._consecutive_misses += 1
        return self._advance(Outcome(self.tick, status))

    def _advance(self, outcome: Outcome) -> Delivery:
        plant, injectors = self.plant, self.injectors
        if plant.has_cells:
            self._accumulate_field()
        sensed: list[Beat] = []
        means, magnitude = self._no_current, 0.0
        tick_end = injectors.step + plant.steps_per_tick
        while (first := injectors.step) < tick_end:
            if first >= self._next_frame:
                self._capture_frame(first)
            end = injectors.find_next_inhibition_step(int(min(tick_end, self._next_frame)))
            currents = injectors.render(end)
            if currents is None:
                activity = plant.advance_without_current(self._zero_currents[: end - first])
            else:
                self._injector_faults.apply_injector_faults(currents, first, self.step_ms)
                weights = self._mean_weights[: end - first]
                means = means + weights @ currents
                magnitudes = weights @ np.abs(currents)
                magnitude += sum(magnitudes.tolist())
                if plant.injector_cell_counts is not None:
                    self.charge += float(magnitudes @ plant.injector_cell_counts) * self._tick_ms
                activity = plant.advance(currents)
            if activity is not NO_ACTIVITY:
                self.accumulator.add_beats(activity.cells, activity.times_ms)
                if activity.sensed and not self._sends_electrogram:
                    beats = self._sensor_faults.filter_beats(activity.sensed)
                    injectors.cancel_inhibited_pulses(beats)
                    sensed += beats
        self.tick += 1
        self.reading = self._read(sensed, outcome)
        return Delivery(means, magnitude, injectors.pop_clamp_count(), outcome.delay_ms)

    def _read(self, beats: list[Beat], last: Outcome | None) -> Reading:
        time_ms, electrogram, level = self.tick * self._tick_ms, None, None
        if self._sends_electrogram:
            electrogram = self._read_electrogram(time_ms)
        values = self.plant.read_sensors()
        if self._needs_clipping:
            self._condition_signal(values, time_ms)
        if self._activity:
            level = max([table.level * table.is_active(time_ms) for table in self._activity])
        self.beats = tuple(beats)
        reading = Reading(self.tick, time_ms, values, self.beats, last, level, electrogram)
        return shift_clock(reading, self._clock_start_ms) if self._clock_start_ms else reading

    def _read_electrogram(self, time_ms: float) -> Floats:
        times_ms = get_sample_times_ms(time_ms, self._tick_ms)
        samples = self.plant.read_electrogram(times_ms)
        for column, sample_ms in (
            zip(samples.T, times_ms, strict=True) if self._sensor_faults else ()
        ):
            self._sensor_faults.apply_sensor_faults(column, sample_ms)
        return samples.clip(*ELECTROGRAM_RANGE_MV, out=samples)

    def _condition_signal(self, values: Floats, time_ms: float) -> None:
        self._sensor_faults.apply_sensor_faults(values, time_ms)
        np.minimum(np.maximum(values, self._low, out=values), self._high, out=values)

    def _capture_frame(self, step: int) -> None:
        self.frames.append((round(step * self.step_ms, 9), self.plant.field.copy()))
        for name in self.logged_states:
            assert self.plant.sheet
            self.state_frames.append((self.frames[-1][0], name, self.plant.sheet.read_state(name)))
        self._frames_taken += 1
        self._next_frame = max(round(self._frames_taken * self._frame_steps), step + 1)

    def _accumulate_field(self) -> None:
        time_ms = self.tick * self._tick_ms
        if (cell := self.accumulator.add_field(self.plant.field, time_ms)) >= 0:
            row, col = divmod(cell, self.plant.shape[1])
            location = f"cell [{row}, {col}]" if self.leads.sheet else "the plant"
            raise NotFiniteError(f"{location} is not finite at {time_ms:g} ms")


def shift_clock(reading: Reading, start_ms: float) -> Reading:
    """Return `reading`, timed from tick 0, on a clock that shows `start_ms` at tick 0."""
    tick, time_ms, sensors, beats, *rest = reading
    if beats:
        beats = tuple([Beat(sensor, beat_ms + start_ms) for sensor, beat_ms in beats])
    return Reading(tick, time_ms + start_ms, sensors, beats, *rest)  # type: ignore[arg-type]
