"""A controller's parameters as plain data, which its hello carries to the run log."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Self

from paceloop_protocol.runtime.parameters import convert_scalars

MAX_PARAMS_BYTES = 32 * 1024  # of JSON; half of the smallest message limit
_MAX_DEPTH = 8


class LoggedParams(NamedTuple):
    """The `values` that JSON holds exactly, and the names of the `omitted` parameters."""

    values: dict[str, Any]
    omitted: list[str]

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> Self:
        """Split `params`. A value is also omitted if it exceeds the remaining size limit."""
        record, remaining_bytes = cls({}, []), MAX_PARAMS_BYTES // 2
        for key, value in params.items():
            size = _get_json_size(key, value)
            if size is not None and size <= remaining_bytes:
                record.values[key] = convert_scalars(value)
                remaining_bytes -= size
            else:
                record.omitted.append(key)
        return record

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Invert `to_json`. `text` is untrusted: any other content gives no parameters."""
        with suppress(ValueError, RecursionError):
            match json.loads(text) if len(text) <= MAX_PARAMS_BYTES else None:
                case {"values": dict(values), "omitted": list(omitted)}:
                    record = cls.from_params(values)
                    record.omitted.extend(name for name in omitted if type(name) is str)
                    return record
        return cls({}, [])

    def to_json(self) -> str:
        """Return the text of a hello's `params`; "" if there are no parameters."""
        text = json.dumps(self._asdict()) if self.values or self.omitted else ""
        return text if len(text) <= MAX_PARAMS_BYTES else ""


def _get_json_size(key: str, value: Any) -> int | None:
    with suppress(ValueError, RecursionError):
        if _is_plain_data(value := convert_scalars(value), _MAX_DEPTH):
            return len(json.dumps({key: value}, allow_nan=False))
    return None


def _is_plain_data(value: Any, max_depth: int) -> bool:
    """Return whether JSON preserves the type of `value`, which it does not for a tuple."""
    if type(value) is dict and all(type(key) is str for key in value):
        value = list(value.values())
    if type(value) is list:
        return max_depth > 0 and all(_is_plain_data(item, max_depth - 1) for item in value)
    return value is None or type(value) in (bool, int, float, str)
