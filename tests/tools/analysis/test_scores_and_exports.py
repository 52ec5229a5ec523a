"""Error and current scores, and the table exports."""

import csv

import numpy as np
import pytest

from paceloop_plant.log.reader import RunLog
from paceloop_plant.rig import NotFiniteError
from paceloop_protocol.messages import Currents
from paceloop_tools.analysis.metrics.summary import summarise_run

from support.cli import run_cli, run_cli_json, run_lockstep


class ConstantController:
    def __init__(self, leads, amplitude=7.0):
        self.currents = Currents.held([amplitude] * len(leads.injectors))

    def step(self, reading):
        return self.currents


def test_nrmse_equals_a_direct_sum_over_every_cell(tmp_path):
    log = run_lockstep(tmp_path / "run", "reentry", "blind", 5, 101, {"leads.sensors": "all"})
    frames = {round(time_ms, 6): field for time_ms, field in log.frames()}
    time_ms = np.arange(2000.0, 5000, 10)
    field = np.array([frames[at_ms] for at_ms in time_ms])
    target = np.broadcast_to(log.reference.at(time_ms)[..., None], field.shape)
    expected = (np.sqrt(((field - target) ** 2).mean(axis=0)) / target.std(axis=0)).mean()
    assert summarise_run(log)["nrmse"] == pytest.approx(expected, rel=1e-4)


def test_healthy_heart_matches_phase_aligned_reference(tmp_path):
    summary = run_cli_json("simulate", "healthy", "--seconds", 6, "--out", tmp_path / "run")
    assert summary["nrmse_aligned"] < 0.1
    assert summary["restored"]
    assert summary["cycle_ms"] == pytest.approx(105.76, rel=0.003)
    assert summary["mean_current"] == 0


def test_mean_current_sums_the_magnitudes_that_were_applied(tmp_path):
    assert summarise_run(run_lockstep(tmp_path / "a", "healthy", ConstantController))[
        "mean_current"
    ] == pytest.approx(28)
    clamped = run_lockstep(tmp_path / "b", "vdp", lambda leads: ConstantController(leads, -25.0))
    assert summarise_run(clamped)["mean_current"] == pytest.approx(20)


def test_diverged_plant_stops_and_is_not_scored(tmp_path):
    with pytest.raises(NotFiniteError, match=r"not finite at \d+ ms"):
        run_lockstep(
            tmp_path / "run",
            "vdp",
            lambda leads: ConstantController(leads, 1e4),
            settings={"leads.limit": 1e4},
        )
    summary = summarise_run(RunLog(tmp_path / "run"))
    assert not summary["completed"]
    assert "nrmse" not in summary


def test_exports_match_the_log(tmp_path):
    log = run_lockstep(tmp_path / "run", "reentry", "blind", seconds=0.5)
    ticks = log.read_columns("ticks", ["sensors", "currents"])
    run_cli("export", log.directory, "--to", "npz", "--out", tmp_path / "run.npz")
    with np.load(tmp_path / "run.npz") as arrays:
        assert arrays["time_ms"].tolist() == list(range(0, 500, 10))
        assert np.array_equal(arrays["sensors"], ticks["sensors"])
        assert np.array_equal(arrays["currents"], ticks["currents"])
        assert arrays["field"].shape == (len(arrays["field_time_ms"]), 40, 12)
    run_cli("export", log.directory, "--to", "csv", "--out", tmp_path / "run.csv")
    rows = list(csv.reader((tmp_path / "run.csv").read_text().splitlines()))
    assert np.array(rows[1:])[:, 1:9].astype(np.float32) == pytest.approx(ticks["sensors"])
    refused = run_cli(
        "export", log.directory, "--to", "csv", "--out", tmp_path / "run.csv", status=2
    )
    assert "--force" in refused.stderr
