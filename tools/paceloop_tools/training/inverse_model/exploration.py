"""Runs in which a teacher answers every reading, and other currents are applied.

The log keeps the teacher's answers in the stream `unapplied`, as those of a shadow.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from paceloop_controller.registry import load_model
from paceloop_controller.spec import ControllerSpec
from paceloop_plant.loop.command_source import CommandSource, TickTimestamps
from paceloop_plant.loop.lockstep import LockstepChannel
from paceloop_plant.loop.recorder import Recorder
from paceloop_plant.loop.tick_loop import run_ticks
from paceloop_plant.random_streams import create_random_stream
from paceloop_protocol.leads import Leads
from paceloop_protocol.messages import Currents, Pulse, Reading, Role
from paceloop_protocol.runtime.signals import stop_on_signals
from paceloop_protocol.session.session import TickResult, UnappliedAnswer
from paceloop_tools.execution.links import open_link
from paceloop_tools.execution.request import RunRequest
from paceloop_tools.training.dataset import TEACHER_NAME
from paceloop_tools.training.inverse_model.excitation import Excitation

Override = Callable[[Reading, Currents], Currents]  # from the teacher's answer to the applied one


class ExplorationNoise:
    """Perturbs a teacher's answers by `level`, from 0 to 1.

    Once the teacher has held a current, `level` times the excitation is added. An answer's pulses
    are dropped with probability `level` / 2, and with the same probability are repeated at a random
    time, within as long again as the teacher took since its previous pulses.
    """

    def __init__(self, leads: Leads, level: float, seed: int) -> None:
        self._leads, self._level = leads, level
        self._rng, self._excitation = create_random_stream(seed, "noise"), Excitation(leads, seed)
        self._is_holding, self._last_ms = False, math.inf
        self._repeat_ms, self._repeated = math.inf, tuple[Pulse, ...]()

    def __call__(self, reading: Reading, answer: Currents) -> Currents:
        """Return the currents to apply in place of `answer`."""
        amplitudes, pulses, now_ms = answer.amplitudes, answer.pulses, reading.time_ms
        self._is_holding = self._is_holding or any(amplitudes)
        if self._is_holding:
            noise = self._level * np.array(self._excitation.step(reading).amplitudes)
            injectors = self._leads.injectors
            amplitudes = tuple((amplitudes + noise).clip(injectors.low, injectors.high).tolist())
        if pulses:
            draw, fraction = self._rng.random(2)
            interval_ms, self._last_ms = now_ms - self._last_ms, now_ms
            if draw < self._level / 2:
                pulses = ()
            elif draw < self._level and interval_ms > 0:
                self._repeat_ms, self._repeated = now_ms + fraction * interval_ms, pulses
        elif now_ms >= self._repeat_ms:
            pulses, self._repeat_ms = self._repeated, math.inf
        return Currents(amplitudes, pulses)


class _OverriddenSource:
    """A `CommandSource` that applies `override` of each answer of `source`."""

    def __init__(self, source: CommandSource, override: Override) -> None:
        self._source, self._override = source, override
        self.events, self.unapplied = source.events, source.unapplied

    def request_command(self, reading: Reading) -> tuple[TickResult, TickTimestamps]:
        result, timestamps = self._source.request_command(reading)
        if answer := result.currents:
            label = reading.tick, TEACHER_NAME, Role.SHADOW, result.round_trip_ms, answer
            self.unapplied.append(UnappliedAnswer(*label))
            result = result._replace(currents=self._override(reading, answer))
        return result, timestamps


@dataclass(frozen=True)
class Exploration:
    """What is applied while the teacher is a shadow: the model file `student`, or else `noise`."""

    noise: float = 0.0
    student: Path | None = None

    def run(self, request: RunRequest, teacher: ControllerSpec) -> None:
        """Run `request` in lockstep. Raises `RunError` if `teacher` fails."""
        rig, config = request.prepare_rig("lockstep")
        name = "student" if self.student else f"{teacher} with noise {self.noise:g}"
        with open_link(teacher.with_scenario(rig.scenario.name)) as link, stop_on_signals() as stop:
            channel = LockstepChannel(rig.scenario, rig.leads, rig.seed, link, stop, "")
            if channel.await_controller(0) is not None:
                source = _OverriddenSource(channel, self._create_override(rig.leads, rig.seed))
                config = config._replace(controller=name)
                run_ticks(
                    rig, source, Recorder(request.open_directory(), rig, source, config), stop
                )
                channel.send_bye("")
        if stop.is_set():
            raise KeyboardInterrupt

    def _create_override(self, leads: Leads, seed: int) -> Override:
        if not self.student:
            return ExplorationNoise(leads, self.noise, seed)
        student = load_model(self.student).create_controller(leads)
        return lambda reading, _: student.step(reading)
