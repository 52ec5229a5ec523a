"""The activations of each chamber, aligned with the senses and paces of its lead."""

from dataclasses import dataclass

import numpy as np

from paceloop_plant.log.reader import RunLog
from paceloop_protocol.array_types import Bools, Floats
from paceloop_protocol.leads import CHAMBERS
from paceloop_tools.analysis.metrics.marker_channel import (
    CAPTURE_MS,
    Markers,
    find_earliest_after,
    find_latest_before,
    is_preceded_by,
)


@dataclass(frozen=True)
class ChamberEvents:
    """The events of one chamber, as ascending times in ms."""

    beats: Floats  # of the tissue, whether sensed or not
    recoveries: Floats
    retrograde: Floats  # waves conducted retrogradely through the AV node
    senses: Floats
    paces: Floats
    is_paced: Bools  # for each beat

    def get_intrinsic_beats(self) -> Floats:
        """Return the times of the unpaced beats, or of their senses where those are earlier."""
        beats = self.beats[~self.is_paced]
        was_sensed = is_preceded_by(beats, self.senses, CAPTURE_MS)
        return np.where(was_sensed, find_latest_before(beats, self.senses), beats)

    def has_captured(self) -> Bools:
        """Return, for each pace, whether a beat followed within `CAPTURE_MS`."""
        responses = self.beats[self.is_paced]
        return find_earliest_after(self.paces, responses) - self.paces <= CAPTURE_MS

    def compute_time_since_recovery_ms(self) -> Floats:
        """Return the time from recovery to each pace; negative if the chamber was still excited."""
        recovered_ms = find_earliest_after(
            find_latest_before(self.paces, self.beats), self.recoveries
        )
        # Before the first beat, a recovery is that of a beat before tick 0, if there was one.
        first_ms = self.beats[0] if len(self.beats) else np.inf
        was_at_rest = (self.paces <= first_ms) & (recovered_ms >= first_ms)
        return np.where(was_at_rest, np.inf, self.paces - recovered_ms)


def read_chamber_events(log: RunLog, markers: Markers) -> list[ChamberEvents]:
    """Return the events of the atrium and the ventricle. A recording's beats are its senses."""
    rows, chamber_events = log.read_columns("activations"), []
    for chamber in CHAMBERS:
        senses, paces = (markers.get_times_ms(chamber[0].upper() + letter) for letter in "SP")
        beats, recoveries, retrograde = (
            rows["time_ms"][(rows["chamber"] == chamber) & (rows["kind"] == kind)]
            for kind in ("beat", "recovered", "retrograde")
        )
        is_paced = is_preceded_by(beats, paces, CAPTURE_MS)
        if not log.capabilities.is_responsive:
            beats, is_paced = senses, np.zeros(len(senses), bool)
        chamber_events.append(ChamberEvents(beats, recoveries, retrograde, senses, paces, is_paced))
    return chamber_events
