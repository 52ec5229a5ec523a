"""The model of Aliev and Panfilov (1996), Chaos Solitons Fractals 7, 293.

As in the paper, V = 100 u − 80 mV, and one unit of time is 12.9 ms.
"""

import numpy as np

from paceloop_plant.cells.expression import Source
from paceloop_plant.cells.model import CellModel, create_variables

_REST_MV, _SCALE_MV, _TIME_UNIT_MS = -80.0, 100.0, 12.9
_PARAMETERS = {"k": 8.0, "a": 0.15, "epsilon_0": 0.002, "mu_1": 0.2, "mu_2": 0.3}


def create_model(name: str) -> CellModel:
    """Return the equations. There is one `name`."""
    states = {"V": _REST_MV, "v": 0.0}
    y, p = create_variables(Source.STATE, states), create_variables(Source.PARAMETER, _PARAMETERS)
    u = (y.V - _REST_MV) / _SCALE_MV
    # A negative stimulus could otherwise reach the pole at u = −mu_2.
    epsilon = p.epsilon_0 + p.mu_1 * y.v / (np.maximum(u, 0) + p.mu_2)
    derivatives = [
        _SCALE_MV / _TIME_UNIT_MS * (p.k * u * (u - p.a) * (1 - u) - u * y.v),
        epsilon * (-y.v - p.k * u * (u - p.a - 1)) / _TIME_UNIT_MS,
    ]
    return CellModel(states, _PARAMETERS, derivatives)
