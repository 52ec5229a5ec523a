"""The Python API."""

import copy
import gc
import inspect
import os
import pickle
import resource
import signal
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest

import paceloop
from paceloop import Currents, test

from support.cli import ROOT, run_cli_json

FAULTS = [{"kind": "drop", "probability": 0.1}, {"kind": "latency", "jitter_ms": 6}]
SUITE = """
[[case]]
name = "impossible"
scenario = "vdp"
controller = "none"
seconds = 0.2
at_most = { ticks = 1 }
"""
ARRAYS = ("time_ms", "sensors", "currents", "reference", "field_time_ms", "field")


class Damper:
    def __init__(self, leads, gain=1.0):
        self.gain = gain

    def step(self, reading):
        return Currents.held([-self.gain * reading.sensors[1]])


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def paced(tmp_path_factory):
    scenario = paceloop.load_scenario("reentry", {"fault": FAULTS, "leads.noise_sd": 2})
    out = tmp_path_factory.mktemp("api")
    return paceloop.run(scenario, "threshold", 2, params={"delay_ms": 70}, seed=3, out=out)


def test_in_process_run_equals_lockstep_command_bit_for_bit(paced):
    options = ["--controller", "threshold", "--param", "delay_ms=70", "--seed", 3, "--seconds", 2]
    summary = run_cli_json("run", paced.directory / "scenario.toml", "--lockstep", *options)
    separate = paceloop.Run(summary["run"])
    assert paced.summary["missed"] > 20
    assert paced.currents.any()
    for name in ARRAYS:
        assert getattr(paced, name).tobytes() == getattr(separate, name).tobytes(), name
    np.testing.assert_equal([paced.beats, paced.pulses], [separate.beats, separate.pulses])
    ignored = {"run": "", "realtime_factor": 0}
    assert paced.summary | ignored == summary | ignored == paceloop.score(separate) | ignored


def test_run_arrays_equal_export(paced):
    exported = np.load(paceloop.export(paced, "npz", out="run.npz")["out"])
    for name in ARRAYS:
        np.testing.assert_array_equal(getattr(paced, name), exported[name])
    assert (paced.sensors.shape, paced.field.shape) == ((200, 8), (200, 40, 12))


def test_replay_and_profile_accept_run(paced):
    assert paceloop.replay(paced)["first_difference"] is None
    assert paceloop.replay(paced, "threshold", params={"delay_ms": 70})["first_difference"] is None
    assert paceloop.replay(paced, "threshold", params={"delay_ms": 80})["first_difference"]
    assert paceloop.profile(paced)["ticks"] == 200


def test_class_is_accepted_as_controller():
    run = paceloop.run("vdp", Damper, 1, params={"gain": 0.5})
    np.testing.assert_allclose(run.currents[:, 0], -0.5 * run.sensors[:, 1], rtol=1e-6)
    assert (run.summary["controller"], run.directory.parent.name) == ("Damper", "runs")


def test_dictionary_and_numpy_arguments_equal_python_ones():
    document = {"extends": "vdp", "loop": {"rate_hz": np.int64(50)}}
    keywords = {"params": {"gain": np.float32(0.5)}, "seed": np.uint8(3), "frame_ms": np.array(60)}
    actual = paceloop.run(document, Damper, np.float32(0.3), **keywords)
    expected = paceloop.run(
        "vdp", Damper, 0.3, settings={"loop.rate_hz": 50}, params={"gain": 0.5}, seed=3
    )
    np.testing.assert_array_equal(actual.sensors, expected.sensors)
    assert (len(actual.sensors), len(actual.field)) == (15, 5)


def test_importable_class_runs_in_other_processes():
    expected = paceloop.run("vdp", Damper, 0.2, params={"gain": 0.5})
    actual = paceloop.run("vdp", Damper, 0.2, params={"gain": 0.5}, mode="lockstep")
    np.testing.assert_array_equal(actual.currents, expected.currents)
    axes = {"gain": np.array([0.5])}
    [row] = paceloop.sweep(
        "vdp", [Damper], 0.2, out="t.csv", params=axes, seeds=np.arange(1), workers=1
    )
    assert row["mean_current"] == expected.summary["mean_current"] > 0


def test_failed_suite_is_returned_and_warns(tmp_path):
    (tmp_path / "suite.toml").write_text(SUITE)
    with pytest.warns(paceloop.VerdictWarning, match="verdict failed"):
        result = test("suite.toml", workers=1)
    assert (result["verdict"], result["passed"], result["failed"]) == ("failed", 0, 1)


def test_pytest_does_not_collect_imported_test_function(request):
    assert "test" not in [item.name for item in request.session.items]


def test_failed_verdict_is_in_summary_and_warns():
    with pytest.warns(paceloop.VerdictWarning, match="verdict failed: .*not_finite") as caught:
        run = paceloop.run("vdp", Damper, 0.2, params={"gain": np.nan})
    assert (run.summary["verdict"], caught[0].filename) == ("failed", __file__)


def test_exiting_controller_fails_one_row_and_warns(tmp_path):
    (tmp_path / "user.py").write_text("import os\ndef create(leads): os._exit(7)")
    controllers = ["none", "user.py:create"]
    with pytest.warns(paceloop.VerdictWarning, match="failed: 1 of 2 rows"):
        rows = paceloop.sweep("vdp", controllers, 0.1, out="table.csv", workers=1)
    assert [row["verdict"] for row in rows] == ["passed", "failed"]
    with pytest.warns(paceloop.VerdictWarning, match="failures for user.py:create"):
        paceloop.compare("vdp", controllers, 0.1, seeds=[101, 102], workers=1)


def test_second_writer_is_refused_before_the_first_has_a_log():
    def create_controller(leads):
        with pytest.raises(paceloop.InputError, match="shared"):
            paceloop.simulate("vdp", 0.1, out="shared", force=True)
        return Damper(leads)

    assert paceloop.run("vdp", create_controller, 0.1, out="shared").summary["completed"]


def test_passed_verdict_does_not_warn(recwarn):
    assert paceloop.run("vdp", Damper, 0.2).summary["verdict"] == "passed"
    assert not recwarn.list


def test_settings_are_not_modified():
    potassium = np.full((40, 12), 5.4)
    settings = {"loop": {"rate_hz": np.int64(50)}, "loop.budget_ms": np.float32(5)}
    settings |= {"fault": [{"kind": "drop", "probability": 0.1}], "fault.0.probability": 0.2}
    settings["tissue.potassium"] = potassium
    expected = copy.deepcopy(settings)
    scenario = paceloop.load_scenario("reentry", settings)
    np.testing.assert_equal(settings, expected)
    potassium[:] = 9
    assert (scenario.loop.rate_hz, scenario.fault[0].probability) == (50, 0.2)
    assert (scenario.tissue.potassium == 5.4).all()


def get_process_state():
    handlers = [signal.getsignal(number) for number in signal.Signals]
    collector = gc.isenabled(), gc.get_freeze_count() > 0, gc.get_threshold()
    return handlers, collector, dict(os.environ), os.sched_getaffinity(0)


@pytest.mark.parametrize("is_collector_customized", [False, True])
def test_process_state_is_not_modified(is_collector_customized):
    with ExitStack() as stack:
        if is_collector_customized:
            stack.callback(gc.enable)
            stack.callback(gc.unfreeze)
            gc.disable()
            gc.freeze()
        expected = get_process_state()
        paceloop.replay(paceloop.run("vdp", "none", 0.2), "none")
        paceloop.simulate("vdp", 0.2)
        assert get_process_state() == expected


def test_application_signal_handler_stays_active_during_run():
    received = []

    def create_controller(leads):
        signal.raise_signal(signal.SIGHUP)
        return Damper(leads)

    previous = signal.signal(signal.SIGHUP, lambda number, _: received.append(number))
    try:
        assert paceloop.run("vdp", create_controller, 0.2).summary["completed"]
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert received == [signal.SIGHUP]


def test_sockets_work_with_over_1024_open_files():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for _ in range(1100):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        run = paceloop.run("vdp", f"exec:{sys.executable} -m paceloop_controller none", 0.2)
    assert run.summary["verdict"] == "passed"


def test_trained_model_beats_no_control():
    paceloop.record("vdp", 120, out="logs", workers=1)
    model = paceloop.train("logs", out="model.npz", workers=1)["model"]
    actual = paceloop.compare("vdp", ["none", model], 4, seeds=[101, 102], workers=1)["controllers"]
    assert actual[model]["nrmse"]["mean"] < actual["none"]["nrmse"]["mean"] / 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: paceloop.run("rentry", "none"), "neither a file nor a built-in"),
        (lambda: paceloop.run("vdp", "none", 0), "seconds = 0"),
        (lambda: paceloop.run("vdp", "none", seed=1.5), "seed = 1.5"),
        (lambda: paceloop.run("vdp", "none", mode="live"), "mode = 'live'"),
        (lambda: paceloop.run("vdp", Damper(None)), "not an instance"),
        (lambda: paceloop.run("vdp", Damper, params={"gian": 1}), "gian"),
        (lambda: paceloop.run("vdp", lambda leads: None, mode="lockstep"), "file.py:<lambda>"),
        (lambda: paceloop.run("vdp", "none", plant_cpu=0), "plant_cpu needs mode"),
        (
            lambda: paceloop.run("vdp", "none", standby_params={"a": 1}),
            "standby_params needs standby",
        ),
        (lambda: paceloop.run({"extends": "vdp", "lop": {}}, "none"), "lop"),
        (lambda: paceloop.sweep("vdp", out="table.csv", workers=0), "workers = 0"),
        (lambda: paceloop.compare("vdp", "none"), r"\['none'\]"),
        (lambda: paceloop.check("none", settings={"loop.rate_hz": 50}), "settings needs scenario"),
        (lambda: paceloop.latency("vdp", "none", delays=[-1]), "delays"),
        (lambda: paceloop.swap("gone", "none", timeout=np.nan), "timeout = nan"),
        (lambda: paceloop.test("gone.toml"), "gone.toml does not exist"),
        (lambda: paceloop.find_tips(np.zeros((3, 9, 9)), method="best"), "method = best"),
        (lambda: paceloop.record("vdp", runs=0), "runs = 0"),
        (lambda: paceloop.train(out="model.npz"), "at least one run"),
        (lambda: paceloop.learn("vdp", design="best", out="model.npz"), "best is none of"),
        (lambda: paceloop.compare("vdp", ["none"], seeds=5), r"range\(5\)"),
        (lambda: paceloop.export("run", "xls", out="run.xls"), "to = 'xls'"),
        (lambda: paceloop.score("gone"), "gone does not exist"),
    ],
)
def test_invalid_input_is_named_and_writes_nothing(call, message, tmp_path):
    with pytest.raises(paceloop.InputError, match=message):
        call()
    assert not list(tmp_path.iterdir())


def test_functions_can_be_pickled():
    for function in (paceloop.run, paceloop.load_scenario, paceloop.find_tips):
        assert pickle.loads(pickle.dumps(function)) is function


def test_every_name_is_documented():
    manual = (ROOT / "docs/api.md").read_text("utf-8")
    for name in paceloop.__all__:
        assert f"`{name}" in manual
        assert not inspect.isfunction(item := getattr(paceloop, name)) or item.__doc__, name


@pytest.mark.parametrize(
    ("code", "slow_modules"),
    [
        ("import paceloop", {"numpy", "paceloop_tools"}),
        ("from paceloop import Currents, InputError", {"numba", "pyarrow", "pydantic", "typer"}),
        ("import paceloop_tools.api", {"numpy", "numba", "pyarrow", "pydantic", "typer"}),
        (
            "from paceloop_tools.cli.app import build_app; build_app()",
            {"logging", "numpy", "pickle", "pydantic", "rich", "tomllib"},
        ),
    ],
)
def test_import_loads_no_slow_module(code, slow_modules):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    assert not slow_modules & set(subprocess.check_output(command, text=True).split())
