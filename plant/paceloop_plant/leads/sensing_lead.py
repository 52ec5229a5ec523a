"""The sensing side of a lead: the artefact of a pulse, faults, and the amplifier."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from paceloop_plant.leads.waveforms import Waveforms
from paceloop_plant.scenario import fault_schema
from paceloop_plant.scenario.chamber_schema import NOMINAL_WIDTH_MS, LeadTable
from paceloop_protocol.array_types import Floats

ELECTROGRAM_RANGE_MV = (-50.0, 50.0)
_ARTEFACT_MS = 2.0  # its time constant
_FILTER_MS = 5.0  # a corner at 32 Hz, which passes an R wave and little of a T wave


class SenseAmplifier:
    """A high-pass filter and a threshold on either sign, blanked for `blanking_ms` after a beat."""

    def __init__(
        self, threshold_mv: float, blanking_ms: float, sample_ms: float, baseline_mv: float = 0.0
    ) -> None:
        self._threshold_mv, self._blanking_ms = threshold_mv, blanking_ms
        self._filter_gain = -math.expm1(-sample_ms / _FILTER_MS)
        self._baseline_mv = baseline_mv
        self._blank_until_ms = -math.inf

    def start_blanking(self, until_ms: float) -> None:
        """Detect no beat before `until_ms`."""
        self._blank_until_ms = max(self._blank_until_ms, until_ms)

    def detect_beat(self, value_mv: float, time_ms: float) -> bool:
        """Process the sample `value_mv` at `time_ms`, and return whether it is a beat."""
        filtered_mv = value_mv - self._baseline_mv
        if time_ms < self._blank_until_ms:
            self._baseline_mv = value_mv  # so that the filter does not ring when blanking ends
            return False
        self._baseline_mv += filtered_mv * self._filter_gain
        if abs(filtered_mv) < self._threshold_mv:
            return False
        self._blank_until_ms = time_ms + self._blanking_ms
        return True


class SensingLead:
    """The sensing channel of the lead in `table`, sampled every `sample_ms`."""

    def __init__(
        self,
        table: LeadTable,
        faults: Sequence[fault_schema.SensingFault],
        sample_ms: float,
        tick_ms: float,
        rng: np.random.Generator,
    ) -> None:
        self._table, self._rng = table, rng
        self._faults = [f for f in faults if not isinstance(f, fault_schema.Interference)]
        # A script reports the senses of the raw signals, so they bypass the amplifier.
        self._amplified, self._raw = Waveforms([]), Waveforms(faults)
        self._amplifier = SenseAmplifier(table.threshold_mv, table.blanking_ms, sample_ms)
        self._sample_ms, self._decay = sample_ms, math.exp(-sample_ms / _ARTEFACT_MS)
        self._recent_mv = deque([0.0], math.ceil(tick_ms / sample_ms - 1e-9))
        self._origin_ms = math.inf  # no fault is active in the free run
        self.artefact_mv = 0.0

    def start_clock(self, origin_ms: float) -> None:
        """Count the times of faults from `origin_ms` on the sheet's clock."""
        self._origin_ms = origin_ms

    @property
    def peak_mv(self) -> float:
        """The largest deflection of the last tick: one sample a tick would miss most R waves."""
        return max(self._recent_mv, key=abs)

    def interpolate_mv(self, offsets_ms: Floats) -> Floats:
        """Return the signal at `offsets_ms` from the latest sample, within the last tick."""
        ages_ms = self._sample_ms * np.arange(1 - len(self._recent_mv), 1)
        values_mv: Floats = np.interp(offsets_ms, ages_ms, self._recent_mv)
        return values_mv

    def add_triangle(self, onset_ms: float, amplitude_mv: float, is_raw: bool) -> None:
        """Add a triangle at `onset_ms` from tick 0. If `is_raw`, the amplifier does not see it."""
        (self._raw if is_raw else self._amplified).add_triangle(onset_ms, amplitude_mv)

    def add_pacing_artefact(self, charge: float, time_ms: float) -> None:
        """Add the artefact of `charge`, in µA·ms/cm², delivered up to `time_ms`."""
        table = self._table
        self.artefact_mv += table.artefact_mv * charge / (table.limit * NOMINAL_WIDTH_MS)
        self._amplifier.start_blanking(time_ms + table.pace_blanking_ms)

    def detect_beat(self, field_mv: float, artefacts_mv: float, time_ms: float) -> bool:
        """Process a sample and return whether it is a beat. `artefacts_mv` sums all leads."""
        value_mv, run_ms = field_mv + self.artefact_mv, time_ms - self._origin_ms
        if 0 < run_ms < self._amplified.end_ms:
            value_mv += self._amplified.sample_range_mv([run_ms])[0]
        for fault in self._faults:
            if not fault.is_active(run_ms):
                continue
            if isinstance(fault, fault_schema.Undersensing):
                value_mv *= fault.gain
            elif isinstance(fault, fault_schema.Crosstalk):
                value_mv += fault.share * (artefacts_mv - self.artefact_mv)
            elif self._rng.random() < fault.per_s * self._sample_ms / 1000:
                value_mv += fault.amplitude_mv
        self._recent_mv.append(value_mv)
        if 0 < run_ms < self._raw.end_ms:
            self._recent_mv[-1] += self._raw.sample_range_mv([run_ms])[0]
        self.artefact_mv *= self._decay
        return self._amplifier.detect_beat(value_mv, time_ms)
