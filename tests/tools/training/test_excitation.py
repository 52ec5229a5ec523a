"""The excitation signal, and the compatibility checks of a dataset."""

import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from paceloop_plant.scenario.loader import load_scenario
from paceloop_protocol.errors import InputError
from paceloop_tools.training.dataset import Dataset
from paceloop_tools.training.designs import load_design
from paceloop_tools.training.inverse_model.data_collection import compute_run_lengths
from paceloop_tools.training.inverse_model.excitation import (
    Excitation,
    apply_low_pass,
    scale_strongest_current,
)
from paceloop_tools.training.inverse_model.trainer import train

from support.cli import run_cli, run_lockstep


@given(cutoff=st.floats(0.02, 0.25))
def test_low_pass_matches_first_order_butterworth(cutoff):
    noise = np.random.default_rng(0).random((50, 2))
    expected = signal.lfilter(*signal.butter(1, cutoff, fs=1), noise, axis=0)
    assert np.allclose(apply_low_pass(noise, cutoff), expected)


def test_amplification_matches_thesis_example():
    rows = np.array([[31.0, 30, 30], [0, 0, 0]])
    assert scale_strongest_current(rows, 3).round().tolist() == [[48, 15, 15], [0, 0, 0]]
    assert np.allclose(scale_strongest_current(rows, 1), rows)


@pytest.mark.parametrize("rate_hz", [20, 73, 100])
def test_excitation_block_has_expected_length_and_range(scarred, rate_hz):
    block = Excitation(replace(scarred.leads, rate_hz=rate_hz)).generate_block()
    assert (block.shape, block.min(), block.max()) == ((10 * rate_hz, 4), 0, 60)


def test_bipolar_injector_gets_signed_currents(vdp):
    block = Excitation(vdp.leads).generate_block()
    assert block.min() < -6
    assert block.std() == pytest.approx(6, rel=0.02)


@given(seconds=st.integers(1, 20_000))
def test_run_lengths_are_equal_and_sum_to_total(seconds):
    lengths = compute_run_lengths(load_scenario("vdp"), seconds)
    assert sum(lengths) == 100 * seconds
    assert len(lengths) >= 2
    assert max(lengths) - min(lengths) <= 1


def test_run_currents_are_uncorrelated(vdp):
    currents = [run.read_columns("ticks", ["currents"])["currents"][:, 0] for run in vdp.runs]
    assert len(currents) == 5
    assert abs(np.corrcoef(currents) - np.eye(5)).max() < 0.4


@pytest.mark.parametrize("delay", [1, 3, 300])
def test_example_pairs_present_and_delayed_readings_with_applied_current(vdp, delay):
    task = load_design("plain", {"delay_ticks": delay}).create_task(vdp)
    inputs, targets = map(np.concatenate, zip(*next(task.iter_runs()), strict=True))
    logged = vdp.runs[0].read_columns("ticks", ["sensors", "currents"])
    sensors = logged["sensors"] / task.input_encoder.half_range
    assert np.allclose(inputs, np.hstack([sensors[:-delay], sensors[delay:, :2]]))
    assert np.allclose(targets, logged["currents"][:-delay] / 20)


def test_duplicate_runs_are_reported_and_dropped(vdp_logs, recorded, tmp_path):
    shutil.copytree(vdp_logs / "run-0000", tmp_path / "renamed")
    shorter = recorded("vdp", 2, runs=2)  # the same seeds, so prefixes of two runs
    with pytest.warns(UserWarning, match="is a copy of") as caught:
        data = Dataset.open([vdp_logs, tmp_path / "renamed", shorter, vdp_logs / "run-0001"])
    warnings = "\n".join(str(warning.message) for warning in caught)
    assert f"{tmp_path / 'renamed'} is a copy of {vdp_logs / 'run-0000'}" in warnings
    assert warnings.count("is a copy of") == 4
    training, held_out = ([run.directory.name for run in part.runs] for part in data.split_runs())
    assert training == ["run-0000", "run-0001", "run-0002", "run-0003"]
    assert held_out == ["run-0004"]


def test_single_run_has_no_validation_error(vdp_logs):
    with pytest.warns(UserWarning, match="none to validate on"):
        _, report = train(load_design("plain", {"units": 5}), Dataset.open([vdp_logs / "run-0000"]))
    assert report["validation_nrmse"] is None


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("scarred", {"loop.rate_hz": 50}, "rate_hz is 50 against 100"),
        ("scarred", {"leads.sensors": [[0, 0]]}, "number of sensors is 1 against 320"),
        ("scarred", {"leads.injectors": [[0, 0], [1, 1], [2, 2], [3, 3]]}, r"positions\[0\]"),
        ("healthy", {}, "tissue.resistivity"),
        ("vdp", None, "number of sensors"),
    ],
)
def test_mixed_logs_are_refused(scarred, recorded, name, settings, message):
    other = recorded(name, 0.1, None if settings is None else {"leads.sensors": "all"} | settings)
    with pytest.raises(InputError, match=f"cannot be trained on together: .*{message}"):
        Dataset.open([scarred.runs[0].directory, other])


def test_missing_leads_are_refused_with_a_command_that_supplies_them(recorded, tmp_path):
    design = load_design("local", {"units": 2, "reach": 1, "washout": 2})
    logs = recorded("scarred", 2, {"loop.rate_hz": 20})
    message = run_cli("train", logs, "--design", "local", "--out", tmp_path / "m", status=2).stderr
    assert "a sensor at each of the 320 cells" in message
    command = shlex.split(message.split("with: paceloop ")[1])
    assert command[-2:] == ["--seconds", "2"]
    run_cli(*command, "--out", tmp_path / "logs", "--workers", 1)
    assert train(design, Dataset.open([tmp_path / "logs"]))[0].leads.rate_hz == 20


def test_unusable_logs_are_refused(vdp, recorded, tmp_path):
    plain = load_design("plain", {"units": 5})
    with pytest.raises(InputError, match="is not a run, and holds none"):
        Dataset.open([tmp_path])
    with pytest.raises(InputError, match="is a log of none"):
        train(plain, Dataset.open([run_lockstep(tmp_path / "run", "vdp", "none", 2).directory]))
    with pytest.raises(InputError, match="too short"):
        train(plain, Dataset.open([recorded("vdp", 1)]))
    with pytest.raises(InputError, match="no rhythm to follow"):
        train(load_design("pca"), Dataset.open([recorded("sinus", 0.1)]))
    with pytest.raises(InputError, match="needs a sheet of tissue"):
        train(load_design("pca"), vdp)
