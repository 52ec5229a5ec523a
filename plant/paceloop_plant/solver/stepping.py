"""The time loop of a sheet: stimuli, the cell kernel, threshold crossings and the barrier."""

import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from paceloop_plant.solver import luo_rudy_kernel
from paceloop_plant.solver.simd.float_vector import WIDTH, compare_less, load
from paceloop_protocol.runtime.jit import compile_kernel

BEAT_MV = -20.0
REARM_MV = -60.0  # without re-arming, a notched upstroke would count twice
BEAT = 0  # an event's kind; a rise through threshold i is i + 1, and a fall is −(i + 1)
ARRIVALS, STOP_STEP, BARRIER_LENGTH = 0, 16, 32  # indices a cache line apart
_CHUNK_CELLS = 512  # their data stays in the L1 cache between the passes over them
_SPINS_BEFORE_YIELD = 2000
_yield_cpu = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)


@compile_kernel(_nrt=False)  # it allocates nothing, so it need not count references
def advance_cells(
    voltage: Any,  # (cells,), padded to whole blocks
    midpoints: Any,  # (2, halo + cells + halo): V half a step ahead, by parity of the step
    cells: Any,  # the kernel's other data
    tables: Any,
    constants: Any,  # step_ms, then the constants of the Luo-Rudy kernel
    drive: Any,  # (cells,): the present stimulus
    taps: Any,  # (n, 2): a channel and a cell that it feeds
    thresholds: Any,  # (thresholds, cells) in mV
    flags: Any,  # (1 + thresholds, blocks): a bit for each cell that is armed, or below a threshold
    barrier: Any,
    settings: Any,  # as unpacked below; this and the next three belong to one thread
    levels: Any,  # (channels,): the currents that `drive` was computed from
    events: Any,  # (3, capacity): cell, kind and step
    event_times_ms: Any,
    currents: Any,  # (steps, channels)
    first_step: int,
) -> tuple[int, int]:
    """Advance one thread's cells by a step per row of `currents`; return the steps and events.

    All threads return early if one's events could overflow. It checks no bounds: `Sheet` does.
    """
    size, cols, halo, address = settings[0], settings[1], settings[2], settings[3]
    slow_every, thread_count = settings[4], settings[5]
    first_cell, end_cell = settings[6], settings[7]
    count = 0
    max_count = len(event_times_ms) - len(flags) * (end_cell - first_cell)
    for offset in range(len(currents)):
        _update_drive(drive, taps, levels, currents, offset)
        step = first_step + offset
        arrays = voltage, midpoints[step & 1], midpoints[~step & 1], drive, cells, tables
        is_slow_step = 0 if step % slow_every else 1
        for first in range(first_cell, end_cell, _CHUNK_CELLS):
            end = min(first + _CHUNK_CELLS, end_cell)
            indices = first, end, len(voltage), cols, halo, is_slow_step
            if address:
                _call_function(address, arrays, indices)
            else:
                luo_rudy_kernel.step_cells(arrays, indices, constants)
            for block in range(first // WIDTH, end // WIDTH):
                v = load(voltage, block * WIDTH)
                fired = flags[0, block] & ~compare_less(v, BEAT_MV)
                flags[0, block] = (flags[0, block] ^ fired) | compare_less(v, REARM_MV)
                if fired:
                    count = _add_events(events, count, block, fired, 0, BEAT, step, size)
            for index in range(len(thresholds)):
                for block in range(first // WIDTH, end // WIDTH):
                    threshold = load(thresholds, index * len(voltage) + block * WIDTH)
                    below = compare_less(load(voltage, block * WIDTH), threshold)
                    crossed, flags[index + 1, block] = flags[index + 1, block] ^ below, below
                    count = _add_events(events, count, block, crossed, below, index + 1, step, size)
        # Interpolate this step's events within it.
        for event in range(count - 1, -1, -1):
            if events[2, event] != step:
                break
            cell, kind = events[0, event], events[1, event]
            sign = -1 if kind < 0 else 1
            rise = sign * 2 * (midpoints[~step & 1, halo + cell] - voltage[cell])
            excess = sign * (voltage[cell] - (thresholds[abs(kind) - 1, cell] if kind else BEAT_MV))
            event_times_ms[event] = (step + 1 - excess / max(rise, excess, 1e-9)) * constants[0]
        for cell in range(max(first_cell, size - cols), min(end_cell, size)):
            # Row 0's upper neighbour is the last row.
            midpoints[~step & 1, halo + cell - size] = midpoints[~step & 1, halo + cell]
        if count > max_count:
            barrier[STOP_STEP] = step + 1
        if thread_count > 1:
            _wait_for_threads(barrier, (offset + 1) * thread_count)
        if barrier[STOP_STEP] == step + 1:
            return offset + 1, count
    return len(currents), count


@register_jitable(forceinline=True, _nrt=False)  # type: ignore[untyped-decorator]
def _update_drive(drive: Any, taps: Any, levels: Any, currents: Any, offset: int) -> None:
    changed = False
    for channel in range(len(levels)):
        changed |= levels[channel] != currents[offset, channel]
    if changed:
        for channel in range(len(levels)):
            levels[channel] = currents[offset, channel]
        for tap in range(len(taps)):
            drive[taps[tap, 1]] = 0
        for tap in range(len(taps)):
            drive[taps[tap, 1]] += levels[taps[tap, 0]]


@register_jitable(forceinline=True, _nrt=False)  # type: ignore[untyped-decorator]
def _add_events(
    events: Any, count: int, block: int, bits: int, falls: int, kind: int, step: int, size: int
) -> int:
    """Add an event for each of `bits` in `block`, and return the new `count`."""
    cell = block * WIDTH
    while bits and cell < size:
        if bits & 1:
            events[0, count], events[2, count] = cell, step
            events[1, count] = -kind if falls >> (cell % WIDTH) & 1 else kind
            count += 1
        bits >>= 1
        cell += 1
    return count


@register_jitable(_nrt=False)  # type: ignore[untyped-decorator]
def _wait_for_threads(barrier: Any, arrivals: int) -> None:
    _add_atomically(barrier, 1)
    spins = 0
    while _load_atomically(barrier) < arrivals:
        spins += 1
        if spins > _SPINS_BEFORE_YIELD:  # another thread may be waiting for this core
            _yield_cpu()


def _define_add_atomically(typing: Any, array: Any, value: Any) -> Any:
    def generate_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.atomic_rmw("add", data, values[1], "seq_cst")

    return types.int64(array, types.int64), generate_ir


def _define_load_atomically(typing: Any, array: Any) -> Any:
    def generate_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.load_atomic(data, "acquire", 8)

    return types.int64(array), generate_ir


def _define_call_function(typing: Any, address: Any, pointers: Any, integers: Any) -> Any:
    def generate_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arrays = zip(pointers, cgutils.unpack_tuple(builder, values[1]), strict=True)
        arguments = [context.make_array(kind)(context, builder, x).data for kind, x in arrays]
        arguments += cgutils.unpack_tuple(builder, values[2])
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), arguments)

    return types.none(address, pointers, integers), generate_ir


# The first two act on element 0 of an int64 array.
_add_atomically: Any = intrinsic(_define_add_atomically)
_load_atomically: Any = intrinsic(_define_load_atomically)
# Calls the C function at an address with the data of a tuple of arrays, then a tuple of integers.
_call_function: Any = intrinsic(_define_call_function)
