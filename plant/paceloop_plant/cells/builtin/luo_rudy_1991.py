"""The ventricular cell of Luo and Rudy (1991), Circulation Research 68(6), 1501-1526.

Voltages are in mV, times in ms, conductances in mS/cm², currents in µA/cm² and positive outward,
concentrations in mM. C_m is 1 µF/cm². Each gate y follows y' = α(1 − y) − βy.

    I_Na = G_Na m³ h j (V − E_Na)        I_K1 = G_K1 K1(V − E_K1) (V − E_K1)
    I_si = G_si d f (V − E_si(Ca))       I_Kp = G_Kp Kp(V) (V − E_K1)
    I_K  = G_K X X_i(V) (V − E_K)        I_b  = G_b (V − E_b)

The functions take numbers, arrays or expressions, so both kernels share them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from paceloop_plant.cells.expression import OPERATORS, Expression, Source, apply_operator
from paceloop_plant.cells.model import CellModel, create_variables

PARAMETER_NAMES = ("potassium", "g_na", "g_si", "g_k", "x_rate", "df_rate")
G_KP = 0.0183
G_B = 0.03921
E_B_MV = -59.87
START_CALCIUM_MM = 2e-4
MIN_CALCIUM_MM = 1e-7  # a held injector can reverse I_si for long enough to empty the cell
_RT_OVER_F_MV = 8314.0 * 310.0 / 96484.6


def compute_m_rates(v: Any) -> tuple[Any, Any]:
    """Return α and β of the gate m, in 1/ms, at `v` mV."""
    return 3.2 / _compute_expm1_ratio(-0.1 * (v + 47.13)), 0.08 * np.exp(-v / 11)


def compute_h_rates(v: Any) -> tuple[Any, Any]:
    """Return α and β of the gate h, in 1/ms, at `v` mV."""
    alpha = 0.135 * np.exp((80 + v) / -6.8)
    beta_below = 3.56 * np.exp(0.079 * v) + 3.1e5 * np.exp(0.35 * v)
    beta_above = 1 / (0.13 * (1 + np.exp((v + 10.66) / -11.1)))
    return (v < -40) * alpha, (v < -40) * beta_below + (v >= -40) * beta_above


def compute_j_rates(v: Any) -> tuple[Any, Any]:
    """Return α and β of the gate j, in 1/ms, at `v` mV."""
    alpha = (
        (-1.2714e5 * np.exp(0.2444 * v) - 3.474e-5 * np.exp(-0.04391 * v))
        * (v + 37.78)
        / (1 + np.exp(0.311 * (v + 79.23)))
    )
    beta_below = 0.1212 * np.exp(-0.01052 * v) / (1 + np.exp(-0.1378 * (v + 40.14)))
    beta_above = 0.3 * np.exp(-2.535e-7 * v) / (1 + np.exp(-0.1 * (v + 32)))
    return (v < -40) * alpha, (v < -40) * beta_below + (v >= -40) * beta_above


def compute_d_rates(v: Any) -> tuple[Any, Any]:
    """Return α and β of the gate d, in 1/ms, at `v` mV."""
    return (
        0.095 * np.exp(-0.01 * (v - 5)) / (1 + np.exp(-0.072 * (v - 5))),
        0.07 * np.exp(-0.017 * (v + 44)) / (1 + np.exp(0.05 * (v + 44))),
    )


def compute_f_rates(v: Any) -> tuple[Any, Any]:
    """Return α and β of the gate f, in 1/ms, at `v` mV."""
    return (
        0.012 * np.exp(-0.008 * (v + 28)) / (1 + np.exp(0.15 * (v + 28))),
        0.0065 * np.exp(-0.02 * (v + 30)) / (1 + np.exp(-0.2 * (v + 30))),
    )


def compute_x_rates(v: Any) -> tuple[Any, Any]:
    """Return α and β of the gate x, in 1/ms, at `v` mV."""
    return (
        0.0005 * np.exp(0.083 * (v + 50)) / (1 + np.exp(0.057 * (v + 50))),
        0.0013 * np.exp(-0.06 * (v + 20)) / (1 + np.exp(-0.04 * (v + 20))),
    )


def compute_x_i(v: Any) -> Any:
    """Return the inactivation factor X_i of I_K at `v` mV."""
    fraction = 2.837 * 0.04 * _compute_expm1_ratio(0.04 * (v + 77)) / np.exp(0.04 * (v + 35))
    return (v > -100) * fraction + (v <= -100) * 1.0


def compute_k1(drive_mv: Any) -> Any:
    """Return the open fraction of the inward rectifier, at V − E_K1."""
    alpha = 1.02 / (1 + np.exp(0.2385 * (drive_mv - 59.215)))
    beta = (
        0.49124 * np.exp(0.08032 * (drive_mv + 5.476)) + np.exp(0.06175 * (drive_mv - 594.31))
    ) / (1 + np.exp(-0.5143 * (drive_mv + 4.753)))
    return alpha / (alpha + beta)


def compute_kp(v: Any) -> Any:
    """Return the open fraction of the plateau current at `v` mV."""
    return 1 / (1 + np.exp((7.488 - v) / 5.98))


def compute_e_si_mv(log_calcium: Any) -> Any:
    """Return E_si for `log_calcium`, the natural logarithm of the concentration in mM."""
    return 7.7 - 13.0287 * log_calcium


def compute_calcium_rate(calcium_mm: Any, i_si: Any) -> Any:
    """Return dCa/dt in mM/ms, for the slow inward current `i_si` in µA/cm²."""
    return -1e-4 * i_si + 0.07 * (1e-4 - calcium_mm)


def _compute_expm1_ratio(x: Any) -> Any:
    """Return (eˣ − 1) / x, with its limit at 0."""
    return apply_operator("exprel", x) if isinstance(x, Expression) else OPERATORS["exprel"](x)


GATE_RATES = {
    "m": compute_m_rates,
    "h": compute_h_rates,
    "j": compute_j_rates,
    "d": compute_d_rates,
    "f": compute_f_rates,
    "x": compute_x_rates,
}


@dataclass(frozen=True)
class CellType:
    """One parameter set of the model, with its initial state."""

    g_na: float
    g_si: float
    x_rate: float  # factor on both rates of X
    start_mv: float
    potassium: float  # extracellular, in mM
    start_gates: dict[str, float] | None = None  # None: the steady state at start_mv
    fixed_reversals_mv: tuple[float, float, float] | None = None  # None: Nernst
    df_rate: float = 1.0  # factor on both rates of d and of f
    g_k: float = 0.282
    g_k1: float = 0.6047

    def compute_reversals_mv(self, potassium_mm: Any) -> tuple[Any, Any, Any]:
        """Return E_Na, E_K and E_K1 at the extracellular concentration `potassium_mm`."""
        leak = 0.01833  # sodium's permeability in I_K, relative to potassium's
        return self.fixed_reversals_mv or (
            _RT_OVER_F_MV * np.log(140 / 18),
            _RT_OVER_F_MV * np.log((potassium_mm + leak * 140) / (145 + leak * 18)),
            _RT_OVER_F_MV * np.log(potassium_mm / 145),
        )

    def compute_initial_gates(self) -> dict[str, float]:
        """Return the initial value of each gate, in the order of GATE_RATES."""
        rates = {gate: function(self.start_mv) for gate, function in GATE_RATES.items()}
        return self.start_gates or {gate: a / (a + b) for gate, (a, b) in rates.items()}


def compute_potassium_scale(potassium_mm: Any) -> Any:
    """Return the factor on G_K and G_K1 at the extracellular concentration `potassium_mm`."""
    return np.sqrt(potassium_mm / 5.4)


CELL_TYPES = {
    "lr91-short": CellType(
        29.9, 0.018, 5.0, -81.1014, 3.0, fixed_reversals_mv=(54.4, -77.0, -84.0)
    ),
    "lr91": CellType(
        23.0,
        0.09,
        1.0,
        -83.853,
        5.4,
        start_gates={
            "m": 0.00187018,
            "h": 0.9804713,
            "j": 0.98767124,
            "d": 0.00316354,
            "f": 0.99427859,
            "x": 0.16647703,
        },
    ),
}


def create_model(name: str) -> CellModel:
    """Return the equations of `name`, a key of `CELL_TYPES`."""
    cell_type = CELL_TYPES[name]
    states = {"V": cell_type.start_mv, **cell_type.compute_initial_gates(), "Ca": START_CALCIUM_MM}
    parameters = {key: getattr(cell_type, key) for key in PARAMETER_NAMES}
    y, p = create_variables(Source.STATE, states), create_variables(Source.PARAMETER, parameters)
    e_na, e_k, e_k1 = cell_type.compute_reversals_mv(p.potassium)
    scale = compute_potassium_scale(p.potassium)
    calcium = np.maximum(y.Ca, MIN_CALCIUM_MM)
    i_si = p.g_si * y.d * y.f * (y.V - compute_e_si_mv(np.log(calcium)))
    currents = [
        p.g_na * y.m**3 * y.h * y.j * (y.V - e_na),
        i_si,
        p.g_k * scale * y.x * compute_x_i(y.V) * (y.V - e_k),
        (cell_type.g_k1 * scale * compute_k1(y.V - e_k1) + G_KP * compute_kp(y.V)) * (y.V - e_k1),
        G_B * (y.V - E_B_MV),
    ]
    derivatives: list[Any] = [-sum(currents)]
    factors = {"d": p.df_rate, "f": p.df_rate, "x": p.x_rate}
    for key, compute_rates in GATE_RATES.items():
        (alpha, beta), gate = compute_rates(y.V), getattr(y, key)
        derivatives.append(factors.get(key, 1.0) * (alpha * (1 - gate) - beta * gate))
    return CellModel(states, parameters, [*derivatives, compute_calcium_rate(y.Ca, i_si)])
