"""The built-in hearts that need control."""

import copy

import numpy as np
import pytest

from paceloop_plant.rig import Rig
from paceloop_plant.scenario.loader import load_scenario
from paceloop_tools.analysis.metrics.summary import summarise_run

from support.cli import run_lockstep


def collect_fields(rig, ticks):
    actual = []
    for _ in range(ticks):
        rig.step_without_command("idle")
        actual.append(rig.plant.field.copy())
    return np.array(actual)


def compute_correlations(frame, others):
    return np.corrcoef(frame, others)[0, 1:]


@pytest.mark.parametrize("name", ["reentry", "reentry-ectopic", "scarred", "vdp"])
def test_uncontrolled_arrhythmia_has_high_error(name, tmp_path):
    summary = summarise_run(run_lockstep(tmp_path / "run", name, "none", seconds=4, seed=101))
    assert summary["nrmse"] > 1.1
    assert not summary.get("restored")


def test_uncontrolled_spiral_persists(tmp_path):
    assert not summarise_run(run_lockstep(tmp_path / "run", "spiral", "none", 3, seed=101))[
        "terminated"
    ]


def test_seeds_give_uncorrelated_spirals():
    scenario = load_scenario("spiral", {"start.free_run_ms": [500, 500]})
    first, second = (collect_fields(Rig(scenario, seed), 150) for seed in (101, 102))
    assert compute_correlations(first[75], second).max() < 0.9


def test_ectopic_rate_matches_setting(tmp_path):
    log = run_lockstep(tmp_path / "run", "reentry-ectopic", "none", seconds=40, seed=3)
    assert 25 <= summarise_run(log)["events"]["ectopic"] <= 55


@pytest.mark.slow
@pytest.mark.parametrize("step_ms", [0.05, 0.04])
def test_fibrillation_is_chaotic(step_ms):
    rig = Rig(load_scenario("fibrillation", {"tissue.step_ms": step_ms}), free_run=False)
    collect_fields(rig, 100)
    clone = copy.deepcopy(rig)
    clone.plant.field[:] += np.float32(1e-3)
    own, other = collect_fields(rig, 500), collect_fields(clone, 500)
    assert np.corrcoef(own[5], other[5])[0, 1] > 0.999
    assert abs(np.corrcoef(own[-100:].ravel(), other[-100:].ravel())[0, 1]) < 0.3
    assert compute_correlations(own[-1], own[:-10:2]).max() < 0.9  # it never repeats
