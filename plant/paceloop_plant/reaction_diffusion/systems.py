"""The named systems. Field 0 is the observed one, and field 1 lags it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from paceloop_plant.reaction_diffusion.kernels import Equations, advance_state
from paceloop_protocol.array_types import Floats


@dataclass(frozen=True)
class ReactionDiffusionSystem:
    """Equations and their discretisation. Times and lengths are in the units of the equations."""

    equations: Equations
    constants: tuple[float, ...]
    dx: float
    dt: float
    frame_interval: float
    create_initial_state: Callable[[Floats], Floats]  # from a map of phase to the fields
    settling_time: float = 200.0
    phase_centre: tuple[float, float] = (0.0, 0.0)
    starts_from_noise: bool = False

    def iter_frames(self, start: Floats, discard_time: float) -> Iterator[Floats]:
        """Yield the state at `discard_time`, then every `frame_interval`, without end.

        `start` and each state are (fields, rows, cols). Raises ValueError for another shape.
        """
        state = np.pad(start, ((0, 0), (1, 1), (1, 1))).astype(np.float32)
        scratch, constants = np.zeros_like(state), np.array(self.constants, np.float32)
        duration = discard_time
        while True:
            steps = round(duration / self.dt)
            state, scratch = advance_state(
                self.equations, constants, state, scratch, self.dx, self.dt, steps
            )
            yield state[:, 1:-1, 1:-1].copy()
            duration = self.frame_interval


def _init_cgle(phase: Floats) -> Floats:
    return np.stack([np.cos(phase), -np.sin(phase)])


def _init_bar(phase: Floats) -> Floats:
    angle = phase % (2 * np.pi)
    return np.stack([angle < 1.2, (angle > 0.6) * 0.7 * np.exp(-np.abs(angle - 1.2))])


def _init_fhn(phase: Floats) -> Floats:
    return np.stack([2 * np.cos(phase), 0.9 * np.sin(phase)])


def _init_chimera(phase: Floats) -> Floats:
    return np.stack([np.cos(phase), 0.5 * np.sin(phase), np.zeros_like(phase)])


_CGLE = ReactionDiffusionSystem(Equations.GINZBURG_LANDAU, (0.0, 0.8), 0.5, 0.0125, 0.5, _init_cgle)
_BAR = ReactionDiffusionSystem(
    Equations.BAR, (0.065,), 0.390625, 0.02, 0.3, _init_bar, phase_centre=(0.66, 0.48)
)

SYSTEMS = {
    "cgle": _CGLE,
    "cgle-turbulent": replace(_CGLE, constants=(-0.5, 1.5), starts_from_noise=True),
    "bar": _BAR,
    "bar-breakup": replace(_BAR, constants=(0.08,), settling_time=300.0),
    "fhn": ReactionDiffusionSystem(Equations.FITZHUGH_NAGUMO, (), 0.5, 0.02, 0.5, _init_fhn),
    "chimera": ReactionDiffusionSystem(
        Equations.CHIMERA, (), 0.4, 0.01, 0.4, _init_chimera, settling_time=600.0
    ),
}
