"""The interface between the rig and a plant model."""

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from paceloop_plant.scenario.kinds import VOLTAGE_RANGE_MV
from paceloop_protocol.array_types import Floats, Ints
from paceloop_protocol.events import Event
from paceloop_protocol.leads import LeadGroup
from paceloop_protocol.messages import Beat
from paceloop_protocol.reference import Reference

if TYPE_CHECKING:
    from paceloop_plant.solver.sheet import Sheet


class Activity(NamedTuple):
    """The beats during one call of `PlantModel.advance`, in ms from tick 0."""

    cells: Ints  # indices into `PlantModel.field`
    times_ms: Floats
    sensed: list[Beat]


NO_ACTIVITY = Activity(np.zeros(0, np.int64), np.zeros(0), [])
SENSOR_RANGE_MV = VOLTAGE_RANGE_MV  # of a sensor that reads a cell's voltage


class Activation(NamedTuple):
    """An event in a chamber, whether or not its lead sensed it."""

    chamber: str
    kind: str  # "beat", "recovered", or the cause of an intrinsic stimulus
    time_ms: float


class PlantModel(ABC):
    """Base class of the models in `PLANT_KINDS`. A deep copy must be independent.

    A model is constructed as `Model(scenario, seed, rng)`. `rng` varies the scenario's resets, and
    is None if they apply as written.
    """

    sensors: LeadGroup
    injectors: LeadGroup
    shape: tuple[int, int]  # of the field
    steps_per_tick: int
    _field: Floats  # unless the model overrides `field`
    injector_cell_counts: Floats | None = None  # on a single sheet, each weighted by its gain
    samples_ecg = False  # the recorder sets it; only a heart of tissue has a surface ECG
    has_cells = True  # False: the field needs no statistics, and `read_sensors` clips by itself
    sheet: "Sheet | None" = None  # the solver of a plant with tissue
    duration_ms = math.inf  # finite for a recording

    def __init__(self) -> None:
        self.events: list[Event] = []  # the recorder empties these lists
        self.activations: list[Activation] = []
        self.ecg: list[tuple[float, float]] = []  # time and mV, while `samples_ecg` is set

    @property
    def field(self) -> Floats:
        """A flat float32 view of the state that frames store and scores use."""
        return self._field

    @abstractmethod
    def read_sensors(self) -> Floats:
        """Return a new float32 array of the sensors' values, not yet clipped to their range."""

    @abstractmethod
    def advance(self, currents: Floats) -> Activity:
        """Take a step for each row of `currents` (steps, injectors), from none to one tick's."""

    def advance_without_current(self, zero_currents: Floats) -> Activity:
        """Do as `advance`, given that all of `zero_currents` is 0."""
        return self.advance(zero_currents)

    def read_electrogram(self, times_ms: range) -> Floats:
        """Return (sensors, samples) in mV at `times_ms` of the last tick, before `read_sensors`."""
        raise NotImplementedError

    def start_clock(self) -> None:  # noqa: B027
        """End the free run: the present time becomes time 0."""

    def compute_reference(self) -> Reference | None:
        """Return the target of the goal `rhythm`. Each channel covers an equal run of cells."""
        return None
