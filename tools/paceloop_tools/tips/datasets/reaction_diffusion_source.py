"""Labelled sequences of the reaction-diffusion systems."""

from collections import deque
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.spatial.distance import cdist

from paceloop_controller.tips.classical_detectors import (
    BORDER_PX,
    find_jacobian_tips,
    find_phase_tips,
)
from paceloop_controller.tips.detections import Tips
from paceloop_plant.reaction_diffusion import initial_phases
from paceloop_plant.reaction_diffusion.initial_phases import Core, Shape
from paceloop_plant.reaction_diffusion.kernels import Equations
from paceloop_plant.reaction_diffusion.systems import SYSTEMS, ReactionDiffusionSystem
from paceloop_protocol.array_types import Floats
from paceloop_tools.tips.datasets.sequence import (
    LAG_FRAMES,
    TIPLESS_SCENES,
    LabelledSequence,
    MatchTolerance,
    Scene,
)

Labeller = Literal["jacobian", "phase"]
_SQUARE_SHAPE = (128, 128)
_SHAPES = (_SQUARE_SHAPE, _SQUARE_SHAPE, (96, 160), (176, 112))
_MAX_CORES = 6
_CORE_SPACING_PX = 30
_CORE_MARGIN_PX = 16
_PAIR_DISTANCE_PX = 54
_CHIMERA_LAG_FRAMES = 4
_MAX_OFFSET_PX = 6.0  # from a Jacobian peak to the phase singularity that confirms it
# In the other systems, the Jacobian has a flat ridge or several peaks for each tip.
_JACOBIAN_SYSTEMS = ("cgle", "fhn")


@dataclass(frozen=True)
class SystemSource:
    """A `SequenceSource` that simulates the system `name`, and labels it with `labeller`."""

    name: str
    labeller: Labeller | None = None  # None selects the system's default
    tolerance = MatchTolerance(1.0, "chebyshev", BORDER_PX)
    noise_unit = 1.0
    run_frames = 40

    @property
    def system(self) -> ReactionDiffusionSystem:
        """The equations and their discretisation."""
        return SYSTEMS[self.name]

    @property
    def shows_chirality(self) -> bool:
        """Whether one frame determines the direction of rotation."""
        # A and its conjugate have the same real part, and opposite chirality.
        return self.system.equations != Equations.GINZBURG_LANDAU

    def generate_sequence(
        self, scene: Scene, rng: np.random.Generator, frame_count: int, stride: int
    ) -> LabelledSequence:
        """See `SequenceSource.generate_sequence`."""
        system = self.system
        if scene in TIPLESS_SCENES:
            start = system.create_initial_state(_sample_tipless_phase(scene, rng))
            return self._simulate_sequence(start, 2.0, frame_count, stride)
        if scene in ("single", "pair"):
            shape, cores = _SQUARE_SHAPE, _sample_central_cores(scene == "pair", rng)
        else:
            shape = _SHAPES[rng.integers(len(_SHAPES))]
            cores = _sample_scattered_cores(shape, int(rng.integers(1, _MAX_CORES + 1)), rng)
        settled_fraction = rng.uniform(0.15, 0.5) if scene == "disturbed" else 1.0
        start = system.create_initial_state(initial_phases.create_spiral_phase(shape, cores))
        if system.starts_from_noise:
            start = rng.normal(0, 0.1, start.shape)
        discard_time = settled_fraction * system.settling_time
        return self._simulate_sequence(start, discard_time, frame_count, stride)

    def _simulate_sequence(
        self, start: Floats, discard_time: float, frame_count: int, stride: int
    ) -> LabelledSequence:
        states = self.system.iter_frames(start, discard_time)
        recent = deque((next(states) for _ in range(_CHIMERA_LAG_FRAMES)), _CHIMERA_LAG_FRAMES + 1)
        frames, lagged_frames = np.empty((2, frame_count, *start.shape[1:]), np.float32)
        labels = []
        for index in range(frame_count):
            recent.extend(next(states) for _ in range(stride))
            frames[index], lagged_frames[index] = recent[-1][0], recent[-1 - LAG_FRAMES][0]
            labels.append(self._label_frame(recent))
        return LabelledSequence(frames, lagged_frames, labels)

    def _label_frame(self, recent: deque[Floats]) -> Tips:
        state, centre = recent[-1], self.system.phase_centre
        if self.system.equations == Equations.CHIMERA:  # only w is smooth
            tips = find_phase_tips(state[2], recent[0][2], centre)
        else:
            tips = find_phase_tips(state[0], state[1], centre)
        default_labeller = "jacobian" if self.name in _JACOBIAN_SYSTEMS else "phase"
        if (self.labeller or default_labeller) == "phase":
            return tips
        # The Jacobian also peaks at the cusp where two waves meet, which is no tip.
        peaks = find_jacobian_tips(state[0], recent[-1 - LAG_FRAMES][0])
        return peaks[(cdist(peaks.positions, tips.positions) < _MAX_OFFSET_PX).any(axis=1)]


def _sample_tipless_phase(scene: Scene, rng: np.random.Generator) -> Floats:
    shape = _SHAPES[rng.integers(len(_SHAPES))]
    wavelength_px = rng.uniform(25, 120) * rng.choice([-1, 1])
    if scene == "plane":
        return initial_phases.create_plane_wave_phase(shape, wavelength_px, rng.uniform(0, np.pi))
    if scene == "target":
        return initial_phases.create_target_wave_phase(shape, wavelength_px, *rng.uniform(0, shape))
    return np.full(shape, rng.uniform(0, 2 * np.pi))


def _sample_central_cores(is_pair: bool, rng: np.random.Generator) -> list[Core]:
    row, col = np.divide(_SQUARE_SHAPE, 2) + rng.uniform(-12, 12, 2)
    half = _PAIR_DISTANCE_PX / 2
    return [(row, col - half, 1), (row, col + half, -1)] if is_pair else [(row, col, 1)]


def _sample_scattered_cores(shape: Shape, count: int, rng: np.random.Generator) -> list[Core]:
    """Return up to `count` cores, far enough from each other and from the edges to persist."""
    cores: list[Core] = []
    for row, col in rng.uniform(_CORE_MARGIN_PX, np.subtract(shape, _CORE_MARGIN_PX), (100, 2)):
        if all(np.hypot(row - core[0], col - core[1]) > _CORE_SPACING_PX for core in cores):
            cores.append((row, col, int(rng.choice([-1, 1]))))
    return cores[:count]
