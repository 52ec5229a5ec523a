"""Labelled sequences of the membrane voltage of a heart scenario, in mV."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from paceloop_controller.tips.classical_detectors import find_phase_tips
from paceloop_plant.models.factory import create_plant
from paceloop_plant.models.interface import PlantModel
from paceloop_plant.scenario.loader import change_scenario
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.array_types import Floats
from paceloop_tools.tips.datasets.sequence import (
    LAG_FRAMES,
    TIPLESS_SCENES,
    LabelledSequence,
    MatchTolerance,
    Scene,
)

FRAME_MS = 5.0
_CENTRE_MV = -50.0  # between rest and plateau, crossed twice by every action potential
_FIRST_SEED = 2**40  # keeps training runs disjoint from users' typical seeds
_PULSES_PER_FRAME = 0.15


@dataclass(frozen=True)
class HeartSource:
    """A `SequenceSource` that simulates `scenario`, and labels it by the phase method."""

    scenario: Scenario
    tolerance = MatchTolerance(2.0, "euclidean", 0)
    noise_unit = 50.0
    shows_chirality = True
    run_frames = 130

    @property
    def name(self) -> str:
        """The name of the scenario."""
        return self.scenario.name

    def generate_sequence(
        self, scene: Scene, rng: np.random.Generator, frame_count: int, stride: int
    ) -> LabelledSequence:
        """See `SequenceSource.generate_sequence`."""
        changes = self._get_tipless_settings(scene, rng) if scene in TIPLESS_SCENES else {}
        scenario = change_scenario(self.scenario, changes | {"loop.rate_hz": 100})
        plant = create_plant(scenario, int(rng.integers(_FIRST_SEED, 2**62))).plant
        fields = _iter_fields(plant, _PULSES_PER_FRAME * (scene == "disturbed"), rng)
        recent = deque(islice(fields, LAG_FRAMES), LAG_FRAMES + 1)
        frames, lagged_frames = np.empty((2, frame_count, *plant.shape), np.float32)
        for index in range(frame_count):
            recent.extend(islice(fields, stride))
            frames[index], lagged_frames[index] = recent[-1], recent[0]
        pairs = zip(frames, lagged_frames, strict=True)
        labels = [find_phase_tips(*pair, (_CENTRE_MV, _CENTRE_MV)) for pair in pairs]
        return LabelledSequence(frames, lagged_frames, labels)

    def _get_tipless_settings(self, scene: Scene, rng: np.random.Generator) -> dict[str, Any]:
        """Return settings that pace the tissue from an edge or a point, or once for "rest"."""
        assert self.scenario.tissue
        rows, cols = self.scenario.tissue.rows, self.scenario.tissue.cols
        stimulus: dict[str, Any] = {"duration_ms": 3, "amplitude": 60, "rows": [0, 0]}
        if scene == "target":
            row, col = rng.integers((rows - 2, cols - 2)).tolist()
            stimulus |= {"rows": [row, row + 2], "cols": [col, col + 2]}
        if scene != "rest":
            stimulus["period_ms"] = rng.uniform(130, 250)
        start = {"free_run_ms": [100, 400] if scene == "rest" else [0, 300]}
        return {"stimulus": [stimulus], "reset": [], "start": start, "tissue.wrap": False}


def _iter_fields(
    plant: PlantModel, pulses_per_frame: float, rng: np.random.Generator
) -> Iterator[Floats]:
    """Yield the field every FRAME_MS, which is half a tick, while pulsing random injectors."""
    halves = plant.steps_per_tick // 2, (plant.steps_per_tick + 1) // 2
    limits = plant.injectors.limit
    while True:
        for steps in halves:
            amplitudes = limits * (rng.random(len(limits)) * len(limits) < pulses_per_frame)
            plant.advance(np.tile(amplitudes.astype(np.float32), (steps, 1)))
            yield plant.field.reshape(plant.shape).copy()
