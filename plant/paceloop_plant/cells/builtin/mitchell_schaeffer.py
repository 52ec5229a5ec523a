"""The model of Mitchell and Schaeffer (2003), Bull Math Biol 65, 767. V = 100 u − 80 mV."""

from paceloop_plant.cells.expression import Source, select
from paceloop_plant.cells.model import CellModel, create_variables

_REST_MV, _SCALE_MV = -80.0, 100.0
_PARAMETERS = {"tau_in": 0.3, "tau_out": 6.0, "tau_open": 120.0, "tau_close": 150.0, "v_gate": 0.13}


def create_model(name: str) -> CellModel:
    """Return the equations. There is one `name`."""
    states = {"V": _REST_MV, "h": 1.0}
    y, p = create_variables(Source.STATE, states), create_variables(Source.PARAMETER, _PARAMETERS)
    u = (y.V - _REST_MV) / _SCALE_MV
    derivatives = [
        _SCALE_MV * (y.h * u * u * (1 - u) / p.tau_in - u / p.tau_out),
        select(u < p.v_gate, (1 - y.h) / p.tau_open, -y.h / p.tau_close),
    ]
    return CellModel(states, _PARAMETERS, derivatives)
