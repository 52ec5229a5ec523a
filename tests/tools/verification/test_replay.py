"""`replay` matches an unchanged run, and finds the first tick that differs otherwise."""

import shlex

import pyarrow as pa
import pytest

from paceloop_controller.registry import parse_controller
from paceloop_plant.scenario.loader import load_scenario
from paceloop_protocol.errors import InputError, RunError
from paceloop_protocol.messages import Currents
from paceloop_tools.execution.in_process import simulate
from paceloop_tools.execution.request import RunRequest
from paceloop_tools.verification.replay.controller import replay_controller
from paceloop_tools.verification.replay.plant import replay_plant

from support.cli import PACELOOP, run_lockstep
from support.controllers import StatefulController
from support.fake_clock import FakePeer, run_on_fake_time
from support.log_queries import (
    SAMPLE_CONTROLLERS,
    invoke_command,
    invoke_command_json,
    read_statuses,
)

STATEFUL_CONTROLLER = f"{SAMPLE_CONTROLLERS}:StatefulController"


@pytest.fixture(scope="module")
def faulty_log(tmp_path_factory):
    """A real-time run with every way of losing a reading or an answer."""
    faults = [
        {"kind": "noise", "sd": 1},
        {"kind": "drop", "probability": 0.05, "messages": "both"},
        {"kind": "reorder", "probability": 0.05, "messages": "both"},
    ]
    peer = FakePeer(
        StatefulController, lambda tick: [1, 4, 7, None, None, 2, 3, 1, 1, 1, 1][tick % 11]
    )
    options = {"scenario": "reentry", "settings": {"fault": faults}, "stalls_ms": {20: 95}}
    log = run_on_fake_time(tmp_path_factory.mktemp("faulty_log"), peer, ticks=150, **options)
    assert len(set(read_statuses(log))) >= 7
    return log


def rewrite_stream(log, stream, change):
    rows, schema = list(log.iter_rows(stream)), next(log.iter_batches(stream)).schema
    change(rows)
    with pa.ipc.new_stream(str(log.directory / f"{stream}.arrows"), schema) as writer:
        writer.write(pa.RecordBatch.from_pylist(rows, schema))


def test_plant_and_stateful_controller_replay(faulty_log, capsys):
    assert invoke_command_json(capsys, "replay", faulty_log.directory)["ticks"] == 150
    program = "exec:" + shlex.join([*PACELOOP, "controller", STATEFUL_CONTROLLER])
    result = invoke_command_json(capsys, "replay", faulty_log.directory, "--controller", program)
    assert (result["matches"], result["max_difference"]) == (True, 0)
    assert result["ticks"] > read_statuses(faulty_log).count(
        "applied"
    )  # late answers are compared too


def test_changed_controller_differs_at_expected_tick(faulty_log):
    tick = read_statuses(faulty_log).index("applied", 40)
    with pytest.raises(RunError, match=rf"first differs at tick {tick}: amplitudes\[0\] is 1\."):
        invoke_command(
            "replay",
            faulty_log.directory,
            "--controller",
            STATEFUL_CONTROLLER,
            f"--param=odd_tick={tick}",
        )


def test_tolerance_is_fraction_of_full_scale(tmp_path):
    log = run_lockstep(tmp_path, "reentry", "burst", 0.5)
    changed = parse_controller("burst", {"width_ms": 5.01})
    loose, tight = (replay_controller(log, changed, tolerance) for tolerance in (2e-3, 5e-4))
    assert (loose["matches"], tight["matches"]) == (True, False)
    assert loose["max_difference"] == pytest.approx(1e-3)
    assert tight["first_difference"]["what"] == "pulses[0].width_ms"
    silent = replay_controller(log, parse_controller("none"), tolerance=2)
    assert silent["first_difference"]["what"] == "the number of pulses"
    assert (silent["matches"], silent["max_difference"]) == (False, 1)


def test_valid_answer_differs_from_logged_invalid_answer(tmp_path):
    class NanController(StatefulController):
        def step(self, reading):
            return Currents((float("nan") if reading.tick == 4 else 0.0,))

    log = run_lockstep(tmp_path, "vdp", NanController, 0.1)
    first = replay_controller(log, parse_controller("none"))["first_difference"]
    assert first == {"tick": 4, "what": "status", "logged": "not_finite", "replayed": "applied"}


@pytest.mark.parametrize(
    ("stream", "change", "tick", "what"),
    [
        ("ticks", lambda rows: rows[9].update(amplitudes=[1e-3]), 9, "currents[0]"),
        ("ticks", lambda rows: rows[9]["sensors"].__setitem__(1, 0.5), 9, "sensors[1]"),
        ("frames", lambda rows: rows[9]["field"].__setitem__(1, 0.5), 9, "field[0, 1]"),
    ],
)
def test_changed_log_differs_at_expected_tick(tmp_path, stream, change, tick, what):
    rewrite_stream(log := run_lockstep(tmp_path, "vdp", "none", 0.2), stream, change)
    first = replay_plant(log)["first_difference"]
    assert (first["tick"], first["what"]) == (tick, what)


def test_two_chamber_run_replays(tmp_path):
    log = run_lockstep(tmp_path, "av-block", "ddd", 2.5)
    assert len(log.read_columns("pulses")["tick"])
    assert replay_plant(log)["matches"]
    assert replay_controller(log, parse_controller("ddd"))["matches"]


def test_simulation_replays_but_has_no_answers(tmp_path, capsys):
    simulate(RunRequest(load_scenario("healthy"), 0.3, out=tmp_path, frame_ms=3))
    assert invoke_command_json(capsys, "replay", tmp_path)["matches"]
    with pytest.raises(InputError, match="had no controller"):
        invoke_command("replay", tmp_path, "--controller", "none")
