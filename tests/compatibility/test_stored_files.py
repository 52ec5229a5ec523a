"""Files that a release wrote keep opening. Add a directory for a new version; change no old one."""

from pathlib import Path

import numpy as np
import pytest

from paceloop_controller.tips import load_finder
from paceloop_plant.log.schema import STREAMS
from paceloop_tools import api
from paceloop_tools.analysis.metrics.summary import summarise_run

from support.cli import run_lockstep

STORED = Path(__file__).parent
V1 = STORED / "v1"
SUMMARIES = {
    "v1/chambers": {
        "ticks": 200,
        "cycle_ms": 889.8667866,
        "paces": 0,
        "longest_pause_ms": 956.8883406,
        "atrial_paces": 1,
        "mean_current": 0.03,
    },
    "v1/sheet": {
        "ticks": 40,
        "nrmse": 0.8664671,
        "cycle_ms": 106.4006471,
        "mean_current": 15.3824873,
    },
    "v2/sheet": {
        "ticks": 40,
        "nrmse": 1.1082536,
        "cycle_ms": 112.3969359,
        "mean_current": 22.0375107,
    },
}


@pytest.mark.parametrize("name", SUMMARIES)
def test_stored_run_opens_and_its_scenario_runs(name, tmp_path):
    run = api.Run(STORED / name)
    assert {key: run.summary[key] for key in SUMMARIES[name]} == pytest.approx(SUMMARIES[name])
    rows = {stream: len(list(run.log.iter_rows(stream))) for stream in STREAMS}
    assert rows["ticks"] == len(run.sensors) == run.summary["ticks"]
    assert min(rows["beats"], rows["pulses"], rows["frames"]) > 0
    again = api.simulate(STORED / name / "scenario.toml", 0.1, out=tmp_path / "run")
    assert again.leads == run.leads


@pytest.mark.parametrize(
    ("model", "scenario", "key", "limit"),
    [
        ("inverse", "vdp", "nrmse", 0.1),
        ("pacer", "reentry", "nrmse", 0.55),
        ("blind", "spiral", "terminated_ms", 2000),
    ],
)
def test_stored_model_controls_plant(model, scenario, key, limit, tmp_path):
    log = run_lockstep(tmp_path / "run", scenario, str(V1 / f"{model}.npz"), seconds=4, seed=101)
    assert summarise_run(log)[key] < limit


def test_stored_tip_model_detects_tip(tmp_path):
    frames = api.simulate("spiral", 0.5, out=tmp_path / "run", frame_ms=100).field
    finder = load_finder(V1 / "tips.npz")
    assert len(finder.find(frames[-1]).positions) == 1
    assert not finder.find(np.full((48, 48), -84.0))
