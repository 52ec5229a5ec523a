"""Parameter values as `KEY=VALUE` text, and pickled for a child process."""

import json
import pickle
import sys
import tomllib
from collections.abc import Iterable, Mapping
from typing import Any

from paceloop_protocol.errors import InputError, Parameter


def parse_assignments(keyword: str, texts: Iterable[str] | None) -> dict[str, Any]:
    """Return the values of the `KEY=VALUE` `texts`, each parsed as TOML or else kept as a string.

    Raises `InputError`, naming the parameter `keyword`, for a text without a key.
    """
    values = {}
    for text in texts or ():
        key, separator, value = text.partition("=")
        if not separator or not key.strip():
            raise InputError(Parameter(keyword, text), ": write it as KEY=VALUE")
        try:
            tomllib.loads(f"value = [{value}]")  # fails on `1#2`, which TOML would read as 1
            values[key.strip()] = tomllib.loads(f"value = {value}")["value"]
        except (ValueError, RecursionError):
            values[key.strip()] = value.strip()
    return values


def format_assignments(values: Mapping[str, Any]) -> list[str]:
    """Return `values` as `KEY=VALUE` labels. A value that is not a float is spelled as in JSON."""
    format_json = json.JSONEncoder(ensure_ascii=False, skipkeys=True, default=to_json_value).encode
    return [f"{k}={v if isinstance(v, float) else format_json(v)}" for k, v in values.items()]


def serialize_params(params: Mapping[str, Any]) -> bytes:
    """Pickle `params` for a child process. A numpy scalar becomes the equal Python scalar.

    Raises `InputError`, naming the key, for a value that cannot be pickled.
    """
    pickled_values = {}
    for key, value in params.items():
        try:
            pickled_values[key] = pickle.dumps(convert_scalars(value))
        except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"params.{key} cannot be copied to the controller: {error}") from None
    return pickle.dumps(pickled_values)


def deserialize_params(payload: bytes) -> dict[str, Any]:
    """Invert `serialize_params`. Raises `InputError` for a value whose type cannot be imported."""
    params = pickle.loads(payload)
    for key, pickled_value in params.items():
        try:
            params[key] = pickle.loads(pickled_value)
        except (AttributeError, ImportError) as error:
            raise InputError(f"params.{key} has a type that cannot be imported: {error}") from None
    return dict(params)


def to_json_value(value: Any) -> Any:
    """Return a numpy `value` as a Python scalar or list, and any other as a string."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def convert_scalars(value: Any) -> Any:
    """Return `value` with Python's scalars for numpy's, also inside lists, tuples and dicts."""
    if type(value) in (list, tuple):
        return type(value)(map(convert_scalars, value))
    if type(value) is dict:
        return {key: convert_scalars(item) for key, item in value.items()}
    numpy = sys.modules.get("numpy")  # not imported here, to keep start-up fast
    return value.item() if numpy and isinstance(value, numpy.generic) else value
