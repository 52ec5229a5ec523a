"""The Lorenz system as a plant, to be held on its shortest unstable periodic orbit.

paceloop record examples/lorenz.py:Lorenz --seconds 200 --out lorenz-data
paceloop train lorenz-data --out lorenz.npz --scenario examples/lorenz.py:Lorenz
paceloop run examples/lorenz.py:Lorenz --controller lorenz.npz --lockstep --seconds 20
"""

import numpy as np

import paceloop

TIME_UNIT_MS = 1000.0
STANDARD_PARAMETERS = (10.0, 28.0, 8 / 3)  # sigma, rho, beta
# A point on the orbit, and its period, for the standard parameters (Viswanath, 2003).
ORBIT_STATE, ORBIT_PERIOD = (-13.7636106821, -19.5787519425, 27.0), 1.5586522107


def integrate_step(state, step, force, sigma, rho, beta):
    """Return `state` after one midpoint step of `step` time units, with `force` added to y'."""

    def compute_derivative(x, y, z):
        return np.array([sigma * (y - x), x * (rho - z) - y + force, x * y - beta * z])

    return state + step * compute_derivative(*(state + step / 2 * compute_derivative(*state)))


def compute_orbit(sample_count=2000):
    """Return one period of the orbit as a reference for y. Once y follows it, x and z converge."""
    states = [np.array(ORBIT_STATE)]
    while len(states) < sample_count:
        step = ORBIT_PERIOD / sample_count
        states.append(integrate_step(states[-1], step, 0.0, *STANDARD_PARAMETERS))
    return paceloop.Reference(ORBIT_PERIOD * TIME_UNIT_MS, np.array(states)[:, [1]])


class Lorenz(paceloop.Plant):
    """x' = sigma (y - x), y' = x (rho - z) - y + force, z' = x y - beta z."""

    sensors = paceloop.LeadGroup("", (-200,) * 3, (200,) * 3, names=("y", "x", "z"))
    injectors = paceloop.LeadGroup("", (-200,), (200,), names=("force",))
    reference = compute_orbit()
    steps_per_tick = 4

    def __init__(self, rng, sigma=10.0, rho=28.0, beta=8 / 3):
        self.parameters = float(sigma), float(rho), float(beta)
        self.state = rng.uniform((-15, -15, 10), (15, 15, 40))

    def read_sensors(self):
        return self.state[[1, 0, 2]]

    def step(self, currents, step_ms):
        step = step_ms / TIME_UNIT_MS
        self.state = integrate_step(self.state, step, currents[0], *self.parameters)
