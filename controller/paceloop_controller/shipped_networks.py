"""The controller `esn`: the trained networks that ship with paceloop."""

from pathlib import Path

from paceloop_controller.interface import Controller
from paceloop_controller.registry import load_model
from paceloop_protocol.errors import InputError
from paceloop_protocol.leads import Leads

SHIPPED_MODEL_DIRECTORY = Path(__file__).parent / "network" / "shipped_models"


def load_shipped_controller(leads: Leads, scenario: str = "") -> Controller:
    """Return the network of the built-in `scenario`, else the first by name that fits `leads`.

    Raise `InputError` if no shipped network has the same sheet, leads and rate.
    """
    paths = SHIPPED_MODEL_DIRECTORY.glob("*.npz")
    detail = "no built-in scenario with a goal has this sheet, these leads and this rate"
    for path in sorted(paths, key=lambda path: (path.stem != scenario, path.stem)):
        model = load_model(path)
        mismatch = model.leads.find_mismatch(leads)
        if model.leads.sheet == leads.sheet and not mismatch:
            return model.create_controller(leads)
        if path.stem == scenario and mismatch:
            detail = f"the network of {scenario} does not fit the plant: {mismatch}"
    raise InputError(f"esn: {detail}; train a network with `learn`")
