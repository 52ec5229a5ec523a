import re

import numpy as np
import pytest

from paceloop_plant.rig import Rig
from paceloop_plant.scenario.loader import list_builtin_scenarios, load_scenario, save_scenario
from paceloop_protocol.errors import InputError

from support.cli import run_cli

SMALLEST = """
[tissue]
rows = 40
cols = 8
[[stimulus]]
cells = [[0, 0]]
start_ms = 1
duration_ms = 39
amplitude = 40
[leads]
sensors = [[0, 0]]
injectors = [[0, 2]]
"""


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("[[0, 2]]", "[[45, 2]]", ["leads.injectors[0]", "[45, 2]", "40 x 8"]),
        ("rows = 40", "rows = 513", ["tissue.rows", "513", "512"]),
        ("rows = 40", "rows = 40\nresistivty = 7", ["resistivty", "resistivity"]),
        ("rows = 40", "rows = 40\npotassium = nan", ["tissue.potassium", "nan"]),
        ("rows = 40", "rows = 40\nresistivity = 'gone.csv'", ["tissue.resistivity", "gone.csv"]),
        ("[leads]", "[loop]\nrate_hz = 500\n[leads]", ["loop.rate_hz", "500"]),
        ("[leads]", "[loop]\nbudget_ms = 11\n[leads]", ["budget_ms", "11"]),
        ("[leads]", "[loop]\nactuator_delay_ms = 10001\n[leads]", ["actuator_delay_ms", "10000"]),
        ("[tissue]", "extends = 'my.toml'\n[tissue]", ["extends", "cyclic"]),
    ],
)
def test_error_names_file_key_and_value(right, wrong, words, tmp_path):
    path = tmp_path / "my.toml"
    path.write_text(SMALLEST.replace(right, wrong))
    with pytest.raises(InputError) as caught:
        load_scenario(path)
    assert all(word in str(caught.value) for word in ["my.toml", *words]), caught.value


@pytest.mark.parametrize("key", ["sensors", "injectors"])
def test_lead_on_inexcitable_cell_is_refused(key):
    settings = {"patch": [{"cells": [[21, 3]], "excitable": 0}], "leads.sensors": "all"}
    assert len(Rig(load_scenario("healthy", settings), free_run=False).leads.sensors) == 320
    with pytest.raises(InputError, match=re.escape(f"{key}[1] = [21, 3] is an inexcitable cell")):
        load_scenario("healthy", settings | {f"leads.{key}": [[0, 0], [21, 3]]})


def test_bad_scenario_exits_2_and_writes_nothing(tmp_path):
    result = run_cli("simulate", "healthy", "--set", "tissue.cols=0", cwd=tmp_path, status=2)
    assert re.fullmatch(r"error: healthy: tissue\.cols = 0 .*\n", result.stderr)
    assert not list(tmp_path.iterdir())


def test_printed_scenario_loads_from_another_directory(tmp_path):
    (tmp_path / "mine.toml").write_text(run_cli("scenarios", "reentry").stdout)
    mine = load_scenario(tmp_path / "mine.toml")
    assert np.array_equal(mine.tissue.resistivity, load_scenario("reentry").tissue.resistivity)


@pytest.mark.parametrize("name", list_builtin_scenarios())
def test_saved_scenario_round_trips(name, tmp_path):
    scenario = load_scenario(name)
    save_scenario(scenario, tmp_path / "saved.toml")
    np.testing.assert_equal(
        load_scenario(tmp_path / "saved.toml").model_dump(), scenario.model_dump()
    )


def test_dictionary_accepts_extends_and_numpy_values():
    resistivity = np.full((40, 8), 9.0)
    tables = {
        "extends": "healthy",
        "tissue": {"resistivity": resistivity},
        "leads": {"sensors": np.array([[1, 2]]), "noise_sd": np.float32(0.5)},
    }
    scenario = load_scenario(tables, {"loop.rate_hz": np.int64(50)})
    assert np.array_equal(scenario.tissue.resistivity, resistivity)
    assert (scenario.leads.sensors, scenario.leads.noise_sd) == ([(1, 2)], 0.5)
    assert scenario.loop.rate_hz == 50
    assert "extends" in tables
