"""Access control, size limits and port forwarders, on sockets that each test opens itself."""

import os
import select
import socket
import sys
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest
import zmq

from paceloop_protocol.errors import InputError, RunError
from paceloop_protocol.runtime.clock import get_deadline_ns
from paceloop_protocol.transport.controller_socket import ControllerSocket
from paceloop_protocol.transport.curve_keys import KeyPair
from paceloop_protocol.transport.endpoints import (
    create_private_endpoint,
    get_ipc_path,
    parse_tcp_address,
)
from paceloop_protocol.transport.plant_socket import PlantSocket
from paceloop_tools.devices.serial_bridge.ports import open_port

from support.cli import TIMEOUT_S, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the checks use Linux interfaces")
requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="a second uid requires root")

OTHER_UID = 54321
# The ZMTP 3.0 greeting and READY command of a DEALER without encryption.
GREETING = (b"\xff" + bytes(8) + b"\x7f\x03\x00NULL").ljust(64, b"\0")
READY_COMMAND = b"\x04\x1c\x05READY\x0bSocket-Type\0\0\0\x06DEALER"


@pytest.fixture
def stack():
    with ExitStack() as exit_stack:
        yield exit_stack


def find_free_endpoint(host="127.0.0.1"):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        probe = socket.create_server((host, 0), family=family)
    except OSError:
        pytest.skip(f"{host} is not available")
    with probe:
        return f"tcp://{f'[{host}]' if ':' in host else host}:{probe.getsockname()[1]}"


@contextmanager
def switch_user():
    os.seteuid(OTHER_UID)
    try:
        yield
    finally:
        os.seteuid(0)


def connect_raw(connection, endpoint):
    connection.settimeout(TIMEOUT_S)
    connection.connect(str(get_ipc_path(endpoint) or "") or parse_tcp_address(endpoint))


def run_handshake(connection):
    connection.sendall(GREETING)
    received = b""
    while b"ROUTER" not in received and (data := connection.recv(256)):
        received += data
    connection.sendall(READY_COMMAND)


def receive_from(plant, controller):
    """Poll both sockets, since a TCP controller sends only after it has verified the server."""
    return wait_until(lambda: controller.receive(0) or plant.receive(0))


def assert_round_trip(plant, controller):
    controller.send(b"request")
    peer, payload = receive_from(plant, controller)
    assert payload == b"request"
    plant.send(peer, b"response")
    assert controller.receive(get_deadline_ns(TIMEOUT_S)) == b"response"


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_owner_connects_over_loopback_tcp(stack, host):
    plant = stack.enter_context(closing(PlantSocket(find_free_endpoint(host))))
    assert_round_trip(plant, stack.enter_context(closing(ControllerSocket(plant.endpoint))))
    assert not plant.events


def test_select_wakes_for_the_tcp_handshake_and_the_first_message(stack):
    controller = stack.enter_context(closing(ControllerSocket(endpoint := find_free_endpoint())))
    controller.send(b"hello")
    assert controller.receive(0) is None
    plant = stack.enter_context(closing(PlantSocket(endpoint)))

    def echo_message():
        plant.send(*plant.receive(get_deadline_ns(TIMEOUT_S)))

    (thread := threading.Thread(target=echo_message)).start()
    stack.callback(thread.join)
    payload = None
    while payload is None:
        assert select.select([controller], [], [], TIMEOUT_S)[0]
        payload = controller.receive(0)
    assert payload == b"hello"


@requires_root
@pytest.mark.parametrize("is_owner", [True, False])
def test_plant_accepts_messages_from_its_own_user_only(stack, is_owner):
    plant = stack.enter_context(closing(PlantSocket(find_free_endpoint())))
    with ExitStack() if is_owner else switch_user():
        connection = stack.enter_context(socket.socket())
    connect_raw(connection, plant.endpoint)
    with suppress(ConnectionError):
        run_handshake(connection)
        connection.sendall(b"\0\x05hello")
    if is_owner:
        assert plant.receive(get_deadline_ns(TIMEOUT_S))[1] == b"hello"
        return
    assert plant.receive(get_deadline_ns(0.05)) is None
    assert f"uid {OTHER_UID}" in wait_until(lambda: plant.events)[0].detail
    assert_round_trip(plant, stack.enter_context(closing(ControllerSocket(plant.endpoint))))


@requires_root
def test_controller_sends_nothing_to_a_plant_of_another_user(stack):
    endpoint, context = find_free_endpoint(), stack.enter_context(zmq.Context())
    router = stack.enter_context(context.socket(zmq.ROUTER))
    router.linger = 0
    monitor = stack.enter_context(router.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED))
    controller = stack.enter_context(closing(ControllerSocket(endpoint)))
    controller.send(b"hello")
    with switch_user():
        router.bind(endpoint)
        assert monitor.poll(TIMEOUT_S * 1000)
    with pytest.raises(InputError, match=f"uid {OTHER_UID}"):
        controller.receive(get_deadline_ns(TIMEOUT_S))
    assert not router.poll(100)


@requires_root
def test_bridge_refuses_an_emulator_of_another_user():
    endpoint = find_free_endpoint()
    with switch_user():
        listener = socket.create_server(parse_tcp_address(endpoint))
    with listener, pytest.raises(InputError, match=f"uid {OTHER_UID}"):
        open_port(endpoint, 0, TIMEOUT_S)


@pytest.mark.parametrize("transport", ["ipc", "tcp"])
def test_endless_multi_frame_message_closes_only_its_connection(stack, endpoint, transport):
    endpoint = endpoint if transport == "ipc" else find_free_endpoint()
    plant = stack.enter_context(closing(PlantSocket(endpoint)))
    controller = stack.enter_context(closing(ControllerSocket(endpoint)))
    family = socket.AF_UNIX if transport == "ipc" else socket.AF_INET
    connection = stack.enter_context(socket.socket(family))
    connect_raw(connection, endpoint)
    run_handshake(connection)
    frames = (b"\x01\xff" + bytes(255)) * 4096  # 1 MiB, each with the MORE flag
    with pytest.raises(ConnectionError):  # noqa: PT012
        for _ in range(300):
            connection.sendall(frames)
            time.sleep(0.02)
    assert "a message exceeds" in plant.events[0].detail
    assert_round_trip(plant, controller)


def test_many_large_messages_keep_their_connection(stack, endpoint):
    plant = stack.enter_context(closing(PlantSocket(endpoint)))
    controller = stack.enter_context(closing(ControllerSocket(endpoint)))
    for _ in range(12):
        controller.send(bytes(500_000))
        assert len(plant.receive(get_deadline_ns(TIMEOUT_S))[1]) == 500_000
        assert plant.receive(get_deadline_ns(0.01)) is None
    assert not plant.events


def start_forwarder(stack, target):
    """Return the forwarder's endpoint, and a list that grows with each failed upstream connect."""
    listener, failures = stack.enter_context(socket.create_server(("127.0.0.1", 0))), []
    stack.callback(listener.shutdown, socket.SHUT_RDWR)

    def copy_bytes(source, destination):
        with suppress(OSError):
            while data := source.recv(4096):
                destination.sendall(data)
        with suppress(OSError):
            destination.shutdown(socket.SHUT_RDWR)

    def accept_connections():
        with suppress(OSError), ExitStack() as connections:
            while True:
                client = connections.enter_context(listener.accept()[0])
                try:
                    server = socket.create_connection(parse_tcp_address(target))
                except ConnectionRefusedError:
                    failures.append(client.close())
                    continue
                connections.enter_context(server)
                for pair in ((client, server), (server, client)):
                    threading.Thread(target=copy_bytes, args=pair, daemon=True).start()

    threading.Thread(target=accept_connections, daemon=True).start()
    return f"tcp://127.0.0.1:{listener.getsockname()[1]}", failures


def test_controller_waits_for_a_plant_behind_a_forwarder(stack):
    target = find_free_endpoint()
    forwarded, failures = start_forwarder(stack, target)
    controller = stack.enter_context(closing(ControllerSocket(forwarded)))
    controller.send(b"hello")
    wait_until(lambda: controller.check_connection() or len(failures) > 5)
    with closing(PlantSocket(target)) as plant:
        assert receive_from(plant, controller)[1] == b"hello"
        assert_round_trip(plant, controller)
        controller.check_connection()
    with pytest.raises(RunError, match="hung up"):
        wait_until(controller.check_connection)


def test_wrong_plant_key_behind_a_forwarder_is_reported(stack):
    plant_key, key = (KeyPair(*zmq.curve_keypair()) for _ in range(2))
    plant = stack.enter_context(closing(PlantSocket(find_free_endpoint(), plant_key, {key.public})))
    forwarded, _ = start_forwarder(stack, plant.endpoint)
    controller = stack.enter_context(closing(ControllerSocket(forwarded, key, key.public)))
    with pytest.raises(RunError, match="expects other keys"):
        wait_until(controller.check_connection)


def test_missing_key_is_reported_whichever_side_detects_it(stack):
    plant_key = KeyPair(*zmq.curve_keypair())
    plant = stack.enter_context(closing(PlantSocket(find_free_endpoint(), plant_key, {b"unused"})))
    for _ in range(10):  # the two sides race to end the handshake
        controller = ControllerSocket(plant.endpoint)
        with closing(controller), pytest.raises(RunError, match="expects other keys"):
            wait_until(controller.check_connection)


def test_long_socket_path_is_refused_instead_of_using_tcp(tmp_path):
    with pytest.raises(InputError, match="bytes long"):
        create_private_endpoint(tmp_path / ("x" * 120))
