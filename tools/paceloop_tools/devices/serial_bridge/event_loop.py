"""The I/O loop of the bridge: one run between a port and a plant socket."""

import os
import selectors
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from paceloop_protocol.errors import InputError, PaceloopError, Parameter, RunError
from paceloop_protocol.messages import Role, Welcome
from paceloop_protocol.runtime.environment import ROLE_VARIABLE, TOKEN_VARIABLE
from paceloop_protocol.runtime.garbage_collection import pause_garbage_collection
from paceloop_protocol.runtime.signals import stop_on_signals
from paceloop_protocol.session.peer_registry import STARTUP_TIMEOUT_S
from paceloop_protocol.transport.controller_socket import ControllerSocket
from paceloop_protocol.transport.curve_keys import load_key_pair, load_public_key
from paceloop_tools.devices.serial_bridge.bandwidth import check_bandwidth
from paceloop_tools.devices.serial_bridge.ports import TCP_PREFIX, Port, open_port
from paceloop_tools.devices.serial_bridge.relay import Relay

DEFAULT_BAUD = 921_600
_MAX_WAIT_S = 3600
_POLL_S = 0.1
_BYE_TIMEOUT_S = 1.0
_READ_BYTES = 4096


@dataclass(frozen=True)
class SerialConfig:
    """The port to the device, and its limits."""

    port: str
    baud: int | None = None  # None: DEFAULT_BAUD, or no limit over TCP
    allow_slow: bool = False
    wait_s: float = 30.0  # for the device's hello

    @property
    def line_baud(self) -> int | None:
        """The baud rate that limits the line, if one does."""
        if self.allow_slow or (not self.baud and self.port.startswith(TCP_PREFIX)):
            return None
        return self.baud or DEFAULT_BAUD

    def check_bandwidth(self, welcome: Welcome, is_compact: bool) -> None:
        """Raise InputError if `line_baud` is too slow for the leads of `welcome`."""
        if self.line_baud:
            check_bandwidth(self.line_baud, welcome, is_compact)

    def open_port(self) -> Port:
        """Open the port. Raises InputError or RunError."""
        return open_port(self.port, self.baud or DEFAULT_BAUD, self.wait_s)


class BridgeResult(NamedTuple):
    """The device's name and the message counters, and what ended the run early, if anything."""

    counts: dict[str, int | str | None]
    failure: PaceloopError | KeyboardInterrupt | None


def bridge_device(
    port: str,
    connect: str,
    *,
    baud: int | None = None,
    allow_slow: bool = False,
    wait: float = 30.0,
    key: Path | None = None,
    plant_key: Path | None = None,
) -> BridgeResult:
    """Relay one run between the device at `port` and the plant at the endpoint `connect`.

    `allow_slow` skips the check of `baud`, and `wait` is the timeout in seconds for the device's
    hello. `key` and `plant_key` are CURVE key files. The role and token come from the environment.
    Raises InputError or RunError for a failure before the first reading, and returns a later one.
    """
    if not 0 < wait <= _MAX_WAIT_S:
        raise InputError(Parameter("wait", wait), f" must be above 0 and at most {_MAX_WAIT_S} s")
    return serve_device(SerialConfig(port, baud, allow_slow, wait), connect, key, plant_key)


def serve_device(
    config: SerialConfig, connect: str, key: Path | None = None, plant_key: Path | None = None
) -> BridgeResult:
    """Relay one run at the port of `config`, until its end or a signal. See `bridge_device`."""
    if (role := os.environ.get(ROLE_VARIABLE, Role.ACTIVE)) not in list(Role):
        raise InputError(f"{ROLE_VARIABLE} = {role!r} is none of {', '.join(Role)}")
    token = os.environ.get(TOKEN_VARIABLE, "")
    socket = ControllerSocket(
        connect,
        load_key_pair(key) if key else None,
        load_public_key(plant_key) if plant_key else None,
    )
    with stop_on_signals() as stop:
        result = run_bridge(config, socket, Role(role), token, stop)
    return result._replace(failure=KeyboardInterrupt()) if stop.is_set() else result


def run_bridge(
    config: SerialConfig, socket: ControllerSocket, role: Role, token: str, stop: threading.Event
) -> BridgeResult:
    """Relay until the run ends or `stop` is set, then close `socket`. See `bridge_device`."""
    relay = Relay(role, token, config.check_bandwidth, config.line_baud)
    with closing(socket), closing(config.open_port()) as port:
        try:
            with pause_garbage_collection(), selectors.DefaultSelector() as selector:
                _BridgeLoop(config, relay, port, socket, selector).run(stop)
        except PaceloopError as error:
            relay.failure = error
            relay.terminate_run(str(error))
        if stop.is_set():
            relay.terminate_run("interrupted")
        for payload in relay.to_plant:
            socket.send(payload)
        with suppress(OSError):
            port.send(bytes(relay.to_device))
    if relay.failure and not relay.counts["readings"]:
        raise relay.failure
    name = relay.hello.name if relay.hello else None
    return BridgeResult({"device": name, **relay.counts}, relay.failure)


class _BridgeLoop:
    def __init__(
        self,
        config: SerialConfig,
        relay: Relay,
        port: Port,
        socket: ControllerSocket,
        selector: selectors.BaseSelector,
    ) -> None:
        self._config, self._relay, self._port, self._socket = config, relay, port, socket
        self._last_received_s = self._checked_s = time.monotonic()
        self._noise_bytes, self._selector = 0, selector
        selector.register(port, selectors.EVENT_READ)
        selector.register(socket, selectors.EVENT_READ)

    def run(self, stop: threading.Event) -> None:
        relay = self._relay
        while not (relay.device_ended or stop.is_set()):
            while relay.to_plant:
                self._socket.send(relay.to_plant.pop(0))
            while (payload := self._socket.receive(0)) is not None:
                relay.handle_plant_message(payload)
                self._last_received_s = time.monotonic()
            relay.flush_reading()
            if relay.plant_ended and time.monotonic() - self._last_received_s > _BYE_TIMEOUT_S:
                return
            try:
                self._serve_port()
            except OSError as error:
                if relay.plant_ended:
                    return
                raise RunError(f"{self._config.port} was lost: {error.strerror or error}") from None
            if not relay.plant_ended and time.monotonic() - self._checked_s > _POLL_S:
                self._check_timeouts()

    def _serve_port(self) -> None:
        relay, port = self._relay, self._port
        self._selector.modify(
            port, selectors.EVENT_READ | selectors.EVENT_WRITE * bool(relay.to_device)
        )
        ready = self._selector.select(0 if relay.to_plant else _POLL_S)
        events = sum(mask for key, mask in ready if key.fileobj is port)
        if events & selectors.EVENT_READ:
            if not (data := port.recv(_READ_BYTES)):
                raise ConnectionError("the other end closed it")
            had_hello = relay.hello is not None
            relay.handle_device_bytes(data)
            if relay.hello is None:
                self._noise_bytes += len(data)
            elif not had_hello:
                self._last_received_s = time.monotonic()  # starts the plant timeout
        if events & selectors.EVENT_WRITE:
            del relay.to_device[: port.send(bytes(relay.to_device))]

    def _check_timeouts(self) -> None:
        relay, config = self._relay, self._config
        self._checked_s = time.monotonic()
        silent_s = self._checked_s - self._last_received_s
        self._socket.check_connection()
        if relay.hello is None:
            if silent_s > config.wait_s:
                noise = f": {self._noise_bytes} other bytes came, so check the baud rate"
                raise RunError(
                    f"{config.port} sent no hello in {config.wait_s:g} s"
                    + (noise if self._noise_bytes else "")
                )
            return
        welcome = relay.welcome
        timeout_s = welcome.timeout_s if welcome and relay.counts["readings"] else STARTUP_TIMEOUT_S
        if silent_s > timeout_s:
            if welcome and not relay.is_registered and not relay.counts["readings"]:
                raise RunError(f"the device was not ready after {timeout_s:g} s")
            raise RunError(f"the plant at {self._socket.endpoint} sent nothing for {timeout_s:g} s")
