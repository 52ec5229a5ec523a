"""The networks that imitate an expert, and the readout variations that CMA-ES searches."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from paceloop_controller.baselines.open_loop import OpenLoopModel
from paceloop_controller.baselines.pulse_train import LEAD_TICKS
from paceloop_controller.interface import Controller
from paceloop_controller.network.input_encoder import InputEncoder
from paceloop_controller.network.model import NetworkController, NetworkModel
from paceloop_controller.network.network import Block, Network
from paceloop_plant.rig import Rig
from paceloop_protocol.array_types import Floats
from paceloop_tools.training.flash_budget import limit_block
from paceloop_tools.training.reservoir_factory import create_delay_line, create_reservoir
from paceloop_tools.training.sheet_policy.pattern_space import PatternSpace

UNITS = 200
DELAY_TAPS = 5


def create_student_policy(model: NetworkModel, rig: Rig) -> Controller:
    """Return the controller of `model`. `rig` is unused: a student sees only its readings."""
    return NetworkController(model)


def create_initial_model(
    pattern: OpenLoopModel, linear: bool, seed: int, flash_bytes: int | None = None
) -> NetworkModel:
    """Return a network that reproduces `pattern`: triggers follow the clock, widths are full.

    With `linear`, a delay line replaces the random reservoir that `seed` selects and
    `flash_bytes` limits.
    """
    leads = pattern.leads
    inputs = InputEncoder(
        -20.0, 70.0, period_ms=pattern.period_ms, harmonics=1, traces_ms=(40.0,), beat_phases=True
    )
    size = inputs.count_inputs(len(leads.sensors))
    if linear:
        block = Block(create_delay_line(size, DELAY_TAPS))
    else:
        create = partial(_create_block, size, seed)
        block = limit_block(create, UNITS, 2 * len(leads.injectors), flash_bytes, leads)
    readout = np.zeros((block.feature_count, 2 * len(leads.injectors)), np.float32)
    readout[-1, len(leads.injectors) :] = 1
    network = Network([replace(block, readout=readout)])
    return apply_pattern_timing(
        NetworkModel(leads, inputs, network, "pulses", pattern.reference), pattern
    )


def apply_pattern_timing(model: NetworkModel, pattern: OpenLoopModel) -> NetworkModel:
    """Return `model` with the phases of `pattern` as triggers, and its widths as full widths."""
    (block,), leads = model.network.blocks, model.leads
    readout, widths_ms = get_readout(model).copy(), [0.0] * len(leads.injectors)
    sine_row = block.reservoir.units + len(leads.sensors)
    readout[:, : len(widths_ms)] = 0
    for injector, _, width_ms, offset_ms, *_ in pattern.cycle:
        angle = 2 * np.pi * (offset_ms - (1 + LEAD_TICKS) * leads.tick_ms) / pattern.period_ms
        readout[sine_row : sine_row + 2, injector] = np.cos(angle), -np.sin(angle)
        widths_ms[injector] = width_ms
    inputs = replace(model.inputs, period_ms=pattern.period_ms)
    return replace(replace_readout(model, readout), inputs=inputs, widths_ms=tuple(widths_ms))


def get_readout(model: NetworkModel) -> Floats:
    """Return the readout (features, outputs) of the single block of `model`."""
    readout = model.network.blocks[0].readout
    assert readout is not None
    return readout


def replace_readout(model: NetworkModel, readout: Floats) -> NetworkModel:
    """Return a copy of the single-block `model` with `readout` (features, outputs)."""
    block = replace(model.network.blocks[0], readout=readout.astype(np.float32))
    return replace(model, network=Network([block]))


@dataclass(frozen=True)
class ReadoutSpace:
    """A low-dimensional set of readouts around that of `model`.

    Each patch's phase and full width vary as in `patterns`. So does the bias of its width output,
    which sets its firing threshold.
    """

    model: NetworkModel
    patterns: PatternSpace
    centre: Floats  # the point in `patterns` that the model follows

    @property
    def size(self) -> int:
        """The number of dimensions."""
        return self.patterns.size + max(self.patterns.patches) + 1

    def build_model(self, point: Floats) -> NetworkModel:
        """Return the model at `point`. The origin is `model`."""
        offsets, biases = np.split(point, [self.patterns.size])
        readout = get_readout(self.model).copy()
        readout[-1, len(self.model.leads.injectors) :] += 0.3 * biases[list(self.patterns.patches)]
        pattern = self.patterns.build_model(self.centre + 0.3 * offsets)
        return apply_pattern_timing(replace_readout(self.model, readout), pattern)


def _create_block(inputs: int, seed: int, units: int) -> Block:
    rng = np.random.default_rng(seed)
    input_weights = rng.normal(0, 1.5 / np.sqrt(inputs), (inputs, units))
    leak, bias = rng.uniform(0.2, 1.0, units), rng.normal(0, 0.5, units)
    reservoir = create_reservoir(
        input_weights, rng, connectivity=0.1, spectral_radius=0.7, leak=leak, bias=bias
    )
    return Block(reservoir)
