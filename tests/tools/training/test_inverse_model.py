"""Training and closed-loop use of inverse models, for every design."""

import numpy as np
import pytest

from paceloop_plant.log.reader import RunLog
from paceloop_plant.scenario.loader import load_scenario
from paceloop_protocol.errors import InputError, RunError
from paceloop_tools.analysis.metrics.summary import summarise_run
from paceloop_tools.infrastructure.worker_pool import open_worker_pool
from paceloop_tools.training.dataset import Dataset
from paceloop_tools.training.designs import load_design
from paceloop_tools.training.inverse_model import trainer
from paceloop_tools.training.inverse_model.pipeline import train_from_logs, train_inverse_model
from paceloop_tools.training.objectives import OBJECTIVES

from support.cli import run_cli, run_cli_json, run_lockstep

DEFAULT_SENSORS = load_scenario("scarred").leads.sensors
SMALL_PARAMS = {"units": 30, "ridge": 1e-2, "washout": 20}
DESIGN_PARAMS = {
    "plain": {"sensors": DEFAULT_SENSORS},
    "pca": {},
    "local": {"reach": 2},
    "full-state": {"sensors": DEFAULT_SENSORS, "units_per_cell": 2, "reach": 2},
}
FAULTY_DESIGN = """
import os, sys
from paceloop_tools.training.designs import Design

class Faulty(Design):
    def blocks(self, task, rng):
        {statement}
"""


def assert_live_equals_offline(design, model, log):
    """Compare the logged currents with batched outputs that use the reference as the goal."""
    ticks = log.read_columns("ticks", ["tick", "sensors", "currents"])
    task = design.create_task(Dataset.open([log.directory]))
    goals = task.reference.at((ticks["tick"] + design.delay_ticks) * log.leads.tick_ms)
    inputs = task.input_encoder.encode(None, ticks["sensors"], goals, None)
    outputs = model.network.run(inputs[:, None])[:, 0]
    injectors = log.leads.injectors
    offline = np.clip(outputs * injectors.limit, injectors.low, injectors.high)
    assert ticks["currents"].std() > 1
    assert np.allclose(ticks["currents"], offline, atol=0.02)


@pytest.mark.parametrize("modified", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", DESIGN_PARAMS)
def test_design_fits_and_live_outputs_match_offline(scarred, tmp_path, name, modified):
    design = load_design(
        name, SMALL_PARAMS | DESIGN_PARAMS[name] | {"squared": modified, "difference": modified}
    )
    model, report = trainer.train(design, scarred)
    assert report["validation_nrmse"] < 0.95  # the mean current scores 1
    model.to_file().save(file := tmp_path / "model.npz")
    sensors = {"leads.sensors": "all"} if design.needs_every_cell else {}
    if modified:  # over the wire, from a second process
        options = ["--set", "leads.sensors=all"] * len(sensors) + ["--lockstep", "--seconds", 1]
        run_cli("run", "scarred", "--controller", file, "--out", tmp_path / "run", *options)
    else:
        run_lockstep(tmp_path / "run", "scarred", str(file), settings=sensors)
    assert_live_equals_offline(design, model, RunLog(tmp_path / "run"))


@pytest.mark.slow
def test_local_reservoirs_train_in_parallel_to_the_same_model(scarred):
    design = load_design("local", SMALL_PARAMS | DESIGN_PARAMS["local"])
    with open_worker_pool(2) as pool:
        models = [trainer.train(design, scarred, pool=shared)[0] for shared in (pool, None)]
    assert len(models[0].network.blocks) == 4
    for parallel, serial in zip(*(model.network.blocks for model in models), strict=True):
        assert np.array_equal(parallel.readout, serial.readout)


@pytest.mark.slow
def test_quick_pipeline_controls_the_oscillator(tmp_path, pool):
    model = tmp_path / "vdp.npz"
    train_inverse_model(load_scenario("vdp"), model, design=None, quick=True, seed=0, pool=pool)
    controlled, uncontrolled = (
        summarise_run(run_lockstep(tmp_path / str(index), "vdp", name, 10, seed=7))["nrmse"]
        for index, name in enumerate([str(model), "none"])
    )
    assert controlled < 0.005
    assert uncontrolled > 1


@pytest.mark.parametrize(
    ("name", "design", "message"),
    [("scarred", "local", "settings = leads.sensors=all"), ("vdp", "pca", "needs a sheet")],
)
def test_unsuitable_scenario_is_refused_before_recording(tmp_path, name, design, message):
    with pytest.raises(InputError, match=message):
        train_inverse_model(
            load_scenario(name), tmp_path, design=design, quick=True, seed=0, pool=None
        )


def test_search_reduces_error_keeps_set_values_and_skips_validation_run(vdp, monkeypatch):
    design = load_design("plain", {"units": 40, "spectral_radius": 0.5})
    read, passes, ticks, add = set(), [], Dataset.iter_ticks, trainer.sum_equations
    monkeypatch.setattr(Dataset, "iter_ticks", lambda data, run: read.add(run) or ticks(data, run))
    monkeypatch.setattr(trainer, "sum_equations", lambda *args: passes.append(1) or add(*args))
    best, trials = trainer.search_hyperparameters(design, vdp)
    assert read == set(vdp.runs[:-1])
    assert len(passes) == len(trials) > 1  # whatever the number of ridge values
    assert (best.units, best.spectral_radius) == (40, 0.5)
    before, after = (trainer.train(one, vdp)[1]["validation_nrmse"] for one in (design, best))
    assert after < before / 2


def test_registered_objective_supplies_the_training_examples(vdp, monkeypatch):
    class NegatedObjective(OBJECTIVES["inverse"]):
        def iter_examples(self, run):
            return ((inputs, -targets) for inputs, targets in super().iter_examples(run))

    monkeypatch.setitem(OBJECTIVES, "negated", NegatedObjective)
    inverse, negated = (
        trainer.train(load_design("plain", SMALL_PARAMS | {"objective": name}), vdp)[
            0
        ].network.blocks[0]
        for name in ("inverse", "negated")
    )
    assert abs(inverse.readout).max() > 0.1
    assert negated.readout == pytest.approx(-inverse.readout)


@pytest.mark.parametrize(
    ("statement", "message"),
    [("os._exit(134)", "design .*faulty.py:Faulty died"), ("sys.exit(3)", "SystemExit: 3")],
)
def test_design_that_ends_its_process_raises_run_error(vdp_logs, tmp_path, statement, message):
    (source := tmp_path / "faulty.py").write_text(FAULTY_DESIGN.format(statement=statement))
    with pytest.raises(RunError, match=message):
        train_from_logs([vdp_logs], tmp_path / "model.npz", design=f"{source}:Faulty")
    assert not (tmp_path / "model.npz").exists()


def test_record_and_train_from_the_command_line(vdp_logs, tmp_path):
    recorded = run_cli_json("record", "vdp", "--seconds", 50, "--out", "logs", cwd=tmp_path)
    assert (recorded["runs"], recorded["ticks"]) == (5, 5000)
    command = ["train", "logs", "--out", "model.npz", "--param", "units=40", "--squared"]
    report = run_cli_json(*command, cwd=tmp_path)
    # The fixture's logs have the same seed, but were recorded without worker processes.
    design = load_design("plain", {"units": 40, "squared": True})
    expected = trainer.train(design, Dataset.open([vdp_logs]))[1]["validation_nrmse"]
    assert report["validation_nrmse"] == pytest.approx(expected, rel=1e-3)
    assert report["samples"] == 4 * (1000 - 3 - 100)
    assert report["samples_per_second"] > 0
    saved = (tmp_path / "model.npz").read_bytes()
    assert "--force" in run_cli(*command, "--seed", 1, status=2, cwd=tmp_path).stderr
    assert (tmp_path / "model.npz").read_bytes() == saved
