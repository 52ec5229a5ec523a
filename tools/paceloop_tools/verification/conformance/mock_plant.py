"""A scripted plant, connected to one controller process."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import msgpack

from paceloop_controller.spec import ControllerSpec
from paceloop_protocol import codec
from paceloop_protocol.errors import InputError
from paceloop_protocol.leads import Leads
from paceloop_protocol.messages import Answer, Bye, Hello, Ready, Refuse, Role, ToPlant, Welcome
from paceloop_protocol.runtime.clock import get_deadline_ns
from paceloop_protocol.runtime.directories import create_socket_directory
from paceloop_protocol.transport.endpoints import create_private_endpoint
from paceloop_protocol.transport.plant_socket import PlantSocket
from paceloop_tools.execution.subprocesses import start_controller
from paceloop_tools.infrastructure.synthetic_readings import create_synthetic_reading

RUN_ID = "check-".ljust(64, "0")  # the maximum length of a run id
TOKEN = "0123456789abcdef" * 2
_POLL_S = 0.05
_DRAIN_TIMEOUT_S = 0.2  # for the last messages of a process that has exited
Fields: TypeAlias = dict[str, Any]
_Message = TypeVar("_Message", Hello, Ready, Answer, Bye)


class ViolationError(Exception):
    """The controller violated a rule of the protocol."""


class LeadsRefusedError(ViolationError):
    """The controller refused the leads, which the protocol allows."""


class MockPlantSession(ExitStack):
    """Starts `spec` in `role`, and binds a plant socket `bind_after_s` seconds later.

    Methods that receive raise ViolationError if the message is wrong, or takes over `timeout_s`.
    Closing the session ends the process.
    """

    def __init__(
        self,
        spec: ControllerSpec,
        leads: Leads,
        timeout_s: float,
        role: Role = Role.ACTIVE,
        bind_after_s: float = 0.0,
    ) -> None:
        super().__init__()
        self.leads, self.timeout_s = leads, timeout_s
        self.tick, self.peer_id = -1, b""
        with ExitStack() as stack:
            directory = stack.enter_context(create_socket_directory())
            endpoint = create_private_endpoint(Path(directory))
            token = "" if role == Role.ACTIVE else TOKEN
            child = start_controller(spec, endpoint, role=role, token=token)
            self._child = stack.enter_context(child)
            child.has_exited(bind_after_s)
            self._socket = stack.enter_context(closing(PlantSocket(endpoint)))
            self.push(stack.pop_all())

    def send(self, *messages: Fields, single_floats: bool = False) -> None:
        """Send each of `messages` as msgpack, with float32 numbers if `single_floats`."""
        for fields in messages:
            self._socket.send(self.peer_id, msgpack.packb(fields, use_single_float=single_floats))

    def expect_hello(self) -> Hello:
        """Return the hello. Raises InputError if the controller could not be started."""
        try:
            return self.expect_message(Hello, "hello")
        except ViolationError:
            if isinstance(failure := self._child.get_failure(), InputError):
                raise failure from None  # the controller could not be loaded or started
            raise

    def run_handshake(
        self, transform_welcome: Callable[[Fields], Fields] = dict, timeout_s: float | None = None
    ) -> None:
        """Send a welcome with `timeout_s`, changed by `transform_welcome`, and expect ready."""
        welcome = Welcome(RUN_ID, self.leads, False, timeout_s or 10 * self.timeout_s)
        self.send(transform_welcome(msgpack.unpackb(codec.encode(welcome))))
        self._require_run(self.expect_message(Ready, "ready").run, "ready")

    def create_reading(self, tick: int) -> Fields:
        """Return the fields of a synthetic reading for `tick`."""
        self.tick = max(self.tick, tick)
        fields: Fields = msgpack.unpackb(
            codec.encode_reading(RUN_ID, create_synthetic_reading(self.leads, tick))
        )
        return fields

    def create_next_reading(self) -> Fields:
        """Return the fields of a reading for the tick after the newest one."""
        return self.create_reading(self.tick + 1)

    def expect_answer(self, tick: int) -> Answer:
        """Return the next message, which must be valid currents, for `tick` or any other."""
        answer = self.expect_message(Answer, f"currents for tick {tick}")
        self._require_run(answer.run, "currents")
        try:
            codec.check_currents(answer.currents, self.leads)
        except codec.BadMessageError as error:
            raise ViolationError(f"{error.cause} at tick {answer.tick}: {error}") from None
        return answer

    def request_answer(self, reading: Fields, single_floats: bool = False) -> Answer:
        """Send `reading`, and return the answer, which must be for the same tick."""
        self.send(reading, single_floats=single_floats)
        answer = self.expect_answer(reading["tick"])
        if answer.tick != reading["tick"]:
            raise ViolationError(f"it answered tick {reading['tick']} with tick = {answer.tick}")
        return answer

    def expect_message(self, kind: type[_Message], expected: str) -> _Message:
        """Return the next message, which must be a `kind`. `expected` names it in errors."""
        message = self.receive_message(self.timeout_s, expected)
        if isinstance(message, kind):
            return message
        if message is None and self._child.has_exited():
            raise ViolationError(f"no {expected} came: {self._child.get_failure() or 'it exited'}")
        if message is None:
            raise ViolationError(f"no {expected} came within {self.timeout_s:g} s")
        if isinstance(message, Refuse) and kind is Ready:
            raise LeadsRefusedError(f"it refused the leads: {message.reason}")
        name = "currents" if isinstance(message, Answer) else type(message).__name__.lower()
        reason = getattr(message, "reason", "")
        raise ViolationError(f"it sent {name} instead of {expected}{reason and ': '}{reason}")

    def receive_message(self, seconds: float, expected: str) -> ToPlant | None:
        """Return the next message, or None after `seconds` or when the process has exited."""
        deadline_s = time.monotonic() + seconds
        while True:
            has_exited = self._child.has_exited()
            if received := self._socket.receive(
                get_deadline_ns(_DRAIN_TIMEOUT_S if has_exited else _POLL_S)
            ):
                break
            if has_exited or time.monotonic() > deadline_s:
                return None
        self.peer_id, payload = received
        if not payload:
            raise ViolationError("a message must be one frame, with no empty delimiter: use DEALER")
        try:
            return codec.decode_to_plant(payload)
        except codec.BadMessageError as error:
            raise ViolationError(f"{error.cause} instead of {expected}: {error}") from None

    def wait_for_exit(self, event: str, extra_s: float = 0.0) -> int:
        """Return the exit status, allowing `extra_s` more seconds. `event` is named in errors."""
        if not self._child.has_exited(wait_s := self.timeout_s + extra_s):
            raise ViolationError(f"it was still running {wait_s:g} s after {event}")
        if (status := self._child.process.returncode) < 0:
            raise ViolationError(f"after {event}, {self._child.get_failure()}")
        return status

    @contextmanager
    def pause_controller(self) -> Iterator[None]:
        """Suspend the process during the block, so that messages queue up."""
        if self._child.has_exited() or not hasattr(os, "killpg"):
            yield
            return
        os.killpg(self._child.process.pid, signal.SIGSTOP)
        try:
            yield
            time.sleep(_POLL_S)
        finally:
            os.killpg(self._child.process.pid, signal.SIGCONT)

    def _require_run(self, run: str, message_name: str) -> None:
        if run != RUN_ID:
            raise ViolationError(f"{message_name} has run = {run!r}, not the welcome's 64-byte id")
