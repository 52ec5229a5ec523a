"""The verdict with which `learn` and `train` end."""

from dataclasses import replace

import pytest

from paceloop_plant.scenario.loader import load_scenario
from paceloop_tools.training.closed_loop_check import check_model, create_requests, evaluate_runs
from paceloop_tools.training.designs import load_design
from paceloop_tools.training.inverse_model.trainer import train

from support.models import save_model

HAZARD = [{"cause": "upper_rate", "message": "paces above the upper rate"}]


def create_runs(key, values, **extra):
    return [{key: value, "verdict_reasons": [], **extra} for value in values]


@pytest.mark.parametrize(
    ("key", "model", "none", "teacher", "expected"),
    [
        ("nrmse", [0.1], [1.4], None, "passed"),
        ("nrmse", [1.0], [1.4], None, "failed"),
        ("nrmse", [1.0], [30.0], None, "failed"),  # a constant scores 1
        ("nrmse", [0.3], [1.4], [0.1], "failed"),
        ("nrmse", [1.3], [1.4], [1.3], "failed"),
        ("terminated", [1] * 9 + [0], [0] * 10, None, "passed"),
        ("terminated", [1] * 7 + [0] * 3, [0] * 10, None, "failed"),
        ("terminated", [1] * 8 + [0] * 2, [0] * 10, [1] * 10, "failed"),
        ("terminated", [0] * 10, [0] * 10, [0] * 10, "failed"),
        ("terminated", [1] * 10, [1] * 10, None, "inconclusive"),
        ("longest_pause_ms", [1010], [1750], [1000], "passed"),
        ("longest_pause_ms", [1200], [1750], [1000], "failed"),
        ("longest_pause_ms", [850], [850], [850], "inconclusive"),
        ("mean_current", [1], [0], None, "inconclusive"),
    ],
)
def test_verdict_follows_scores(key, model, none, teacher, expected):
    values = {"model": model, "none": none} | ({"teacher": teacher} if teacher else {})
    check = evaluate_runs({name: create_runs(key, each) for name, each in values.items()})
    assert (check["verdict"], check["works"]) == (expected, expected == "passed")
    assert check["message"].startswith("The model works") == check["works"]


@pytest.mark.parametrize("extra", [{"hazards": HAZARD}, {"t_wave_paces": 1}])
def test_hazard_fails_model_with_good_score(extra):
    model = create_runs("longest_pause_ms", [1000], **extra)
    runs = {"model": model, "none": create_runs("longest_pause_ms", [1750])}
    assert evaluate_runs(runs)["verdict"] == "failed"


def test_low_error_does_not_replace_restored_on_demand():
    model, none = (create_runs("nrmse", [value], restored=False) for value in (0.5, 1.4))
    runs = {"model": model, "none": none}
    assert [evaluate_runs(runs, flag)["works"] for flag in (False, True)] == [True, False]


def test_run_without_arrhythmia_is_no_success():
    model, none = (create_runs("terminated", [value], induced=False) for value in (True, False))
    assert evaluate_runs({"model": model, "none": none})["verdict"] == "inconclusive"


@pytest.mark.parametrize(("ridge", "expected"), [(1e-6, True), (1e9, False)])
def test_check_runs_model_in_closed_loop(ridge, expected, vdp, pool, tmp_path):
    model, _ = train(load_design("plain", {"units": 60, "delay_ticks": 1, "ridge": ridge}), vdp)
    requests = [replace(each, seconds=4) for each in create_requests(load_scenario("vdp"), 3)]
    assert check_model(save_model(model, tmp_path), requests, pool)["works"] == expected
