"""Open-loop playback of a recording. Currents are logged and have no effect."""

import math
from collections.abc import Iterator

import numpy as np

from paceloop_plant.leads.sensing_lead import ELECTROGRAM_RANGE_MV, SenseAmplifier
from paceloop_plant.models.interface import NO_ACTIVITY, Activity, PlantModel
from paceloop_plant.models.playback.wfdb_reader import read_record
from paceloop_plant.scenario.chamber_schema import DEFAULT_LEAD_LIMIT
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.array_types import Floats
from paceloop_protocol.errors import InputError, RunError
from paceloop_protocol.leads import LeadGroup
from paceloop_protocol.messages import Beat

_STEP_MS = 0.05  # pulses are timed as finely as on tissue


class PlaybackModel(PlantModel):
    """The plant of a `[recording]` table. The field is the present sample of each signal."""

    def __init__(self, scenario: Scenario, seed: int, rng: np.random.Generator | None) -> None:
        super().__init__()
        table, tick_ms = scenario.recording, scenario.loop.tick_ms
        assert table
        channels = read_record(table)
        names, count, self._channels = tuple(channels), len(channels), list(channels.values())
        try:
            scenario.check_fault_lead_indices({"sensors": count, "injectors": count})
        except ValueError as error:
            raise InputError(f"{scenario.name}: {error}") from None
        low, high = ((end,) * count for end in ELECTROGRAM_RANGE_MV)
        self.sensors = LeadGroup("mV", low, high, names=names)
        limits = (DEFAULT_LEAD_LIMIT,) * count
        self.injectors = LeadGroup("uA/cm2", (0.0,) * count, limits, names=names)
        self.shape, self._field = (1, count), np.zeros(count, np.float32)
        self.steps_per_tick = math.ceil(tick_ms / _STEP_MS - 1e-9)

        self._step_ms = tick_ms / self.steps_per_tick
        self.duration_ms = len(self._channels[0].signal_mv) * self._channels[0].sample_ms
        self._tick_ms, self._steps, self._played_ms = tick_ms, 0, -math.inf
        self._update_field(0)
        self._amplifiers = {
            sensor: SenseAmplifier(
                threshold_mv, table.blanking_ms, channel.sample_ms, float(self._field[sensor])
            )
            for sensor, (chamber, channel) in enumerate(channels.items())
            if (threshold_mv := table.get_threshold_mv(chamber))
        }

    def read_sensors(self) -> Floats:
        """Return the largest deflection of the last tick, as from a lead on tissue."""
        now_ms = self._steps * self._step_ms
        peaks_mv = np.zeros_like(self._field)
        for sensor, channel in enumerate(self._channels):
            stop = channel.count_samples(now_ms)
            start = min(channel.count_samples(now_ms - self._tick_ms), stop - 1)
            recent_mv = channel.signal_mv[start:stop].tolist()
            peaks_mv[sensor] = max(filter(math.isfinite, recent_mv), key=abs, default=0)
        return peaks_mv

    def advance(self, currents: Floats) -> Activity:
        """Play a step per row of `currents`. Raises RunError past the end of the recording."""
        if not len(currents):
            return NO_ACTIVITY
        self._steps += len(currents)
        from_ms, to_ms = self._played_ms, self._steps * self._step_ms
        if to_ms > self.duration_ms + self._step_ms:
            raise RunError(f"the recording ends at {self.duration_ms / 1000:g} s")
        self._played_ms = to_ms
        self._update_field(to_ms)
        sensed = sorted(self._find_beats(from_ms, to_ms), key=lambda beat: beat.time_ms)
        return NO_ACTIVITY._replace(sensed=sensed) if sensed else NO_ACTIVITY

    def _update_field(self, time_ms: float) -> None:
        for sensor, channel in enumerate(self._channels):
            value_mv = channel.signal_mv[channel.count_samples(time_ms) - 1]
            self._field[sensor] = value_mv if math.isfinite(value_mv) else 0

    def _find_beats(self, from_ms: float, to_ms: float) -> Iterator[Beat]:
        for sensor, channel in enumerate(self._channels):
            if (beats_ms := channel.beats_ms) is not None:
                start, stop = beats_ms.searchsorted((from_ms, to_ms), "right")
                yield from (Beat(sensor, time_ms) for time_ms in beats_ms[start:stop].tolist())
                continue
            amplifier = self._amplifiers[sensor]
            start, stop = channel.count_samples(from_ms), channel.count_samples(to_ms)
            for sample, value_mv in enumerate(channel.signal_mv[start:stop].tolist(), start):
                time_ms = sample * channel.sample_ms
                if not math.isfinite(value_mv):  # the next valid sample resets the baseline
                    amplifier.start_blanking(time_ms + 1.5 * channel.sample_ms)
                elif amplifier.detect_beat(value_mv, time_ms):
                    yield Beat(sensor, time_ms)
