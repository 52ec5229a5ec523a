"""Reading TOML documents and validating them against a schema, with errors that name the key."""

import difflib
import re
import reprlib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo

from paceloop_protocol.errors import InputError

MAX_DOCUMENT_BYTES = 16 * 2**20
MAX_NESTING = 16
# The values of these keys are case-insensitive.
_NAME_KEYS = ("kind", "goal", "messages")

Model = TypeVar("Model", bound=BaseModel)


class Table(BaseModel):
    """An immutable TOML table that refuses unknown keys, NaN and values of another type."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, strict=True, defer_build=True
    )


def is_logged(info: ValidationInfo) -> bool:
    """Return whether the document comes from a run log, which may predate a limit."""
    return bool(info.context and info.context["is_logged"])


def _as_pair(value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError("should be a list of two numbers")
    return tuple(value)


Index = Annotated[int, Field(ge=0)]
TimeMs = Annotated[float, Field(ge=0, le=1e9)]
IndexPair = Annotated[tuple[Index, Index], BeforeValidator(_as_pair)]
TimePair = Annotated[tuple[TimeMs, TimeMs], BeforeValidator(_as_pair)]


def read_document(path: Path) -> dict[str, Any]:
    """Parse the TOML file `path`, with any line ends and byte-order mark, or raise InputError."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_DOCUMENT_BYTES + 1)
        if len(content) > MAX_DOCUMENT_BYTES:
            raise InputError(f"{path} is over {MAX_DOCUMENT_BYTES >> 20} MiB")
        text = re.sub(r"\r\n?", "\n", content.decode("utf-8-sig"))
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}{_quote_line(text, error)}") from None


def _quote_line(text: str, error: Exception) -> str:
    """Return the line of `error` as a literal, so that invisible characters show."""
    if not (line_match := re.search(r"at line (\d+)", str(error))):
        return ""
    line = text.split("\n")[int(line_match[1]) - 1]
    return f": {line[:80]!r}" + ("; write a path with / for \\" if "\\" in line else "")


def normalize_case(value: Any, source: str, depth: int = 0, parent: str = "") -> Any:
    """Return a copy of a document with Python scalars, and with lower-case keys and name values.

    `parent` is the enclosing table: `params` keeps its case, and only `tissue` keeps arrays.
    Raises InputError, naming `source`, for a duplicate key.
    """
    if depth > MAX_NESTING:
        raise InputError(f"{source}: values nest more than {MAX_NESTING} deep")
    if isinstance(value, np.generic | np.ndarray):
        return value if parent.startswith("tissue") and value.ndim else value.tolist()
    if isinstance(value, list | tuple):
        return [normalize_case(item, source, depth + 1, parent) for item in value]
    if not isinstance(value, Mapping):
        return value
    table, keep_case = {}, parent.endswith("params")
    for typed_key, item in value.items():
        key = str(typed_key) if keep_case else str(typed_key).lower()
        if key in table:
            raise InputError(f"{source}: {key} is given twice, in different letter case")
        if key in _NAME_KEYS and isinstance(item, str) and not keep_case:
            item = item.lower()
        item_parent = f"{parent}.{key}".lstrip(".") if not depth or key == "params" else parent
        table[key] = normalize_case(item, source, depth + 1, item_parent)
    return table


def validate_document(
    schema: type[Model], document: dict[str, Any], source: str, *, is_logged: bool = False
) -> Model:
    """Return `document` as a `schema`, or raise an InputError that names `source` and the key."""
    try:
        return schema.model_validate(document, context={"is_logged": is_logged})
    except ValidationError as error:
        # A misspelt key also makes the right one missing, and the misspelling is the cause.
        first = min(error.errors(), key=lambda entry: entry["type"] != "extra_forbidden")
        raise InputError(f"{source}: {_format_validation_error(first, document)}") from None


def _format_validation_error(error: Any, document: Any) -> str:
    key = _format_dotted_key(error["loc"], document, error["type"] == "missing")
    message = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if error["type"] == "missing":
        return f"{key} is missing"
    if error["type"] == "extra_forbidden":
        known = {name for table in _list_table_classes(Table) for name in table.model_fields}
        close = difflib.get_close_matches(error["loc"][-1], known - {error["loc"][-1]}, 1)
        hint = f"; did you mean {close[0]}?" if close else ""
        return f"{key} = {reprlib.repr(error['input'])} is not a known key{hint}"
    if error["type"] == "union_tag_not_found":
        return f"{key}.kind is missing"
    if error["type"] == "union_tag_invalid":
        return f"{key}.kind = {error['ctx']['tag']!r} is none of {error['ctx']['expected_tags']}"
    if error["type"] == "value_error" and isinstance(error["input"], dict):
        return f"{key}.{message}" if key else message  # a table's own check names its key
    if error["type"] == "model_type":
        message = "should be a table"
    value = error["input"] if isinstance(error["input"], Path) else reprlib.repr(error["input"])
    return f"{key} = {value} {message[0].lower()}{message[1:]}"


def _format_dotted_key(location: tuple[Any, ...], value: Any, missing: bool) -> str:
    """Return `location` as the user wrote it, without the names that pydantic gives to unions."""
    key = ""
    for depth, part in enumerate(location, 1):
        if isinstance(part, int) and isinstance(value, list):
            key, value = f"{key}[{part}]", value[part]
        elif isinstance(value, dict) and (part in value or (missing and depth == len(location))):
            key, value = f"{key}.{part}", value.get(part)
    return key.lstrip(".")


def _list_table_classes(base: type[BaseModel]) -> list[type[BaseModel]]:
    return [
        base,
        *(table for child in base.__subclasses__() for table in _list_table_classes(child)),
    ]
