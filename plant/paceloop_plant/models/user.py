"""The adapter from a user's `Plant` to `PlantModel`."""

import numpy as np

from paceloop_plant.models.interface import NO_ACTIVITY, Activity, PlantModel
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.array_types import Floats
from paceloop_protocol.errors import RunError
from paceloop_protocol.leads import LeadGroup
from paceloop_protocol.reference import Reference
from paceloop_protocol.runtime.user_code import describe_failure, wrap_user_code


class UserModel(PlantModel):
    """The field holds the sensors that the reference covers, or all of them, without faults."""

    def __init__(self, scenario: Scenario, seed: int, rng: np.random.Generator | None) -> None:
        assert scenario.plant
        super().__init__()
        self._plant = plant = scenario.plant.create_instance(seed)
        self._source, self.steps_per_tick = scenario.plant.source, plant.steps_per_tick
        self._step_ms = scenario.loop.tick_ms / self.steps_per_tick
        self.sensors, self.injectors = (
            LeadGroup(g.unit, tuple(map(float, g.low)), tuple(map(float, g.high)), (), (*g.names,))
            for g in (plant.sensors, plant.injectors)
        )
        self._values = np.zeros(len(self.sensors), np.float32)
        self.shape = 1, np.shape(plant.reference.cycle)[1] if plant.reference else len(self.sensors)
        self.advance(np.zeros((0, len(self.injectors)), np.float32))

    @property
    def field(self) -> Floats:
        """See `PlantModel.field`."""
        return self._values[: self.shape[1]]

    def compute_reference(self) -> Reference | None:
        """Return the class's `reference`, as float32."""
        if not (reference := self._plant.reference):
            return None
        cycle = np.ascontiguousarray(reference.cycle, np.float32)
        return Reference(float(reference.period_ms), cycle)

    def read_sensors(self) -> Floats:
        """Return the values that the class reported after its last step."""
        return self._values.copy()

    def advance(self, currents: Floats) -> Activity:
        """Call `Plant.step` for each row of `currents`. Raises RunError if the class raises."""
        with wrap_user_code(), np.errstate(over="ignore"):
            try:
                for row in currents.tolist():
                    self._plant.step(row, self._step_ms)
                self._values[:] = np.reshape(self._plant.read_sensors(), len(self._values))
            except Exception as error:
                raise RunError(f"{self._source}: {describe_failure(error)}") from None
        if not np.isfinite(self._values).all():
            self._values[:] = np.nan  # the rig checks only the field
        return NO_ACTIVITY
