"""A suite against a baseline, the names of its logs, and the parameters that they keep."""

import json
import math
import random
import re
import shutil

import numpy as np
import pytest

from paceloop_protocol.errors import InputError, RunError
from paceloop_protocol.logged_params import LoggedParams
from paceloop_tools import api
from paceloop_tools.verification.suite.log_names import create_slug
from paceloop_tools.verification.suite.runner import run_suite
from paceloop_tools.verification.suite.schema import load_suite

from support.controllers import StatefulController
from support.log_queries import SAMPLE_CONTROLLERS, invoke_command

DEFAULTS = '[defaults]\nscenario = "vdp"\ncontroller = "burst"\nseconds = 0.5\n'


def write_suite(directory, *cases):
    path = directory / "suite.toml"
    path.write_text(DEFAULTS + "".join(f"[[case]]\n{case}\n" for case in cases))
    return path


def get_results(directory, baseline, *cases):
    report = run_suite(write_suite(directory, *cases), workers=1, baseline=baseline)
    return {case["log_name"].removesuffix("-vdp-seed-0"): case for case in report["cases"]}


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    directory = tmp_path_factory.mktemp("baseline")
    run_suite(write_suite(directory, 'name = "a"', 'name = "b"'), out=directory / "logs", workers=1)
    return directory / "logs"


def test_case_on_one_side_fails_and_moves_no_other(tmp_path, baseline):
    results = get_results(tmp_path, baseline, 'name = "new"', 'name = "b"')
    assert {name: (case["status"], case["reason"]) for name, case in results.items()} == {
        "new": ("failed", "the baseline has no run new-vdp-seed-0"),
        "b": ("passed", ""),
        "a": ("failed", "the baseline has this run, and the suite does not"),
    }


@pytest.mark.parametrize(
    ("change", "tick", "quantity"),
    [
        ('fault = [{kind = "noise", sd = 0.1, start_ms = 200}]', 20, "sensors[0]"),
        ('fault = [{kind = "drop", start_ms = 300}]', 30, "status"),
        ('fault = [{kind = "latency", delay_ms = 1, start_ms = 100}]', 10, "delay_ms"),
        ("seconds = 0.4", 40, "the run"),
        ("seconds = 0.6", 50, "the run"),
        ('controller = "none"', 0, "the number of pulses"),
        ("set = {loop.rate_hz = 50}", 0, "leads"),
    ],
)
def test_first_differing_tick_is_named(tmp_path, baseline, change, tick, quantity):
    result = get_results(tmp_path, baseline, f'name = "a"\n{change}')["a"]
    assert (result["first_difference"]["tick"], result["first_difference"]["what"]) == (
        tick,
        quantity,
    )
    assert result["status"] == "failed"
    assert f"at tick {tick}" in result["reason"]


def test_damaged_baseline_fails(tmp_path, baseline):
    copy = shutil.copytree(baseline, tmp_path / "copy")
    (copy / "a-vdp-seed-0" / "ticks.arrows").write_bytes(b"")
    results = get_results(tmp_path, copy, 'name = "a"', 'name = "b"')
    assert (results["a"]["status"], results["b"]["status"]) == ("failed", "passed")


def test_timed_case_is_compared_by_replay(tmp_path):
    case = 'name = "a"\nset = {loop.count_compute = true}\n'
    run_suite(write_suite(tmp_path, case), out=tmp_path / "logs")
    assert get_results(tmp_path, tmp_path / "logs", case)["a"]["first_difference"] is None
    changed = get_results(tmp_path, tmp_path / "logs", case + "params = {width_ms = 3}")["a"]
    assert changed["first_difference"]["what"] == "pulses[0].width_ms"


def test_command_checks_the_baseline_and_never_replaces_it(tmp_path, baseline):
    suite = write_suite(tmp_path, 'name = "a"')
    with pytest.raises(RunError, match="1 of 2 runs failed"):
        invoke_command("test", suite, "--baseline", baseline)
    for path in (tmp_path, tmp_path / "absent", baseline / "a-vdp-seed-0"):
        with pytest.raises(InputError, match="of an earlier test"):
            api.test(suite, baseline=path)
    with pytest.raises(InputError, match="overlaps"):
        api.test(suite, baseline=baseline, out=baseline, force=True)


def test_log_names_do_not_depend_on_other_cases(tmp_path):
    cases = ['name = "rate > 60"', 'name = "rate < 60"', 'name = "../é"', "", "params.width_ms = 2"]
    cases += [f'name = "{"x" * 300}{suffix}"' for suffix in "ab"]
    expected = {case: load_suite(write_suite(tmp_path, case))[0].log_name for case in cases}
    assert len(set(expected.values())) == len(cases)
    assert all(re.fullmatch(r"\w[\w-]{,254}", name) for name in expected.values())
    random.Random(0).shuffle(cases)
    runs = load_suite(write_suite(tmp_path, *(f"{case}\nat_most.missed = 0" for case in cases)))
    assert [run.log_name for run in runs] == [expected[case] for case in cases]
    assert create_slug("Uses little current") == "uses-little-current"


def test_replay_defaults_to_logged_params(tmp_path):
    run = api.run("vdp", StatefulController, 0.2, params={"Gain": 2.0}, out=tmp_path / "run")
    assert json.loads((run.directory / "run.json").read_text())["params"] == {"Gain": 2.0}
    result = api.replay(run, f"{SAMPLE_CONTROLLERS}:StatefulController")
    assert (result["matches"], result["params"]) == (True, {"Gain": 2.0})
    assert api.replay(run, "burst")["params"] == {}


def test_replay_overrides_params_and_asks_for_omitted_ones(tmp_path):
    run = api.run("vdp", "burst", 0.2, params={"width_ms": 3}, out=tmp_path / "run")
    assert api.replay(run, "burst")["matches"]
    assert not api.replay(run, "burst", params={"width_ms": 4})["matches"]
    run = api.run("vdp", StatefulController, 0.1, params={"odd_tick": (1,)}, out=tmp_path / "b")
    with pytest.raises(InputError, match="does not hold the value of odd_tick"):
        api.replay(run, StatefulController)


def test_non_json_values_are_omitted():
    plain = {"a": 0.1, "b": [1, {"c": None}], "d": "é\ud800", "e": np.float32(2)}
    cyclic = []
    cyclic.append(cyclic)
    other = {"f": (1,), "g": np.zeros(2), "h": math.inf, "i": "x" * 10**5, "j": {1: 2}, "k": cyclic}
    assert LoggedParams.from_json(LoggedParams.from_params(plain | other).to_json()) == (
        plain,
        list(other),
    )


@pytest.mark.parametrize("text", ["", "[" * 30_000, "1", '{"values": [], "omitted": []}'], ids=len)
def test_malformed_params_are_ignored(text):
    assert LoggedParams.from_json(text) == ({}, [])
