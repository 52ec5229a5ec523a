"""What the C header holds for each kind of model, besides its leads and blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from paceloop_controller.baselines.pulse_train import LEAD_TICKS, compute_horizon_ms
from paceloop_controller.network.array_model import ELECTRODE_LAG_TICKS, ArrayController, ArrayModel
from paceloop_controller.network.model import NetworkController, NetworkModel
from paceloop_controller.network.network import Block, Network
from paceloop_controller.network.output_decoders import COUNTDOWN_MS, MAX_WIDTH_MS
from paceloop_protocol.array_types import Floats
from paceloop_protocol.codec import MAX_PULSE_WIDTH_MS
from paceloop_protocol.messages import Reading
from paceloop_tools.devices.c_export.c_source import format_c_number
from paceloop_tools.infrastructure.packed_weights import quantize_reservoir

Model = NetworkModel | ArrayModel


@dataclass(frozen=True)
class ModelLayout:
    """The parts of a model, named as in `examples/c/network.c`."""

    blocks: Sequence[Block]
    macros: dict[str, int | str]  # without the prefix MODEL_
    arrays: dict[str, Any]  # float members of the struct Model
    channels: Sequence[Sequence[int]]  # the injectors of each
    state_floats: int  # of the encoder and the decoder
    electrode: Block | None = None


def quantize_model(model: Model) -> Model:
    """Return `model` with the weights of its reservoirs rounded to 8 bits."""
    if isinstance(model, ArrayModel):
        electrode = model.electrode and quantize_reservoir(model.electrode)
        return replace(model, timing=quantize_reservoir(model.timing), electrode=electrode)
    return replace(model, network=Network(list(map(quantize_reservoir, model.network.blocks))))


def compute_outputs(model: Model, readings: Sequence[Reading]) -> Floats:
    """Return the outputs (ticks, outputs) of `model`, whose own pulses are fed back as in a run.

    With an electrode block, a row ends with the width factor of the first injector.
    """
    rows = []
    if isinstance(model, ArrayModel):
        array, stepper = ArrayController(model), model.timing.reservoir.create_stepper()
        for tick, reading in enumerate(readings):
            earlier = readings[max(tick - ELECTRODE_LAG_TICKS, 0)].sensors
            features = model.timing.compute_features(array.encode_reading(reading)[None], stepper)
            array.decode_outputs(
                outputs := model.timing.compute_outputs(features)[0].tolist(), reading
            )
            factors = model.compute_width_factors(reading.sensors, earlier)[: bool(model.electrode)]
            rows.append([*outputs, *factors])
        return np.array(rows)
    controller = NetworkController(model)
    for reading in readings:
        controller.decode_outputs(row := controller.compute_outputs(reading), reading.time_ms)
        rows.append(row.tolist())
    return np.array(rows)


def describe_model(model: Model) -> ModelLayout:
    """Return the layout of `model`. Raises `ValueError` if a number does not fit C's types."""
    return _describe_array(model) if isinstance(model, ArrayModel) else _describe_network(model)


def _format_floats(**values: float) -> dict[str, str]:
    return {name: format_c_number(value, "float") for name, value in values.items()}


def _describe_network(model: NetworkModel) -> ModelLayout:
    leads, inputs, is_pulsed = model.leads, model.inputs, model.decoder == "pulses"
    sensor_count, injector_count = len(leads.sensors), len(leads.injectors)
    reference = model.reference if inputs.goal_sensors else None
    macros: dict[str, int | str] = {
        "ARRAY": 0,
        "INPUTS": inputs.count_inputs(sensor_count),
        "GOALS": int(inputs.goal_sensors),
        "GOAL_AHEAD_MS": format_c_number(inputs.goal_ticks * leads.tick_ms),
        "GOAL_DIFFERENCE": int(bool(inputs.difference)),
        "REFERENCE_SAMPLES": len(reference.cycle) if reference else 0,
        "REFERENCE_PERIOD_MS": format_c_number(reference.period_ms if reference else 0),
        "CLOCK_PERIOD_MS": format_c_number(inputs.period_ms),
        "HARMONICS": int(inputs.harmonics),
        "TRACES": len(inputs.traces_ms),
        "BEAT_PHASES": int(bool(inputs.beat_phases)),
        "PULSE_TRACES": len(inputs.pulse_traces_ms),
        "COUNTS": len(inputs.count_limits),
        "PULSES": int(is_pulsed),
        **_format_floats(
            LEAD_TICKS=LEAD_TICKS,
            HORIZON_MS=compute_horizon_ms(leads),
            COUNTDOWN_MS=COUNTDOWN_MS,
            MAX_WIDTH_MS=MAX_PULSE_WIDTH_MS,
        ),
    }
    arrays = {
        "traces_ms": inputs.traces_ms,
        "pulse_traces_ms": inputs.pulse_traces_ms,
        "count_gaps_ms": inputs.count_gaps_ms,
        "count_limits": inputs.count_limits,
        "widths_ms": (model.widths_ms or [MAX_WIDTH_MS] * injector_count) if is_pulsed else None,
        "min_intervals_ms": [channel.min_interval_ms for channel in model.channels],
        "reference": reference.cycle if reference else None,
    }
    state_floats = sensor_count * (bool(inputs.traces_ms) + 2 * inputs.beat_phases)
    state_floats += injector_count * is_pulsed
    state_floats += len(model.channels) * (2 + len(inputs.count_limits))
    channels = [channel.injectors for channel in model.channels]
    return ModelLayout(model.network.blocks, macros, arrays, channels, state_floats)


def _describe_array(model: ArrayModel) -> ModelLayout:
    inputs, sensor_count = model.inputs, len(model.leads.sensors)
    has_traces = int(bool(inputs.beat_trace_ms))
    macros: dict[str, int | str] = {
        "ARRAY": 1,
        "INPUTS": inputs.count_inputs(sensor_count, len(model.groups)),
        "LAG_TICKS": ELECTRODE_LAG_TICKS,
        "LEVELS": len(inputs.levels),
        "TRACES": has_traces,
        "PULSE_TRACES": len(inputs.pulse_traces_ms),
        **_format_floats(BEAT_GAIN=inputs.beat_gain, MAX_WIDTH_MS=MAX_WIDTH_MS),
    }
    arrays = {
        "traces_ms": [inputs.beat_trace_ms] * has_traces,
        "pulse_traces_ms": inputs.pulse_traces_ms,
        "levels": inputs.levels,
    }
    state_floats = sensor_count * (has_traces + ELECTRODE_LAG_TICKS + 1) + len(model.groups)
    return ModelLayout([model.timing], macros, arrays, model.groups, state_floats, model.electrode)
