"""Link the tips of successive frames into tracks."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from paceloop_controller.tips.detections import Tips
from paceloop_protocol.array_types import Floats

_NEIGHBOUR_COUNT = 6  # candidate tracks per tip, which bounds the cost per tip


@dataclass
class _Track:
    number: int
    position: Floats
    chirality: int = 0  # the last that was known
    frames_missing: int = 0


class Tracker:
    """Greedy nearest-neighbour tracker. It numbers tracks from 0 and stores only active ones.

    A track moves up to `max_jump_px` per step, and ends after over `max_gap_frames` without a tip.
    """

    def __init__(self, max_jump_px: float = 8.0, max_gap_frames: int = 2) -> None:
        self.max_jump_px, self.max_gap_frames = max_jump_px, max_gap_frames
        self.track_count = 0
        self._active_tracks: list[_Track] = []

    def link_tips(self, tips: Tips) -> list[int]:
        """Return a track number for each of the next frame's `tips`, preserving chirality."""
        tracks = self._match_tracks(tips)
        for track in self._active_tracks:
            track.frames_missing += 1
        for index, position in enumerate(tips.positions):
            if index not in tracks:
                tracks[index] = _Track(self.track_count, position)
                self._active_tracks.append(tracks[index])
                self.track_count += 1
            track = tracks[index]
            track.position, track.frames_missing = position, 0
            track.chirality = int(tips.chirality[index]) or track.chirality
        self._active_tracks = [
            track for track in self._active_tracks if track.frames_missing <= self.max_gap_frames
        ]
        return [tracks[index].number for index in range(len(tips))]

    def _match_tracks(self, tips: Tips) -> dict[int, _Track]:
        """Return the active track that each tip continues, by the tip's index."""
        tree = KDTree(np.reshape([track.position for track in self._active_tracks], (-1, 2)))
        distances, neighbours = tree.query(tips.positions, _NEIGHBOUR_COUNT)
        is_in_range = distances <= self.max_jump_px
        pairs = np.column_stack([is_in_range.nonzero()[0], neighbours[is_in_range]])
        tracks, unmatched = {}, dict(enumerate(self._active_tracks))
        for tip_index, track_index in pairs[np.argsort(distances[is_in_range])].tolist():
            is_opposite = tips.chirality[tip_index] * self._active_tracks[track_index].chirality < 0
            if tip_index not in tracks and track_index in unmatched and not is_opposite:
                tracks[tip_index] = unmatched.pop(track_index)
        return tracks
