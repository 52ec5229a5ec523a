"""The machine code of a `Scheme` on a lattice, and the layout of its data.

The code depends on the structure of the equations alone. Parameter values and the step are data,
so changing them compiles nothing.
"""

import hashlib
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from paceloop_plant.cells.expression import VOLTAGE, Expression, Input, create_input, sort_nodes
from paceloop_plant.solver.generator import native
from paceloop_plant.solver.generator.algebra import is_tabulated
from paceloop_plant.solver.generator.native import INT32, INT64
from paceloop_plant.solver.generator.scheme import INFLOW, MIDPOINT, SLOW_MIDPOINT, Scheme
from paceloop_plant.solver.generator.vector_emitter import (
    FLOATS,
    GROUP,
    LANES,
    VectorEmitter,
    build_table,
)
from paceloop_plant.solver.simd.float_vector import load_floats, shuffle_vectors
from paceloop_protocol.runtime.aligned_arrays import copy_aligned

# The kernel's arguments. It checks no bounds.
_POINTERS = ("voltage", "source", "target", "drive", "cells", "tables")
_INTEGERS = ("first_cell", "end_cell", "padded_size", "cols", "halo", "is_slow_step")
# The row and column offsets of the neighbour at the other end of each of a cell's links.
LINK_OFFSETS = ((-1, 0), (0, -1), (-1, -1), (-1, 1))
_FLUSH_DENORMALS = 0x8040  # in x86's MXCSR: a closing gate would otherwise slow the arithmetic


class SheetKernel:
    """The compiled `scheme`, with `link_count` links per cell: 2, or 4 with diagonals.

    The array `cells` holds three sections: the variables of `sections[0]`, which the fast step
    uses, and those of `sections[1]`, each as (vectors, variables, LANES); then the links, as
    (link_count, halo + padded_size + halo). `tables` holds the constants, then the tables.
    """

    def __init__(self, scheme: Scheme, link_count: int, states: Iterable[Expression]) -> None:
        self.scheme, self.link_count = scheme, link_count
        slow_roots = [scheme.slow_midpoint, *scheme.slow.values()]
        fast_roots = [*scheme.fast.values(), scheme.voltage_change]
        slow_nodes, fast_nodes = (sort_nodes(x, is_tabulated) for x in (slow_roots, fast_roots))
        fast_variables = _list_variables([*fast_nodes, *scheme.fast])
        others = _list_variables([*slow_nodes, *scheme.slow, *states])
        self.sections = fast_variables, [x for x in others if x not in fast_variables]

        nodes = list(dict.fromkeys([*slow_nodes, *fast_nodes]))
        self.constants = [node for node in nodes if node.operator == "constant"]
        parts = [np.zeros(-(-len(self.constants) // 16) * 16 + 16, np.float32)]
        with np.errstate(over="ignore"):
            parts[0][: len(self.constants)] = [node.value for node in self.constants]
        # By step and voltage: the offset in `tables`, and the functions.
        self.table_columns: dict[tuple[bool, Input], tuple[int, list[Expression]]] = {}
        for is_slow, step_nodes in ((True, slow_nodes), (False, fast_nodes)):
            functions = list(filter(is_tabulated, step_nodes))
            for voltage in sorted({min(node.inputs) for node in functions}):
                columns = [node for node in functions if voltage in node.inputs]
                self.table_columns[is_slow, voltage] = sum(map(len, parts)), columns
                parts.append(build_table(columns).ravel())
        self.tables = copy_aligned(np.concatenate(parts))

        key = self._hash_structure([slow_roots, fast_roots, slow_nodes, fast_nodes], nodes)
        self.function = native.NativeFunction(key, self._build_module)

    def _hash_structure(self, lists: Sequence[list[Expression]], nodes: list[Expression]) -> str:
        indices = {node: index for index, node in enumerate(nodes)}
        structure = [
            [
                (x.operator, x.inputs and x.value, [indices[y] for y in x.operands])
                for x in nodes
                if not is_tabulated(x)
            ],
            [(indices[node], *node.inputs) for node in nodes if is_tabulated(node)],
            [[indices[node] for node in members] for members in lists],
            [[x.value for x in xs] for xs in (*self.sections, self.scheme.slow, self.scheme.fast)],
            self.link_count,
        ]
        return hashlib.sha256(repr(structure).encode()).hexdigest()

    def _build_module(self) -> Any:
        module = ir.Module()
        kinds = [ir.FloatType().as_pointer()] * len(_POINTERS) + [INT64] * len(_INTEGERS)
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), kinds), native.FUNCTION_NAME)
        arguments = dict(zip((*_POINTERS, *_INTEGERS), function.args, strict=True))
        arguments["tables"].add_attribute("noalias")
        builder = ir.IRBuilder(function.append_basic_block())
        is_x86 = native.get_target()[0].startswith("x86")
        saved_mode = _set_float_mode(builder, None) if is_x86 else None
        span = [builder.sdiv(arguments[key], INT64(LANES)) for key in ("first_cell", "end_cell")]

        def emit_step(is_slow: bool, vector: Any) -> None:
            emitter = _StepEmitter(builder, self, arguments, vector, is_slow)
            emitter.emit_slow_step() if is_slow else emitter.emit_fast_step()

        with builder.if_then(builder.icmp_signed("!=", arguments["is_slow_step"], INT64(0))):
            native.emit_loop(builder, span[0], span[1], partial(emit_step, True))
        native.emit_loop(builder, span[0], span[1], partial(emit_step, False))
        if is_x86:
            _set_float_mode(builder, saved_mode)
        builder.ret_void()
        return module


def _list_variables(nodes: Iterable[Expression]) -> list[Expression]:
    voltages = (VOLTAGE, MIDPOINT, SLOW_MIDPOINT, INFLOW)
    return [x for x in dict.fromkeys(nodes) if x.operator == "input" and x not in voltages]


def _set_float_mode(builder: Any, mode: Any) -> Any:
    """Emit a write of `mode` to MXCSR, or for None the flushing of denormals. Return the old."""
    signature = ir.FunctionType(ir.VoidType(), [INT32.as_pointer()])
    store_mode, load_mode = (
        builder.module.declare_intrinsic(f"llvm.x86.sse.{name}mxcsr", fnty=signature)
        for name in ("st", "ld")
    )
    slot = builder.alloca(INT32)
    builder.call(store_mode, [slot])
    previous = builder.load(slot)
    builder.store(builder.or_(previous, INT32(_FLUSH_DENORMALS)) if mode is None else mode, slot)
    builder.call(load_mode, [slot])
    return previous


class _StepEmitter(VectorEmitter):
    """Emits the slow or the fast step of the `vector`-th group of `LANES` cells."""

    def __init__(
        self,
        builder: Any,
        kernel: SheetKernel,
        arguments: dict[str, Any],
        vector: Any,
        is_slow: bool,
    ) -> None:
        super().__init__(builder)
        self._kernel, self._arguments, self._is_slow = kernel, arguments, is_slow
        self._cell = builder.mul(vector, INT64(LANES))
        self._halo_cell = builder.add(arguments["halo"], self._cell)
        self._rows: dict[Input, tuple[list[Any], Any]] = {}
        self._pointers = {
            VOLTAGE: builder.gep(arguments["voltage"], [self._cell]),
            MIDPOINT: builder.gep(arguments["source"], [self._halo_cell]),
        }
        section = arguments["cells"]
        for variables in kernel.sections:
            count = INT64(len(variables))
            start = builder.gep(section, [builder.mul(self._cell, count)])
            for index, variable in enumerate(variables):
                self._pointers[variable] = builder.gep(start, [INT64(index * LANES)])
            section = builder.gep(section, [builder.mul(arguments["padded_size"], count)])
        self._links = section

    def is_leaf(self, node: Expression) -> bool:
        return not node.operands or is_tabulated(node)

    def emit_leaf(self, node: Expression) -> Any:
        builder, tables = self.builder, self._arguments["tables"]
        if node is INFLOW:
            return self._emit_inflow()
        if node.operator == "input":
            return self._load(self._pointers[node], INT64(0))
        if node.operator == "constant":
            scalar = load_floats(builder, tables, INT64(self._kernel.constants.index(node)), 1)
            return shuffle_vectors(builder, scalar, scalar, [0] * LANES)
        (voltage,) = node.inputs
        offset, columns = self._kernel.table_columns[self._is_slow, voltage]
        if voltage not in self._rows:
            row_length = -(-len(columns) // GROUP) * 2 * GROUP
            (value,) = self.emit_expressions([create_input(*voltage)])
            table = builder.gep(tables, [INT64(offset)])
            self._rows[voltage] = self.emit_table_rows(table, row_length, value)
        group = columns.index(node) // GROUP
        results = self.emit_table_group(*self._rows[voltage], group)
        self.values.update(zip(columns[group * GROUP :], results, strict=False))
        return self.values[node]

    def _load(self, pointer: Any, offset: Any) -> Any:
        return load_floats(self.builder, pointer, offset, LANES)

    def _store(self, pointer: Any, value: Any) -> None:
        self.builder.store(value, self.builder.bitcast(pointer, FLOATS.as_pointer()), align=4)

    def _emit_inflow(self) -> Any:
        builder, arguments, emit = self.builder, self._arguments, self.emit_operator
        (centre,) = self.emit_expressions([MIDPOINT])
        total, halo = self._load(arguments["drive"], self._cell), arguments["halo"]
        length = builder.add(arguments["padded_size"], builder.add(halo, halo))
        links = builder.gep(self._links, [self._halo_cell])
        for rows, cols in LINK_OFFSETS[: self._kernel.link_count]:
            before = builder.add(builder.mul(arguments["cols"], INT64(rows)), INT64(cols))
            after = builder.neg(before)  # that neighbour holds the link to this cell
            for neighbour, link in ((before, INT64(0)), (after, after)):
                rise = emit("subtract", self._load(self._pointers[MIDPOINT], neighbour), centre)
                total = emit("add", total, emit("multiply", self._load(links, link), rise))
            links = builder.gep(links, [length])
        return total

    def _store_assignments(self, assignments: dict[Expression, Expression]) -> None:
        values = self.emit_expressions(list(assignments.values()))
        for variable, value in zip(assignments, values, strict=True):
            self._store(self._pointers[variable], value)

    def emit_slow_step(self) -> None:
        scheme = self._kernel.scheme
        (self.values[SLOW_MIDPOINT],) = self.emit_expressions([scheme.slow_midpoint])
        self._store_assignments(scheme.slow)

    def emit_fast_step(self) -> None:
        scheme, emit = self._kernel.scheme, self.emit_operator
        roots = [*scheme.fast.values(), VOLTAGE, scheme.voltage_change]
        *_, voltage, change = self.emit_expressions(roots)
        self._store_assignments(scheme.fast)
        voltage = emit("add", voltage, change)
        self._store(self._pointers[VOLTAGE], voltage)
        target = self.builder.gep(self._arguments["target"], [self._halo_cell])
        self._store(target, emit("add", voltage, emit("multiply", change, 0.5)))
