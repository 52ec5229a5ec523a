"""CURVE key files, and authentication with them."""

import json
import secrets
import shutil
import socket
import stat
import subprocess
from contextlib import ExitStack

import pytest

from paceloop_plant.log.reader import RunLog
from paceloop_protocol.errors import InputError
from paceloop_protocol.transport.curve_keys import load_key_pair, load_public_key
from paceloop_protocol.transport.plant_socket import PlantSocket
from paceloop_tools.devices.key_generator import generate_keys

from support.c_build import read_statuses, serve_plant_at, start_process
from support.cli import PACELOOP, TIMEOUT_S, run_cli, wait_until


@pytest.fixture
def keys(tmp_path):
    generate_keys(["plant", "controller", "unlisted"], tmp_path / "keys", force=False)
    return tmp_path / "keys"


def get_key_options(keys, name, plant="plant"):
    return ["--key", keys / f"{name}.key_secret", "--plant-key", keys / f"{plant}.key"]


def test_secret_key_file_has_mode_0600(tmp_path):
    key_files = json.loads(run_cli("keys", "--json", cwd=tmp_path).stdout)["keys"]
    assert list(key_files) == ["plant", "controller"]
    assert len(list((tmp_path / "keys").iterdir())) == 4
    for files in key_files.values():
        secret, public = tmp_path / files["secret"], tmp_path / files["public"]
        assert stat.S_IMODE(secret.stat().st_mode) == 0o600
        assert load_key_pair(secret).public == load_public_key(public)
        assert load_key_pair(secret).secret not in public.read_bytes()


def test_keys_are_replaced_atomically_and_only_with_force(keys):
    before = {path: path.read_bytes() for path in keys.iterdir()}
    with pytest.raises(InputError, match="exists"):
        generate_keys(["new", "plant"], keys, force=False)
    assert {path: path.read_bytes() for path in keys.iterdir()} == before
    generate_keys(["plant"], keys, force=True)
    assert load_public_key(keys / "plant.key") not in before[keys / "plant.key"]


@pytest.mark.parametrize("names", [["../up"], [""], ["a b"], ["twin", "Twin"]])
def test_invalid_key_name_is_refused(names, tmp_path):
    with pytest.raises(InputError):
        generate_keys(names, tmp_path / "keys", force=False)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def curve_socket(keys):
    """A plant's socket on loopback that admits only the key named controller."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        endpoint = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    allowed = {load_public_key(keys / "controller.key")}
    return PlantSocket(endpoint, load_key_pair(keys / "plant.key_secret"), allowed)


def read_refusals(log, keys):
    refusal = f"the key {load_public_key(keys / 'unlisted.key').decode()} is not allowed"
    return [event for event in log.iter_rows("events") if refusal in event["detail"]]


def test_unlisted_key_is_refused_and_logged(keys, curve_socket, tmp_path):
    connect = ["controller", "none", "--connect", curve_socket.endpoint]
    with serve_plant_at(curve_socket, tmp_path / "run") as finish:
        unlisted = run_cli(*connect, *get_key_options(keys, "unlisted"), status=2)
        assert "does not allow this key" in unlisted.stderr
        assert "expects other keys" in run_cli(*connect, status=1).stderr
        assert not (tmp_path / "run").exists()
        run_cli(*connect, *get_key_options(keys, "controller"))
        log = finish()
    assert read_statuses(log) == ["applied"] * 50
    assert read_refusals(log, keys)


@pytest.mark.slow
def test_unlisted_key_does_not_affect_live_run(keys, curve_socket, demand_pacer, tmp_path):
    def start_c_controller(name):
        files = keys / f"{name}.key_secret", keys / "plant.key"
        return start_process(demand_pacer / "controller-zmq", curve_socket.endpoint, *files)

    with (
        start_c_controller("controller"),
        serve_plant_at(curve_socket, run := tmp_path / "run", "vdp", 600, False),
    ):
        wait_until((run / "live.json").exists)
        with start_c_controller("unlisted") as unlisted:
            assert "does not allow this key" in unlisted.communicate(timeout=TIMEOUT_S)[1]
        refused_tick = wait_until(lambda: read_refusals(RunLog(run), keys))[0]["tick"]
        wait_until(lambda: "applied" in read_statuses(RunLog(run))[refused_tick + 1 :])
    assert "no_controller" not in read_statuses(RunLog(run))


@pytest.fixture
def two_hosts():
    """Two new network namespaces, joined to each other and to nothing else."""
    if not shutil.which("ip"):
        pytest.skip("network namespaces need iproute2")

    def run_ip(arguments):
        result = subprocess.run(["ip", *arguments.split()], capture_output=True, text=True)
        if result.returncode:
            pytest.skip(f"no network namespaces here: ip {arguments}: {result.stderr.strip()}")

    names = [f"paceloop-test-{secrets.token_hex(6)}" for _ in range(2)]
    with ExitStack() as stack:
        for name in names:
            run_ip(f"netns add {name}")
            stack.callback(subprocess.run, ["ip", "netns", "delete", name], check=True)
        run_ip(f"-n {names[0]} link add wire type veth peer name wire netns {names[1]}")
        for number, name in enumerate(names, 1):
            run_ip(f"-n {name} address add 192.0.2.{number}/24 dev wire")
            run_ip(f"-n {name} link set wire up")
        yield [["ip", "netns", "exec", name, *PACELOOP] for name in names]


@pytest.mark.slow
def test_run_completes_between_two_network_namespaces(two_hosts, keys, tmp_path):
    plant_command, board_command = two_hosts
    plant = ["plant", "vdp", "--bind", "tcp://0.0.0.0:5555", "--lockstep", "--seconds", "1"]
    plant += ["--key", keys / "plant.key_secret", "--allow", keys / "controller.key", "--json"]
    controller = [*board_command, "controller", "none", "--connect", "tcp://192.0.2.1:5555"]
    with start_process(
        *plant_command, *plant, "--out", tmp_path / "run", stdout=subprocess.PIPE
    ) as plant_process:
        assert "waiting for a controller" in plant_process.stderr.readline()
        for name, status in (("unlisted", 2), ("controller", 0)):
            result = subprocess.run([*controller, *get_key_options(keys, name)], timeout=TIMEOUT_S)
            assert result.returncode == status
        summary = json.loads(plant_process.communicate(timeout=TIMEOUT_S)[0])
    assert (summary["completed"], summary["ticks"], summary["missed"]) == (True, 100, 0)
    assert summary["events"]["refused"] >= 1
