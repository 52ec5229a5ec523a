"""The default design of the imitation objective."""

from itertools import islice
from typing import Literal, cast

import numpy as np

from paceloop_controller.network.network import Block
from paceloop_controller.network.reservoir import Reservoir
from paceloop_protocol.array_types import Floats, Ints
from paceloop_tools.training.designs.base import (
    Count,
    Design,
    Fraction,
    FractionRange,
    Ridge,
    Scale,
    Washout,
)
from paceloop_tools.training.objectives.base import Objective
from paceloop_tools.training.objectives.imitation import ImitationObjective
from paceloop_tools.training.reservoir_factory import create_random_weights

_SAMPLED_RUNS = 16
_INPUTS_PER_UNIT = 6
_GAIN_RANGE = (0.1, 1.0)  # times `input_scale`, log-uniform
_SPREAD_RANGE = (0.02, 1.0)  # a pulse count varies more, and must be resolved to 1
_POOLED_FRACTION = 0.3  # of the units of a group, if the plant has many sensors


class Imitator(Design):
    """One reservoir on the `inputs`: its own `pulses`, those and the beats (`events`), or `all`.

    With `all`, the units are divided among those sets and the sensors, so that the readout can
    ignore what the teacher ignored. Only units that see the sensors are recurrent.
    """

    inputs: Literal["auto", "pulses", "events", "all"] = "auto"  # auto: `train_imitation` selects
    units: Count = 300
    spectral_radius: Scale = 0.7
    connectivity: Fraction = 0.05
    leak: FractionRange = (0.1, 1.0)
    input_scale: Scale = 3.0
    ridge: Ridge = 1e-2
    washout: Washout = 0

    def blocks(self, task: Objective, rng: np.random.Generator) -> list[Block]:
        """Return one block. Raises `InputError` if it is too large."""
        self.check_size(self.units, task.input_count)
        inputs, centres = _sample_inputs(cast(ImitationObjective, task))
        encoder, sensor_count = task.input_encoder, len(task.leads.sensors)
        ends = np.cumsum(
            [sensor_count, encoder.goal_sensors, sensor_count * len(encoder.traces_ms)]
        )
        sensors, goals, beats, pulses = np.split(columns := np.arange(task.input_count), ends)
        timers = [pulses, np.r_[beats, pulses]] if len(pulses) else []
        groups = [*timers, *filter(len, [np.r_[sensors, goals]]), columns]
        if timers and self.inputs in ("pulses", "events"):
            groups = timers = timers[self.inputs == "events" :][:1]
        per_sensor = [sensors, *beats.reshape(-1, max(sensor_count, 1))]
        input_weights = np.zeros((task.input_count, self.units), np.float32)
        weights, leak = np.zeros((self.units,) * 2, np.float32), np.ones(self.units, np.float32)
        for index, units in enumerate(np.array_split(np.arange(self.units), len(groups))):
            for unit in units:
                input_weights[:, unit] = _draw_weights(rng, inputs, groups[index], per_sensor)
            if index >= len(timers) and len(units):
                leak[units] = rng.uniform(*self.leak, len(units))
                links = create_random_weights(
                    rng, len(units), self.connectivity, self.spectral_radius
                )
                weights[np.ix_(units, units)] = 0 if links is None else links
        low, high = np.log(_GAIN_RANGE)
        input_weights *= self.input_scale * np.exp(rng.uniform(low, high, self.units))
        # Each unit is centred on a sample, or such gains would saturate it.
        bias = -(rng.choice(centres, self.units) * input_weights.T).sum(axis=1)
        if groups is timers:
            return [Block(Reservoir(input_weights[groups[0]], bias=bias), groups[0])]
        return [Block(Reservoir(input_weights, weights, leak, bias))]


def _sample_inputs(task: ImitationObjective) -> tuple[Floats, Floats]:
    """Return inputs of the first runs, and a sample in which half are close to a pulse."""
    chunks = [chunk for run in islice(task.iter_runs(), _SAMPLED_RUNS) for chunk in islice(run, 1)]
    inputs, targets = map(np.concatenate, zip(*chunks, strict=True))
    countdowns = targets[:, task.output_count - len(task.channels) :]
    near = inputs[(countdowns > -task.band).any(axis=1)]
    return inputs, np.concatenate([inputs, np.resize(near, inputs.shape)]) if len(near) else inputs


def _draw_weights(
    rng: np.random.Generator, inputs: Floats, group: Ints, per_sensor: list[Ints]
) -> Floats:
    """Return one unit's weights on a few columns of `group`, with a drive of unit variance.

    Some units instead weight all sensors alike, and so see means over the sensors.
    """
    weights, inputs = np.zeros(inputs.shape[1]), inputs[:: len(inputs) // 500 + 1]
    chosen = rng.choice(group, min(len(group), int(rng.integers(1, _INPUTS_PER_UNIT + 1))), False)
    is_pooled = len(per_sensor[0]) > _INPUTS_PER_UNIT and rng.random() < _POOLED_FRACTION
    for column in chosen:
        pool = next((part for part in per_sensor if is_pooled and column in part), [column])
        weights[pool] = (
            rng.normal() / len(pool) / inputs[:, pool].mean(axis=1).std().clip(*_SPREAD_RANGE)
        )
    scaled: Floats = weights / np.sqrt(len(chosen))
    return scaled
