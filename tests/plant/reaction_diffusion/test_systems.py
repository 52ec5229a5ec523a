"""The kernels against a float64 reference, and their argument checks."""

import numpy as np
import pytest
from scipy import ndimage

from paceloop_plant.reaction_diffusion.initial_phases import create_spiral_phase
from paceloop_plant.reaction_diffusion.kernels import Equations, advance_state
from paceloop_plant.reaction_diffusion.systems import SYSTEMS


def create_cgle_rates(b, c):
    def compute_rates(laplacian, u, v):
        a = u - 1j * v
        rate = a + (1 + 1j * b) * laplacian(a) - (1 + 1j * c) * abs(a) ** 2 * a
        return rate.real, -rate.imag

    return compute_rates


def create_bar_rates(epsilon):
    def compute_rates(laplacian, u, v):
        g = np.select([u < 1 / 3, u <= 1], [0, 1 - 6.75 * u * (u - 1) ** 2], 1)
        return laplacian(u) - u * (u - 1) * (u - (v + 0.07) / 0.84) / epsilon, g - v

    return compute_rates


def compute_fhn_rates(laplacian, u, v):
    return laplacian(u) + (u - u**3 / 3 - v) / 0.3, 0.3 * (u + 0.7 - 0.5 * v)


def compute_chimera_rates(laplacian, u, v, w):
    fast = 3.8 * u - 4 * u**3 / 3 - 3 * v - 3.5 * w
    return 0.62 * fast, 0.62 * (u - v), 0.124 * (u - w) + 0.5 * laplacian(w)


@pytest.mark.parametrize(
    ("name", "rates", "dx", "dt"),
    [
        ("cgle", create_cgle_rates(0, 0.8), 0.5, 0.0125),
        ("cgle-turbulent", create_cgle_rates(-0.5, 1.5), 0.5, 0.0125),
        ("bar", create_bar_rates(0.065), 0.390625, 0.02),
        ("bar-breakup", create_bar_rates(0.08), 0.390625, 0.02),
        ("fhn", compute_fhn_rates, 0.5, 0.02),
        ("chimera", compute_chimera_rates, 0.4, 0.01),
    ],
)
def test_kernel_matches_reference_equations(name, rates, dx, dt):
    def compute_laplacian(field):
        return ndimage.laplace(field, mode="nearest") / dx**2

    start = state = SYSTEMS[name].create_initial_state(
        create_spiral_phase((20, 27), [(8.3, 11.6, 1)])
    )
    for _ in range(50):
        state = state + dt * np.array(rates(compute_laplacian, *state))
    assert abs(state - start).max() > 0.1
    np.testing.assert_allclose(next(SYSTEMS[name].iter_frames(start, 50 * dt)), state, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "array"),
    [
        ("constants", np.zeros(0, np.float32)),
        ("old", np.zeros((1, 6, 6), np.float32)),
        ("old", np.zeros((2, 2, 6), np.float32)),
        ("old", np.zeros((2, 6, 6))),
        ("new", np.zeros((2, 5, 6), np.float32)),
        ("new", np.zeros((2, 6, 6), np.float32, order="F")),
    ],
)
def test_invalid_array_is_refused_before_kernel(name, array):
    old, new = np.zeros((2, 2, 6, 6), np.float32)
    arrays = {"constants": np.ones(1, np.float32), "old": old, "new": new, name: array}
    with pytest.raises(ValueError, match=f"^{name} "):
        advance_state(Equations.BAR, **arrays, dx=0.5, dt=0.01, steps=1)
