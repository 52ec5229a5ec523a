"""Faults that a real-time plant tolerates. `LivePlant.stop_and_check` asserts its invariants."""

import json
import signal
import socket
import stat

import pytest
import zmq

from paceloop_protocol.errors import InputError
from paceloop_protocol.transport.curve_keys import load_key_pair, load_public_key
from paceloop_protocol.transport.endpoints import create_private_endpoint, get_ipc_path
from paceloop_protocol.transport.plant_socket import PlantSocket
from paceloop_tools.analysis.metrics.summary import summarise_run

from support.cli import TIMEOUT_S
from support.live_plant import CONSTANT_CONTROLLER, LivePlant
from support.log_queries import SAMPLE_CONTROLLERS, read_column, read_events, read_statuses


@pytest.fixture
def plant(tmp_path):
    with LivePlant(tmp_path) as live:
        yield live


def find_free_endpoint(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


def wait_for_failure(child):
    assert child.has_exited(TIMEOUT_S)
    return child.get_failure()


def test_killed_controller_is_logged_and_replacement_joins(plant):
    first = plant.start_controller()
    plant.await_level(1)
    first.kill_group()
    plant.await_log(lambda log: read_statuses(log).count("no_controller") > 5)
    plant.start_controller(params={"level": 2})
    plant.await_level(2)
    [lost] = read_events(plant.stop_and_check(), "lost")
    assert (lost["role"], lost["cause"]) == ("active", "disconnect")
    assert lost["controller"] == CONSTANT_CONTROLLER


def test_stopped_controller_continues_after_sigcont(plant):
    child = plant.start_controller()
    plant.await_level(1)
    child.process.send_signal(signal.SIGSTOP)
    plant.await_log(lambda log: read_events(log, "silent"))
    child.process.send_signal(signal.SIGCONT)
    plant.await_level(1)
    assert summarise_run(plant.stop_and_check())["missed_by_cause"]["timeout"] >= 24
    assert wait_for_failure(child) is None


def test_hung_controller_is_dropped_by_watchdog(tmp_path):
    with LivePlant(tmp_path, {"loop.watchdog_s": 0.5}) as plant:
        plant.start_controller(f"{SAMPLE_CONTROLLERS}:FailingController", {"how": "hang"})
        plant.await_log(lambda log: "no_controller" in read_statuses(log))
        assert (
            "gave no answer for 0.5 s" in read_events(plant.stop_and_check(), "lost")[0]["detail"]
        )


def test_restarted_controller_rejoins_while_the_old_connection_is_open(tmp_path):
    with LivePlant(tmp_path, endpoint=find_free_endpoint(tmp_path)) as plant:
        peer = plant.connect_peer()
        peer.join_run()
        peer.run_until_status(peer.send_answer, "applied")
        peer.run_until_status(lambda tick: None, "timeout", times=3)
        plant.start_controller(params={"level": 2})
        plant.await_level(2)
        assert read_events(plant.stop_and_check(), "lost")[0]["cause"] == "takeover"


def test_late_answers_are_logged_and_never_applied(plant):
    plant.start_controller(
        f"{SAMPLE_CONTROLLERS}:FailingController", {"how": "sleep", "at_tick": 0}
    )
    plant.await_log(lambda log: len(read_column(log, "tick", "unapplied")) > 5)
    log = plant.stop_and_check()
    assert not read_column(log, "currents").any()
    assert read_column(log, "compute_us", "unapplied").min() >= 60_000
    assert set(read_column(log, "reason", "unapplied")) == {"late"}


def test_repeated_events_are_aggregated(plant):
    peer = plant.connect_peer()
    peer.join_run()
    peer.run_until_status(
        lambda tick: [peer.send_answer(tick) for _ in range(300)], "applied", times=5
    )
    plant.await_log(lambda log: sum(event["count"] for event in read_events(log, "stale")) > 1000)
    peer.close()
    stale = read_events(plant.stop_and_check(), "stale")
    assert len(stale) < sum(event["count"] for event in stale) / 2


@pytest.mark.parametrize(
    ("status", "event", "act"),
    [
        ("undecodable", "undecodable", lambda peer, tick: peer.socket.send(b"\xc1garbage")),
        ("undecodable", "undecodable", lambda peer, tick: peer.socket.send_multipart([b"", b""])),
        (
            "oversized",
            "oversized",
            lambda peer, tick: peer.send_answer(tick, padding=bytes(70_000)),
        ),
        ("future_tick", "future_tick", lambda peer, tick: peer.send_answer(tick + 10**6)),
        ("timeout", "stale", lambda peer, tick: peer.send_answer(0)),
    ],
    ids=["garbage", "frames", "oversized", "future", "stale"],
)
def test_invalid_message_is_a_miss_with_its_cause(plant, status, event, act):
    peer = plant.connect_peer()
    peer.join_run()
    peer.run_until_status(peer.send_answer, "applied")
    peer.run_until_status(lambda tick: act(peer, tick), status, times=5)
    peer.run_until_status(peer.send_answer, "applied")
    peer.close()
    summary = summarise_run(plant.stop_and_check())
    assert summary["missed_by_cause"][status] >= 5
    assert summary["events"][event] >= 1


def test_frame_far_over_size_limit_disconnects_sender(plant):
    peer = plant.connect_peer()
    peer.join_run()
    peer.run_until_status(peer.send_answer, "applied")
    peer.socket.send(bytes(2 * 2**20))
    plant.await_log(lambda log: "no_controller" in read_statuses(log))
    assert "disconnected" in read_events(plant.stop_and_check(), "lost")[0]["detail"]


def test_second_active_hello_is_refused(plant):
    plant.start_controller()
    plant.await_level(1)
    second = plant.start_controller(params={"level": 2})
    unauthorized = plant.start_controller(params={"level": 2}, role="successor", token="wrong")
    assert "another controller is active" in str(wait_for_failure(second))
    assert "needs the owner's token" in str(wait_for_failure(unauthorized))
    peer = plant.connect_peer()
    peer.run = ""
    peer.send_answer(0, amplitudes=[2.0])
    assert peer.receive()["type"] == "refuse"
    assert read_column(plant.stop_and_check(), "currents").max() == pytest.approx(1)


def test_token_and_socket_are_owner_only(plant):
    plant.start_controller()
    plant.await_log(read_statuses)
    live = plant.directory / "live.json"
    assert json.loads(live.read_text())["token"]
    for path in filter(None, (live, get_ipc_path(plant.endpoint))):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
    plant.stop_and_check()
    assert not live.exists()


def test_unlisted_key_is_logged_and_refused(tmp_path):
    from zmq.auth import create_certificates

    for name in ("plant", "allowed", "unlisted"):
        create_certificates(tmp_path, name)
    key, allowed = load_key_pair(tmp_path / "plant.key_secret"), tmp_path / "allowed.key"

    def start_with_key(name, level):
        keys = {"key": tmp_path / f"{name}.key_secret", "plant_key": tmp_path / "plant.key"}
        return plant.start_controller(params={"level": level}, **keys)

    endpoint = find_free_endpoint(tmp_path)
    with LivePlant(tmp_path, None, endpoint, key=key, allowed={load_public_key(allowed)}) as plant:
        assert "does not allow this key" in str(wait_for_failure(start_with_key("unlisted", 2)))
        start_with_key("allowed", 1)
        plant.await_level(1)
        log = plant.stop_and_check()
    assert (
        load_public_key(tmp_path / "unlisted.key").decode()
        in read_events(log, "refused")[0]["detail"]
    )
    assert read_column(log, "currents").max() == pytest.approx(1)


@pytest.mark.parametrize("create_endpoint", [create_private_endpoint, find_free_endpoint])
def test_endpoint_in_use_is_refused(tmp_path, create_endpoint):
    with LivePlant(tmp_path, endpoint=create_endpoint(tmp_path)) as plant:
        with pytest.raises(InputError, match="is already in use"):
            PlantSocket(plant.endpoint)
        plant.start_controller()
        plant.await_level(1)
        plant.stop_and_check()


def test_bind_keeps_regular_file_and_reuses_stale_socket(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match="exists and is not a socket"):
        PlantSocket("ipc://notes")
    assert (tmp_path / "notes").read_text() == "mine"
    with zmq.Context() as context, context.socket(zmq.ROUTER) as dead:
        dead.bind("ipc://left")
    assert (tmp_path / "left").is_socket()
    PlantSocket("ipc://left").close()
    assert not (tmp_path / "left").exists()
