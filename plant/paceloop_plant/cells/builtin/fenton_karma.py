"""The Fenton-Karma model, with the parameter sets of Fenton and others (2002), Chaos 12, 852.

V = 100 u − 85 mV. The papers of 1998 and 2002 swap the names τ_v1⁻ and τ_v2⁻, so here
`tau_v_low` applies below `u_v`, and `tau_v_high` above.
"""

import numpy as np

from paceloop_plant.cells.expression import Source, select
from paceloop_plant.cells.model import CellModel, create_variables

_REST_MV, _SCALE_MV = -85.0, 100.0
_SETS = ("3", "4", "5", "6", "9")
_PARAMETERS = {
    "tau_v_plus": (3.33, 3.33, 3.33, 3.33, 3.33),
    "tau_v_low": (19.6, 15.6, 12.0, 9.0, 15.0),
    "tau_v_high": (1250.0, 5.0, 2.0, 8.0, 2.0),
    "tau_w_plus": (870.0, 350.0, 1000.0, 250.0, 670.0),
    "tau_w_minus": (41.0, 80.0, 100.0, 60.0, 61.0),
    "tau_d": (0.25, 0.407, 0.362, 0.395, 0.25),
    "tau_0": (12.5, 9.0, 5.0, 9.0, 12.5),
    "tau_r": (33.33, 34.0, 33.33, 33.33, 28.0),
    "tau_si": (29.0, 26.5, 29.0, 29.0, 29.0),
    "k": (10.0, 15.0, 15.0, 15.0, 10.0),
    "u_csi": (0.85, 0.45, 0.7, 0.5, 0.45),
    "u_c": (0.13, 0.15, 0.13, 0.13, 0.13),
    "u_v": (0.04, 0.04, 0.04, 0.04, 0.05),
}


def create_model(name: str) -> CellModel:
    """Return the equations of `name`, which ends in the number of the parameter set."""
    states = {"V": _REST_MV, "v": 1.0, "w": 1.0}
    column = _SETS.index(name.rpartition("-")[2])
    parameters = {key: values[column] for key, values in _PARAMETERS.items()}
    y, p = create_variables(Source.STATE, states), create_variables(Source.PARAMETER, parameters)
    u = (y.V - _REST_MV) / _SCALE_MV
    j_fi = -y.v * select(u < p.u_c, 0, (1 - u) * (u - p.u_c)) / p.tau_d
    j_so = select(u < p.u_c, u / p.tau_0, 1 / p.tau_r)
    j_si = -y.w * (1 + np.tanh(p.k * (u - p.u_csi))) / (2 * p.tau_si)
    tau_v_minus = select(u < p.u_v, p.tau_v_low, p.tau_v_high)
    derivatives = [
        -_SCALE_MV * (j_fi + j_so + j_si),
        select(u < p.u_c, (1 - y.v) / tau_v_minus, -y.v / p.tau_v_plus),
        select(u < p.u_c, (1 - y.w) / p.tau_w_minus, -y.w / p.tau_w_plus),
    ]
    return CellModel(states, parameters, derivatives)
