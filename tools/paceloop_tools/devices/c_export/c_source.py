"""Numbers, arrays and text as C source."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from paceloop_protocol.array_types import Floats
from paceloop_tools.infrastructure.packed_weights import pack_matrix

_DTYPES = {
    "float": np.float32,
    "double": np.float64,
    "int8_t": np.int8,
    "int32_t": np.int32,
    "uint16_t": np.uint16,
    "uint32_t": np.uint32,
}
_C_TYPES = {np.dtype(dtype): c_type for c_type, dtype in _DTYPES.items()}
_LITERALS_PER_LINE = 6


def format_c_string(text: str) -> str:
    """Return `text` as a string literal. All but letters, digits and "/" is escaped."""
    tokens = [chr(b) if b < 128 and chr(b).isalnum() else f"\\{b:03o}" for b in text.encode()]
    return '"' + "".join(tokens).replace("\\057", "/") + '"'


def format_c_number(value: Any, c_type: str = "double") -> str:
    """Return the shortest `c_type` literal of `value`. Raise `ValueError` unless it is finite."""
    return _format_literal(_to_finite_array(value, c_type)[0])


def _to_finite_array(values: ArrayLike, c_type: str) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        flat = np.asarray(values, _DTYPES[c_type]).ravel()
    if not np.isfinite(flat).all():
        raise ValueError(f"it holds or computes a number that does not fit a C {c_type}")
    return flat


def _format_literal(value: np.generic) -> str:
    return str(value) + "f" * isinstance(value, np.float32)


@dataclass
class CDefinitions:
    """Lines of C definitions, and the total size of their arrays."""

    lines: list[str] = field(default_factory=list)
    size_bytes: int = 0
    _names: dict[tuple[str, bytes], str] = field(default_factory=dict)

    def add_array(self, name: str, c_type: str, values: ArrayLike | None) -> str:
        """Define the array `name` unless an equal one exists, and return the name to use.

        That is NULL if `values` is empty, which C does not allow.
        """
        flat = _to_finite_array([] if values is None else values, c_type)
        if not flat.size:
            return "NULL"
        if (existing := self._names.setdefault((c_type, flat.tobytes()), name)) != name:
            return existing
        self.size_bytes += flat.nbytes
        self.lines.append(f"static const {c_type} {name}[{flat.size}] = {{")
        for start in range(0, flat.size, _LITERALS_PER_LINE):
            literals = map(_format_literal, flat[start : start + _LITERALS_PER_LINE])
            self.lines.append(f"    {', '.join(literals)},")
        self.lines.append("};")
        return name

    def add_matrix(self, name: str, weights: Floats | None) -> str:
        """Return a ModelMatrix initialiser for `weights` (inputs, outputs)."""
        members = [
            f".{member} = {self.add_array(f'{name}_{member}', _C_TYPES[array.dtype], array)}"
            for member, array in pack_matrix(weights).items()
        ]
        return f"{{{', '.join(members) or 0}}}"

    def add_struct(self, declaration: str, members: dict[str, str]) -> None:
        """Define the constant `declaration`, with the initialisers `members`."""
        self.lines.append(f"static const {declaration} = {{")
        self.lines += [f"    .{member} = {value}," for member, value in members.items()]
        self.lines.append("};")
