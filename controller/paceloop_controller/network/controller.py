"""Runs a trained network one tick at a time, in preallocated arrays."""

import numpy as np

from paceloop_controller.network.network import Block, FeatureBuffer, Network
from paceloop_protocol.array_types import Floats


class OnlineNetwork:
    """The state of `network`, initially zero."""

    def __init__(self, network: Network) -> None:
        self._blocks = [_OnlineBlock(block) for block in network.blocks]

    def step(self, inputs: Floats) -> Floats:
        """Return the outputs for one tick's `inputs`."""
        if len(self._blocks) == 1:
            return self._blocks[0].step(inputs)
        return np.concatenate([block.step(inputs) for block in self._blocks])

    def precompute_recurrent_input(self) -> None:
        """Compute the part of the next step that does not depend on its input."""
        for block in self._blocks:
            block.stepper.precompute_recurrent_input()


class _OnlineBlock:
    def __init__(self, block: Block) -> None:
        self.stepper, self._block = block.reservoir.create_stepper(), block
        self._row = np.empty(block.feature_count, np.float32)
        self._features = FeatureBuffer(block, self._row)

    def step(self, inputs: Floats) -> Floats:
        self._features.write_inputs(inputs)
        self.stepper.step(self._row)
        self._features.write_squares()
        return self._block.compute_outputs(self._row)
