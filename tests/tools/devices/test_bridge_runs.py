import importlib
import os
import resource
import shlex
import signal
import socket
import sys
import threading
from collections import Counter
from contextlib import ExitStack, closing

import numpy as np
import pytest

from paceloop_controller.registry import parse_controller
from paceloop_protocol import codec
from paceloop_protocol.errors import InputError, RunError
from paceloop_protocol.messages import Hello, Refuse
from paceloop_protocol.runtime.clock import get_deadline_ns
from paceloop_protocol.transport.controller_socket import ControllerSocket
from paceloop_protocol.transport.plant_socket import PlantSocket
from paceloop_tools.devices import serial_bridge
from paceloop_tools.devices.serial_bridge.event_loop import SerialConfig, run_bridge
from paceloop_tools.devices.serial_bridge.framing import FrameDecoder, encode_frame
from paceloop_tools.devices.serial_bridge.ports import open_port
from paceloop_tools.verification.conformance.checker import CandidateLeads, check_controller

from support.c_build import (
    LEADS,
    build_c_example,
    read_statuses,
    run_in_background,
    serve_plant_at,
    start_process,
)
from support.cli import PACELOOP, ROOT, TIMEOUT_S, run_cli, wait_until
from support.serial_ports import forward_bytes, open_pseudo_terminal, open_serial_link, pass_frame


def run_test_bridge(config, endpoint, stop=None):
    return run_bridge(config, ControllerSocket(endpoint), "active", "", stop or threading.Event())


def flip_once(*targets):
    """Return a function that corrupts each of `targets`, and those that have not occurred.

    A target is a kind of compact message, and the count of such messages before it.
    """
    pending, counts = list(targets), Counter()

    def flip_bit(frame, is_from_host):
        if not frame:
            return frame
        header = FrameDecoder().feed_bytes(frame + b"\0")[0][0]
        kind = {1: "welcome", 2: "ready"}.get(header)
        if header & 0xC0 == 0x40:
            kind = "reading" if is_from_host else "answer"
        target, counts[kind] = (kind, counts[kind]), counts[kind] + 1
        if target not in pending:
            return frame
        pending.remove(target)
        return frame[:-1] + bytes([frame[-1] % 255 + 1])

    return flip_bit, pending


@pytest.mark.slow
def test_serial_build_needs_no_libzmq(demand_pacer):
    assert b"libzmq" in (demand_pacer / "controller-zmq").read_bytes()
    assert b"zmq_" not in (demand_pacer / "controller-serial").read_bytes()


@pytest.mark.slow
def test_serial_build_tolerates_noise_without_allocating(endpoint, tmp_path):
    counter = ROOT / "tests/support/device_library/counting_malloc.c"
    build_c_example(tmp_path, "serial", f"LDFLAGS={counter}")
    rng = np.random.default_rng(0)

    def prepend_noise(frame, is_from_host):
        return frame or rng.bytes(rng.integers(300) * is_from_host)

    with (
        open_serial_link(prepend_noise) as (host, port),
        serve_plant_at(endpoint, tmp_path / "run") as finish,
        start_process(tmp_path / "controller-serial", port) as device,
    ):
        run_test_bridge(SerialConfig(host, wait_s=TIMEOUT_S), endpoint)
        assert set(read_statuses(finish())) == {"applied"}
        assert device.communicate(timeout=TIMEOUT_S)[1] == "allocations: 0\n"


@pytest.mark.slow
def test_corrupt_answer_is_one_miss_and_handshake_is_retried(demand_pacer, endpoint, tmp_path):
    corrupt, pending = flip_once(("welcome", 0), ("ready", 0), ("reading", 20), ("answer", 9))
    with (
        open_serial_link(corrupt) as (host, port),
        serve_plant_at(endpoint, tmp_path / "run", seconds=1.2) as finish,
        start_process(demand_pacer / "controller-serial", port) as device,
    ):
        counts, failure = run_test_bridge(SerialConfig(host, wait_s=TIMEOUT_S), endpoint)
        log = finish()
        assert device.wait(TIMEOUT_S) == 0
    assert (failure, pending) == (None, [])
    assert read_statuses(log) == ["applied"] * 9 + ["undecodable"] + ["applied"] * 110
    assert (counts["device"], counts["damaged_frames"]) == ("demand pacer in C", 2)
    assert [row["tick"] for row in log.iter_rows("ticks") if row["pulses"]] == [99]


@pytest.mark.slow
def test_loopback_tcp_device_runs_in_real_time(demand_pacer, endpoint, tmp_path):
    with (
        open_pseudo_terminal() as (far_end, port),
        socket.create_server(("127.0.0.1", 0)) as emulator,
        serve_plant_at(endpoint, tmp_path / "run", seconds=1.0, lockstep=False) as finish,
        start_process(demand_pacer / "controller-serial", port),
    ):
        config = SerialConfig(f"tcp://127.0.0.1:{emulator.getsockname()[1]}", wait_s=TIMEOUT_S)
        with (
            run_in_background(run_test_bridge, config, endpoint) as bridged,
            emulator.accept()[0] as connection,
            run_in_background(forward_bytes, connection.fileno(), far_end, pass_frame),
        ):
            counts, failure = bridged.result(TIMEOUT_S)
        assert finish().end["ending"] == "completed"
    assert (failure, counts["damaged_frames"]) == (None, 0)
    assert counts["answers"] > 0


@pytest.mark.slow
def test_slow_baud_rate_is_refused_before_tick_0(demand_pacer, tmp_path):
    with (
        open_serial_link() as (host, port),
        start_process(demand_pacer / "controller-serial", port) as device,
    ):
        controller = "exec:" + shlex.join([*PACELOOP, "bridge", host, "--baud", "9600"])
        done = run_cli(
            "run", "vdp", "--controller", controller, "--out", tmp_path / "run", status=2
        )
        assert "--baud 9600 is too slow" in done.stderr
        assert "too slow" in device.communicate(timeout=TIMEOUT_S)[1]
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_restarting_device_passes_check(demand_pacer):
    loop = f'while :; do {demand_pacer}/controller-serial "$0" 2>/dev/null; done'
    with (
        open_serial_link() as (host, port),
        start_process("sh", "-c", loop, port, start_new_session=True) as device,
    ):
        try:
            controller = "exec:" + shlex.join([*PACELOOP, "bridge", host])
            report = check_controller(
                parse_controller(controller), [CandidateLeads("", LEADS)], TIMEOUT_S
            )
        finally:
            os.killpg(device.pid, signal.SIGKILL)
    assert report["passed"], report


@pytest.mark.slow
def test_lost_port_is_reported_to_plant(demand_pacer, endpoint, tmp_path):
    frames = []
    with (
        open_pseudo_terminal() as (far_end, port),
        socket.create_server(("127.0.0.1", 0)) as emulator,
        serve_plant_at(endpoint, tmp_path / "run", seconds=600) as finish,
        start_process(demand_pacer / "controller-serial", port),
    ):
        config = SerialConfig(f"tcp://127.0.0.1:{emulator.getsockname()[1]}", wait_s=TIMEOUT_S)
        with run_in_background(run_test_bridge, config, endpoint) as bridged:
            with (
                emulator.accept()[0] as connection,
                run_in_background(
                    forward_bytes, connection.fileno(), far_end, lambda p, _: frames.append(p) or p
                ),
            ):
                wait_until(lambda: len(frames) > 100)
            assert "was lost" in str(bridged.result(TIMEOUT_S).failure)
        with pytest.raises(RunError, match="was lost"):
            finish()


def test_silent_or_invalid_port_error_names_cause(endpoint, tmp_path):
    with (
        open_pseudo_terminal() as (_, port),
        pytest.raises(RunError, match=r"sent no hello in 0\.2 s"),
    ):
        run_test_bridge(SerialConfig(port, wait_s=0.2), endpoint)
    (tmp_path / "file").touch()
    for name in ("file", "missing"):
        with pytest.raises(InputError, match=f"{name}: not a usable serial port"):
            run_test_bridge(SerialConfig(str(tmp_path / name)), endpoint)
    with pytest.raises(InputError, match="loopback address"):
        run_test_bridge(SerialConfig("tcp://127.0.0.1"), endpoint)


def test_locked_port_is_awaited():
    with open_pseudo_terminal() as (_, port), closing(open_port(port, 9600, 0)) as holder:
        with pytest.raises(RunError, match="was in use by another run"):
            open_port(port, 9600, 0.1)
        threading.Timer(0.2, holder.close).start()
        open_port(port, 9600, TIMEOUT_S).close()


def test_commands_that_use_a_port_are_exclusive(tmp_path):
    (script := tmp_path / "board.sh").write_text("exec paceloop bridge $PORT")
    script.chmod(0o700)
    names = "exec:paceloop bridge tcp://127.0.0.1:1", "exec:mine /dev/ttyACM0", f"exec:{script}"
    assert all(parse_controller(name).is_exclusive for name in names)
    assert not any(parse_controller(name).is_exclusive for name in ("ddd", "exec:true", "qemu:a"))


def test_missing_extra_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "cobs", None)
    with pytest.raises(InputError, match=r"paceloop\[serial\]"):
        importlib.reload(serial_bridge)


def test_bridge_serves_descriptors_over_1024(endpoint):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        while (descriptor := os.open(os.devnull, os.O_RDONLY)) < 1024:
            stack.callback(os.close, descriptor)
        stack.callback(os.close, descriptor)
        far_end, port = stack.enter_context(open_pseudo_terminal())
        plant = stack.enter_context(closing(PlantSocket(endpoint)))
        config = SerialConfig(port, wait_s=TIMEOUT_S)
        bridged = stack.enter_context(run_in_background(run_test_bridge, config, endpoint))

        def send_hello():
            assert not bridged.done(), bridged.exception()
            os.write(far_end, encode_frame(codec.encode(Hello())))
            return plant.receive(get_deadline_ns(0.1))

        plant.send(wait_until(send_hello)[0], codec.encode(Refuse("test refusal")))
        with pytest.raises(InputError, match="test refusal"):
            bridged.result(TIMEOUT_S)
