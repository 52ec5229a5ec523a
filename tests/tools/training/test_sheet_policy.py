"""`demo`, `compare` and `place`, and the parts of `learn`."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from paceloop_controller.network.model import NetworkController
from paceloop_controller.registry import load_model
from paceloop_plant.rig import Rig
from paceloop_plant.scenario.loader import load_scenario
from paceloop_protocol.messages import Currents, Pulse
from paceloop_tools.experiments.comparison.confidence_intervals import estimate_mean
from paceloop_tools.training.dataset import iter_logged_inputs
from paceloop_tools.training.seeds import TRAINING_SEEDS, VALIDATION_SEEDS
from paceloop_tools.training.sheet_policy.cma_es import run_cma_es
from paceloop_tools.training.sheet_policy.rollouts import iter_closed_loop

from support.cli import run_cli, run_cli_json, run_lockstep


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """On a busy machine, missed ticks and overruns give the exit statuses 1 and 3."""
    out = tmp_path_factory.mktemp("demo") / "démo one"
    return run_cli_json("demo", "--out", out, status=(0, 1, 3))


@pytest.mark.slow
def test_demo_runs_in_real_time_and_writes_figures(demo):
    assert [run["completed"] for run in demo["runs"].values()] == [True] * 3
    assert demo["runs"]["network"]["clock"] == "real_time"
    with Image.open(demo["picture"]) as picture, Image.open(demo["animation"]) as animation:
        assert np.asarray(picture).std() > 10
        assert animation.n_frames > 100


@pytest.mark.slow
def test_trained_network_restores_unseen_seeds(demo, tmp_path):
    arguments = "reentry", "none", demo["model"], "--seeds", 12, "--seconds", 4
    result = run_cli_json("compare", *arguments, "--out", tmp_path / "out")
    none, network = result["controllers"].values()
    assert none["nrmse"]["low"] > 1.2
    assert network["nrmse"]["mean"] < 0.7
    assert network["restored"]["mean"] > 0.8
    assert result["differences"][demo["model"]]["nrmse"]["high"] < 0
    runs = json.loads((tmp_path / "out/comparison.json").read_text())["runs"]
    assert [run["seed"] for run in runs["none"]] == result["seeds"] == list(range(101, 113))
    assert (tmp_path / "out/comparison.png").stat().st_size > 5000


@pytest.mark.slow
def test_logged_inputs_equal_live_inputs(demo, tmp_path):
    model, live_inputs = load_model(Path(demo["model"])), []

    class RecordingController(NetworkController):
        def encode_reading(self, reading):
            live_inputs.append(super().encode_reading(reading))
            return live_inputs[-1]

    log = run_lockstep(
        tmp_path / "run", "reentry-ectopic", lambda _: RecordingController(model), seconds=3
    )
    rebuilt = np.concatenate(list(iter_logged_inputs(log, model.inputs)))
    np.testing.assert_allclose(rebuilt, np.concatenate(live_inputs)[-300:], atol=1e-6)


def test_cma_es_finds_noisy_minimum_and_validates_on_separate_seeds():
    seed_sets = []

    def evaluate_points(points, seeds):
        seed_sets.append(seeds)
        return ((np.array(points) - 2) ** 2).sum(axis=1) + seeds[0] % 7

    assert run_cma_es(evaluate_points, 3, 2000, 0, "test").point == pytest.approx(
        [2, 2, 2], abs=0.05
    )
    assert all(seed in TRAINING_SEEDS for seeds in seed_sets[:-1] for seed in seeds)
    assert all(seed in VALIDATION_SEEDS for seed in seed_sets[-1])


@pytest.mark.parametrize(("width_ms", "status"), [(5.0, "applied"), (1e6, "bad_pulse")])
def test_rollout_applies_only_valid_currents(width_ms, status):
    rig = Rig(load_scenario("vdp"))
    controller = SimpleNamespace(step=lambda _: Currents((0.0,), (Pulse(0, 10.0, width_ms),)))
    delivery = next(iter_closed_loop(rig, controller))
    assert rig.reading.last.status == status
    assert (delivery.magnitude > 0) == (status == "applied")


def test_confidence_intervals_match_closed_forms():
    assert estimate_mean([1.0, 2.0, 3.0])["high"] == pytest.approx(2 + 4.303 / 3**0.5, abs=1e-3)
    assert estimate_mean([True] * 20)["low"] == pytest.approx(20 / (20 + 1.96**2), abs=1e-4)
    assert estimate_mean([5.0])["low"] is None


@pytest.mark.slow
def test_placed_leads_make_a_scenario_that_runs(tmp_path):
    out = tmp_path / "placed.toml"
    actual = run_cli_json(
        "place", "scarred", "--sensors", 3, "--injectors", 2, "--quick", "--out", out
    )
    leads = run_lockstep(tmp_path / "run", out, "none", seconds=0.1).leads
    assert [list(cell) for cell in leads.injectors.positions] == actual["injectors"]
    assert (len(set(leads.sensors.positions)), len(leads.injectors)) == (3, 2)
    assert np.array_equal(
        load_scenario(out).tissue.potassium, load_scenario("scarred").tissue.potassium
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("learn reentry --design pacr --out x", "pacr is none of pacer"),
        ("learn reentry --set leads.injectors=[] --out x", "leads.injectors is empty"),
        ("place vdp --out x", "only the leads of one sheet"),
        ("place reentry --injectors 0 --out x", "--injectors 0"),
        ("compare reentry none --seed 1000000", "trains or validates on seed 1000000"),
        ("compare reentry none nobody", "nobody is not a model file"),
    ],
)
def test_invalid_input_is_named_and_writes_no_file(arguments, message, tmp_path):
    assert message in run_cli(*arguments.split(), cwd=tmp_path, status=2).stderr
    assert not list(tmp_path.iterdir())
