"""The state of a sheet of coupled cells, advanced by one or more threads."""

import copy
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from paceloop_plant.solver import stepping
from paceloop_plant.solver.membranes import GeneratedMembrane, KernelPlan, LuoRudyMembrane
from paceloop_plant.solver.simd.float_vector import WIDTH
from paceloop_plant.solver.tissue import CELL_CM as CELL_CM
from paceloop_plant.solver.tissue import DEFAULT_STEP_MS as DEFAULT_STEP_MS
from paceloop_plant.solver.tissue import Tissue as Tissue
from paceloop_protocol.array_types import Bools, Floats, Ints
from paceloop_protocol.runtime.aligned_arrays import allocate_aligned, copy_aligned

_FLOAT32 = np.dtype(np.float32)


class Crossings(NamedTuple):
    """Crossings of the thresholds of `Sheet.watch_thresholds`, ordered by step."""

    cells: Ints
    threshold_indices: Ints
    is_rising: Bools
    times_ms: Floats  # interpolated within the step


class Sheet:
    """The state of `tissue`, advanced in steps of `step_ms` by `thread_count` threads.

    Each of `channels` lists the flat indices of the cells that one current is applied to. An index
    outside the sheet raises `ValueError`. A tissue that `needs_generated_kernel` needs a `plan`:
    `calibration.create_sheet` chooses it, and the step. Any `thread_count` gives the same bits.
    """

    def __init__(
        self,
        tissue: Tissue,
        step_ms: float,
        channels: Sequence[Sequence[int]],
        plan: KernelPlan | None = None,
        thread_count: int = 1,
    ) -> None:
        if min(tissue.rows, tissue.cols) < 1:
            raise ValueError(f"the sheet of {tissue.rows} x {tissue.cols} has no cells")
        if tissue.needs_generated_kernel and not plan:
            raise ValueError("plan is None, but the tissue needs a generated kernel")
        self.tissue, self.step_ms, self.plan, self.step_count = tissue, step_ms, plan, 0
        self._size = size = tissue.rows * tissue.cols
        taps = [(channel, cell) for channel, cells in enumerate(channels) for cell in cells]
        for channel, cell in taps:
            if not 0 <= cell < size:
                raise ValueError(f"channels[{channel}]: {cell} is outside 0 to {size - 1}")
        self._membrane = membrane = (
            GeneratedMembrane(tissue, step_ms, plan) if plan else LuoRudyMembrane(tissue, step_ms)
        )
        padded_size, self._halo = membrane.padded_size, membrane.halo
        self._voltage = allocate_aligned((padded_size,), np.float32)
        self._drive = allocate_aligned((padded_size,), np.float32)
        self._midpoints = allocate_aligned((2, padded_size + 2 * self._halo), np.float32)
        self._cells = copy_aligned(membrane.create_cells())
        self._thresholds = np.zeros((0, padded_size), np.float32)
        self._flags = np.zeros((1, padded_size // WIDTH), np.uint32)
        self._taps = np.array(taps, np.int64).reshape(-1, 2)
        self.thread_count = min(thread_count, padded_size // WIDTH)
        self._levels = np.zeros((self.thread_count, len(channels)), np.float32)
        self._channel_shape = (len(channels),)
        self._crossings: list[tuple[Ints, Floats]] = []
        self._initialize_cells(np.arange(padded_size))
        self._bind_arguments()

    @property
    def voltage_mv(self) -> Floats:
        """A flat, row-major view of the voltages, which `advance` updates in place."""
        return self._voltage[: self._size]

    def read_state(self, name: str) -> Floats:
        """Return a flat copy of the state `name` of `tissue.model`, in the model's own unit."""
        position = list(self.tissue.model.states).index(name)
        values = self._membrane.get_state(self._cells, position) if position else self._voltage
        return values.flatten()[: self._size]

    def advance(self, currents: Floats) -> tuple[Ints, Floats]:
        """Take one step per row of `currents` (steps, channels), float32 in µA/cm².

        Return the cells that beat and their times, in ms from the start, ordered by step. Raise
        `ValueError` if `currents` has another dtype or shape.
        """
        # The constructor sized or checked every other argument of the kernel.
        if currents.shape[1:] != self._channel_shape or currents.dtype != _FLOAT32:
            actual = f"{currents.dtype} {currents.shape}"
            expected = f"float32 (n, {self._channel_shape[0]})"
            raise ValueError(f"currents is {actual}, but the kernel needs {expected}")
        if self._executor:
            steps, events, times_ms = self._advance_in_threads(self._executor, currents)
        else:
            arguments = self._arguments[0]
            steps, count = stepping.advance_cells(*arguments, currents, self.step_count)
            events, times_ms = arguments[-2][:, :count], arguments[-1][:count]
        self.step_count += steps
        if len(self._thresholds):
            is_beat = events[1] == stepping.BEAT
            self._crossings.append((events[:, ~is_beat], times_ms[~is_beat]))
            events, times_ms = events[:, is_beat], times_ms[is_beat]
        cells, times_ms = events[0].copy(), times_ms.copy()
        if steps == len(currents):
            return cells, times_ms
        more_cells, more_times_ms = self.advance(currents[steps:])
        return np.concatenate([cells, more_cells]), np.concatenate([times_ms, more_times_ms])

    def watch_thresholds(self, thresholds_mv: Sequence[Floats | float]) -> None:
        """Record each crossing of `thresholds_mv`, each a number or a flat map, from now on."""
        self._thresholds = np.zeros((len(thresholds_mv), len(self._voltage)), np.float32)
        for row, threshold_mv in zip(self._thresholds, thresholds_mv, strict=True):
            row[: self._size] = threshold_mv
        below = np.packbits(self._voltage < self._thresholds, axis=1, bitorder="little")
        self._flags, self._crossings = np.concatenate([self._flags[:1], below.view("<u4")]), []
        self._bind_arguments()

    def pop_crossings(self) -> Crossings:
        """Return the crossings of the watched thresholds since the last call."""
        parts, self._crossings = [(np.zeros((3, 0), np.int64), np.zeros(0)), *self._crossings], []
        events, times_ms = (np.hstack(arrays) for arrays in zip(*parts, strict=True))
        order = np.lexsort(events)  # the same for any number of threads
        cells, kinds, _ = events[:, order]
        return Crossings(cells, np.abs(kinds) - 1, kinds > 0, times_ms[order])

    def __deepcopy__(self, memo: Any) -> "Sheet":
        clone = copy.copy(self)
        for name, array in vars(self).items():
            if isinstance(array, np.ndarray):  # a plain copy would lose the alignment
                setattr(clone, name, copy_aligned(array))
        clone._crossings = list(self._crossings)
        clone._bind_arguments()
        return clone

    def reset(self, region: Bools) -> None:
        """Set the cells of the (rows, cols) mask `region` to their initial state."""
        self._initialize_cells(np.flatnonzero(region))

    def depolarise_region(self, region: Bools, rise_mv: float) -> None:
        """Add `rise_mv` to the voltage of the cells of the (rows, cols) mask `region`."""
        if self._membrane.address:  # in a generated kernel, scar would keep the rise
            region = region & self.tissue.get_excitable_mask()
        cells = np.flatnonzero(region)
        self._voltage[cells] += rise_mv
        self._midpoints[:, self._halo + cells] += rise_mv

    def _initialize_cells(self, cells: Ints) -> None:
        self._voltage[cells] = self._midpoints[:, self._halo + cells] = self._membrane.initial_mv
        cols, end = self.tissue.cols, self._halo + self._size
        self._midpoints[:, self._halo - cols : self._halo] = self._midpoints[:, end - cols : end]
        self._membrane.reset_cells(self._cells, cells)

    def _bind_arguments(self) -> None:
        """Assemble each thread's arguments of `advance_cells`, but for the last two."""
        membrane, count, taps = self._membrane, self.thread_count, self._taps
        self._barrier = allocate_aligned((stepping.BARRIER_LENGTH,), np.int64)
        self._executor = ThreadPoolExecutor(count - 1, "solver") if count > 1 else None
        self._arguments = []
        edges = np.arange(count + 1) * (len(self._voltage) // WIDTH) // count * WIDTH
        for first, end, levels in zip(edges, edges[1:], self._levels, strict=False):
            settings = self._size, self.tissue.cols, self._halo, membrane.address
            capacity = 3 * len(self._flags) * (end - first)
            self._arguments.append(
                (
                    *(self._voltage, self._midpoints, self._cells),
                    *(membrane.tables, membrane.constants, self._drive),
                    taps[(first <= taps[:, 1]) & (taps[:, 1] < end)],
                    *(self._thresholds, self._flags, self._barrier),
                    np.array([*settings, membrane.slow_every, count, first, end], np.int64),
                    *(levels, np.zeros((3, capacity), np.int64), np.zeros(capacity)),
                )
            )

    def _advance_in_threads(
        self, executor: ThreadPoolExecutor, currents: Floats
    ) -> tuple[int, Ints, Floats]:
        self._barrier[:] = 0
        own, *others = ((*arguments, currents, self.step_count) for arguments in self._arguments)
        try:
            futures = [executor.submit(stepping.advance_cells, *job) for job in others]
            results = [stepping.advance_cells(*own)]
        except BaseException:  # an interrupt must not leave the other threads waiting
            self._barrier[stepping.ARRIVALS] = 2**62
            raise
        results += [future.result() for future in futures]
        pairs = list(zip(self._arguments, results, strict=True))
        events = np.hstack([arguments[-2][:, :count] for arguments, (_, count) in pairs])
        times_ms = np.hstack([arguments[-1][:count] for arguments, (_, count) in pairs])
        order = np.argsort(events[2], kind="stable")
        return results[0][0], events[:, order], times_ms[order]
