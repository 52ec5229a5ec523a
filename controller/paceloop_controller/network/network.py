"""An echo state network: one or more reservoirs, each with a readout of its own."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from paceloop_controller.network.reservoir import CascadeReservoir, Reservoir, Stepper
from paceloop_protocol.array_types import Floats, Ints


@dataclass(frozen=True)
class Block:
    """A reservoir on a subset of the inputs u, with a readout of [x; x² if squared; u; 1]."""

    reservoir: Reservoir
    columns: Ints | None = None  # of the network's inputs; None for all
    squared: bool = False
    readout: Floats | None = None  # (features, outputs), float32; None until trained

    @property
    def feature_count(self) -> int:
        """The length of the feature vector."""
        inputs, units = self.reservoir.input_weights.shape
        return int(units * (1 + self.squared) + inputs + 1)

    def compute_features(
        self, inputs: Floats, stepper: Stepper | None = None, rows: Floats | None = None
    ) -> Floats:
        """Return the features (steps, *lanes, features) of `inputs` (steps, *lanes, inputs).

        `stepper` holds the initial state, zero by default. If `rows` is given, the features are
        written to its first columns, one row per step and lane.
        """
        *shape, input_count = inputs.shape
        stepper = stepper or self.reservoir.create_stepper(*shape[1:])
        if rows is None:
            rows = np.empty((math.prod(shape), self.feature_count), np.float32)
        features = FeatureBuffer(self, rows)
        features.write_inputs(inputs.reshape(len(rows), input_count))
        for step in (steps := rows.reshape(*shape, rows.shape[1])):
            stepper.step(step)
        features.write_squares()
        return steps[..., : self.feature_count]

    def compute_outputs(self, features: Floats) -> Floats:
        """Apply the readout to `features`. Raise `ValueError` if the block is untrained."""
        if self.readout is None:
            raise ValueError("the network has not been trained")
        outputs: Floats = features @ self.readout
        return outputs


class FeatureBuffer:
    """Views of a block's features in `rows`.

    Call `write_inputs`, then `Stepper.step` on the rows, then `write_squares`.
    """

    def __init__(self, block: Block, rows: Floats) -> None:
        self._columns, self._input_weights = block.columns, block.reservoir.input_weights
        units, constant_index = block.reservoir.units, block.feature_count - 1
        self._states = rows[..., :units]
        self._squares = rows[..., units : 2 * units] if block.squared else None
        self._inputs = rows[..., units * (1 + block.squared) : constant_index]
        rows[..., constant_index] = 1

    def write_inputs(self, inputs: Floats) -> None:
        """Write u, and u W_in to the state columns, for the network's `inputs`."""
        if self._columns is not None:
            inputs = inputs[..., self._columns]
        np.matmul(inputs, self._input_weights, self._states)
        self._inputs[...] = inputs

    def write_squares(self) -> None:
        """Write x², if the block uses it."""
        if self._squares is not None:
            np.square(self._states, self._squares)


@dataclass(frozen=True)
class Network:
    """Blocks whose outputs are concatenated."""

    blocks: Sequence[Block]

    def run(self, inputs: Floats) -> Floats:
        """Map `inputs` (steps, *lanes, inputs) to (steps, *lanes, outputs), from the zero state."""
        outputs = [block.compute_outputs(block.compute_features(inputs)) for block in self.blocks]
        return np.concatenate(outputs, axis=-1)

    def to_arrays(self) -> dict[str, Any]:
        """Return the arrays of a model file, named `block<index>.<field>`."""
        arrays: dict[str, Any] = {}
        for index, block in enumerate(self.blocks):
            for owner in (block.reservoir, block):
                for field in fields(owner):
                    value = getattr(owner, field.name)
                    if field.name != "reservoir" and value is not None:
                        arrays[f"block{index}.{field.name}"] = np.asarray(value)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> "Network":
        """Invert `to_arrays`. Raise `KeyError` if a required array is missing."""
        blocks: list[Block] = []
        while not blocks or f"block{len(blocks)}.input_weights" in arrays:
            prefix = f"block{len(blocks)}."
            optional = (arrays.get(prefix + part) for part in ("weights", "leak", "bias"))
            reservoir = Reservoir(arrays[prefix + "input_weights"], *optional)
            if sparse_units := int(arrays.get(prefix + "sparse_units", 0)):
                reservoir = CascadeReservoir(**vars(reservoir), sparse_units=sparse_units)
            columns, squared = arrays.get(prefix + "columns"), bool(arrays[prefix + "squared"])
            blocks.append(Block(reservoir, columns, squared, arrays[prefix + "readout"]))
        return cls(blocks)
