"""Small vector kernels, compiled for this processor by llvmlite, numba's back end.

numba takes a second and 110 MiB to start, which is too much for a controller or a short training
run. A kernel is a Python function that is traced once, on symbolic arguments, and emits portable
LLVM IR. A Python loop in it is unrolled; `KernelBuilder.emit_loop` emits a loop. The machine code
checks no bounds, so a caller validates each array with `check_array` before binding it.
"""

import ctypes
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numpy.typing import DTypeLike, NDArray

_CPU, _FEATURES = binding.get_host_cpu_name(), binding.get_host_cpu_features()
# The number of 32-bit values in a vector register.
WIDTH = 16 if _FEATURES.get("avx512bw") else 8 if _FEATURES.get("avx2") else 4
_CACHE_LINE_BYTES = 64
_INT32, _INTEGER = ir.IntType(32), ir.IntType(64)
_C_POINTER = ctypes.POINTER(ctypes.c_ubyte)

# The result references its array. Raises TypeError unless that is C-contiguous and writable.
get_buffer_pointer: Callable[[Any], Any] = ctypes.c_ubyte.from_buffer


def _to_ir_type(dtype: DTypeLike) -> Any:
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return ir.FloatType() if dtype == np.float32 else ir.DoubleType()
    return ir.IntType(8 * dtype.itemsize)


def _call_intrinsic(builder: Any, intrinsic: str, result: Any, *arguments: Any) -> Any:
    module, name = builder.module, f"llvm.{intrinsic}"
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(module.globals.get(name) or ir.Function(module, kind, name), arguments)


class Value:
    """A symbolic signed scalar or vector. A Python operand is converted to the same type."""

    __array_ufunc__ = None  # so that a numpy scalar defers to the reflected operators

    def __init__(self, builder: Any, raw: Any) -> None:
        self._builder, self.raw = builder, raw
        self._element = getattr(raw.type, "element", raw.type)

    def __add__(self, other: "Value | float") -> "Value":
        return self._apply_operator("add", other)

    __radd__ = __add__

    def __sub__(self, other: "Value | float") -> "Value":
        return self._apply_operator("sub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self._apply_operator("mul", other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self._apply_operator("div", other)

    def __rtruediv__(self, other: float) -> "Value":
        return self.create_constant(other) / self

    def __abs__(self) -> "Value":
        return Value(self._builder, self._apply_intrinsic("fabs"))

    def select_maximum(self, other: "Value") -> "Value":
        """Return the elementwise maximum with `other`."""
        return self._select_if("<", other)

    def clip_magnitude(self, limit: float) -> "Value":
        """Clip to ±`limit`. NaN is preserved."""
        low, high = self.create_constant(-limit), self.create_constant(limit)
        return self._select_if("<", low)._select_if(">", high)

    def create_constant(self, number: float) -> "Value":
        """Return `number` with the type of this value."""
        convert = int if isinstance(self._element, ir.IntType) else float
        return Value(self._builder, self.raw.type(convert(number)))

    def to_dtype(self, dtype: DTypeLike) -> "Value":
        """Convert to `dtype`. A float is rounded to the nearest integer, which must fit."""
        element, raw = _to_ir_type(dtype), self.raw
        match isinstance(self._element, ir.IntType), isinstance(element, ir.IntType):
            case True, True:
                convert = "sext" if element.width > self._element.width else "trunc"
            case True, False:
                convert = "sitofp"
            case False, True:
                convert, raw = "fptosi", self._apply_intrinsic("rint")
            case _:
                convert = "fpext"
        is_vector = isinstance(raw.type, ir.VectorType)
        kind = ir.VectorType(element, raw.type.count) if is_vector else element
        return Value(self._builder, getattr(self._builder, convert)(raw, kind))

    def as_dtype(self, dtype: DTypeLike, count: int) -> "Value":
        """Reinterpret the bits as `count` elements of `dtype`."""
        kind = ir.VectorType(_to_ir_type(dtype), count)
        return Value(self._builder, self._builder.bitcast(self.raw, kind))

    def shuffle_elements(self, order: Iterable[int], other: "Value | None" = None) -> "Value":
        """Return the elements at the indices `order` of this vector concatenated with `other`."""
        positions = list(order)
        mask = ir.VectorType(_INT32, len(positions))(positions)
        shuffled = self._builder.shuffle_vector(self.raw, (other or self).raw, mask)
        return Value(self._builder, shuffled)

    def interleave_with(self, other: "Value") -> "Value":
        """Return the elements of this vector and `other` in alternation."""
        order = np.arange(2 * self.raw.type.count).reshape(2, -1).T.ravel()
        return self.shuffle_elements(order.tolist(), other)

    def _apply_operator(self, operation: str, other: "Value | float") -> "Value":
        right = (other if isinstance(other, Value) else self.create_constant(other)).raw
        if isinstance(self._element, ir.IntType):
            return Value(self._builder, getattr(self._builder, operation)(self.raw, right))
        emit = getattr(self._builder, f"f{operation}")
        return Value(self._builder, emit(self.raw, right, flags=["contract"]))

    def _select_if(self, comparison: str, other: "Value") -> "Value":
        condition = self._builder.fcmp_ordered(comparison, self.raw, other.raw)
        return Value(self._builder, self._builder.select(condition, other.raw, self.raw))

    def _apply_intrinsic(self, name: str) -> Any:
        kind = self.raw.type
        name = f"{name}.v{kind.count}{self._element.intrinsic_name}"
        return _call_intrinsic(self._builder, name, kind, self.raw)


class Pointer:
    """A symbolic flat array. Indices and offsets count elements."""

    def __init__(self, builder: Any, pointer: Any) -> None:
        self._builder, self._pointer = builder, pointer

    def __add__(self, offset: Value | int) -> "Pointer":
        """Return the pointer to the element at `offset`."""
        index = offset.raw if isinstance(offset, Value) else _INTEGER(offset)
        return Pointer(self._builder, self._builder.gep(self._pointer, [index]))

    def load_vector(self, index: Value | int, count: int) -> Value:
        """Load `count` elements from `index`."""
        kind = ir.VectorType(self._pointer.type.pointee, count)
        return Value(self._builder, self._builder.load(self._get_address(index, kind), align=1))

    def broadcast_element(self, index: Value | int, count: int) -> Value:
        """Load the element at `index`, repeated `count` times."""
        return self.load_vector(index, 1).shuffle_elements([0] * count)

    def store_vector(self, index: Value | int, value: Value) -> None:
        """Store the vector `value` at `index`."""
        self._builder.store(value.raw, self._get_address(index, value.raw.type), align=1)

    def add(self, index: Value | int, value: Value) -> None:
        """Add the vector `value` to the elements at `index`."""
        self.store_vector(index, self.load_vector(index, value.raw.type.count) + value)

    def prefetch_bytes(self, index: Value | int, size_bytes: int) -> None:
        """Prefetch `size_bytes` from `index` into the cache."""
        start = Pointer(self._builder, self._get_address(index, ir.IntType(8)))
        for offset in range(0, size_bytes, _CACHE_LINE_BYTES):
            arguments = (start + offset)._pointer, *map(_INT32, (0, 3, 1))  # read, L1, data
            _call_intrinsic(self._builder, "prefetch.p0", ir.VoidType(), *arguments)

    def _get_address(self, index: Value | int, kind: Any) -> Any:
        return self._builder.bitcast((self + index)._pointer, kind.as_pointer())


class Variable:
    """A mutable vector, initially zero, that LLVM keeps in registers across a loop."""

    def __init__(self, builder: Any, dtype: DTypeLike, count: int) -> None:
        kind, self._builder = ir.VectorType(_to_ir_type(dtype), count), builder
        with builder.goto_entry_block():
            self._stack_slot = builder.alloca(kind)
        builder.store(kind(None), self._stack_slot)

    @property
    def value(self) -> Value:
        """The current value."""
        return Value(self._builder, self._builder.load(self._stack_slot))

    @value.setter
    def value(self, value: Value) -> None:
        self._builder.store(value.raw, self._stack_slot)


class KernelBuilder:
    """Emits the variables and control flow of a kernel."""

    def __init__(self, builder: Any) -> None:
        self._builder = builder

    def create_variable(self, dtype: DTypeLike, count: int) -> Variable:
        """Return a zeroed variable of `count` elements of `dtype`."""
        return Variable(self._builder, dtype, count)

    @contextmanager
    def emit_loop(self, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
        """Emit a loop over `range(start, stop, step)` whose body runs at least once."""
        builder = self._builder
        first, last = (v.raw if isinstance(v, Value) else _INTEGER(v) for v in (start, stop))
        entry, body = builder.block, builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        index = builder.phi(_INTEGER)
        index.add_incoming(first, entry)
        yield Value(builder, index)
        next_index, after = builder.add(index, _INTEGER(step)), builder.append_basic_block()
        index.add_incoming(next_index, builder.block)
        builder.cbranch(builder.icmp_signed("<", next_index, last), body, after)
        builder.position_at_end(after)

    def iter_spans(self, total: int, length: int) -> Iterator[tuple[Value, int]]:
        """Split `total` into spans of `length` and a remainder. Yield (start, length) in loops."""
        split = total - total % length
        for start, stop, step in (0, split, length), (split, total, total - split):
            if start < stop:
                with self.emit_loop(start, stop, step) as first:
                    yield first, step


class Kernel:
    """The compiled form of `emit_body`. `kinds` has `int` or an array dtype for each argument.

    `emit_body` receives a `KernelBuilder`, then a `Value` per int and a `Pointer` per array.
    """

    def __init__(self, emit_body: Callable[..., None], *kinds: DTypeLike) -> None:
        types = [_INTEGER if kind is int else _to_ir_type(kind).as_pointer() for kind in kinds]
        function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), types), "kernel")
        builder = ir.IRBuilder(function.append_basic_block())
        arguments = [(Value if a.type == _INTEGER else Pointer)(builder, a) for a in function.args]
        emit_body(KernelBuilder(builder), *arguments)
        builder.ret_void()
        engine, self._kinds = _compile_ir(str(function.module)), kinds
        c_types = (ctypes.c_int64 if kind is int else _C_POINTER for kind in kinds)
        self._function = ctypes.CFUNCTYPE(None, *c_types)(engine.get_function_address("kernel"))
        vars(self._function)["engine"] = engine  # the engine owns the machine code

    def bind_arguments(self, *arguments: NDArray[Any] | int) -> Callable[..., None]:
        """Bind the leading `arguments`. Raise `TypeError` for a wrong dtype or memory layout.

        The returned function takes each remaining array as `get_buffer_pointer(array)`.
        """
        for argument, kind in zip(arguments, self._kinds, strict=False):
            if (actual := getattr(argument, "dtype", int)) != kind:
                raise TypeError(f"the kernel needs {kind}, not {actual}")
        bound = (
            a if isinstance(a, int) else ctypes.byref(get_buffer_pointer(a)) for a in arguments
        )
        return partial(self._function, *bound)


def _compile_ir(text: str) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(_CPU, _FEATURES.flatten(), jit=True)
    module, passes = binding.parse_assembly(text), binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine


def check_array(name: str, array: NDArray[Any], dtype: DTypeLike, shape: tuple[int, ...]) -> None:
    """Raise `ValueError` unless the kernel argument `name` has exactly this `dtype` and `shape`."""
    if array.dtype != dtype or array.shape != shape:
        expected = f"{np.dtype(dtype)} {shape}"
        raise ValueError(f"{name} is {array.dtype} {array.shape}, but the kernel needs {expected}")


def round_up(count: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `count`."""
    return -(-count // multiple) * multiple
