"""The forced Van der Pol oscillator, the thesis's small model of a chaotic heart.

x' = y − μ(x³/3 − x), y' = −x + β cos(ωt) + a, by forward Euler.
"""

import math
from functools import lru_cache

import numpy as np

from paceloop_plant.models.interface import NO_ACTIVITY, Activity, PlantModel
from paceloop_plant.scenario.schema import OscillatorTable, Scenario
from paceloop_protocol.array_types import Floats
from paceloop_protocol.leads import LeadGroup
from paceloop_protocol.reference import Reference

STEP = 0.02  # in the oscillator's own time, whatever the loop's rate
DEFAULT_LIMIT = 20.0
_SENSOR_RANGE = 1000.0  # so wide that it never clips
_REFERENCE_SAMPLES = 4096


class VanDerPol(PlantModel):
    """The plant of an `[oscillator]` table. The field is x and y."""

    shape = (1, 2)
    steps_per_tick = 3

    def __init__(self, scenario: Scenario, seed: int, rng: np.random.Generator | None) -> None:
        assert scenario.oscillator
        super().__init__()
        table, limit = scenario.oscillator, scenario.leads.limit or DEFAULT_LIMIT
        self._tick_ms = scenario.loop.tick_ms
        low, high = (-_SENSOR_RANGE,) * 3, (_SENSOR_RANGE,) * 3
        self.sensors = LeadGroup("", low, high, names=("x", "y", "forcing"))
        self.injectors = LeadGroup("", (-limit,), (limit,), names=("a",))
        self._mu, self._beta, self._phase_step = table.mu, table.beta, table.omega * STEP
        self._x, self._y, self._steps = 0.5, 0.0, 0
        self._field: Floats = np.array([self._x, self._y], np.float32)

    def compute_reference(self) -> Reference:
        """Return the steady orbit at ω = 1, with the forcing at its peak at time 0."""
        return _compute_orbit(self._mu, self._beta, self._tick_ms)

    def read_sensors(self) -> Floats:
        """Return x, y and the forcing."""
        forcing = self._beta * math.cos(self._phase_step * self._steps)
        return np.array((self._x, self._y, forcing), np.float32)

    def advance(self, currents: Floats) -> Activity:
        """Take an Euler step for each row of `currents`, whose one column is the action a."""
        x, y = self._x, self._y
        for (action,) in currents.tolist():
            forcing = self._beta * math.cos(self._phase_step * self._steps)
            x, y = (
                x + STEP * (y - self._mu * (x * x * x / 3 - x)),
                y + STEP * (forcing + action - x),
            )
            self._steps += 1
        if not abs(x) + abs(y) < 1e30:  # past float32
            x = y = math.inf
        self._field[0], self._field[1] = self._x, self._y = x, y
        return NO_ACTIVITY


@lru_cache(maxsize=4)
def _compute_orbit(mu: float, beta: float, tick_ms: float) -> Reference:
    oscillator = VanDerPol(
        Scenario(oscillator=OscillatorTable(mu=mu, beta=beta, omega=1.0)), 0, None
    )
    period_steps = 2 * math.pi / STEP
    settling, steps = round(20 * period_steps), round(50 * period_steps)
    oscillator.advance(np.zeros((settling, 1), np.float32))
    one_step, states = np.zeros((1, 1), np.float32), np.empty((steps, 2))
    for state in states:
        state[:] = oscillator.field
        oscillator.advance(one_step)
    # The step does not divide the period, so many periods sample one period finely.
    phases = (settling + np.arange(steps)) / period_steps % 1
    grid = np.arange(_REFERENCE_SAMPLES) / _REFERENCE_SAMPLES
    cycle = np.stack([np.interp(grid, phases, values, period=1) for values in states.T], axis=1)
    period_ms = period_steps * tick_ms / oscillator.steps_per_tick
    return Reference(period_ms, cycle.astype(np.float32))
