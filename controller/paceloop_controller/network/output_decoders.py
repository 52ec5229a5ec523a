"""Converts a network's outputs to currents."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paceloop_controller.baselines.pulse_train import LEAD_TICKS, compute_horizon_ms
from paceloop_controller.network.input_encoder import PulseHistory
from paceloop_protocol.array_types import Floats
from paceloop_protocol.codec import MAX_PULSE_WIDTH_MS
from paceloop_protocol.leads import Leads
from paceloop_protocol.messages import Currents, Pulse

MAX_WIDTH_MS = 20.0
MIN_WIDTH_MS = 0.05  # a shorter pulse cannot capture, and is not sent
COUNTDOWN_MS = 80.0  # the time that changes a countdown output by 1


class AmplitudeDecoder:
    """One output per injector: its amplitude for the tick, as a fraction of its upper limit."""

    def __init__(self, leads: Leads) -> None:
        self._ranges = list(zip(leads.injectors.low, leads.injectors.high, strict=True))

    def decode(self, outputs: Floats) -> Currents:
        """Return amplitudes, clipped to each injector's range."""
        pairs = zip(outputs.tolist(), self._ranges, strict=True)
        return Currents(tuple([min(max(value * high, low), high) for value, (low, high) in pairs]))


class PulseDecoder:
    """Two outputs per injector, all the triggers first and then all the widths.

    A pulse at the injector's limit starts where the trigger rises through zero. The crossing is
    interpolated between two ticks and delayed by 1 + LEAD_TICKS ticks, so its resolution is
    finer than a tick. A width of 1 or more is the injector's entry in `widths_ms`, which is
    MAX_WIDTH_MS unless the model says otherwise.
    """

    def __init__(self, leads: Leads, widths_ms: Sequence[float] = ()) -> None:
        self._widths_ms = widths_ms or (MAX_WIDTH_MS,) * len(leads.injectors)
        if len(self._widths_ms) != len(leads.injectors):
            raise ValueError(f"{len(widths_ms)} widths for {len(leads.injectors)} injectors")
        self._limits, self._tick_ms = leads.injectors.high, leads.tick_ms
        self._off = Currents.off(leads.injectors)
        self._previous = [np.inf] * len(self._limits)

    def decode(self, outputs: Floats) -> Currents:
        """Return a pulse for each trigger in `outputs` that rose through zero."""
        values, count, pulses = outputs.tolist(), len(self._limits), []
        if len(values) != 2 * count:
            raise ValueError(f"the readout has {len(values)} outputs for {count} injectors")
        for injector, previous in enumerate(self._previous):
            if previous < 0 <= (trigger := values[injector]):
                width_ms = min(values[count + injector], 1.0) * self._widths_ms[injector]
                offset_ms = (LEAD_TICKS + previous / (previous - trigger)) * self._tick_ms
                if width_ms >= MIN_WIDTH_MS:
                    pulses.append(Pulse(injector, self._limits[injector], width_ms, offset_ms))
        self._previous = values[:count]
        return Currents(self._off.amplitudes, tuple(pulses)) if pulses else self._off


class PulseChannel(NamedTuple):
    """Injectors that pulse together, and never more often than every `min_interval_ms`."""

    injectors: tuple[int, ...]
    min_interval_ms: float


class CountdownDecoder:
    """Outputs: [held amplitudes; pulse amplitudes; pulse widths; a countdown for each channel].

    The first three parts have one value per injector: two fractions of its upper limit, and ms.
    A countdown y places a pulse at horizon − y × COUNTDOWN_MS after the reading. The pulse is sent
    once y is positive, since the next answer could be too late for it.
    """

    def __init__(self, leads: Leads, channels: Sequence[PulseChannel]) -> None:
        self._held, self._channels = AmplitudeDecoder(leads), channels
        self._count, self._horizon_ms = len(leads.injectors), compute_horizon_ms(leads)
        injectors = [injector for channel in channels for injector in channel.injectors]
        if len(set(injectors).intersection(range(self._count))) != len(injectors):
            raise ValueError(f"the channels are not disjoint sets of {self._count} injectors")
        self._earliest_ms = [-np.inf] * len(channels)

    def decode(self, outputs: Floats, time_ms: float, history: PulseHistory) -> Currents:
        """Return the currents for the reading at `time_ms`, and add their pulses to `history`."""
        count, pulses = self._count, []
        countdowns = zip(self._channels, outputs[3 * count :].tolist(), strict=True)
        for index, (channel, countdown) in enumerate(countdowns):
            offset_ms = max(self._horizon_ms - countdown * COUNTDOWN_MS, 0.0)
            if countdown > 0 and time_ms + offset_ms >= self._earliest_ms[index]:
                history.record_pulse(index, time_ms + offset_ms)
                self._earliest_ms[index] = time_ms + offset_ms + channel.min_interval_ms
                amplitudes = self._held.decode(outputs[count : 2 * count]).amplitudes
                widths_ms = np.minimum(outputs[2 * count :], MAX_PULSE_WIDTH_MS).tolist()
                pulses += [
                    Pulse(injector, amplitudes[injector], widths_ms[injector], offset_ms)
                    for injector in channel.injectors
                    if widths_ms[injector] >= MIN_WIDTH_MS
                ]
        return Currents(self._held.decode(outputs[:count]).amplitudes, tuple(pulses))


Decoder = AmplitudeDecoder | PulseDecoder | CountdownDecoder


def create_decoder(
    name: str, leads: Leads, widths_ms: Sequence[float], channels: Sequence[PulseChannel] = ()
) -> Decoder:
    """Return the decoder `name`. Raise `ValueError` unless it is held, pulses or countdown."""
    if name == "countdown":
        return CountdownDecoder(leads, channels)
    if name not in ("held", "pulses"):
        raise ValueError(f"decoder = {name!r} is neither 'held', 'pulses' nor 'countdown'")
    return AmplitudeDecoder(leads) if name == "held" else PulseDecoder(leads, widths_ms)
