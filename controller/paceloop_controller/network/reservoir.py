"""The reservoir update, shared by training, control and tip detection."""

import logging
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import Any, Protocol

import numpy as np

from paceloop_controller.kernels.update import compute_next_state
from paceloop_protocol.array_types import Floats

_MIN_KERNEL_UNITS = 256  # below this, compiling kernels costs more than it saves


class Stepper(Protocol):
    """The state of a reservoir, for one run or for a batch of independent lanes."""

    def step(self, rows: Floats) -> None:
        """Advance one tick. The first `units` columns of `rows` hold u W_in, then the new state."""

    def precompute_recurrent_input(self) -> None:
        """Compute x W, which is most of the next step and does not depend on its input."""


@dataclass(frozen=True)
class Reservoir:
    """x ← (1 − α) x + α tanh(u W_in + x W + b), in float32, with states as row vectors."""

    input_weights: Floats  # W_in, (inputs, units)
    weights: Floats | None = None  # W, (units, units); None for no recurrence
    leak: Floats | None = None  # α, (units,); None for 1
    bias: Floats | None = None  # b, (units,); None for 0

    @property
    def units(self) -> int:
        """The length of the state x."""
        return int(self.input_weights.shape[1])

    def create_zero_state(self, *lanes: int) -> Floats:
        """Return a zero state of shape (*lanes, units)."""
        return np.zeros((*lanes, self.units), np.float32)

    def run(self, state: Floats, inputs: Floats) -> Floats:
        """Advance `state` (*lanes, units) in place over `inputs` (steps, *lanes, inputs).

        Returns the state after each step, (steps, *lanes, units).
        """
        flat_inputs = inputs.reshape(-1, inputs.shape[-1])
        states: Floats = (flat_inputs @ self.input_weights).reshape(len(inputs), *state.shape)
        stepper = _ArrayStepper(self, state)
        for rows in states:
            stepper.step(rows)
        return states

    def create_stepper(self, *lanes: int) -> Stepper:
        """Return the fastest available stepper, in the zero state, for the batch shape `lanes`."""
        if self.weights is not None and self.units >= _MIN_KERNEL_UNITS:
            weights = self.weights.reshape(self.units, self.units)
            leak = np.broadcast_to(1 if self.leak is None else self.leak, self.units)
            bias = np.broadcast_to(0 if self.bias is None else self.bias, self.units)
            if stepper := _compile_stepper(weights, leak, bias, *lanes):
                return stepper
        return _ArrayStepper(self, self.create_zero_state(*lanes))

    def compute_recurrent_input(self, state: Floats) -> Floats:
        """Return x W for x = `state`."""
        recurrent_input: Floats = state @ np.asarray(self.weights)
        return recurrent_input


@dataclass(frozen=True)
class CascadeReservoir(Reservoir):
    """The same update, faster for a W whose first `sparse_units` columns are sparse."""

    sparse_units: int = 0

    def compute_recurrent_input(self, state: Floats) -> Floats:
        """Return x W for x = `state`, from a sparse and a dense product."""
        to_sparse, to_dense = self._split_weights
        return np.concatenate([(to_sparse @ state.T).T, state @ to_dense], axis=-1)

    def create_stepper(self, *lanes: int) -> Stepper:
        """Return a numpy stepper, since the kernels do not use sparsity."""
        return _ArrayStepper(self, self.create_zero_state(*lanes))

    @cached_property
    def _split_weights(self) -> tuple[Any, Floats]:
        from scipy.sparse import csr_array

        sparse, dense = np.hsplit(np.asarray(self.weights), [self.sparse_units])
        sources, targets = np.divmod(np.flatnonzero(sparse != 0), self.sparse_units)
        links = csr_array((sparse[sources, targets], (targets, sources)), shape=sparse.T.shape)
        return links, np.ascontiguousarray(dense)


def _compile_stepper(weights: Floats, leak: Floats, bias: Floats, *lanes: int) -> Stepper | None:
    """Return None if `weights` is not quantised, or the kernels cannot be compiled."""
    if not find_spec("llvmlite"):  # a small board may have only numpy
        return None
    try:
        from paceloop_controller.kernels.int8_weights import Int8Weights
        from paceloop_controller.kernels.reservoir_step import KernelStepper

        quantized = Int8Weights.from_floats(weights)
        return KernelStepper(quantized, leak, bias, *lanes) if quantized else None
    except Exception as error:  # the type depends on the llvmlite version and on the platform
        message = "the reservoir kernel did not compile, so numpy is used, which is slower: %r"
        logging.getLogger(__name__).warning(message, error)
        return None


class _ArrayStepper:
    def __init__(self, reservoir: Reservoir, state: Floats) -> None:
        self._reservoir, self._state = reservoir, state
        self._recurrent_input: Floats | None = None

    def step(self, rows: Floats) -> None:
        reservoir = self._reservoir
        drive = rows[..., : self._state.shape[-1]]
        self.precompute_recurrent_input()
        for term in reservoir.bias, self._recurrent_input:
            if term is not None:
                drive += term
        updated = compute_next_state(self._state, drive, reservoir.leak, _apply_tanh)
        drive[...], self._state[...], self._recurrent_input = updated, updated, None

    def precompute_recurrent_input(self) -> None:
        if self._recurrent_input is None and self._reservoir.weights is not None:
            self._recurrent_input = self._reservoir.compute_recurrent_input(self._state)


def _apply_tanh(values: Floats) -> Floats:
    np.tanh(values, values)
    return values
