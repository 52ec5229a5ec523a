"""The thesis's inverse model: predict the current from the present and a later sensor reading."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from paceloop_controller.network.input_encoder import InputEncoder
from paceloop_controller.network.model import NetworkModel
from paceloop_controller.network.network import Network
from paceloop_plant.log.reader import RunLog
from paceloop_protocol.array_types import Floats
from paceloop_protocol.errors import InputError, Parameter
from paceloop_protocol.reference import Reference
from paceloop_tools.training.dataset import EXCITATION_NAME
from paceloop_tools.training.objectives.base import Objective
from paceloop_tools.training.regression.batches import Examples


class InverseObjective(Objective):
    """The inputs are [sensors; goals]. The targets are currents as fractions of the limit."""

    @cached_property
    def reference(self) -> Reference:
        """The reference at the sensors, which supplies the goals in closed loop."""
        run = self.data.runs[0]
        if not len(self.leads.injectors):
            raise InputError(f"{run.directory}: leads.injectors is empty, so it has no currents")
        if not len(self.leads.sensors):
            raise self.data.create_missing_sensor_error("a sensor", "all")
        return self.data.get_reference().select_sensors(self.leads)

    @cached_property
    def input_encoder(self) -> InputEncoder:
        """Maps the sensor range of tissue to −1..1, and otherwise the reference's peak to 1."""
        goals, sensors = self.reference.cycle.shape[1], self.leads.sensors
        peak = float(abs(self.reference.cycle).max()) or 1.0
        has_tissue = self.data.runs[0].capabilities.has_tissue
        low, high = (min(sensors.low), max(sensors.high)) if has_tissue else (-peak, peak)
        return InputEncoder(
            (low + high) / 2, (high - low) / 2, goals, self.delay_ticks, self.difference
        )

    def iter_examples(self, run: RunLog) -> Examples:
        """Yield the examples of `run`. The goal of a tick is the reading `delay_ticks` later."""
        encoder, delay = self.input_encoder, self.delay_ticks
        limits, unused = self.leads.injectors.limit.astype(np.float32), np.empty((0, 0))
        pending: tuple[Floats, ...] = ()  # the last ticks, whose goals are in the next chunk
        for chunk in self.data.iter_ticks(run):
            joined = map(np.concatenate, zip(pending, chunk, strict=True)) if pending else chunk
            sensors, currents = joined
            if len(sensors) > delay:
                goals = sensors[delay:, : encoder.goal_sensors]
                inputs = encoder.encode(unused, sensors[:-delay], goals, unused)
                yield inputs, currents[:-delay] / limits
            pending = sensors[-delay:], currents[-delay:]

    def check_data(self) -> None:
        """Raise `InputError` unless the runs are of excitation, with a target that is not zero."""
        for log in self.data.runs:
            if (name := log.header["controller"]) != EXCITATION_NAME:
                raise InputError(
                    f"{log.directory} is a log of {name or 'no controller'}, and the inverse "
                    "objective needs the random currents of `paceloop record`; to copy a "
                    "controller, use ",
                    Parameter("objective", "imitation"),
                )
        if not any(targets.any() for run in self.iter_runs() for _, targets in run):
            raise InputError(
                f"{self.data.runs[0].directory}: no current flows in the training runs, or they "
                f"are no longer than delay_ticks = {self.delay_ticks}; use `paceloop record`"
            )

    def build_model(self, network: Network, notes: Mapping[str, Any]) -> NetworkModel:
        """Return a model whose outputs are currents held for one tick."""
        return NetworkModel(
            self.leads, self.input_encoder, network, "held", self.reference, dict(notes)
        )
