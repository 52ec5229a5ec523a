"""The controller source `FILE.fmu`."""

from functools import partial
from typing import Any

from paceloop_controller.sources import ModelSpec


class FmuSpec(ModelSpec):
    """The path of an FMI 2 or 3 co-simulation unit. It holds native code, so it is isolated."""

    runs_user_code = True

    def load_factory(self) -> Any:
        """Unpack the unit. Raise `InputError` if it is invalid."""
        from paceloop_tools.devices.fmu.controller import FmuController
        from paceloop_tools.devices.fmu.unit import Archive

        return partial(FmuController, Archive(self.name))

    def load_leads(self) -> None:  # type: ignore[override]
        """Return None: variables are mapped to the plant's leads at the start of a run."""
