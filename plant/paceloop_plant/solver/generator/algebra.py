"""Symbolic differentiation, and rewriting of sums and products."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from operator import mul
from typing import Any

import numpy as np

from paceloop_plant.cells.expression import (
    ONE,
    VOLTAGE,
    ZERO,
    Expression,
    Input,
    Source,
    apply_operator,
    evaluate,
    select,
    sort_nodes,
    substitute,
    to_expression,
)

# Each takes the node, its operands and their derivatives. Any other operator counts as constant.
_DERIVATIVE_RULES: dict[str, Callable[..., Any]] = {
    "add": lambda node, a, b, da, db: da + db,
    "subtract": lambda node, a, b, da, db: da - db,
    "multiply": lambda node, a, b, da, db: da * b + a * db,
    "divide": lambda node, a, b, da, db: (da - node * db) / b,
    "select": lambda node, c, a, b, dc, da, db: select(c, da, db),
    "maximum": lambda node, a, b, da, db: select(a < b, db, da),
    "minimum": lambda node, a, b, da, db: select(a < b, da, db),
    "absolute": lambda node, a, da: select(a < 0, -da, da),
    "power": lambda node, a, b, da, db: node * (b * da / np.maximum(a, 1e-30) + db * np.log(a)),
    "sqrt": lambda node, a, da: 0.5 * da / np.maximum(node, 1e-15),
    "exp": lambda node, a, da: node * da,
    "expm1": lambda node, a, da: (node + 1) * da,
    "log": lambda node, a, da: da / a,
    "tanh": lambda node, a, da: (1 - node * node) * da,
}
_SIGN_TEST_MV = np.linspace(-200, 300, 501) + 0.318


def differentiate(root: Expression, variable: Expression, is_chord: bool = False) -> Expression:
    """Return ∂`root`/∂`variable`.

    With `is_chord`, denominators and transcendental functions count as constant, so that the
    result for a current g(V) (V − E) is its conductance g(V).
    """
    results = defaultdict(lambda: ZERO, {variable: ONE})
    for node in sort_nodes([root], lambda node: variable.value not in node.inputs):
        if variable.value in node.inputs and node.operator in _DERIVATIVE_RULES:
            derivatives = [results[operand] for operand in node.operands]
            if is_chord and node.operator == "divide":
                derivatives[1] = ZERO
            if is_chord and is_tabulated(node) and _has_pole(node):
                continue
            if not is_chord or node.operator not in (
                "power",
                "sqrt",
                "exp",
                "expm1",
                "log",
                "tanh",
            ):
                results[node] = _DERIVATIVE_RULES[node.operator](node, *node.operands, *derivatives)
    return results[root]


def is_tabulated(node: Expression) -> bool:
    """Return whether `node` is a transcendental function of one voltage and of nothing else."""
    if not node.is_costly or len(node.inputs) != 1:
        return False
    (variable,) = node.inputs
    return variable == VOLTAGE.value or variable.source == Source.VOLTAGE


def _has_pole(node: Expression) -> bool:
    return node.operator == "divide" and _has_root(node.operands[1])


def _has_root(node: Expression) -> bool:
    """Return whether `node` is a function of the voltage alone, and changes sign."""
    if node.inputs != VOLTAGE.inputs:
        return False
    (values,) = evaluate([node], {VOLTAGE: _SIGN_TEST_MV})
    return bool(np.any(values < 0) and np.any(values > 0))


def split_terms(root: Expression) -> list[tuple[Expression, Expression]]:
    """Return pairs of a coefficient and a term, whose products sum to `root`.

    A coefficient depends on no state.
    """

    def is_coefficient(node: Expression) -> bool:
        return all(variable.source == Source.PARAMETER for variable in node.inputs)

    coefficients = defaultdict(lambda: ZERO, {root: ONE})
    for node in sort_nodes([root])[::-1]:
        if node not in coefficients or len(node.operands) != 2:
            continue
        first, second = node.operands
        if node.operator in ("add", "subtract"):
            parts = [(first, ONE), (second, ONE if node.operator == "add" else -ONE)]
        elif node.operator in ("multiply", "divide") and is_coefficient(second):
            parts = [(first, apply_operator(node.operator, ONE, second))]
        elif node.operator == "multiply" and is_coefficient(first):
            parts = [(second, first)]
        else:
            continue
        coefficient = coefficients.pop(node)
        for operand, factor in parts:
            coefficients[operand] += coefficient * factor
    return [(coefficient, term) for term, coefficient in coefficients.items()]


def group_factors(roots: Sequence[Expression], fast_inputs: frozenset[Input]) -> list[Expression]:
    """Return `roots` with the factors of each product grouped by the inputs that they read.

    The functions of the voltage alone then form one node, in which a 0/0 point cancels, and so
    do the factors that read none of `fast_inputs`.
    """
    nodes = sort_nodes(roots)
    use_counts = Counter([*roots, *(operand for node in nodes for operand in node.operands)])
    results: dict[Expression, Expression] = {}
    products: dict[Expression, tuple[list[Expression], list[Expression]]] = {}

    def get_result(node: Expression) -> Expression:
        if node not in results:
            results[node] = _build_product(*products[node], fast_inputs)
        return results[node]

    for node in nodes:
        if node.operator in ("multiply", "divide"):
            first, second = (
                products[x] if x in products and use_counts[x] == 1 else ([get_result(x)], [])
                for x in node.operands
            )
            second = second if node.operator == "multiply" else second[::-1]
            products[node] = first[0] + second[0], first[1] + second[1]
        else:
            operands = [get_result(operand) for operand in node.operands]
            results[node] = apply_operator(node.operator, *operands) if operands else node
    return [get_result(root) for root in roots]


def _build_product(
    numerators: list[Expression], denominators: list[Expression], fast_inputs: frozenset[Input]
) -> Expression:
    numerators, denominators = _cancel_singularities(numerators, denominators)
    has_pole = any(map(_has_root, denominators))
    groups: dict[int, tuple[list[Expression], list[Expression]]] = defaultdict(lambda: ([], []))
    for side, factors in enumerate((numerators, denominators)):
        for factor in sorted(factors, key=lambda factor: factor.sort_key):
            if all(variable.source == Source.PARAMETER for variable in factor.inputs):
                group = 0
            elif not factor.inputs & fast_inputs:
                group = 1
            elif factor.inputs == VOLTAGE.inputs and (factor.is_costly or has_pole):
                group = 2
            else:
                group = 3
            groups[group][side].append(factor)
    product = ONE
    for _, sides in sorted(groups.items()):
        numerator, denominator = (reduce(mul, factors, ONE) for factors in sides)
        product *= numerator / denominator
    return product


def _cancel_singularities(
    numerators: list[Expression], denominators: list[Expression]
) -> tuple[list[Expression], list[Expression]]:
    """Rewrite each k x / expm1(x) as k / exprel(x), which is finite at x = 0."""
    numerators, denominators = list(numerators), list(denominators)
    for position, denominator in enumerate(denominators):
        negated = denominator.operator == "multiply" and -ONE in denominator.operands
        function = max(denominator.operands, key=lambda x: x.is_costly) if negated else denominator
        if function.operator != "expm1":
            continue
        (argument,) = function.operands
        for index, numerator in enumerate(numerators):
            if (ratio := _find_constant_ratio(numerator, argument)) is not None:
                numerators[index] = -ratio if negated else ratio
                denominators[position] = apply_operator("exprel", argument)
                break
    return numerators, denominators


def _find_constant_ratio(numerator: Expression, denominator: Expression) -> Expression | None:
    """Return `numerator` / `denominator` without the voltage, or None if it depends on that."""
    if VOLTAGE.value not in numerator.inputs & denominator.inputs:
        return None
    ratio = differentiate(numerator, VOLTAGE) / differentiate(denominator, VOLTAGE)
    variables = [x for x in sort_nodes([numerator, denominator]) if x.operator == "input"]
    samples = np.random.default_rng(0).uniform(1, 2, (len(variables), 4))
    inputs = dict(zip(variables, samples, strict=True))
    actual, expected = evaluate([numerator, denominator * ratio], inputs)
    is_constant = VOLTAGE.value not in ratio.inputs and np.allclose(actual, expected, 1e-9, 0)
    return ratio if is_constant else None


def split_affine(root: Expression, variable: Expression) -> tuple[Expression, Expression] | None:
    """Return a and b such that `root` = a + b `variable`, or None if there are none."""
    slope = differentiate(root, variable)
    is_smooth = all(
        node.operator in ("input", "add", "subtract", "multiply", "divide", "select")
        for node in sort_nodes([root])
        if variable.value in node.inputs
    )
    if not is_smooth or variable.value in slope.inputs:
        return None
    return substitute([root], {variable: to_expression(0)})[0], slope
