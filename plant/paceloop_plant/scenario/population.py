"""Populations: keys of `[tissue]` that are written `[low, high]`, and drawn for each seed."""

from collections.abc import Mapping
from typing import Any

from paceloop_plant.random_streams import create_random_stream
from paceloop_plant.scenario.tissue_schema import TissueTable
from paceloop_plant.scenario.toml_validation import validate_document
from paceloop_protocol.errors import InputError

Ranges = dict[str, tuple[float, float]]

_FIXED_KEYS = ("cell", "rows", "cols", "wrap", "excitable", "threads")  # not continuous


def extract_ranges(document: dict[str, Any], source: str) -> Ranges:
    """Replace each range in the `tissue` table of `document` with its midpoint, and return them.

    Raises InputError, naming `source`, unless both ends of each range are valid values.
    """
    tissue, ranges = document.get("tissue"), {}
    if not isinstance(tissue, dict):
        return {}
    for key, value in tissue.items():
        is_list_key = key == "log_states"
        if not isinstance(value, list) or is_list_key or key not in TissueTable.model_fields:
            continue
        if key in _FIXED_KEYS:
            raise InputError(f"{source}: tissue.{key} = {value} cannot vary between seeds")
        is_pair = len(value) == 2 and all(type(end) in (int, float) for end in value)
        if not (is_pair and value[0] <= value[1]):
            raise InputError(f"{source}: tissue.{key} should be a range [low, high], or one value")
        ranges[key] = value[0], value[1]
    for end in (0, 1) if ranges else ():
        ends = {key: pair[end] for key, pair in ranges.items()}
        validate_document(TissueTable, tissue | ends, f"{source}: tissue")
    tissue |= {key: (low + high) / 2 for key, (low, high) in ranges.items()}
    return ranges


def draw_values(ranges: Mapping[str, tuple[float, float]], seed: int) -> dict[str, float]:
    """Return a uniform draw from each of `ranges`, or its midpoint for `seed` 0."""
    return {
        key: create_random_stream(seed, f"tissue.{key}").uniform(low, high)
        if seed
        else (low + high) / 2
        for key, (low, high) in ranges.items()
    }
