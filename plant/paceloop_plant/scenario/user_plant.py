"""The base class of a user's own plant, and the `[plant]` table that names one."""

import inspect
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, ValidationInfo, model_validator

from paceloop_plant.random_streams import create_random_stream
from paceloop_plant.scenario.kinds import PLANT_KINDS, Capabilities, PlantKind
from paceloop_plant.scenario.toml_validation import Table, is_logged
from paceloop_protocol.codec import MAX_INJECTORS
from paceloop_protocol.errors import InputError, Parameter
from paceloop_protocol.leads import LeadGroup
from paceloop_protocol.reference import Reference
from paceloop_protocol.runtime.user_code import describe_failure, import_name, wrap_user_code

_MAX_SENSORS, _MAX_STEPS_PER_TICK = 4096, 10_000


class Plant:
    """Base class of a user's plant, which is constructed as `Class(rng, **params)`.

    Draw every random number from the numpy generator `rng`, so that a seed repeats its run.
    """

    sensors: LeadGroup  # readings are clipped to its ranges
    injectors: LeadGroup  # currents are clamped to its ranges, which must include 0
    reference: Reference | None = None  # the target of the first sensors, a channel for each
    steps_per_tick: int = 10

    def __init__(self, rng: np.random.Generator) -> None:
        pass

    def read_sensors(self) -> ArrayLike:
        """Return the present value of each sensor."""
        raise NotImplementedError("define read_sensors(self)")

    def step(self, currents: Sequence[float], step_ms: float) -> None:
        """Advance by `step_ms` with `currents`, one for each injector."""
        raise NotImplementedError("define step(self, currents, step_ms)")


class PlantDeclaration(Table):
    """What the class declared. It is stored so that a log opens without importing the class."""

    class_name: str
    sensors: int
    injectors: int
    has_reference: bool
    field_range: list[float] = Field(min_length=2, max_length=2)

    def to_kind(self) -> PlantKind:
        """Return the registry entry of user plants, completed with this declaration."""
        return PLANT_KINDS["plant"]._replace(
            capabilities=Capabilities(field_range=(self.field_range[0], self.field_range[1])),
            goal="rhythm" if self.has_reference else "none",
            lead_counts=(self.sensors, self.injectors),
        )


class UserPlantTable(Table):
    """`[plant]`: a subclass of `Plant`, as `file.py:Class`, and its keyword parameters."""

    source: str  # empty in the scenario of a log, so that a log cannot select code to run
    params: dict[str, Any] = Field(default={})
    declared: PlantDeclaration | None = None

    def create_instance(self, seed: int) -> Plant:
        """Import and construct the class. Raises InputError if it fails or is inconsistent."""
        if not self.source and self.declared:
            name = f"file.py:{self.declared.class_name}"
            raise InputError("a log never selects code to run; pass ", Parameter("plant", name))
        path, _, name = self.source.rpartition(":")
        if not path.endswith(".py"):
            raise InputError(f"plant.source = {self.source!r} should be file.py:Class")
        with wrap_user_code():
            factory = import_name(path, name)
            if not (isinstance(factory, type) and issubclass(factory, Plant)):
                raise InputError(f"{self.source} is not a subclass of paceloop.Plant")
            rng, signature = create_random_stream(seed, "plant"), inspect.signature(factory)
            try:
                signature.bind(rng, **self.params)
            except TypeError as error:
                detail = f"plant.params does not fit {name}{signature}: {error}"
                raise InputError(f"{self.source}: {detail}") from None
            try:
                plant = factory(rng, **self.params)
                reason = _find_declaration_error(plant)
            except Exception as error:
                reason = describe_failure(error)
        if reason:
            raise InputError(f"{self.source}: {reason}")
        return plant

    @model_validator(mode="after")
    def _resolve_declaration(self, info: ValidationInfo) -> Self:
        if is_logged(info):
            vars(self)["source"] = ""
        if self.source or not self.declared:
            plant = self.create_instance(0)
            vars(self)["declared"] = PlantDeclaration(
                class_name=self.source.rpartition(":")[2],
                sensors=len(plant.sensors),
                injectors=len(plant.injectors),
                has_reference=plant.reference is not None,
                field_range=[float(min(plant.sensors.low)), float(max(plant.sensors.high))],
            )
        return self


def _find_declaration_error(plant: Plant) -> str | None:
    for key, max_count in (("sensors", _MAX_SENSORS), ("injectors", MAX_INJECTORS)):
        group = getattr(plant, key, None)
        if not isinstance(group, LeadGroup) or not 1 <= len(group) <= max_count:
            return f"{key} should be a LeadGroup of 1 to {max_count} leads"
        if len(group.low) != len(group) or len(group.names) not in (0, len(group)):
            return f"{key}.low, {key}.high and {key}.names differ in length"
        if not (
            np.isfinite([group.low, group.high]).all() and np.less(group.low, group.high).all()
        ):
            return f"{key}.low and {key}.high should be finite, with low < high"
    if max(plant.injectors.low) > 0 or min(plant.injectors.high) <= 0:
        return "each injector needs low <= 0 < high, because a miss sets its current to 0"
    if not (type(steps := plant.steps_per_tick) is int and 1 <= steps <= _MAX_STEPS_PER_TICK):
        return f"steps_per_tick = {steps!r} should be an integer from 1 to {_MAX_STEPS_PER_TICK}"
    count = len(plant.sensors)
    if (shape := np.shape(plant.read_sensors())) != (count,):
        return f"read_sensors() returned the shape {shape}, expected ({count},)"
    if reference := plant.reference:
        cycle = np.asarray(reference.cycle)
        is_finite = np.isfinite(cycle).all() and 0 < reference.period_ms < np.inf
        if not (is_finite and cycle.ndim == 2 and cycle.size and cycle.shape[1] <= count):
            return f"reference needs period_ms > 0 and a finite cycle (samples, 1 to {count})"
    return None
