"""Links between a plant in this process and its single controller."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from paceloop_controller.client.protocol_client import ProtocolClient
from paceloop_controller.interface import ControllerFactory
from paceloop_controller.spec import ControllerSpec
from paceloop_protocol.errors import RunError
from paceloop_protocol.events import Event
from paceloop_protocol.logged_params import LoggedParams
from paceloop_protocol.messages import Hello
from paceloop_protocol.runtime.directories import create_socket_directory
from paceloop_protocol.runtime.parameters import deserialize_params, serialize_params
from paceloop_protocol.session.peer_registry import STARTUP_TIMEOUT_S
from paceloop_protocol.transport.endpoints import create_private_endpoint
from paceloop_protocol.transport.plant_socket import Link, PlantSocket
from paceloop_tools.execution.subprocesses import EXIT_TIMEOUT_S, ChildProcess, start_controller

_PEER = b"local"
_CRASH_TIMEOUT_S = 0.1  # a crashed process closes its socket just before it has an exit status


@contextmanager
def open_link(controller: ControllerSpec, isolated: bool = True) -> Iterator[Link]:
    """Start `controller` and yield the link to it.

    A program runs in a child process. With `isolated`, so does a user's class, which then cannot
    affect this process by crashing, hanging or printing.
    """
    if not controller.needs_process(isolated):
        if isolated:  # as in a child process, one run cannot alter the parameters of the next
            params = deserialize_params(serialize_params(controller.params))
            controller = controller.with_params(params)
        yield LocalLink(controller.load(), controller.name, controller.params)
        return
    with create_socket_directory() as directory:
        endpoint = create_private_endpoint(Path(directory))
        with (
            start_controller(controller, endpoint, owned_directory=Path(directory)) as child,
            closing(_ChildLink(endpoint, child)) as link,
        ):
            try:
                yield link
            except RunError as error:
                if child.has_exited(_CRASH_TIMEOUT_S) and (cause := child.describe_exit()):
                    raise RunError(*error.parts, f"; {cause}") from None
                raise
            child.has_exited(EXIT_TIMEOUT_S)


class LocalLink:
    """A `Link` to a controller in this process. It carries the same bytes as a socket would."""

    endpoint, warmup = "", None

    def __init__(
        self, factory: ControllerFactory, name: str, params: Mapping[str, Any] | None = None
    ) -> None:
        hello = Hello(name=name, params=LoggedParams.from_params(params or {}).to_json())
        self._client = ProtocolClient(factory, hello)
        self.events: list[Event] = []

    def send(self, peer: bytes, payload: bytes) -> bool:
        """Run the controller on `payload`. Return False if it has already finished."""
        if self._client.finished:
            return False
        self._client.receive((payload,))
        self._client.between_ticks()
        return True

    def receive(self, until_ns: int, spin_until_ns: int = 0) -> tuple[bytes, bytes] | None:
        """Return the peer and its next message, or None. This never blocks."""
        return (_PEER, self._client.outbox.pop(0)) if self._client.outbox else None

    def check_startup(self) -> None:
        """Do nothing: a start-up error has already been raised by `send`."""


class _ChildLink(PlantSocket):
    def __init__(self, endpoint: str, child: ChildProcess) -> None:
        super().__init__(endpoint)
        self._child, self._deadline_s = child, 0.0

    def check_startup(self) -> None:
        child = self._child
        self._deadline_s = self._deadline_s or time.monotonic() + STARTUP_TIMEOUT_S
        if child.has_exited():
            raise child.get_startup_failure()
        if time.monotonic() > self._deadline_s:
            raise RunError(f"{child.label} was not ready after {STARTUP_TIMEOUT_S:g} s")
