"""The controller's side of the protocol. No I/O: replies are queued in a list."""

from collections.abc import Iterable
from time import perf_counter_ns

import numpy as np

from paceloop_controller.interface import Controller, ControllerFactory
from paceloop_protocol import codec
from paceloop_protocol.errors import InputError, PaceloopError, RunError
from paceloop_protocol.messages import (
    VERSION,
    Bye,
    Currents,
    Hello,
    Outcome,
    Reading,
    Ready,
    Refuse,
    Welcome,
)
from paceloop_protocol.runtime.user_code import describe_failure

_SAMPLE_READING = codec.encode_reading("", Reading(1, 0.0, np.zeros(2), (), Outcome(0, "", 0.0)))


class ProtocolClient:
    """Sends `hello`, creates a controller with `factory` on the welcome, and answers readings.

    Send the payloads in `outbox` after each call, also after one that raises.
    """

    def __init__(self, factory: ControllerFactory, hello: Hello) -> None:
        self._factory, self._name = factory, hello.name
        self._controller: Controller | None = None
        self._tick = -1
        self._has_answered = False
        self.welcome: Welcome | None = None
        self.outbox = [codec.encode(hello)]
        self.finished = False
        self.error_message = ""  # the reason in the plant's bye; empty after a normal end

    def receive(self, payloads: Iterable[bytes]) -> None:
        """Handle `payloads`. Only the newest reading is answered, with the beats of all of them.

        Raises `InputError` if either side refuses the other, and `RunError` for an invalid message
        or an exception in the controller.
        """
        newest: Reading | None = None
        for payload in payloads:
            if self.finished:
                return
            try:
                message = codec.decode_to_controller(payload)
            except codec.BadMessageError as error:
                raise RunError(f"the plant sent an invalid message: {error}") from None
            if type(message) is not Reading:
                self._handle_control_message(message)  # type: ignore[arg-type]
            elif message.tick > self._tick:
                self._tick = message.tick
                newest = message.merge_skipped(newest) if newest else message
        if newest and not self.finished:
            self._handle_reading(newest)

    def warm_up_codec(self) -> None:
        """Load the codec into the CPU caches. Call it just before a reading is due."""
        codec.decode_to_controller(_SAMPLE_READING)
        codec.encode_answer("", 0, Currents((0.0,)), 0.0)

    def between_ticks(self) -> None:
        """Call the controller's `between_ticks`, if any, once per answer, outside the budget."""
        callback = self._has_answered and getattr(self._controller, "between_ticks", None)
        self._has_answered = False
        if callback:
            try:
                callback()
            except (Exception, SystemExit) as error:
                raise self._report_failure(error) from error

    def send_bye(self, reason: str = "") -> None:
        """Queue a bye with `reason`, and ignore any further messages."""
        self.outbox.append(codec.encode(Bye(reason)))
        self.finished = True

    def _handle_reading(self, reading: Reading) -> None:
        if not (self._controller and self.welcome):
            raise RunError("the plant sent a reading before its welcome")
        try:
            started_ns = perf_counter_ns()
            currents = self._controller.step(reading)
            compute_us = (perf_counter_ns() - started_ns) / 1000
            if not isinstance(currents, Currents):
                raise TypeError(f"step returned a {type(currents).__name__}, not Currents")
            if currents.compute_us is not None:
                compute_us = currents.compute_us
            answer = codec.encode_answer(self.welcome.run, reading.tick, currents, compute_us)
        except (Exception, SystemExit) as error:
            raise self._report_failure(error) from error
        self.outbox.append(answer)
        self._has_answered = True

    def _report_failure(self, error: BaseException) -> RunError:
        detail = f"failed at tick {self._tick}: {describe_failure(error)}"
        self.send_bye(detail)
        return RunError(f"the controller {self._name} {detail}")

    def _handle_control_message(self, message: Welcome | Refuse | Bye) -> None:
        if isinstance(message, Refuse):
            raise InputError(f"the plant refused {self._name}: {message.reason}")
        if isinstance(message, Bye):
            self.send_bye()
            self.error_message = message.reason
        elif self.welcome is None:
            self._handle_welcome(message)

    def _handle_welcome(self, welcome: Welcome) -> None:
        try:
            if welcome.version != VERSION:
                raise InputError(f"the plant speaks version {welcome.version}, not {VERSION}")
            self._controller = self._factory(welcome.leads)
        except (Exception, SystemExit) as error:
            parts = error.parts if isinstance(error, PaceloopError) else [describe_failure(error)]
            refusal = InputError(f"{self._name}: ", *parts)
            self.outbox.append(codec.encode(Refuse(str(refusal))))
            raise refusal from error
        self.welcome = welcome
        self.outbox.append(codec.encode(Ready(welcome.run)))
