"""Random currents for system identification: section 3.1.1 of the thesis."""

import math

import numpy as np

from paceloop_protocol.array_types import Floats
from paceloop_protocol.leads import Leads
from paceloop_protocol.messages import Currents, Reading

BLOCK_S = 10.0
CUTOFF_HZ = (2.0, 5.0)
AMPLIFICATION = (1.0, 3.0)
SIGNED_DEVIATION = 0.3  # of the limit
_SETTLING_S = 0.2  # of the filter


class Excitation:
    """An open-loop controller that applies low-pass filtered noise, with a new cutoff per block.

    Bipolar injectors get Gaussian noise. Unipolar injectors get the peaks of uniform noise, with
    the strongest injector amplified, because waves that start everywhere at once annihilate.
    """

    def __init__(self, leads: Leads, seed: int = 0) -> None:
        self._rng, self._rate_hz = np.random.default_rng(seed), leads.rate_hz
        self._low, self._high = np.array(leads.injectors.low), leads.injectors.limit
        self._block_ticks = round(BLOCK_S * leads.rate_hz)
        self._block = iter(self.generate_block().tolist())

    def step(self, reading: Reading) -> Currents:
        """Return the next currents, whatever `reading` is."""
        if (amplitudes := next(self._block, None)) is None:
            self._block = iter(self.generate_block().tolist())
            amplitudes = next(self._block)
        return Currents(tuple(amplitudes))

    def generate_block(self) -> Floats:
        """Return the next `BLOCK_S` seconds of currents, (ticks, injectors)."""
        settling = round(_SETTLING_S * self._rate_hz)
        shape = settling + self._block_ticks, len(self._high)
        cutoff = self._rng.uniform(*CUTOFF_HZ) / self._rate_hz
        if (self._low < 0).all():
            noise = apply_low_pass(self._rng.standard_normal(shape), cutoff)[settling:]
            fractions = noise * (SIGNED_DEVIATION / noise.std(axis=0))
        else:
            noise = apply_low_pass(self._rng.random(shape), cutoff)[settling:]
            peaks = np.maximum(noise - 0.9 * noise.mean(axis=0), 0)
            fractions = scale_strongest_current(peaks, self._rng.uniform(*AMPLIFICATION))
            fractions /= fractions.max()
        currents: Floats = np.clip(fractions * self._high, self._low, self._high)
        return currents


def apply_low_pass(samples: Floats, cutoff: float) -> Floats:
    """Filter `samples` along axis 0 (first-order Butterworth; `cutoff` in cycles per sample).

    Importing scipy.signal instead would cost each worker more time than its recording.
    """
    warped = math.tan(math.pi * cutoff)
    gain, feedback = warped / (1 + warped), (1 - warped) / (1 + warped)
    filtered = gain * samples
    filtered[1:] += gain * samples[:-1]
    for row in range(1, len(filtered)):
        filtered[row] += feedback * filtered[row - 1]
    return filtered


def scale_strongest_current(currents: Floats, factor: float) -> Floats:
    """Multiply the largest of each row of `currents` by `factor`, and restore the row's norm."""
    scaled = currents.copy()
    scaled[np.arange(len(scaled)), currents.argmax(axis=1)] *= factor
    before, after = (np.linalg.norm(rows, axis=1, keepdims=True) for rows in (currents, scaled))
    restored: Floats = scaled * before / np.where(after > 0, after, 1)
    return restored
