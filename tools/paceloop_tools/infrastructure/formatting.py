"""Formatting of results as text and as flat dictionaries."""

from collections.abc import Iterator, Mapping
from typing import Any


def format_value(value: object) -> str:
    """Return `value` as one line of text. A float has four significant digits; None is "-"."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 10_000 else f"{value:.4g}"
    if isinstance(value, Mapping) and {"cause", "message"} <= value.keys():  # a verdict's reason
        return str(value["message"])
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {format_value(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        separator = "; " if any(isinstance(item, Mapping) for item in value) else ", "
        return separator.join(map(format_value, value))
    return str(value)


def index_controllers(result: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return `result` with its list `controllers` as a mapping, for keys like `controllers.1.x`."""
    if not isinstance(entries := result.get("controllers"), list):
        return result
    if not all(isinstance(entry, Mapping) for entry in entries):
        return result
    return {**result, "controllers": {str(index): entry for index, entry in enumerate(entries)}}


def iter_result_lines(result: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted key and the text of each non-empty value in `result`.

    A mapping that contains no other mapping is one line. The items of `controllers` are numbered.
    `prefix` is prepended to every key.
    """
    for key, value in index_controllers(result).items():
        if isinstance(value, Mapping) and any(isinstance(v, Mapping) for v in value.values()):
            yield from iter_result_lines(value, f"{prefix}{key}.")
        elif value not in ({}, [], ""):
            yield prefix + key, format_value(value)


def flatten_mapping(mapping: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves of the nested `mapping` by dotted key, each key preceded by `prefix`."""
    leaves: dict[str, Any] = {}
    for key, value in mapping.items():
        is_nested = isinstance(value, Mapping)
        leaves |= flatten_mapping(value, f"{prefix}{key}.") if is_nested else {prefix + key: value}
    return leaves
