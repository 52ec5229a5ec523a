"""Small networks with every feature that a model file can hold."""

import numpy as np

from paceloop_controller.network.array_model import ArrayEncoder, ArrayModel
from paceloop_controller.network.input_encoder import InputEncoder
from paceloop_controller.network.model import NetworkModel
from paceloop_controller.network.network import Block, Network
from paceloop_controller.network.output_decoders import PulseChannel
from paceloop_controller.network.reservoir import CascadeReservoir, Reservoir
from paceloop_protocol.reference import Reference

UNITS = 24


def sample_normal(rng, scale, *shape):
    return rng.normal(0, scale, shape).astype(np.float32)


def create_pulse_model(leads, units=UNITS):
    """Return a model like `learn reentry`'s, with clock-driven triggers and pulse widths."""
    rng, sensors, injectors = np.random.default_rng(1), len(leads.sensors), len(leads.injectors)
    inputs = InputEncoder(
        -20.0, 70.0, period_ms=187.3, harmonics=2, traces_ms=(40.0, 150.0), beat_phases=True
    )
    size = inputs.count_inputs(sensors)
    weights = sample_normal(rng, 0.3, units, units) * (rng.random((units, units)) < 0.15)
    leak = rng.uniform(0.2, 1, units).astype(np.float32)
    reservoir = Reservoir(
        sample_normal(rng, size**-0.5, size, units), weights, leak, sample_normal(rng, 0.5, units)
    )
    readout = sample_normal(rng, 0.05, units + size + 1, 2 * injectors)
    readout[units + sensors, :injectors] = 1
    # Widths from below the minimum to above the maximum.
    readout[-1, injectors:] = np.linspace(0, 1.2, injectors)
    widths_ms = tuple(np.linspace(3, 9, injectors).tolist())
    network = Network([Block(reservoir, readout=readout)])
    return NetworkModel(leads, inputs, network, "pulses", widths_ms=widths_ms)


def create_tracking_model(leads, difference=True):
    """Return a model like `train`'s, with goals, held currents and a block of each kind."""
    rng, sensors = np.random.default_rng(2), len(leads.sensors)
    inputs = InputEncoder(
        -20.0, 70.0, goal_sensors=sensors - 1, goal_ticks=2, difference=difference
    )
    size, columns = inputs.count_inputs(sensors), np.array([sensors, 0])
    cascade = CascadeReservoir(
        sample_normal(rng, 0.4, size, UNITS), sample_normal(rng, 0.15, UNITS, UNITS), sparse_units=8
    )
    outputs = len(leads.injectors) - 1
    blocks = [
        Block(cascade, None, True, sample_normal(rng, 0.2, 2 * UNITS + size + 1, outputs)),
        Block(
            Reservoir(sample_normal(rng, 1, 2, 5)), columns, False, sample_normal(rng, 0.3, 8, 1)
        ),
    ]
    reference = Reference(211.7, sample_normal(rng, 40, 50, sensors - 1) - 20)
    return NetworkModel(leads, inputs, Network(blocks), "held", reference)


def create_countdown_model(leads):
    """Return a model like an imitator's, with held currents and two channels that count pulses."""
    rng, count = np.random.default_rng(3), len(leads.injectors)
    inputs = InputEncoder(
        -20.0,
        70.0,
        traces_ms=(40.0,),
        pulse_channels=2,
        pulse_traces_ms=(100.0, 300.0),
        count_gaps_ms=(75.0, 1e12),
        count_limits=(3.0, 6.0),
    )
    size = inputs.count_inputs(len(leads.sensors))
    reservoir = Reservoir(sample_normal(rng, size**-0.5, size, UNITS))
    readout = sample_normal(rng, 0.02, UNITS + size + 1, 3 * count + 2)
    readout[-1, count:] = [0.7] * count + [3.0] * count + [0.9, 0.7]
    readout[[-9, -8], [-2, -1]] = -1.5  # each channel's own trace delays its next pulse
    channels = PulseChannel((0,), 20.0), PulseChannel(tuple(range(1, count)), 20.0)
    network = Network([Block(reservoir, readout=readout)])
    return NetworkModel(leads, inputs, network, "countdown", channels=channels)


def create_array_model(leads):
    """Return an array model with every input. `leads` needs a sensor for each injector."""
    rng, count = np.random.default_rng(4), len(leads.injectors)
    inputs = ArrayEncoder(beat_trace_ms=30.0)
    size = inputs.count_inputs(count, 2)
    weights = sample_normal(rng, 0.3, UNITS, UNITS) * (rng.random((UNITS, UNITS)) < 0.15)
    reservoir = Reservoir(sample_normal(rng, size**-0.5, size, UNITS), weights)
    readout = sample_normal(rng, 0.03, UNITS + size + 1, 3)
    readout[-1] = 0.8, 0.8, 4
    readout[[UNITS + 7, UNITS + 10], [0, 1]] = -2  # each group's own trace delays its next pulse
    factors = sample_normal(rng, 0.3, 8, 1)
    factors[-1] = 1
    electrode = Block(Reservoir(sample_normal(rng, 1, 2, 5)), readout=factors)
    groups = (0,), tuple(range(1, count))
    return ArrayModel(leads, inputs, groups, Block(reservoir, readout=readout), electrode)


def save_model(model, directory):
    model.to_file().save(directory / "model.npz")
    return directory / "model.npz"
