"""Imitation: predict what the logged controller asked for, from what it had seen and done."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np

from paceloop_controller.baselines.pulse_train import compute_horizon_ms
from paceloop_controller.network.input_encoder import InputEncoder, PulseHistory
from paceloop_controller.network.model import NetworkModel
from paceloop_controller.network.network import Network
from paceloop_controller.network.output_decoders import COUNTDOWN_MS, PulseChannel
from paceloop_plant.log.reader import RunLog
from paceloop_protocol.array_types import Floats
from paceloop_protocol.errors import InputError, Parameter
from paceloop_protocol.reference import Reference
from paceloop_tools.training.dataset import EXCITATION_NAME, iter_logged_inputs
from paceloop_tools.training.objectives.base import Objective
from paceloop_tools.training.objectives.teacher_answers import (
    RequestedPulse,
    TeacherAnswers,
    read_teacher_answers,
)
from paceloop_tools.training.regression.batches import Examples

_BEAT_TRACES_MS = (100.0, 300.0, 1000.0)
_PULSE_TRACES_MS = (100.0, 300.0, 1000.0, 3000.0)
_MIN_PLANNED_TICKS = (
    0.3  # a pulse with a shorter offset is a reaction to the reading that it answers
)
_MIN_GAP_RATIO = 1.25  # of the intervals between bursts, to those within one
_NO_GAP_MS = 1e12
_MIN_INTERVAL_FRACTION = 0.8  # of the teacher's shortest interval


class ImitationObjective(Objective):
    """The targets are the outputs of `CountdownDecoder`, or without pulses of `AmplitudeDecoder`.

    A NaN target is unconstrained, and a countdown below −`band` is only an upper bound.
    """

    @cached_property
    def answers(self) -> dict[RunLog, TeacherAnswers]:
        """The teacher's answers in each run."""
        return {run: read_teacher_answers(run) for run in self.data.runs}

    @cached_property
    def channels(self) -> tuple[PulseChannel, ...]:
        """The groups of injectors whose pulses have the same times in every run."""
        groups: dict[tuple[tuple[float, ...], ...], list[int]] = {}
        for injector in range(len(self.leads.injectors)):
            runs = (answers.pulses[injector] for answers in self.answers.values())
            times_ms = tuple(tuple(pulse.time_ms for pulse in run) for run in runs)
            groups.setdefault(times_ms, []).append(injector)
        channels = []
        for times_ms, injectors in groups.items():
            if any(times_ms):
                intervals_ms = np.concatenate([np.diff(run) for run in times_ms])
                shortest_ms = float(intervals_ms.min(initial=_PULSE_TRACES_MS[-1]))
                channels.append(PulseChannel((*injectors,), _MIN_INTERVAL_FRACTION * shortest_ms))
        return tuple(channels)

    @cached_property
    def reference(self) -> Reference | None:
        """The reference at the sensors, if the scenario has one."""
        reference = self.data.runs[0].reference if len(self.leads.sensors) else None
        return reference.select_sensors(self.leads) if reference else None

    def drop_reference(self) -> Self:
        """Return this objective without goals, so that its model stores no reference."""
        task = replace(self)
        vars(task).update(answers=self.answers, channels=self.channels, reference=None)
        return task

    @cached_property
    def input_encoder(self) -> InputEncoder:
        """Maps the first run's sensor range to −1..1. It has no clock."""
        run = self.data.runs[0]
        readings = [sensors for sensors, _ in self.data.iter_ticks(run) if sensors.size]
        low = float(min(map(np.min, readings), default=0))
        high = float(max(map(np.max, readings), default=0))
        has_beats = any(len(log.read_columns("beats")["tick"]) for log in self.data.runs)
        counters = self._select_counters() if self.channels else []
        return InputEncoder(
            centre=(low + high) / 2,
            half_range=(high - low) / 2 or 1.0,
            goal_sensors=self.reference.cycle.shape[1] if self.reference else 0,
            traces_ms=_BEAT_TRACES_MS * has_beats,
            pulse_channels=len(self.channels),
            pulse_traces_ms=_PULSE_TRACES_MS * bool(self.channels),
            count_gaps_ms=tuple(gap_ms for gap_ms, _ in counters),
            count_limits=tuple(limit for _, limit in counters),
        )

    def _select_counters(self) -> list[tuple[float, float]]:
        """Return the gap and the limit of each pulse count that the teacher may depend on.

        The first count only shows that a pulse has occurred. A count that would keep growing is
        left out, because a run longer than the logs would take it beyond the training data.
        """
        trains, silences_ms = [], []
        for answers, channel in product(self.answers.values(), self.channels):
            if times_ms := [pulse.time_ms for pulse in answers.pulses[channel.injectors[0]]]:
                trains.append(np.diff(times_ms))
                silences_ms.append(len(answers.held) * self.leads.tick_ms - times_ms[-1])
        counters, intervals_ms = [(_NO_GAP_MS, 1.0)], np.sort(np.concatenate(trains))
        intervals_ms = intervals_ms[intervals_ms > 0]
        if np.median(silences_ms) > 2 * intervals_ms.max(initial=0):  # the teacher stops
            counters.append((_NO_GAP_MS, float(max(map(len, trains)) + 1)))
        # The gap between bursts is one that half of the trains could contain.
        ratios = (intervals_ms[1:] / intervals_ms[:-1])[: len(intervals_ms) - len(trains) // 2]
        if len(ratios) and ratios.max() > _MIN_GAP_RATIO:
            gap_ms = float(intervals_ms[ratios.argmax()] * np.sqrt(ratios.max()))
            starts = (np.flatnonzero(np.r_[True, train >= gap_ms, True]) for train in trains)
            counters.append((gap_ms, float(max(np.diff(each).max() for each in starts))))
        return counters

    @property
    def output_count(self) -> int:
        """The number of outputs that the decoder takes."""
        return len(self.leads.injectors) * (3 if self.channels else 1) + len(self.channels)

    def count_varying_outputs(self) -> int:
        """Return the number of countdowns, and of amplitudes and widths that the teacher varies."""
        count = len(self.channels)
        for injector in range(len(self.leads.injectors)):
            held = np.concatenate([each.held[:, injector] for each in self.answers.values()])
            pulses = [pulse for each in self.answers.values() for pulse in each.pulses[injector]]
            values = held, [pulse.amplitude for pulse in pulses], [p.width_ms for p in pulses]
            count += sum(len(np.unique(each)) > 1 for each in values)
        return count

    @property
    def band(self) -> float:
        """The magnitude within which a countdown is fitted exactly."""
        return 0.2 + compute_horizon_ms(self.leads) / COUNTDOWN_MS

    def iter_examples(self, run: RunLog, shift_ms: float = 0.0) -> Examples:
        """Yield the examples of `run`. Its pulse inputs are the teacher's own requests.

        `shift_ms` delays every pulse, which shows another phase of the tick.
        """
        answers, count = self.answers[run], len(self.leads.injectors)
        targets = np.full((len(answers.held), self.output_count), np.nan, np.float32)
        targets[:, :count] = answers.held
        history = PulseHistory(self.input_encoder, 0.0)
        states = np.empty((len(targets), *history.state.shape))
        for index, channel in enumerate(self.channels):
            countdowns, first = targets[:, 3 * count + index], 0
            for pulses in zip(*(answers.pulses[i] for i in channel.injectors), strict=True):
                if (end := self._write_countdown(countdowns, first, pulses[0], shift_ms)) > first:
                    for injector, pulse in zip(channel.injectors, pulses, strict=True):
                        columns = [count + injector, 2 * count + injector]
                        targets[end - 1, columns] = pulse.amplitude, pulse.width_ms
                    states[first:end, :, index], first = history.state[:, index], end
                    history.record_pulse(index, pulses[0].time_ms + shift_ms)
            states[first:, :, index] = history.state[:, index]
            # The last ticks may precede a pulse that the run did not reach.
            horizon_ticks = math.ceil(self.band * COUNTDOWN_MS / self.leads.tick_ms) + 1
            countdowns[first:-horizon_ticks] = -2 * self.band
        pulse_states, start = states if self.channels else None, 0
        for inputs in iter_logged_inputs(run, self.input_encoder, self.reference, pulse_states):
            yield inputs, targets[start : (start := start + len(inputs))]

    def _write_countdown(
        self, countdowns: Floats, first: int, pulse: RequestedPulse, shift_ms: float
    ) -> int:
        """Write the targets from tick `first` to the one that sends `pulse`; return the next tick.

        Returns `first` if the pulse cannot be sent, since a channel sends one pulse per tick.
        """
        tick_ms = self.leads.tick_ms
        due_ms = pulse.time_ms + shift_ms - compute_horizon_ms(self.leads)
        is_planned = pulse.time_ms >= (pulse.tick + _MIN_PLANNED_TICKS) * tick_ms
        tick = max(math.floor(due_ms / tick_ms) + 1, 0) if is_planned else pulse.tick
        if not first <= tick < len(countdowns):
            return first
        ramp = (np.arange(first, tick + 1) * tick_ms - due_ms) / COUNTDOWN_MS
        countdowns[first : tick + 1] = np.maximum(ramp, -2 * self.band)
        if not is_planned:
            countdowns[first:tick] = -2 * self.band
        return tick + 1

    def check_data(self) -> None:
        """Raise `InputError` for logs of excitation, or if the teacher asked for no current."""
        for run in self.data.runs:
            if run.header["controller"] == EXCITATION_NAME:
                raise InputError(
                    f"{run.directory} holds random currents, which cannot be imitated; use ",
                    Parameter("objective", "inverse"),
                    ", or record with ",
                    Parameter("controller"),
                )
        if not (self.channels or any(np.nan_to_num(a.held).any() for a in self.answers.values())):
            run = self.data.runs[0]
            raise InputError(
                f"{run.directory}: the controller {run.header['controller']!r} asked for no "
                "current in these runs, so there is nothing to imitate"
            )

    def build_model(self, network: Network, notes: Mapping[str, Any]) -> NetworkModel:
        """Return a model that sends what the teacher sent: held currents, pulses or both."""
        decoder = "countdown" if self.channels else "held"
        encoder = self.input_encoder
        return NetworkModel(
            self.leads, encoder, network, decoder, self.reference, dict(notes), (), self.channels
        )
