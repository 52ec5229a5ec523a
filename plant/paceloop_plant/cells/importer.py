"""Conversion of CellML and mmt text to a `CellModel`. Myokit parses it, and runs none of it."""

import math
import re
import warnings
from functools import reduce
from typing import Any

import myokit
from myokit.formats import cellml
from myokit.formats.cellml import v1, v2
from myokit.lib import guess

from paceloop_plant.cells.expression import (
    VOLTAGE,
    ZERO,
    Expression,
    Source,
    apply_operator,
    create_input,
    select,
    sort_nodes,
    to_expression,
)
from paceloop_plant.cells.model import CellModel

MAX_STATES = 200
MAX_OPERATIONS = 20_000
_STIMULUS_NAME = re.compile(
    r"[ij]_?(st|app|ext|pulse)|([ij]_?)?stim(ulus)?(_?current|_?total|c)?", re.IGNORECASE
)

# By the name of Myokit's class: an operator, or a function of the converted operands.
_CONVERSIONS: dict[str, Any] = {
    **{name: name.lower() for name in ("Multiply", "Divide", "Power", "Sqrt", "Exp", "Floor")},
    **{name: name.lower() for name in ("Ceil", "Sin", "Cos", "Tan", "Less", "Equal")},
    **{f"A{name}": f"arc{name.lower()}" for name in ("Sin", "Cos", "Tan")},
    "Plus": "add",
    "Minus": "subtract",
    "Abs": "absolute",
    "LessEqual": "less_equal",
    "And": "multiply",
    "Or": "maximum",
    "If": "select",
    "PrefixPlus": lambda x: x,
    "PrefixMinus": lambda x: -x,
    "Not": lambda x: 1 - x,
    "More": lambda a, b: a > b,
    "MoreEqual": lambda a, b: a >= b,
    "NotEqual": lambda a, b: 1 - apply_operator("equal", a, b),
    "Quotient": lambda a, b: apply_operator("floor", a / b),
    "Remainder": lambda a, b: a - b * apply_operator("floor", a / b),
    "Log10": lambda x: apply_operator("log", x) / math.log(10),
    "Log": lambda x, base=math.e: apply_operator("log", x) / apply_operator("log", base),
    "Piecewise": lambda *operands: reduce(
        lambda otherwise, index: select(operands[index], operands[index + 1], otherwise),
        range(len(operands) - 3, -1, -2),
        operands[-1],
    ),
}


def parse_model(text: str) -> CellModel:
    """Return the model in `text`, without its stimulus. Raise ValueError with the reason."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return _ModelConverter(_parse_text(text)).convert_model()
    except RecursionError:
        raise ValueError("has expressions that nest too deeply") from None
    except (myokit.MyokitError, ArithmeticError) as error:
        raise ValueError(f"is not a valid model: {' '.join(str(error).split())[:400]}") from None


def _parse_text(text: str) -> Any:
    if not text.lstrip().startswith("<"):
        if not re.search(r"^\[\[model]]", text, re.MULTILINE):
            raise ValueError("is neither CellML nor an mmt file with a [[model]] section")
        return myokit.parse(text.splitlines())[0]  # it returns a script as text, which is unused
    if "<!ENTITY" in text:
        raise ValueError("declares an XML entity, which is not supported")
    version = v2 if cellml.NS_CELLML_2_0 in text else v1
    # The text is decoded already, so its declared encoding no longer applies.
    return version.parse_string(re.sub(r"^\s*<\?xml\s.*?\?>", "", text)).myokit_model()


def _get_unit_factor(variable: Any, unit: Any, quantity: str) -> float:
    """Return the size of the unit of `variable`, in `unit`."""
    actual = variable.unit()
    if actual is None or actual.exponents() != unit.exponents():
        found = "no unit" if actual is None else f"the unit {actual}"
        detail = f"it needs one that converts to {unit}"
        raise ValueError(f"gives the {quantity} {variable.qname()} {found}; {detail}")
    return float(actual.multiplier() / unit.multiplier())


def _find_voltage(model: Any) -> Any:
    voltage = guess.membrane_potential(model)
    if voltage is not None and not voltage.is_state():  # it may be an alias of the state
        voltage = voltage.rhs().var() if isinstance(voltage.rhs(), myokit.Name) else None
    if voltage is not None and voltage.is_state():
        is_labelled = voltage.label() or "oxmeta" in voltage.meta
        if is_labelled or voltage.unit() is not None or voltage.name().lower() in ("v", "vm"):
            return voltage
    raise ValueError(
        "has no membrane voltage: no state is in volts or has the label membrane_potential"
    )


def _find_stimuli(model: Any) -> list[Any]:
    """Return the variables that are bound, labelled or named as a stimulus."""
    stimuli = [model.binding("pace"), model.binding("diffusion_current")]
    stimuli.append(model.label("stimulus_current"))
    states = [myokit.Name(state) for state in model.states()]
    for variable in model.variables(state=False, deep=True):
        # A current such as i_st that depends on a state is part of the cell.
        if variable.meta.get("oxmeta") == "membrane_stimulus_current" or (
            _STIMULUS_NAME.fullmatch(variable.name())
            and not any(variable.rhs().depends_on(state, deep=True) for state in states)
        ):
            stimuli.append(variable)
    return [variable for variable in stimuli if variable is not None]


class _ModelConverter:
    def __init__(self, model: Any) -> None:
        self._time, voltage = model.time(), _find_voltage(model)
        self._unit_ms = _get_unit_factor(self._time, myokit.units.ms, "time")
        self._unit_mv = _get_unit_factor(voltage, myokit.units.mV, "membrane voltage")
        self._states = [voltage, *(state for state in model.states() if state is not voltage)]
        if len(self._states) > MAX_STATES:
            raise ValueError(f"has {len(self._states)} states, over the limit of {MAX_STATES}")
        self._parameters: dict[str, float] = {}
        self._converted = {myokit.Name(variable): ZERO for variable in _find_stimuli(model)}
        for position, state in enumerate(self._states):
            self._converted[myokit.Name(state)] = create_input(Source.STATE, position)
        self._converted[myokit.Name(voltage)] = VOLTAGE / self._unit_mv

    def convert_model(self) -> CellModel:
        derivatives = [self._convert(x.lhs(), x) / self._unit_ms for x in self._states]
        derivatives[0] *= self._unit_mv
        if (count := len(sort_nodes(derivatives))) > MAX_OPERATIONS:
            raise ValueError(f"has {count} operations, over the limit of {MAX_OPERATIONS}")
        states = {state.qname(): state.initial_value(as_float=True) for state in self._states}
        states[self._states[0].qname()] *= self._unit_mv
        return CellModel(states, self._parameters, derivatives)

    def _convert(self, term: Any, owner: Any) -> Expression:
        """Return the expression of `term`, which is part of the equation of `owner`."""
        if isinstance(term, myokit.Number):
            return to_expression(term.eval())
        if isinstance(term, myokit.Name | myokit.Derivative):
            if term not in self._converted:
                self._converted[term] = self._convert_variable(term.var(), owner)
            return self._converted[term]
        if (conversion := _CONVERSIONS.get(kind := type(term).__name__)) is None:
            raise ValueError(f"uses {kind} in {owner.qname()}, which is not supported")
        operands = [self._convert(operand, owner) for operand in term]
        if isinstance(conversion, str):
            return apply_operator(conversion, *operands)
        return to_expression(conversion(*operands))

    def _convert_variable(self, variable: Any, owner: Any) -> Expression:
        if variable is self._time:
            detail = "which is supported only in a variable with the label stimulus_current"
            raise ValueError(f"makes {owner.qname()} a function of time, {detail}")
        value = self._convert(variable.rhs(), variable)
        if variable.is_state() or not variable.rhs().is_literal():
            return value
        self._parameters[variable.qname()] = value.value
        return create_input(Source.PARAMETER, len(self._parameters) - 1)
