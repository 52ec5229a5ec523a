"""The interface of a controller."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol, TypeAlias

from paceloop_controller.model_file import ModelFile, translate_model_errors
from paceloop_protocol.errors import InputError
from paceloop_protocol.leads import Leads
from paceloop_protocol.messages import Currents, Reading
from paceloop_protocol.reference import Reference


class Controller(Protocol):
    """Constructed once as `Class(leads, **params)`, before tick 0. An exception refuses the plant.

    It may also have `between_ticks()`, which is called after each answer has been sent.
    """

    def step(self, reading: Reading) -> Currents:
        """Return the currents for `reading`, within `leads.budget_ms`."""


ControllerFactory: TypeAlias = Callable[[Leads], Controller]


def load_reference(path: Path | str) -> Reference:
    """Return the reference rhythm of the model file `path`, or raise `InputError` if it has none.

    Its `at(time_ms)` gives the value at each sensor.
    """
    path = Path(path)
    arrays = ModelFile.load(path).arrays
    with translate_model_errors(path):
        reference = Reference.from_arrays(arrays)
    if reference is None:
        raise InputError(f"{path} holds no reference: its scenario's goal is not a rhythm")
    return reference
