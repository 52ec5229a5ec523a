"""Immutable expression graphs, in which equal subexpressions are one object.

A node holds only an operator of `OPERATORS`, numbers and other nodes, so no text from a model file
can reach generated code. Arithmetic operators and numpy's functions build nodes.
"""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np


class Source(IntEnum):
    """The array that an `Input` indexes."""

    STATE = 0  # index 0 is the voltage in mV
    PARAMETER = 1
    VOLTAGE = 2  # the solver's estimates of the voltage at other times
    FIELD = 3  # the solver's other values of a cell


class Input(NamedTuple):
    """The identity of a variable."""

    source: Source
    position: int


def _compute_exprel(x: Any) -> Any:
    x = x + (x == 0) * 1e-30
    return np.expm1(x) / x


_ARITHMETIC = "add subtract multiply divide maximum minimum absolute floor ceil"
_TRANSCENDENTAL = "power sqrt exp expm1 log tanh sin cos tan arcsin arccos arctan"
_CONDITIONS = ("less", "less_equal", "equal")  # each gives 1 or 0
OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in f"{_ARITHMETIC} {_TRANSCENDENTAL}".split()},
    **{name: lambda a, b, name=name: getattr(np, name)(a, b) * 1.0 for name in _CONDITIONS},
    "select": np.where,
    "exprel": _compute_exprel,  # (eˣ − 1) / x
}
_COSTLY_OPERATORS = {*_TRANSCENDENTAL.split(), "exprel"}
_MAX_CONSTANT_BRANCHES = 8
_MAX_EXPANDED_POWER = 8


def _define_operator(name: str, is_reflected: bool = False) -> Callable[..., "Expression"]:
    return lambda a, b: apply_operator(name, *((b, a) if is_reflected else (a, b)))


class Expression:
    """A constant, an input, or `operator` applied to `operands`. Equality is identity."""

    def __init__(self, operator: str, operands: tuple["Expression", ...], value: Any) -> None:
        self.operator, self.operands, self.value = operator, operands, value
        own_inputs = frozenset([value] if operator == "input" else ())
        self.inputs: frozenset[Input] = own_inputs.union(*(x.inputs for x in operands))
        self.is_costly: bool = operator in _COSTLY_OPERATORS or any(x.is_costly for x in operands)
        # The same in every process, and for any values of the constants.
        self.sort_key: int = hash(
            (zlib.crc32(operator.encode()), *own_inputs, *(x.sort_key for x in operands))
        )
        # The number of leaves if this only selects between constants, otherwise 0.
        self.constant_branches: int = int(operator == "constant")
        if operator == "select" and all(x.constant_branches for x in operands[1:]):
            self.constant_branches = sum(x.constant_branches for x in operands[1:])

    __add__, __radd__ = _define_operator("add"), _define_operator("add", True)
    __sub__, __rsub__ = _define_operator("subtract"), _define_operator("subtract", True)
    __mul__, __rmul__ = _define_operator("multiply"), _define_operator("multiply", True)
    __truediv__, __rtruediv__ = _define_operator("divide"), _define_operator("divide", True)
    __lt__, __gt__ = _define_operator("less"), _define_operator("less", True)
    __le__, __ge__ = _define_operator("less_equal"), _define_operator("less_equal", True)
    __pow__ = _define_operator("power")

    def __neg__(self) -> "Expression":
        return self * -1.0

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value; use select(condition, a, b)")

    def __array_ufunc__(self, function: Any, method: str, *operands: Any) -> "Expression":
        return apply_operator(function.__name__, *operands)


_NODES: WeakValueDictionary[Any, Expression] = WeakValueDictionary()


def _intern_node(operator: str, operands: tuple[Expression, ...], value: Any = None) -> Expression:
    return _NODES.setdefault((operator, value, *operands), Expression(operator, operands, value))


def create_input(source: Source, position: int) -> Expression:
    """Return the variable at `position` of `source`."""
    return _intern_node("input", (), Input(source, position))


def to_expression(value: Any) -> Expression:
    """Return `value` if it is an expression, otherwise the constant `value`."""
    return value if isinstance(value, Expression) else _intern_node("constant", (), float(value))


ZERO, ONE = to_expression(0), to_expression(1)
VOLTAGE = create_input(Source.STATE, 0)


def select(condition: Any, if_true: Any, if_false: Any) -> Expression:
    """Return `if_true` where `condition` is not 0, otherwise `if_false`."""
    return apply_operator("select", condition, if_true, if_false)


def apply_operator(operator: str, *values: Any) -> Expression:
    """Return `operator` applied to `values`, with constants folded and identities removed."""
    function, operands = OPERATORS[operator], tuple(map(to_expression, values))
    if not any(x.inputs for x in operands):
        with np.errstate(all="ignore"):
            return to_expression(function(*(np.float64(x.value) for x in operands)))
    simplified = _simplify(operator, operands)
    return _intern_node(operator, operands) if simplified is None else simplified


def _simplify(operator: str, operands: tuple[Expression, ...]) -> Expression | None:
    first, last = operands[0], operands[-1]
    match operator:
        case "select" if not first.inputs:
            return operands[1] if first.value else last
        case "select":
            return last if operands[1] is last else None
        case "multiply" | "divide" if first is ZERO or (last is ZERO and operator == "multiply"):
            return ZERO
        case "add" | "subtract" if last is ZERO:
            return first
        case "multiply" | "divide" if last is ONE:
            return first
        case "add" | "multiply" if first is (ZERO if operator == "add" else ONE):
            return last
        case "subtract" if first is ZERO:
            return -last
        case "subtract" if first.operator == "exp" and last is ONE:
            return apply_operator("expm1", *first.operands)
        case "subtract" if first is ONE and last.operator == "exp":
            return -apply_operator("expm1", *last.operands)
        case "add" if first.operator == "exp" and last.value == -1:
            return first - ONE
        case "add" if last.operator == "exp" and first.value == -1:
            return last - ONE
        case "power" if not last.inputs:
            return _expand_power(first, last.value)
    if not all(0 < x.constant_branches <= _MAX_CONSTANT_BRANCHES for x in operands):
        return None
    # Move the operator into the branches, where it is folded.
    condition = next(x for x in operands if x.inputs).operands[0]
    branches = (
        [x.operands[side] if x.inputs and x.operands[0] is condition else x for x in operands]
        for side in (1, 2)
    )
    return select(condition, *(apply_operator(operator, *branch) for branch in branches))


def _expand_power(base: Expression, exponent: float) -> Expression | None:
    if exponent == 0.5:
        return apply_operator("sqrt", base)
    if not exponent.is_integer() or abs(exponent) > _MAX_EXPANDED_POWER:
        return None
    if exponent <= 0:
        return 1 / base**-exponent if exponent else ONE
    root = base ** (exponent // 2)
    return root * root * (base if exponent % 2 else ONE)


def sort_nodes(
    roots: Iterable[Expression], is_leaf: Callable[[Expression], bool] = lambda node: False
) -> list[Expression]:
    """Return the nodes under `roots`, each after its operands, without descending into a leaf."""
    ordered: dict[Expression, None] = {}
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, is_expanded = stack.pop()
        if node in ordered:
            continue
        if is_expanded or is_leaf(node):
            ordered[node] = None
        else:
            stack += [(node, True), *((operand, False) for operand in node.operands[::-1])]
    return list(ordered)


def substitute(
    roots: Sequence[Expression], replacements: Mapping[Expression, Any]
) -> list[Expression]:
    """Return `roots` with each key of `replacements` replaced by its value."""
    results = {node: to_expression(value) for node, value in replacements.items()}
    for node in sort_nodes(roots, replacements.__contains__):
        if node not in results:
            operands = tuple(results[operand] for operand in node.operands)
            is_same = operands == node.operands
            results[node] = node if is_same else apply_operator(node.operator, *operands)
    return [results[root] for root in roots]


def evaluate(roots: Sequence[Expression], inputs: Mapping[Expression, Any]) -> list[Any]:
    """Return the float64 values of `roots`, given numbers or arrays for their `inputs`."""
    results = dict(inputs)
    with np.errstate(all="ignore"):
        for node in sort_nodes(roots, inputs.__contains__):
            if node.operands and node not in results:
                results[node] = OPERATORS[node.operator](*(results[x] for x in node.operands))
            elif node.operator == "constant":
                results[node] = np.float64(node.value)
    return [results[root] for root in roots]
