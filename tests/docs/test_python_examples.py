"""Each Python example outperforms no control on an unseen seed."""

import runpy

import pytest

import paceloop
from paceloop_tools.gym_env import HeartEnv

from support.cli import ROOT

EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("examples")
    paceloop.record("vdp", 60, runs=2, out=directory / "logs", workers=1)
    return paceloop.export(directory / "logs/run-0000", "npz", out=directory / "vdp.npz")["out"]


def compute_error_ratio(tmp_path, controller, **params):
    """Return the controller's NRMSE divided by that of no control."""
    controlled = paceloop.run(
        "vdp", controller, 6, params=params, seed=9, out=tmp_path / "controlled"
    )
    uncontrolled = paceloop.run("vdp", "none", 6, seed=9, out=tmp_path / "uncontrolled")
    return controlled.summary["nrmse"] / uncontrolled.summary["nrmse"]


@pytest.mark.slow
def test_reservoirpy_controller_reduces_error(data, tmp_path):
    pytest.importorskip("reservoirpy", reason="needs the dependency group `examples`")
    assert (
        compute_error_ratio(tmp_path, f"{EXAMPLES}/reservoirpy_controller.py:Esn", data=data) < 0.2
    )


@pytest.mark.slow
def test_onnx_controller_reduces_error(data, tmp_path):
    pytest.importorskip("onnxruntime", reason="needs the dependency group `examples`")
    example, model = EXAMPLES / "onnx_controller.py", tmp_path / "vdp.onnx"
    runpy.run_path(example)["fit"](data, model)
    assert compute_error_ratio(tmp_path, f"{example}:Onnx", model=model, data=data) < 0.2


def test_gymnasium_search_improves_reward():
    example, env = runpy.run_path(EXAMPLES / "gym_search.py"), HeartEnv("vdp", seconds=2)
    actual = example["search_policy"](env)
    uncontrolled, controlled = (
        example["compute_mean_reward"](env, w, seed=100) for w in (0 * actual, actual)
    )
    assert controlled > uncontrolled / 4
