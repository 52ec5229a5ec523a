"""A cell model: states, parameters and the time derivative of each state."""

import difflib
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from paceloop_plant.cells import expression
from paceloop_plant.cells.expression import Expression, Source, create_input, to_expression


@dataclass(frozen=True, eq=False)
class CellModel:
    """Time is in ms. The first state is the voltage in mV, and its derivative has no stimulus."""

    states: dict[str, float]  # the initial values
    parameters: dict[str, float]  # the defaults
    derivatives: Sequence[Expression]

    def bind_parameters(self, values: Mapping[str, float]) -> list[Expression]:
        """Return the derivatives with each parameter in `values` replaced by its number."""
        replacements = {
            create_input(Source.PARAMETER, position): values[name]
            for position, name in enumerate(self.parameters)
            if name in values
        }
        return expression.substitute(self.derivatives, replacements)

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of `to_json`."""
        return hashlib.sha256(self.to_json().encode()).hexdigest()

    def to_json(self) -> str:
        """Return the model as text for `from_json`. The format is private to the cache."""
        nodes = expression.sort_nodes(self.derivatives)
        indices = {node: index for index, node in enumerate(nodes)}
        rows = [(node.operator, node.value, [indices[x] for x in node.operands]) for node in nodes]
        roots = [indices[root] for root in self.derivatives]
        return json.dumps([self.states, self.parameters, rows, roots])

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Return the model that `to_json` wrote."""
        states, parameters, rows, roots = json.loads(text)
        nodes: list[Expression] = []
        for operator, value, operands in rows:
            if operator == "input":
                nodes.append(create_input(Source(value[0]), value[1]))
            elif operator == "constant":
                nodes.append(to_expression(value))
            else:
                nodes.append(expression.apply_operator(operator, *(nodes[x] for x in operands)))
        return cls(states, parameters, [nodes[root] for root in roots])


def create_variables(source: Source, names: Iterable[str]) -> Any:
    """Return a namespace with an input of `source` for each of `names`, numbered in order."""
    inputs = {name: create_input(source, position) for position, name in enumerate(names)}
    return type("Variables", (), inputs)


def resolve_name(name: str, names: Iterable[str]) -> str:
    """Return the one of `names` that `name` denotes, or raise ValueError.

    `name` may omit leading components, and differ in letter case, if that is unambiguous.
    """
    names = list(names)
    if name in names:
        return name
    for normalize in (str, str.lower):
        matches = [x for x in names if normalize(f".{x}").endswith(normalize(f".{name}"))]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ValueError(f"is ambiguous: {', '.join(matches)}")
    by_suffix = {x.rpartition(".")[2].lower(): x for x in names}
    close = difflib.get_close_matches(name.rpartition(".")[2].lower(), by_suffix, 5, 0.0)
    listed = names if len(names) <= 32 else [*(by_suffix[x] for x in close), "..."]
    raise ValueError(f"is not in the cell model, which has {', '.join(listed)}")
