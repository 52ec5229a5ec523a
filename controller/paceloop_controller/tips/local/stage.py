"""A network, shared by all pixels, that predicts the presence and position of a nearby tip."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from paceloop_controller.network.reservoir import Reservoir
from paceloop_controller.tips.local.filter_bank import FeatureExtractor
from paceloop_controller.tips.local.preprocess import NormalizedFrame
from paceloop_protocol.array_types import Floats, Ints

OUTPUT_COUNT = 4  # presence; the offset to the tip, along and across the gradient; chirality
_BLOCK_PIXELS = 2048  # pixels at a time, which bounds memory on large frames


class TipPredictions(NamedTuple):
    """The outputs of a stage, with one row per pixel."""

    presence: Floats  # about 1 at a tip and 0 far from any
    positions: Floats  # (pixels, 2): the tip position that each pixel predicts
    chirality: Floats  # about ±1, or 0 if the frame does not determine it


@dataclass(frozen=True)
class Stage:
    """A feature extractor, feedforward tanh layers and a linear readout."""

    extractor: FeatureExtractor
    layers: tuple[Reservoir, ...]
    readout: Floats  # (units + 1, OUTPUT_COUNT); the last row is the constant

    def predict_tips(self, normalized: NormalizedFrame, pixels: Ints) -> TipPredictions:
        """Evaluate the network at `pixels` (count, 2) of `normalized`."""
        outputs = np.empty((len(pixels), OUTPUT_COUNT), np.float32)
        for start in range(0, len(pixels), _BLOCK_PIXELS):
            rows = slice(start, start + _BLOCK_PIXELS)
            features, orientation = self.extractor.extract_features(normalized, pixels[rows])
            block, states = outputs[rows], compute_activations(self.layers, features)[-1]
            block[:] = states @ self.readout[:-1] + self.readout[-1]
            offset = orientation.to_frame(block[:, 1:3])
            block[:, 1], block[:, 2] = offset.imag, offset.real
            block[:, 3] *= orientation.mirror_sign
        return TipPredictions(outputs[:, 0], pixels + outputs[:, 1:3], outputs[:, 3])

    def to_arrays(self, name: str) -> dict[str, Floats]:
        """Return the weights under keys that start with `name`. A bias is the last row."""
        arrays = {f"{name}_readout": self.readout}
        for index, layer in enumerate(self.layers):
            assert layer.bias is not None
            arrays[f"{name}_layer_{index}"] = np.vstack([layer.input_weights, layer.bias])
        return arrays

    @classmethod
    def from_arrays(
        cls, extractor: FeatureExtractor, arrays: Mapping[str, Floats], name: str
    ) -> "Stage":
        """Return the stage `name` in `arrays`. Raises ValueError if it does not fit `extractor`."""
        keys = [f"{name}_layer_0"]
        while (key := f"{name}_layer_{len(keys)}") in arrays:
            keys.append(key)
        inputs, matrices = extractor.feature_count, []
        for key in [*keys, f"{name}_readout"]:
            matrix = arrays[key].astype(np.float32, casting="same_kind")
            if matrix.ndim != 2 or len(matrix) != inputs + 1:
                raise ValueError(f"{key} has shape {matrix.shape}, not {inputs + 1} rows")
            matrices.append(matrix)
            inputs = matrix.shape[1]
        if inputs != OUTPUT_COUNT:
            raise ValueError(f"{name}_readout has {inputs} columns, not {OUTPUT_COUNT}")
        layers = tuple(Reservoir(matrix[:-1], bias=matrix[-1]) for matrix in matrices[:-1])
        return cls(extractor, layers, matrices[-1])


def compute_activations(layers: tuple[Reservoir, ...], features: Floats) -> list[Floats]:
    """Return `features`, then the states of each of `layers` after one step from zero."""
    states = [features]
    for layer in layers:
        states.append(layer.run(layer.create_zero_state(len(features)), states[-1][None])[0])
    return states
