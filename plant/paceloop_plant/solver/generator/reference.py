"""A float64 solution of a cable, which shares nothing with the kernels but the equations."""

import ctypes
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from paceloop_plant.cells.expression import Source, create_input
from paceloop_plant.cells.model import CellModel
from paceloop_plant.solver.generator import native
from paceloop_plant.solver.generator.native import INT64
from paceloop_protocol.array_types import Floats

_TOLERANCE = 1e-6
_MAX_STEP_MS = 0.5
_BATCH_STEPS, _MIN_BATCH_MS, _MAX_BATCHES = 100, 0.05, 2000
_EULER_STEPS, _EULER_STEP_MS = 250, 0.001
_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)


def _build_module(model: CellModel) -> Any:
    """Return `run(states, parameters, derivatives, cell_count)`, for arrays of (cells, states)."""
    module, pointer = ir.Module(), ir.DoubleType().as_pointer()
    signature = ir.FunctionType(ir.VoidType(), [pointer, pointer, pointer, INT64])
    function = ir.Function(module, signature, native.FUNCTION_NAME)
    states, parameters, derivatives, cell_count = function.args
    builder = ir.IRBuilder(function.append_basic_block())

    def emit_cell(cell: Any) -> None:
        emitter, first = native.Emitter(builder, ir.DoubleType()), builder.mul(cell, INT64(count))
        arrays = {Source.STATE: builder.gep(states, [first]), Source.PARAMETER: parameters}
        for source, position in sorted(frozenset().union(*(x.inputs for x in model.derivatives))):
            value = builder.load(builder.gep(arrays[source], [INT64(position)]))
            emitter.values[create_input(source, position)] = value
        for position, value in enumerate(emitter.emit_expressions(model.derivatives)):
            builder.store(value, builder.gep(derivatives, [builder.add(first, INT64(position))]))

    count = len(model.states)
    native.emit_loop(builder, INT64(0), cell_count, emit_cell)
    builder.ret_void()
    return module


def iter_cable_states(
    model: CellModel,
    parameters: Mapping[str, float],
    coupling_per_ms: float,
    stimuli: list[tuple[float, Floats]],
) -> Iterator[tuple[float, Floats]]:
    """Yield the time in ms and the (cells, states) array after each step of LSODA.

    Each of `stimuli` is an end time, and each cell's current in µA/cm² until then. Raises
    ArithmeticError if the equations cannot be solved.
    """
    from scipy.integrate import LSODA  # slow to import, and a cached check does not need it

    compiled = native.NativeFunction(("reference", model.digest), partial(_build_module, model))
    function, count = _SIGNATURE(compiled.address), len(model.states)
    values = np.array([parameters[name] for name in model.parameters], float)
    initial = np.array(list(model.states.values()), float)
    initial[0] += 1e-6  # a round initial voltage may be a 0/0 point
    state, time_ms = np.tile(initial, len(stimuli[0][1])), 0.0

    def compute_derivatives(currents: Floats, time_ms: float, state: Floats) -> Floats:
        state, derivatives = np.ascontiguousarray(state), np.empty(len(state))
        function(state.ctypes.data, values.ctypes.data, derivatives.ctypes.data, len(currents))
        rates, voltage = derivatives[::count], state[::count]
        flows = (voltage[1:] - voltage[:-1]) * coupling_per_ms
        rates += currents
        rates[:-1] += flows
        rates[1:] -= flows
        return derivatives

    yield time_ms, state.reshape(-1, count)
    tolerances = _TOLERANCE * np.clip(np.abs(state), 1e-4, 1)
    band = min(count, len(state) - 1)
    options = {"rtol": _TOLERANCE, "atol": tolerances, "max_step": _MAX_STEP_MS}
    options |= {"lband": band, "uband": band}
    batch_count = 0
    for end_ms, currents in stimuli:
        equations, solver = partial(compute_derivatives, currents), None
        while time_ms < end_ms:
            solver = solver or LSODA(equations, time_ms, state, end_ms, **options)
            batch_start_ms, batch_count = time_ms, batch_count + 1
            for _ in range(_BATCH_STEPS):
                if solver.status != "running" or solver.step() or not np.isfinite(solver.y).all():
                    break
                time_ms, state = solver.t, solver.y
                yield time_ms, state.reshape(-1, count)
            if time_ms < min(batch_start_ms + _MIN_BATCH_MS, end_ms):
                # Diffusion can hold a cell at a jump in its currents, where LSODA stalls.
                solver, step_ms = None, min((end_ms - time_ms) / _EULER_STEPS, _EULER_STEP_MS)
                for _ in range(_EULER_STEPS):
                    state = state + step_ms * equations(time_ms, state)
                time_ms += step_ms * _EULER_STEPS
                if np.isfinite(state).all():
                    yield time_ms, state.reshape(-1, count)
            if batch_count > _MAX_BATCHES or not np.isfinite(state).all():
                raise ArithmeticError(f"its float64 solution fails at {batch_start_ms:.3g} ms")
