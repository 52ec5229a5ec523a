"""The time discretisation of a cell model, as two sets of assignments.

The fast assignments run on every step. They advance the voltage, and the states that shape the
upstroke. The slow ones run before every `slow_every`-th step. They advance the other states, and
store the other currents as a linear function of the voltage.

Gates are half a step ahead of the voltage, and take exact exponential steps. Currents are evaluated
at the voltage extrapolated to the middle of their step, and corrected by their conductance, so
that the voltage takes a second-order, linearly implicit step.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from paceloop_plant.cells.expression import (
    VOLTAGE,
    ZERO,
    Expression,
    Source,
    apply_operator,
    create_input,
    evaluate,
    sort_nodes,
    substitute,
)
from paceloop_plant.solver.generator import algebra
from paceloop_protocol.array_types import Floats

MIDPOINT = create_input(Source.VOLTAGE, 0)  # in the middle of the fast step
SLOW_MIDPOINT = create_input(Source.VOLTAGE, 1)
INFLOW = create_input(Source.VOLTAGE, 2)  # not a voltage but its rate: diffusion and stimulus

_FAST_CURRENT_FRACTION = 0.2  # of the largest current
_FAST_RATE_PER_MS = 0.25
_STIFF_DECAY = 0.05  # rate × step; below it, forward Euler is accurate enough
_MIN_RELATIVE_CHANGE = 1e-4  # a step's largest; below it, float32 loses too much of each change
_MAX_EXTRAPOLATION_MV = 20.0
_IMPLICIT_WEIGHT = 5 / 6  # for a linear current, this gives the third-order Adams-Moulton step


class Scheme(NamedTuple):
    """Assignments by target. All right-hand sides of a set read the values from before it."""

    slow: dict[Expression, Expression]
    fast: dict[Expression, Expression]  # but for the voltage
    voltage_change: Expression  # in one fast step
    slow_midpoint: Expression  # the definition of SLOW_MIDPOINT
    constants: dict[Expression, Expression]  # fields that are functions of the parameter maps
    slow_every: int


def build_scheme(
    derivatives: Sequence[Expression],
    trajectory: Mapping[Expression, Floats | float],
    step_ms: float,
    slow_every: int,
    change_factor: Expression,
) -> Scheme:
    """Discretise `derivatives`, whose inputs take the values `trajectory` during one beat.

    The trajectory decides each state's rate, method and precision. `change_factor`, a function of
    the parameters, multiplies the voltage's change.
    """
    builder = _SchemeBuilder(derivatives, trajectory)
    slow_ms = step_ms * slow_every
    slow, slow_rate, slow_conductance = builder.build_slow_assignments(slow_ms, slow_every)
    fast, rate, conductance = builder.build_fast_assignments(step_ms, slow_rate, slow_conductance)
    damping = apply_operator("maximum", conductance * 0.5 + 1 / step_ms, 0.5 / step_ms)
    change = (INFLOW + rate - conductance * VOLTAGE) / damping * change_factor

    # What the fast step reads of the slow states is computed once per slow step.
    def is_slow(node: Expression) -> bool:
        sources = {variable.source for variable in node.inputs}
        is_parameter = sources <= {Source.PARAMETER}
        return not (is_parameter or node.inputs & fast_inputs)

    fast_inputs = frozenset(x.value for x in (VOLTAGE, MIDPOINT, INFLOW, *fast))
    held = builder.assign_fields([*fast.values(), change], is_slow)
    *values, change = substitute([*fast.values(), change], held)
    new_states = {target: value for target, value in slow.items() if target not in fast}
    slow |= dict(zip(held.values(), substitute(list(held), new_states), strict=True))

    roots = [*slow.values(), *values, change]
    constants = builder.assign_fields(roots, _is_parameter_function, includes_inputs=True)
    *values, change = substitute(roots, constants)
    offset: Any = (MIDPOINT - VOLTAGE) * slow_every
    offset = np.minimum(np.maximum(offset, -_MAX_EXTRAPOLATION_MV), _MAX_EXTRAPOLATION_MV)
    return Scheme(
        dict(zip(slow, values, strict=False)),
        dict(zip(fast, values[len(slow) :], strict=True)),
        change,
        VOLTAGE + offset,
        {field: node for node, field in constants.items()},
        slow_every,
    )


def _is_parameter_function(node: Expression) -> bool:
    return {variable.source for variable in node.inputs} == {Source.PARAMETER}


class _SchemeBuilder:
    def __init__(
        self, derivatives: Sequence[Expression], trajectory: Mapping[Expression, Floats | float]
    ) -> None:
        self._trajectory, self._field_count = trajectory, 0
        states = [create_input(Source.STATE, position) for position in range(1, len(derivatives))]
        coefficients, terms = zip(*algebra.split_terms(derivatives[0]), strict=True)
        peaks = self._compute_peaks([a * b for a, b in zip(coefficients, terms, strict=True)])
        is_fast = [peak >= _FAST_CURRENT_FRACTION * max(peaks) for peak in peaks]
        slopes = map(algebra.differentiate, derivatives[1:], states)
        self._rates_per_ms = dict(zip(states, self._compute_peaks(list(slopes)), strict=True))
        self._fast_states = self._select_fast_states(
            [term for term, flag in zip(terms, is_fast, strict=True) if flag], derivatives
        )
        fast_inputs = frozenset(state.value for state in (VOLTAGE, *self._fast_states))
        grouped = algebra.group_factors([*derivatives[1:], *terms], fast_inputs)
        self._derivatives = dict(zip(states, grouped, strict=False))
        self._fast_terms: list[tuple[Expression, Expression]] = []
        self._slow_terms: list[tuple[Expression, Expression]] = []
        for coefficient, term, flag in zip(
            coefficients, grouped[len(states) :], is_fast, strict=True
        ):
            (self._fast_terms if flag else self._slow_terms).append((coefficient, term))
        self._sums: dict[Expression, Expression] = {}  # by fast term: its sum over a slow step

    def _compute_peaks(self, nodes: Sequence[Expression]) -> list[float]:
        values = evaluate(nodes, self._trajectory)
        return [float(np.nan_to_num(np.abs(value)).max()) for value in values]

    def _select_fast_states(
        self, terms: Sequence[Expression], derivatives: Sequence[Expression]
    ) -> list[Expression]:
        """Return the quick states that `terms` read, and those of the same Markov chains."""
        selected = [
            state
            for state, rate in self._rates_per_ms.items()
            if rate >= _FAST_RATE_PER_MS and any(state.value in term.inputs for term in terms)
        ]
        for state in selected:  # grows during the iteration
            selected += [
                other
                for other in self._rates_per_ms
                if other not in selected
                and other.value in derivatives[state.value.position].inputs
                and state.value in derivatives[other.value.position].inputs
            ]
        return selected

    def _create_field(self) -> Expression:
        self._field_count += 1
        return create_input(Source.FIELD, self._field_count - 1)

    def assign_fields(
        self,
        roots: Sequence[Expression],
        predicate: Callable[[Expression], bool],
        includes_inputs: bool = False,
    ) -> dict[Expression, Expression]:
        """Return a new field for each outermost node under `roots` that satisfies `predicate`."""
        return {
            node: self._create_field()
            for node in sort_nodes(roots, predicate)
            if predicate(node) and (node.operands or includes_inputs)
        }

    def _step_gates(self, states: Sequence[Expression], step_ms: float) -> dict[Any, Expression]:
        """Return the next value of each of `states` whose rates depend on no other state."""
        assignments = {}
        for state in states:
            derivative = self._derivatives[state]
            inputs = {x for x in derivative.inputs if x.source == Source.STATE}
            is_independent = inputs <= {state.value, VOLTAGE.value}
            if is_independent and (affine := algebra.split_affine(derivative, state)):
                source, slope = affine
                duration = apply_operator("exprel", slope * step_ms) * step_ms
                assignments[state] = state + (slope * duration * state + source * duration)
        return assignments

    def _step_state(
        self, state: Expression, step_ms: float, inputs: Mapping[Expression, Any]
    ) -> dict[Expression, Expression]:
        """Return the assignments that advance `state`, with its inputs replaced by `inputs`."""
        change = self._derivatives[state] * step_ms
        peak_change, peak_value = self._compute_peaks([change, state])
        if self._rates_per_ms[state] * step_ms > _STIFF_DECAY:
            slope = algebra.differentiate(self._derivatives[state], state)
            decay = apply_operator("maximum", slope * -step_ms, 0)
            change *= (decay + 6) / ((decay + 4) * decay + 6)  # ≈ (1 − exp(−decay)) / decay
        (change,) = substitute([change], inputs)
        if peak_change >= _MIN_RELATIVE_CHANGE * peak_value:
            return {state: state + change}
        remainder = self._create_field()  # compensated summation
        change += remainder
        return {state: state + change, remainder: change - ((state + change) - state)}

    def _linearize_terms(
        self,
        terms: Sequence[tuple[Expression, Expression]],
        inputs: Mapping[Expression, Any],
        weight: float = 1.0,
    ) -> tuple[Expression, Expression]:
        """Return r and g such that `terms` sum to r − g V near the voltage in `inputs`.

        g is `weight` times their conductance.
        """
        total = sum((coefficient * term for coefficient, term in terms), ZERO)
        conductance = algebra.differentiate(total, VOLTAGE, is_chord=True) * -weight
        total, conductance = substitute([total, conductance], inputs)
        return total + conductance * inputs[VOLTAGE], conductance

    def build_slow_assignments(
        self, step_ms: float, slow_every: int
    ) -> tuple[dict[Expression, Expression], Expression, Expression]:
        """Return the slow assignments, and the fields that hold r and g of the slow currents."""
        states = [state for state in self._derivatives if state not in self._fast_states]
        assignments = self._step_gates(states, step_ms)
        inputs = assignments | {VOLTAGE: SLOW_MIDPOINT}
        # A slow step would sample a brief current too rarely, so concentrations get its mean.
        sums = {term: self._create_field() for _, term in self._fast_terms if term.operands}
        means = {term: field * (1 / slow_every) for term, field in sums.items()}
        for state in states:
            if state not in inputs:
                is_stiff = self._rates_per_ms[state] * step_ms > _STIFF_DECAY
                assignments |= self._step_state(
                    state, step_ms, inputs | ({} if is_stiff else means)
                )
        read = frozenset().union(*(value.inputs for value in assignments.values()))
        self._sums = {term: field for term, field in sums.items() if field.value in read}
        assignments |= dict.fromkeys(self._sums.values(), ZERO)
        linear = self._linearize_terms(self._slow_terms, inputs)
        fields = [self._create_field() if value.inputs else value for value in linear]
        assignments |= {x: value for x, value in zip(fields, linear, strict=True) if value.inputs}
        return assignments, fields[0], fields[1]

    def build_fast_assignments(
        self, step_ms: float, slow_rate: Expression, slow_conductance: Expression
    ) -> tuple[dict[Expression, Expression], Expression, Expression]:
        """Return the fast assignments, and r and g of all the currents."""
        assignments = self._step_gates(self._fast_states, step_ms)
        for state in self._fast_states:
            if state not in assignments:
                assignments |= self._step_state(state, step_ms, {})
        inputs = assignments | {VOLTAGE: MIDPOINT}
        for term, field in self._sums.items():
            assignments[field] = field + substitute([term], inputs)[0]
        rate, conductance = self._linearize_terms(self._fast_terms, inputs, _IMPLICIT_WEIGHT)
        return assignments, rate + slow_rate, conductance + slow_conductance
