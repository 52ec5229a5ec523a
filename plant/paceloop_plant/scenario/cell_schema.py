"""The value of `tissue.cell`: a built-in's name, or the content of a model file."""

import codecs
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from paceloop_plant.cells.builtin.luo_rudy_1991 import CELL_TYPES, PARAMETER_NAMES
from paceloop_plant.cells.model import CellModel
from paceloop_plant.cells.registry import BUILTIN_CELLS, import_model, load_builtin_model
from paceloop_plant.scenario.toml_validation import Table

MAX_MODEL_BYTES = 4 * 2**20


class CellFile(Table):
    """A CellML or mmt file. A run log stores this table, so it needs the file no longer."""

    name: str
    text: str = Field(max_length=MAX_MODEL_BYTES, repr=False)


def _read_cell_file(path: Path) -> CellFile:
    try:
        if not path.is_file():
            raise ValueError(f"is neither a file nor a built-in: {', '.join(BUILTIN_CELLS)}")
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise ValueError(f"is over {MAX_MODEL_BYTES >> 20} MiB")
        content = path.read_bytes()
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}") from None
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Only comments may be in another encoding, since names are ASCII.
    text = content.decode("utf-16" if is_wide else "utf-8-sig", "replace")
    return CellFile(name=path.name, text=re.sub(r"\r\n?", "\n", text))


def _parse_cell(value: Any) -> Any:
    if isinstance(value, str) and value.lower() in BUILTIN_CELLS:
        return value.lower()
    if not isinstance(value, str | Path | dict | CellFile):
        raise ValueError("should be a built-in's name, or the name of a CellML or .mmt file")
    return _read_cell_file(Path(value)) if isinstance(value, str | Path) else value


Cell = Annotated[str | CellFile, BeforeValidator(_parse_cell)]


def load_cell_model(cell: str | CellFile) -> CellModel:
    """Return the equations of `cell`, or raise ValueError, naming it, with the reason."""
    if isinstance(cell, str):
        return load_builtin_model(cell)
    try:
        return import_model(cell.text)
    except ValueError as error:
        raise ValueError(f"cell = {cell.name} {error}") from None


def discard_luo_rudy_keys(document: dict[str, Any], cell: Any) -> None:
    """Remove the Luo-Rudy keys from `document`, if the `cell` that replaces its own has none."""
    tissue = document.get("tissue")
    if cell is not None and str(cell).lower() not in CELL_TYPES and isinstance(tissue, dict):
        for key in PARAMETER_NAMES:
            tissue.pop(key, None)


def flatten_params(value: Any, prefix: str = "") -> Any:
    """Return the table `value` with nested tables, which TOML makes of dotted keys, flattened."""
    if not isinstance(value, Mapping):
        return value
    flat: dict[str, Any] = {}
    for key, item in value.items():
        name = prefix + key
        flat |= flatten_params(item, f"{name}.") if isinstance(item, Mapping) else {name: item}
    return flat
