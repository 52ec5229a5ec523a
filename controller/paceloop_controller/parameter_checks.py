"""Range checks for the parameters of built-in controllers."""

from paceloop_protocol.errors import InputError


def check_range(key: str, value: float, low: float, high: float) -> None:
    """Raise `InputError` unless the parameter `key` has `low` ≤ `value` ≤ `high`."""
    if not low <= value <= high:
        raise InputError(f"{key} = {value:g} should be from {low:g} to {high:g}")


def check_integer(key: str, value: float) -> None:
    """Raise `InputError` unless the `value` of the parameter `key` has no fractional part."""
    if value % 1:
        raise InputError(f"{key} = {value:g} should be a whole number")
