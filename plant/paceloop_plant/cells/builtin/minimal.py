"""The minimal ventricular model of Bueno-Orovio, Cherry and Fenton (2008), J Theor Biol 253, 544.

V = 85.7 u − 84 mV. A name that ends in `_minus` or `_plus` has that superscript in the paper.
"""

from typing import Any

import numpy as np

from paceloop_plant.cells.expression import Source, select
from paceloop_plant.cells.model import CellModel, create_variables

_REST_MV, _SCALE_MV = -84.0, 85.7
_VARIANTS = ("minimal-epi", "minimal-endo", "minimal-mid")
_PARAMETERS = {
    "u_o": (0.0, 0.0, 0.0),
    "u_u": (1.55, 1.56, 1.61),
    "theta_v": (0.3, 0.3, 0.3),
    "theta_w": (0.13, 0.13, 0.13),
    "theta_v_minus": (0.006, 0.2, 0.1),
    "theta_o": (0.006, 0.006, 0.005),
    "tau_v1_minus": (60.0, 75.0, 80.0),
    "tau_v2_minus": (1150.0, 10.0, 1.4506),
    "tau_v_plus": (1.4506, 1.4506, 1.4506),
    "tau_w1_minus": (60.0, 6.0, 70.0),
    "tau_w2_minus": (15.0, 140.0, 8.0),
    "k_w_minus": (65.0, 200.0, 200.0),
    "u_w_minus": (0.03, 0.016, 0.016),
    "tau_w_plus": (200.0, 280.0, 280.0),
    "tau_fi": (0.11, 0.1, 0.078),
    "tau_o1": (400.0, 470.0, 410.0),
    "tau_o2": (6.0, 6.0, 7.0),
    "tau_so1": (30.0181, 40.0, 91.0),
    "tau_so2": (0.9957, 1.2, 0.8),
    "k_so": (2.0458, 2.0, 2.1),
    "u_so": (0.65, 0.65, 0.6),
    "tau_s1": (2.7342, 2.7342, 2.7342),
    "tau_s2": (16.0, 2.0, 4.0),
    "k_s": (2.0994, 2.0994, 2.0994),
    "u_s": (0.9087, 0.9087, 0.9087),
    "tau_si": (1.8875, 2.9013, 3.3849),
    "tau_w_inf": (0.07, 0.0273, 0.01),
    "w_inf_star": (0.94, 0.78, 0.5),
}


def create_model(name: str) -> CellModel:
    """Return the equations of `name`, the epicardial, endocardial or midmyocardial cell."""
    states = {"V": _REST_MV, "v": 1.0, "w": 1.0, "s": 0.0}
    parameters = {key: values[_VARIANTS.index(name)] for key, values in _PARAMETERS.items()}
    y, p = create_variables(Source.STATE, states), create_variables(Source.PARAMETER, parameters)
    u = (y.V - _REST_MV) / _SCALE_MV

    def compute_sigmoid(slope: Any, centre: Any) -> Any:
        return (1 + np.tanh(slope * (u - centre))) / 2

    tau_v_minus = select(u < p.theta_v_minus, p.tau_v1_minus, p.tau_v2_minus)
    w_fraction = compute_sigmoid(p.k_w_minus, p.u_w_minus)
    tau_w_minus = p.tau_w1_minus + (p.tau_w2_minus - p.tau_w1_minus) * w_fraction
    tau_so = p.tau_so1 + (p.tau_so2 - p.tau_so1) * compute_sigmoid(p.k_so, p.u_so)
    tau_o = select(u < p.theta_o, p.tau_o1, p.tau_o2)
    v_inf = select(u < p.theta_v_minus, 1, 0)
    w_inf = select(u < p.theta_o, 1 - u / p.tau_w_inf, p.w_inf_star)
    j_fi = -y.v * select(u < p.theta_v, 0, (u - p.theta_v) * (p.u_u - u)) / p.tau_fi
    j_so = select(u < p.theta_w, (u - p.u_o) / tau_o, 1 / tau_so)
    j_si = select(u < p.theta_w, 0, -y.w * y.s / p.tau_si)
    derivatives = [
        -_SCALE_MV * (j_fi + j_so + j_si),
        select(u < p.theta_v, (v_inf - y.v) / tau_v_minus, -y.v / p.tau_v_plus),
        select(u < p.theta_w, (w_inf - y.w) / tau_w_minus, -y.w / p.tau_w_plus),
        (compute_sigmoid(p.k_s, p.u_s) - y.s) / select(u < p.theta_w, p.tau_s1, p.tau_s2),
    ]
    return CellModel(states, parameters, derivatives)
