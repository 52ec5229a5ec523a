"""A scenario's sheet with its intrinsic stimuli, resets and ectopic beats."""

import math
from collections.abc import Sequence

import numpy as np

from paceloop_plant.leads.injectors import add_rectangular_pulse
from paceloop_plant.models.sheet.tissue_builder import build_tissue
from paceloop_plant.random_streams import create_random_stream
from paceloop_plant.scenario.schema import Scenario
from paceloop_plant.scenario.tissue_schema import Reset, Stimulus
from paceloop_plant.solver.calibration import create_sheet
from paceloop_protocol.array_types import Bools, Floats, Ints
from paceloop_protocol.events import Event, EventKind

_RESTING_MV = -75.0
_ECTOPIC_RISE_MV = 70.0


class StimulusGenerator:
    """Renders `stimuli` at a resolution of `step_ms`, one channel for each."""

    def __init__(self, stimuli: Sequence[Stimulus], step_ms: float) -> None:
        self._stimuli, self._step_ms = stimuli, step_ms
        self._next_ms = [stimulus.start_ms for stimulus in stimuli]  # of the first unfinished pulse
        self._pulse_counts = [0] * len(stimuli)  # of the finished pulses
        self._due_step = 0.0
        self._written = False

    def write(self, buffer: Floats, first_step: int, steps: int) -> None:
        """Fill the last channels of a buffer (steps, channels) that is the same on every call."""
        first_channel = buffer.shape[1] - len(self._stimuli)
        if self._written:
            buffer[:, first_channel:] = 0
        self._written = first_step + steps > self._due_step
        if not self._written:
            return
        for index, stimulus in enumerate(self._stimuli):
            channel = buffer[:steps, first_channel + index]
            while self._next_ms[index] < math.inf:
                start = round(self._next_ms[index] / self._step_ms) - first_step
                end = start + stimulus.duration_ms / self._step_ms
                add_rectangular_pulse(channel, start, end, stimulus.amplitude)
                if end > steps:
                    break
                self._pulse_counts[index] += 1
                self._next_ms[index] = stimulus.get_start_ms(self._pulse_counts[index])
        self._due_step = min(self._next_ms, default=math.inf) / self._step_ms - 1


class StimulatedSheet:
    """Each of `channels` lists the flat cell indices that one column of currents drives.

    `seed` and `rng` are those of `PlantModel`.
    """

    def __init__(
        self,
        scenario: Scenario,
        channels: Sequence[Sequence[int]],
        seed: int,
        rng: np.random.Generator | None,
    ) -> None:
        assert scenario.tissue
        tissue, tick_ms = build_tissue(scenario, seed), scenario.loop.tick_ms
        self.shape = tissue.rows, tissue.cols
        # The solver, the stimuli and the resets run in model time: plant time / `time_scale`.
        self._time_scale = scale = scenario.tissue.time_scale
        intrinsic = [np.flatnonzero(s.create_mask(*self.shape)).tolist() for s in scenario.stimulus]
        limits = scenario.tissue.step_ms, scenario.tissue.threads
        self.sheet = create_sheet(tissue, tick_ms / scale, [*channels, *intrinsic], *limits)
        self.steps_per_tick = round(tick_ms / scale / self.sheet.step_ms)
        self.step_ms = tick_ms / self.steps_per_tick
        self.events: list[Event] = []
        self.origin_ms = 0.0  # the sheet's time at tick 0
        self._currents = np.zeros((self.steps_per_tick, len(channels) + len(intrinsic)), np.float32)
        self._channel_count = len(channels)
        self._stimuli = StimulusGenerator(scenario.stimulus, self.step_ms / scale)
        resets = [_sample_reset(reset, self.shape, rng) for reset in scenario.reset]
        self._resets = [(round(at_ms * scale / self.step_ms), cells) for at_ms, cells in resets]
        self._resets.sort(key=lambda reset: reset[0])
        self._ectopic_per_s = scenario.ectopic.per_s if scenario.ectopic else 0.0
        self._rng = create_random_stream(seed, "ectopic")
        self._ectopic_step = math.inf

    def start_clock(self) -> None:
        """Make the present time tick 0, and enable ectopic beats."""
        self.origin_ms = self.sheet.step_count * self.step_ms
        self._schedule_ectopic()

    def advance(self, currents: Floats) -> tuple[Ints, Floats]:
        """Apply `currents` (steps, channels) for at most a tick; return as `Sheet.advance`."""
        step = self.sheet.step_count
        while self._resets and self._resets[0][0] <= step:
            self.sheet.reset(self._resets.pop(0)[1])
        while self._ectopic_step <= step:
            self._trigger_ectopic()
        next_event = min(self._resets[0][0] if self._resets else math.inf, self._ectopic_step)
        steps = int(min(len(currents), next_event - step))
        drive = self._currents[:steps]
        drive[:, : self._channel_count] = currents[:steps]
        self._stimuli.write(self._currents, step, steps)
        cells, times_ms = self.sheet.advance(drive)
        if len(cells):
            times_ms *= self._time_scale
        if steps == len(currents):
            return cells, times_ms
        more_cells, more_times_ms = self.advance(currents[steps:])
        return np.concatenate([cells, more_cells]), np.concatenate([times_ms, more_times_ms])

    def _schedule_ectopic(self) -> None:
        if self._ectopic_per_s:
            wait_ms = self._rng.exponential(1000 / self._ectopic_per_s)
            self._ectopic_step = self.sheet.step_count + math.ceil(wait_ms / self.step_ms)

    def _trigger_ectopic(self) -> None:
        # Refractory tissue would not respond, so the focus is a resting cell.
        resting = np.flatnonzero(self.sheet.voltage_mv < _RESTING_MV)
        fraction = self._rng.random()
        if len(resting):
            row, col = divmod(int(resting[int(fraction * len(resting))]), self.shape[1])
            # 5 by 5 cells: a focus of 3 by 3 often fails to spread.
            self.sheet.depolarise_region(
                create_square_mask(self.shape, (row, col), 2), _ECTOPIC_RISE_MV
            )
            self.events.append(Event(EventKind.ECTOPIC, f"a premature beat at [{row}, {col}]"))
        self._schedule_ectopic()


def _sample_reset(
    reset: Reset, shape: tuple[int, int], rng: np.random.Generator | None
) -> tuple[float, Bools]:
    if rng is None:
        return reset.at_ms, reset.create_mask(*shape)

    def shift_edge(edge: int, size: int) -> int:
        shift = int(rng.integers(-reset.vary_cells, reset.vary_cells + 1))
        return edge if edge in (0, size - 1) else min(max(edge + shift, 0), size - 1)

    spans = {
        key: tuple(sorted(shift_edge(edge, size) for edge in span))
        for key, span, size in (("rows", reset.rows, shape[0]), ("cols", reset.cols, shape[1]))
        if span
    }
    mask = reset.model_copy(update=spans).create_mask(*shape)
    at_ms = max(reset.at_ms + rng.uniform(-reset.vary_ms, reset.vary_ms), 0.0)
    return at_ms, mask[:, ::-1] if reset.mirror and rng.random() < 0.5 else mask


def create_square_mask(shape: tuple[int, int], centre: tuple[int, int], radius: int) -> Bools:
    """Return a mask of `shape` that selects the cells within `radius` of `centre` on each axis."""
    mask = np.zeros(shape, bool)
    mask[tuple(slice(max(middle - radius, 0), middle + radius + 1) for middle in centre)] = True
    return mask
