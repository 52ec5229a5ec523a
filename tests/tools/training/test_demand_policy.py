"""`learn` on a heart with chambers."""

import numpy as np
import pytest

from paceloop_plant.scenario.loader import load_scenario
from paceloop_protocol.errors import InputError
from paceloop_tools.training.dispatch import train_controller


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("demand") / "model.npz"
    result = train_controller(load_scenario("av-block"), path, quick=True, workers=1)
    assert result["teacher"] == "ddd"
    return str(path)


@pytest.mark.slow
def test_network_paces_on_demand(run, model):
    """One test, so that parallel workers do not each train the model."""
    blocked = run("av-block", model, 10).scores
    assert blocked["longest_pause_ms"] < 1050
    assert blocked["av_delay_ms"]["p50"] == pytest.approx(150, abs=8)
    assert blocked["t_wave_paces"] == blocked["upper_rate_paces"] == blocked["lost_captures"] == 0
    assert run("sinus", model).scores["paced_share"] == 0

    asystole = run("av-block", model, settings={"sinus.rate_bpm": 0, "escape.rate_bpm": 0})
    assert np.diff(asystole.get_activations("ventricle"))[-4:] == pytest.approx([1000] * 4, abs=50)


def test_blind_design_paces_and_inverse_design_is_refused(tmp_path):
    result = train_controller(load_scenario("av-block"), tmp_path / "blind.npz", design="blind")
    assert result["validation_longest_pause_ms"] < 1050
    with pytest.raises(InputError, match="design = pca does not suit a heart with chambers"):
        train_controller(load_scenario("av-block"), tmp_path / "pca.npz", design="pca")
