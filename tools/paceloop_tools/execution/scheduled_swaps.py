"""Swaps that happen at a given tick, so that a lockstep run with them repeats bit for bit."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from paceloop_controller.spec import ControllerSpec
from paceloop_protocol.errors import InputError, Parameter
from paceloop_protocol.session.peer_registry import MAX_PEERS

MAX_SWAPS = MAX_PEERS - 2  # each is registered from tick 0, with the active one and a standby


class ScheduledSwap(NamedTuple):
    """`controller` follows the readings from tick 0, and is active from `tick`."""

    tick: int
    controller: ControllerSpec


def resolve_swaps(
    tables: Iterable[Mapping[str, Any]],
    tick_count: int,
    resolve_controller: Callable[[Any, Any], ControllerSpec],
) -> tuple[ScheduledSwap, ...]:
    """Return the swaps of `tables` in order, for a run of `tick_count` ticks.

    Each table has `tick`, `controller` and optionally `params`; `resolve_controller` receives the
    last two. Raise `InputError` if a table is invalid, or if there are over `MAX_SWAPS`.
    """
    swaps: dict[int, ScheduledSwap] = {}
    for table in tables:
        if not isinstance(table, Mapping) or table.keys() - {"params"} != {"tick", "controller"}:
            raise InputError(
                Parameter("swaps"), ": each needs tick and controller, and may have params"
            )
        tick = table["tick"]
        if type(tick) is bool or not hasattr(tick, "__index__") or not 0 < tick < tick_count:
            valid_range = f"an integer from 1 to {tick_count - 1}, the last tick of the run"
            raise InputError(Parameter("swaps"), f": tick = {tick!r} must be {valid_range}")
        if tick in swaps:
            raise InputError(Parameter("swaps"), f": tick = {tick} is given twice")
        if len(swaps) == MAX_SWAPS:
            raise InputError(Parameter("swaps"), f": a run has at most {MAX_SWAPS}")
        controller = resolve_controller(table["controller"], table.get("params") or {})
        swaps[int(tick)] = ScheduledSwap(int(tick), controller)
    return tuple(swaps[tick] for tick in sorted(swaps))
