"""Recording any controller, and imitating it from its logs."""

from contextlib import nullcontext

import numpy as np
import pytest

from paceloop_controller.network.model import NetworkController
from paceloop_controller.registry import parse_controller
from paceloop_plant.scenario.loader import load_scenario
from paceloop_protocol.errors import InputError
from paceloop_protocol.messages import Reading
from paceloop_tools import api
from paceloop_tools.devices.c_export.header import measure_flash_bytes
from paceloop_tools.training import closed_loop_check, dispatch
from paceloop_tools.training.dataset import Dataset
from paceloop_tools.training.designs import load_design
from paceloop_tools.training.imitation.fitting import train_imitation
from paceloop_tools.training.inverse_model import teacher_rounds
from paceloop_tools.training.inverse_model.data_collection import record_runs
from paceloop_tools.training.inverse_model.exploration import Exploration
from paceloop_tools.training.inverse_model.trainer import train
from paceloop_tools.training.objectives.teacher_answers import (
    has_shadow_teacher,
    read_teacher_answers,
)

from support.cli import run_cli, run_cli_json, run_lockstep
from support.models import save_model

BURST = {"interval_ms": 87, "pulses": 5, "width_ms": 3}
TANK = """
import numpy as np
import paceloop

class Tank(paceloop.Plant):
    sensors = paceloop.LeadGroup("m", (0,), (4,))
    injectors = paceloop.LeadGroup("m/s", (-40,), (40,))
    reference = paceloop.Reference(1000.0, 2 + np.sin(np.arange(100) * np.pi / 50)[:, None])
    steps_per_tick = 1

    def __init__(self, rng):
        self.level = rng.uniform(1, 3)

    def read_sensors(self):
        return [self.level]

    def step(self, currents, step_ms):
        self.level += currents[0] * step_ms / 1000

class Proportional:
    def __init__(self, leads, gain=20.0):
        self.gain = gain

    def step(self, reading):
        error = Tank.reference.at(float(reading.time_ms))[0] - reading.sensors[0]
        return paceloop.Currents.held([self.gain * error])
"""


def create_design(**params):
    return load_design("plain", {"objective": "imitation", "units": 100, **params})


def record_teacher(directory, pool, name, params=None, exploration=None):
    options = {"controller": parse_controller(name, params), "exploration": exploration}
    record_runs(load_scenario("vdp"), 18, directory, seed=0, pool=pool, runs=6, **options)
    return Dataset.open([directory])


def list_pulse_times(log):
    return np.array([pulse.time_ms for pulse in read_teacher_answers(log).pulses[0]])


@pytest.fixture(scope="module")
def bursts(tmp_path_factory, pool):
    return record_teacher(tmp_path_factory.mktemp("bursts"), pool, "burst", BURST, Exploration(0.6))


def test_noise_changes_delivered_pulses_and_keeps_teacher_answers(bursts):
    assert [has_shadow_teacher(run) for run in bursts.runs] == [True] * 5 + [False]
    noisy, clean = bursts.runs[0], bursts.runs[-1]
    assert noisy.header["controller"] == "burst with noise 0.6"
    assert list_pulse_times(noisy).tolist() == list_pulse_times(clean).tolist()
    delivered = [set(run.read_columns("pulses")["time_ms"]) for run in (noisy, clean)]
    assert delivered[0] - delivered[1]
    assert delivered[1] - delivered[0]


def test_student_repeats_bursts_beyond_length_of_logs(bursts, tmp_path):
    model, report = train_imitation(create_design(), bursts)
    assert report["parameters"]["inputs"] == "pulses"
    student = run_lockstep(tmp_path / "student", "vdp", model.create_controller, seconds=8)
    teacher = run_lockstep(tmp_path / "teacher", "vdp", "burst", seconds=8, params=BURST)
    actual, expected = (np.diff(list_pulse_times(log))[:50] for log in (student, teacher))
    np.testing.assert_allclose(actual, expected, rtol=0.03)
    assert {pulse.width_ms for pulse in read_teacher_answers(student).pulses[0]} == {3}


def test_student_stops_when_teacher_stopped(tmp_path, pool):
    data = record_teacher(tmp_path / "logs", pool, "burst", BURST | {"stop_ms": 1200})
    model, _ = train_imitation(create_design(), data)
    student = run_lockstep(tmp_path / "student", "vdp", model.create_controller, seconds=20)
    assert len(list_pulse_times(student)) == len(list_pulse_times(data.runs[0])) == 10


def test_logged_inputs_equal_live_inputs(bursts, tmp_path):
    design = create_design(inputs="all")
    model, _ = train_imitation(design, bursts)
    log = run_lockstep(tmp_path, "vdp", model.create_controller, seconds=2)
    task = design.create_task(Dataset.open([tmp_path]))
    vars(task)["input_encoder"] = model.inputs
    offline = np.concatenate([inputs for inputs, _ in task.iter_examples(task.data.runs[0])])
    controller, live = NetworkController(model), []
    for tick, sensors in enumerate(log.read_columns("ticks", ["sensors"])["sensors"]):
        live.append(controller.encode_reading(reading := Reading(tick, 10.0 * tick, sensors))[0])
        controller.step(reading)
    assert len(list_pulse_times(log)) > 5
    # Training moves a pulse that was planned but sent late to the tick before.
    pulses = read_teacher_answers(log).pulses[0]
    late_ticks = [pulse.tick for pulse in pulses if 3 <= pulse.time_ms - 10 * pulse.tick <= 6]
    assert len(late_ticks) < len(pulses) / 2
    np.testing.assert_allclose(*(np.delete(x, late_ticks, 0) for x in (offline, live)), atol=1e-5)


def test_flash_budget_limits_export(bursts, tmp_path):
    design = create_design(inputs="pulses")
    model, report = train_imitation(design, bursts, flash_bytes=2500)
    assert 8 < report["parameters"]["units"] < 100
    assert 1500 < measure_flash_bytes(save_model(model, tmp_path)) <= 2500
    with pytest.raises(InputError, match=r"flash_kb = 0\.5 is too small: 8 units"):
        train_imitation(design, bursts, flash_bytes=500)


def test_objectives_refuse_unsuitable_logs(bursts, vdp, tmp_path, pool):
    with pytest.raises(InputError, match=r"a log of burst.*objective = imitation"):
        train(load_design("plain"), bursts)
    with pytest.raises(InputError, match=r"random currents.*objective = inverse"):
        train_imitation(create_design(), vdp)
    with pytest.raises(InputError, match="nothing to imitate"):
        train_imitation(create_design(), record_teacher(tmp_path, pool, "none"))
    with pytest.raises(InputError, match="imitation takes plain"):
        load_design("pca", {"objective": "imitation"})


@pytest.mark.slow
def test_user_teacher_is_imitated_on_user_plant(tmp_path):
    (source := tmp_path / "tank.py").write_text(TANK)
    plant, teacher, logs = f"{source}:Tank", f"{source}:Proportional", tmp_path / "logs"
    options = ["--seconds", 12, "--runs", 4, "--noise", 0.3, "--out", logs, "--workers", 1]
    run_cli("record", plant, "--controller", teacher, *options)
    command = ["train", logs, "--objective", "imitation", "--param", "units=40", "--force"]
    command += ["--out", tmp_path / "model.npz", "--workers", 1, "--check-runs", 3]
    unchecked = run_cli_json(*command)["check"]
    assert (unchecked["works"], unchecked["verdict"]) == (False, "inconclusive")
    assert "The model works: nrmse" in run_cli(*command, "--scenario", plant).stdout


@pytest.mark.slow
def test_learn_reports_that_student_of_useless_teacher_fails(tmp_path, pool, monkeypatch):
    monkeypatch.setattr(teacher_rounds, "_ROUND_S", (30.0, 4.0))
    monkeypatch.setattr(closed_loop_check, "_CHECK_S", 3.0)
    monkeypatch.setattr(dispatch, "open_worker_pool", lambda _: nullcontext(pool))
    options = {"teacher": "burst", "params": BURST, "flash_kb": 20, "check_runs": 3}
    result = api.learn("vdp", out=tmp_path / "model.npz", **options)
    scores = result["check"]["scores"]
    assert scores["model"] == pytest.approx(scores["teacher"], rel=0.1)
    assert (result["check"]["works"], result["check"]["verdict"]) == (False, "failed")
    assert result["flash_bytes"] <= 20_000
