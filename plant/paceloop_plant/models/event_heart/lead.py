"""A lead of the event-level heart. Times are in ms from tick 0."""

import math
from collections.abc import Sequence

from paceloop_plant.leads.waveforms import Waveforms
from paceloop_plant.scenario import fault_schema
from paceloop_plant.scenario.chamber_schema import DEFAULT_LEAD_LIMIT, NOMINAL_WIDTH_MS, LeadTable

_THRESHOLD = DEFAULT_LEAD_LIMIT / 2  # at the nominal width
_DEFAULT_CHRONAXIE_MS = 0.4


class EventLead:
    """Decides which deflections are sensed, and which currents capture."""

    def __init__(self, table: LeadTable, faults: Sequence[fault_schema.SensingFault]) -> None:
        self.table, self._faults = table, faults
        self.waveforms = Waveforms(faults)
        self._membrane_ms = (table.chronaxie_ms or _DEFAULT_CHRONAXIE_MS) / math.log(2)
        self._rheobase = -_THRESHOLD * math.expm1(-NOMINAL_WIDTH_MS / self._membrane_ms)
        self.current = 0.0  # in the last step
        self._blank_until_ms = -math.inf
        self._polarisation, self._polarised_ms = 0.0, 0.0  # in the unit of the current

    def sense_deflection(self, amplitude_mv: float, time_ms: float) -> bool:
        """Add a triangle of `amplitude_mv` at `time_ms`, and return whether it is sensed."""
        amplitude_mv *= self.get_fault_gain(time_ms)
        self.waveforms.add_triangle(time_ms, amplitude_mv)
        if time_ms < self._blank_until_ms or abs(amplitude_mv) < self.table.threshold_mv:
            return False
        self._blank_until_ms = time_ms + self.table.blanking_ms
        return True

    def get_fault_gain(self, time_ms: float) -> float:
        """Return the product of the gains of the undersensing faults at `time_ms`."""
        return math.prod(
            fault.gain
            for fault in self._faults
            if isinstance(fault, fault_schema.Undersensing) and fault.is_active(time_ms)
        )

    def get_crosstalk_share(self, time_ms: float) -> float:
        """Return the fraction of the other lead's artefact that this lead sees at `time_ms`."""
        return sum(
            fault.share
            for fault in self._faults
            if isinstance(fault, fault_schema.Crosstalk) and fault.is_active(time_ms)
        )

    def compute_artefact_mv(self, current: float) -> float:
        """Return the artefact of a pulse of `current` and of the nominal width."""
        return self.table.artefact_mv * current / self.table.limit

    def start_pace_blanking(self, pulse_end_ms: float) -> None:
        """Sense nothing until `pace_blanking_ms` after `pulse_end_ms`."""
        self._blank_until_ms = max(self._blank_until_ms, pulse_end_ms + self.table.pace_blanking_ms)

    def apply_current(self, current: float, from_ms: float, to_ms: float) -> float | None:
        """Charge the membrane with a constant `current`. Return when it reaches the threshold."""
        start = self._polarisation * math.exp((self._polarised_ms - from_ms) / self._membrane_ms)
        end = current + (start - current) * math.exp((from_ms - to_ms) / self._membrane_ms)
        self._polarised_ms, self._polarisation = to_ms, end if end < self._rheobase else 0.0
        if end < self._rheobase or current == self._rheobase:
            return None
        return from_ms + self._membrane_ms * math.log(
            (current - start) / (current - self._rheobase)
        )
