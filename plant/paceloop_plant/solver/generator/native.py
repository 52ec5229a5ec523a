"""Translation of expressions to LLVM IR, and compilation to cached machine code."""

from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba.core.registry import cpu_target

from paceloop_plant.cells.cache import load_or_compute
from paceloop_plant.cells.expression import Expression, sort_nodes

INT32, INT64 = ir.IntType(32), ir.IntType(64)
FUNCTION_NAME = "run"

_INSTRUCTIONS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "=="}
_INTRINSICS = {"absolute": "fabs", "power": "pow"} | {
    f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan")
}


def get_target() -> tuple[str, str, str]:
    """Return the triple, processor and features that numba compiles for."""
    triple, processor, features = cpu_target.target_context.codegen().magic_tuple()
    return triple, processor, features


class NativeFunction:
    """The function `FUNCTION_NAME` of `build_module()`, which `key` must determine.

    `address` is valid while this object exists.
    """

    def __init__(self, key: object, build_module: Callable[[], Any]) -> None:
        binding, (triple, processor, features) = llvmlite.binding, get_target()

        def create_machine() -> Any:
            target = binding.Target.from_triple(triple)
            return target.create_target_machine(processor, features, 3, jit=True)

        def compile_module() -> bytes:
            module, machine = binding.parse_assembly(str(build_module())), create_machine()
            module.triple, module.data_layout = triple, str(machine.target_data)
            module.verify()
            passes = binding.create_pass_builder(machine, binding.PipelineTuningOptions(2))
            passes.getModulePassManager().run(module, passes)
            return bytes(machine.emit_object(module))

        code = load_or_compute((key, get_target(), llvmlite.__version__), compile_module)
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), create_machine())
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self.address: int = self._engine.get_function_address(FUNCTION_NAME)


def emit_loop(builder: Any, start: Any, end: Any, emit_body: Callable[[Any], None]) -> None:
    """Emit `emit_body(index)` for each index from `start` to `end`, which must be greater."""
    entry, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(INT64)
    emit_body(index)
    following = builder.add(index, INT64(1))
    index.add_incoming(start, entry)
    index.add_incoming(following, builder.block)
    builder.cbranch(builder.icmp_signed("<", following, end), body, after)
    builder.position_at_end(after)


class Emitter:
    """Emits expressions on values of `value_type`, with the C library's functions.

    `values` holds the IR value of each node so far. `emit_leaf` supplies that of a node for which
    `is_leaf` holds.
    """

    def __init__(self, builder: Any, value_type: Any) -> None:
        self.builder, self.value_type = builder, value_type
        self.values: dict[Expression, Any] = {}

    def is_leaf(self, node: Expression) -> bool:
        """Return whether `node` is loaded, not computed from its operands."""
        return not node.operands

    def emit_leaf(self, node: Expression) -> Any:
        """Emit the constant `node`."""
        return self.value_type(node.value)

    def emit_expressions(self, roots: Sequence[Expression]) -> list[Any]:
        """Emit what `roots` need and `values` lacks, and return their values."""
        for node in sort_nodes(roots, lambda node: node in self.values or self.is_leaf(node)):
            if node in self.values:
                continue
            if self.is_leaf(node):
                self.values[node] = self.emit_leaf(node)
            else:
                operands = [self.values[operand] for operand in node.operands]
                self.values[node] = self.emit_operator(node.operator, *operands)
        return [self.values[root] for root in roots]

    def emit_operator(self, operator: str, *operands: Any) -> Any:
        """Emit `operator`, a key of `OPERATORS`. A Python number is a constant operand."""
        builder, emit = self.builder, self.emit_operator
        values = [x if isinstance(x, ir.Value) else self.value_type(float(x)) for x in operands]
        zero, first = self.value_type(0.0), values[0]
        if operator in _INSTRUCTIONS:
            return getattr(builder, _INSTRUCTIONS[operator])(*values, flags=["contract"])
        if operator in _COMPARISONS:
            return builder.uitofp(builder.fcmp_ordered(_COMPARISONS[operator], *values), first.type)
        if operator == "select":
            return builder.select(builder.fcmp_unordered("!=", first, zero), *values[1:])
        if operator in ("maximum", "minimum"):  # the second operand if either is NaN
            relation = ">" if operator == "maximum" else "<"
            return builder.select(builder.fcmp_ordered(relation, *values), *values)
        if operator == "expm1":
            return emit("multiply", first, emit("exprel", first))
        if operator == "exprel":
            is_single = self.value_type != ir.DoubleType()
            series = self.emit_polynomial([1 / 720, 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1], first)
            quotient = emit("divide", emit("subtract", emit("exp", first), 1), first)
            is_small = emit("less", emit("absolute", first), 0.25 if is_single else 0.01)
            return emit("select", is_small, series, quotient)
        return self.call_intrinsic(_INTRINSICS.get(operator, operator), *values)

    def emit_polynomial(self, coefficients: Sequence[float], x: Any) -> Any:
        """Emit the polynomial in `x` with `coefficients`, by descending power."""
        total: Any = coefficients[0]
        for coefficient in coefficients[1:]:
            total = self.emit_operator("add", self.emit_operator("multiply", total, x), coefficient)
        return total

    def call_intrinsic(self, name: str, *values: Any) -> Any:
        """Emit a call of the elementwise intrinsic `llvm.<name>`."""
        kind, module = self.value_type, self.builder.module
        name = f"llvm.{name}.{f'v{kind.count}f32' if isinstance(kind, ir.VectorType) else 'f64'}"
        signature = ir.FunctionType(kind, [kind] * len(values))
        function = module.globals.get(name) or ir.Function(module, signature, name)
        return self.builder.call(function, values)
