import pytest

from paceloop_plant.log.reader import RunLog
from paceloop_plant.rig import NotFiniteError, Rig
from paceloop_plant.scenario.loader import change_scenario, load_scenario
from paceloop_protocol.errors import InputError, RunError
from paceloop_tools.analysis.metrics.summary import summarise_run

from support.cli import ROOT, run_cli, run_cli_json, run_lockstep

LORENZ = f"{ROOT}/examples/lorenz.py:Lorenz"
TANK = """
import pathlib
import paceloop

pathlib.Path(__file__).with_name("imported").touch()

class Tank(paceloop.Plant):
    sensors = paceloop.LeadGroup("m", (0, 0), (9, 9))
    injectors = paceloop.LeadGroup("m/s", (0,), (1,))

    def __init__(self, rng, Level=1.0, kind="Round"):
        self.level = Level

    def read_sensors(self):
        return [self.level, 2]

    def step(self, currents, step_ms):
        self.level += currents[0] * step_ms / 1000
"""


def write_tank(directory, old="", new=""):
    (directory / "tank.py").write_text(TANK.replace(old, new))
    return f"{directory}/tank.py:Tank"


@pytest.mark.slow
def test_trained_controller_stabilises_lorenz_orbit(tmp_path):
    run_cli("record", LORENZ, "--seconds", 60, "--out", tmp_path / "data")
    model = tmp_path / "model.npz"
    run_cli("train", tmp_path / "data", "--param", "units=200", "--out", model)
    uncontrolled, controlled = (
        summarise_run(run_lockstep(tmp_path / f"run-{index}", LORENZ, controller, 6, seed=501))
        for index, controller in enumerate(["none", str(model)])
    )
    assert controlled["nrmse"] < 0.05 < 1 < uncontrolled["nrmse"]
    run_cli("report", tmp_path / "run-1", "--out", tmp_path / "report.html")
    assert "force" in (tmp_path / "report.html").read_text("utf-8")


def test_scenario_file_resolves_source_and_keeps_parameter_case(tmp_path):
    write_tank(tmp_path)
    path = tmp_path / "tank.toml"
    path.write_text('[plant]\nsource = "tank.py:Tank"\nparams = { Level = 3, kind = "Flat" }')
    scenario = load_scenario(path)
    assert (scenario.goal, scenario.plant.params) == ("none", {"Level": 3, "kind": "Flat"})
    assert tmp_path / "tank.py" in scenario.source_files
    assert Rig(change_scenario(scenario, {"Plant.params.Level": 4})).reading.sensors[0] == 4


def test_log_runs_code_only_if_replay_names_plant(tmp_path):
    source, directory, marker = write_tank(tmp_path), tmp_path / "run", tmp_path / "imported"
    run_cli("run", source, "--controller", "none", "--lockstep", "--seconds", 1, "--out", directory)
    marker.unlink()
    assert run_cli_json("summary", directory)["ticks"] == 100
    run_cli("report", directory, "--out", tmp_path / "report.html")
    run_cli("export", directory, "--to", "csv", "--out", tmp_path / "ticks.csv")
    assert "--plant file.py:Tank" in run_cli("replay", directory, status=2).stderr
    with pytest.raises(InputError, match="never selects code"):
        Rig(change_scenario(RunLog(directory).scenario, {"loop.rate_hz": 50}))
    assert not marker.exists()
    assert run_cli_json("replay", directory, "--plant", source)["matches"]
    write_tank(tmp_path, "[self.level, 2]", "[self.level, 2.5]")
    assert not run_cli_json("replay", directory, "--plant", source, status=1)["matches"]


@pytest.mark.parametrize(
    ("old", "new", "settings", "message"),
    [
        ("(paceloop.Plant)", "", {}, "not a subclass"),
        ("class Tank", "class Other", {}, "has no class Tank"),
        ("    injectors =", "    pumps =", {}, "injectors should be a LeadGroup"),
        ("(0, 0)", "(0,)", {}, "differ in length"),
        ("(0,), (1,)", "(0.5,), (1,)", {}, "low <= 0 < high"),
        ("[self.level, 2]", "[self.level]", {}, r"shape \(1,\), expected \(2,\)"),
        ("= Level", "= 1 / 0", {}, r"ZeroDivisionError.*tank.py, line 12"),
        ("", "", {"plant.params.level": 1}, "unexpected keyword argument 'level'"),
        ("", "", {"score.goal": "rhythm"}, "needs a class with a reference"),
        ("", "", {"leads.limit": 1}, "leads.limit does not apply"),
        ("", "", {"fault": [{"kind": "dead", "injectors": [1]}]}, "there are 1 injectors"),
    ],
)
def test_invalid_plant_is_refused_with_cause(tmp_path, old, new, settings, message):
    with pytest.raises(InputError, match=message):
        load_scenario(write_tank(tmp_path, old, new), settings)


@pytest.mark.parametrize(
    ("expression", "error_type", "message"),
    [("1 / 0", RunError, "tank.py, line 18"), ("1e300", NotFiniteError, "not finite at 10 ms")],
)
def test_failure_in_step_ends_run(tmp_path, expression, error_type, message):
    with pytest.raises(error_type, match=message):
        run_lockstep(tmp_path / "run", write_tank(tmp_path, "currents[0]", expression), "none")
