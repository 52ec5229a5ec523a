"""A network model as a C header, with test vectors. `examples/c/network.c` runs it."""

from collections.abc import Iterator
from dataclasses import fields
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any, NotRequired, TypedDict

import numpy as np

from paceloop_controller.model_file import translate_model_errors
from paceloop_controller.network.network import Block
from paceloop_controller.network.output_decoders import MIN_WIDTH_MS
from paceloop_controller.registry import load_model
from paceloop_protocol.array_types import Floats
from paceloop_protocol.errors import InputError, Parameter
from paceloop_protocol.leads import LeadGroup
from paceloop_protocol.messages import Beat, Reading
from paceloop_tools.devices.c_export.c_source import CDefinitions, format_c_number, format_c_string
from paceloop_tools.devices.c_export.model_kinds import (
    Model,
    ModelLayout,
    compute_outputs,
    describe_model,
    quantize_model,
)
from paceloop_tools.infrastructure.outputs import stage_output_file

MAX_WEIGHTS = 2**24  # 64 MiB of flash, and a header of a quarter of a GB
_TO_C = Parameter("to", "c")
_TEST_TICKS = 32
_TEST_TOLERANCE = 1e-3  # of an output, or of 1 if that is more: separates errors from rounding
_FEATURE_ROUNDING = 2e-6  # a readout with large weights amplifies this beyond the tolerance
_EXPORTED_FIELDS = {
    *("leads", "inputs", "network", "decoder", "reference", "notes", "widths_ms", "channels"),
    *("count_gaps_ms", "count_limits"),
    *("groups", "timing", "electrode", "levels", "beat_gain", "beat_trace_ms"),
    *("centre", "half_range", "goal_sensors", "goal_ticks", "difference"),
    *("period_ms", "harmonics", "traces_ms", "beat_phases", "pulse_channels", "pulse_traces_ms"),
    *("reservoir", "columns", "squared", "readout"),
    *("input_weights", "weights", "leak", "bias", "sparse_units"),
}


class CExportResult(TypedDict):
    """The header's path, and the memory that the network needs without program code and link.

    `quantization_error` is the largest change that `small` made to an output of the test vectors.
    """

    out: str
    flash_bytes: int
    test_vector_bytes: int
    ram_bytes: int
    units: int
    nonzero_weights: int
    quantization_error: NotRequired[float]


def export_c(model: Path, out: Path, force: bool = False, small: bool = False) -> CExportResult:
    """Write the network in the file `model` to the C header `out`. `force` replaces a file.

    `small` rounds the reservoirs' weights to 8 bits. Raise `InputError` if the model is not a
    network, exceeds MAX_WEIGHTS or cannot be written as C.
    """
    with translate_model_errors(model):
        original = _load_exportable_model(model)
        loaded = quantize_model(original) if small else original
        layout, vectors = describe_model(loaded), CDefinitions()
        weights, macros = _emit_weights(loaded, layout), _build_macros(loaded, layout)
        vectors.add_array("model_test_outputs", "float", expected := _compute_test_outputs(loaded))
    float_count = sum(macros[name] for name in ("UNITS", "MOST_FEATURES", "INPUTS", "OUTPUTS"))
    result = CExportResult(
        out=str(out),
        flash_bytes=weights.size_bytes,
        test_vector_bytes=vectors.size_bytes,
        ram_bytes=4 * (float_count + layout.state_floats),
        units=macros["UNITS"],
        nonzero_weights=sum(map(_count_nonzero_weights, _list_blocks(layout))),
    )
    if small:
        result["quantization_error"] = float(abs(expected - _compute_test_outputs(original)).max())
    template = files(__package__).joinpath("header_template.txt").read_text("ascii")
    text = Template(template).substitute(
        result,
        macros="\n".join(f"#define MODEL_{name} ({value})" for name, value in macros.items()),
        weights="\n".join(weights.lines),
        vectors="\n".join(vectors.lines),
    )
    with stage_output_file(out, force, inputs=[model]) as path:
        path.write_text(text, "ascii")
    return result


def measure_flash_bytes(path: Path) -> int:
    """Return the `flash_bytes` of an export of the model file `path`."""
    model = _load_exportable_model(path)
    return _emit_weights(model, describe_model(model)).size_bytes


def _load_exportable_model(path: Path) -> Model:
    if path.is_dir():
        raise InputError(f"{path} is a directory; ", _TO_C, " takes a model file")
    model = load_model(path)
    if not isinstance(model, Model):
        raise InputError(f"{path} holds a {type(model).__name__}; ", _TO_C, " takes only a network")
    blocks = _list_blocks(layout := describe_model(model))
    parts: list[Any] = [model, model.inputs, *blocks, *(block.reservoir for block in blocks)]
    for part in parts:
        for field in fields(part):
            value = getattr(part, field.name)
            if field.name not in _EXPORTED_FIELDS and not np.array_equal(value, field.default):  # type: ignore[arg-type]
                raise InputError(f"{path}: a model with {field.name} cannot be written as C")
    for block in layout.blocks:
        if block.columns is None and len(block.reservoir.input_weights) != layout.macros["INPUTS"]:
            raise InputError(f"{path}: not a usable model file: its inputs do not fit its weights")
    if (count := sum(map(_count_nonzero_weights, blocks))) > MAX_WEIGHTS:
        raise InputError(
            f"{path} has {count:,} weights; ", _TO_C, f" takes at most {MAX_WEIGHTS:,}"
        )
    return model


def _list_blocks(layout: ModelLayout) -> list[Block]:
    return [*layout.blocks, *filter(None, [layout.electrode])]


def _count_nonzero_weights(block: Block) -> int:
    matrices = block.reservoir.input_weights, block.reservoir.weights, block.readout
    return sum(int(np.count_nonzero(matrix)) for matrix in matrices if matrix is not None)


def _count_outputs(block: Block) -> int:
    return int(np.shape(block.readout)[1])  # type: ignore[arg-type]


def _build_macros(model: Model, layout: ModelLayout) -> dict[str, Any]:
    leads, blocks = model.leads, _list_blocks(layout)
    gain = max(np.linalg.norm(np.asarray(block.readout, float), axis=0).max() for block in blocks)
    return {
        "SENSORS": len(leads.sensors),
        "INJECTORS": len(leads.injectors),
        "RATE_HZ": format_c_number(leads.rate_hz),
        "CENTRE": format_c_number(model.inputs.centre, "float"),
        "HALF_RANGE": format_c_number(model.inputs.half_range, "float"),
        "BLOCKS": len(layout.blocks),
        "UNITS": sum(block.reservoir.units for block in blocks),
        "MOST_FEATURES": max(block.feature_count for block in blocks),
        "OUTPUTS": sum(map(_count_outputs, blocks)),
        "CHANNELS": len(layout.channels),
        "MIN_WIDTH_MS": format_c_number(MIN_WIDTH_MS, "float"),
        **layout.macros,
        "TEST_TICKS": _TEST_TICKS,
        "TEST_TOLERANCE": format_c_number(max(_TEST_TOLERANCE, gain * _FEATURE_ROUNDING), "float"),
    }


def _emit_weights(model: Model, layout: ModelLayout) -> CDefinitions:
    source, size = CDefinitions(), int(layout.macros["INPUTS"])
    blocks = enumerate(layout.blocks)
    names = [_emit_block(source, f"model_block{index}", block, size) for index, block in blocks]
    source.lines.append(f"static const ModelBlock *const model_blocks[] = {{{', '.join(names)}}};")
    channels = np.full(len(model.leads.injectors) * bool(layout.channels), len(layout.channels))
    for index, injectors in enumerate(layout.channels):
        channels[list(injectors)] = index
    members = {
        "sensors": _emit_lead_group(source, "model_sensor", model.leads.sensors),
        "injectors": _emit_lead_group(source, "model_injector", model.leads.injectors),
        "channels": source.add_array("model_channels", "uint16_t", channels),
        "blocks": "model_blocks",
    }
    for name, values in layout.arrays.items():
        members[name] = source.add_array(f"model_{name}", "float", values)
    if layout.electrode:
        members["electrode"] = _emit_block(source, "model_electrode", layout.electrode, 2)
    source.add_struct("Model model", members)
    return source


def _emit_lead_group(source: CDefinitions, name: str, group: LeadGroup) -> str:
    parts = (
        format_c_string(str(group.unit)),
        source.add_array(f"{name}_low", "float", group.low),
        source.add_array(f"{name}_high", "float", group.high),
        source.add_array(f"{name}_positions", "int32_t", group.positions),
    )
    return f"{{{', '.join(parts)}}}"


def _emit_block(source: CDefinitions, name: str, block: Block, input_size: int) -> str:
    reservoir = block.reservoir
    columns = None if block.columns is None else np.arange(input_size)[block.columns]
    leak, bias = (
        None if values is None else np.broadcast_to(values, reservoir.units)
        for values in (reservoir.leak, reservoir.bias)
    )
    members = {
        "units": str(reservoir.units),
        "inputs": str(len(reservoir.input_weights)),
        "outputs": str(_count_outputs(block)),
        "squared": str(int(block.squared)),
        "columns": source.add_array(f"{name}_columns", "uint32_t", columns),
        "leak": source.add_array(f"{name}_leak", "float", leak),
        "bias": source.add_array(f"{name}_bias", "float", bias),
        "input_weights": source.add_matrix(f"{name}_input_weights", reservoir.input_weights),
        "weights": source.add_matrix(f"{name}_weights", reservoir.weights),
        "readout": source.add_matrix(f"{name}_readout", block.readout),
    }
    source.add_struct(f"ModelBlock {name}", members)
    return f"&{name}"


def _compute_test_outputs(model: Model) -> Floats:
    return compute_outputs(model, list(_iter_test_readings(model)))


def _iter_test_readings(model: Model) -> Iterator[Reading]:
    """Yield what `create_test_reading` of `network.c` does, so that flash holds no readings.

    The sensors sweep the range that the network scales to ±1, with a beat at each wrap.
    """
    indices, inputs = np.arange(len(model.leads.sensors)), model.inputs
    for tick in range(_TEST_TICKS):
        time_ms, phases = 10.0 * tick, (3 * tick + 7 * indices) % 32
        sensors = inputs.centre + inputs.half_range * (15.5 - phases) / 16
        beats = tuple(Beat(int(index), time_ms - 2.5) for index in indices[phases < 3])
        yield Reading(tick, time_ms, sensors.astype(np.float32), beats)
