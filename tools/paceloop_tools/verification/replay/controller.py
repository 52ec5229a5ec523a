"""Replay of a controller on the logged readings, compared with the logged answers."""

import math
from collections.abc import Iterator
from typing import Any

from paceloop_controller.spec import ControllerSpec
from paceloop_plant.log.reader import RunLog
from paceloop_plant.loop.lockstep import LockstepChannel
from paceloop_plant.scenario.loader import change_scenario
from paceloop_protocol.errors import InputError, Parameter
from paceloop_protocol.logged_params import LoggedParams
from paceloop_protocol.runtime.signals import stop_on_signals
from paceloop_protocol.session.session import TickResult
from paceloop_tools.execution.links import open_link
from paceloop_tools.infrastructure.progress import track_progress
from paceloop_tools.verification.replay.differences import compare_answers
from paceloop_tools.verification.replay.log_messages import Difference, iter_logged_exchanges
from paceloop_tools.verification.replay.plant import PlantReplay


class ControllerReplay(PlantReplay):
    """The result of a controller's replay."""

    controller: str
    params: dict[str, Any]  # those that are plain data
    differing_ticks: int
    max_difference: float  # in the unit of `tolerance`


def replay_controller(
    log: RunLog, controller: ControllerSpec, tolerance: float = 0.0
) -> ControllerReplay:
    """Send the readings of `log` to `controller`, and compare its answers with the logged ones.

    `tolerance` is a fraction of an injector's limit, and for a pulse's times, of a tick. Raise
    `InputError` if it is negative or the log has no answers.
    """
    if log.clock == "none":
        raise InputError(f"{log.directory} had no controller, so it holds no answers to compare")
    if not 0 <= tolerance < math.inf:
        raise InputError(Parameter("tolerance", tolerance), " should be a number from 0 up")
    first, tick_count, differing_count, max_size = None, 0, 0, 0.0
    for tick, logged, replayed in _iter_answer_pairs(log, controller):
        differences = list(compare_answers(logged, replayed, log.leads))
        # A non-numeric difference, such as a missing pulse, counts as full scale.
        max_size = max([max_size, *(size if size < math.inf else 1.0 for size, *_ in differences)])
        tick_count += 1
        if difference := next((one for one in differences if one[0] > tolerance), None):
            differing_count += 1
            _, name, old, new = difference
            first = first or Difference(tick=tick, what=name, logged=old, replayed=new)
    if not tick_count:
        raise InputError(f"{log.directory} holds no answers to compare with")
    return {
        "run": str(log.directory),
        "controller": controller.name,
        "params": LoggedParams.from_params(controller.params).values,
        "ticks": tick_count,
        "matches": first is None,
        "first_difference": first,
        "differing_ticks": differing_count,
        "max_difference": max_size,
    }


def _iter_answer_pairs(
    log: RunLog, controller: ControllerSpec
) -> Iterator[tuple[int, TickResult, TickResult]]:
    # The logged readings already include the effects of the faults.
    settings = {"fault": [], "loop.count_compute": False, "link.baud": 0}
    scenario = change_scenario(log.scenario, settings)
    with (
        stop_on_signals() as stop,
        open_link(controller.with_scenario(scenario.name)) as link,
        track_progress("replaying", log.header["planned_ticks"]) as advance,
    ):
        channel = LockstepChannel(scenario, log.leads, log.seed, link, stop)
        channel.await_controller()
        for reading, logged in iter_logged_exchanges(log):
            if stop.is_set():
                raise KeyboardInterrupt
            yield reading.tick, logged, channel.request_command(reading)[0]
            channel.events.clear()
            advance(1)
        channel.send_bye("")
