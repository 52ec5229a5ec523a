"""What `compare` and `latency` conclude from the summaries of their runs."""

import json

from paceloop_tools.analysis.metrics.registry import Cause
from paceloop_tools.analysis.metrics.summary import summarise_run
from paceloop_tools.analysis.metrics.verdict import create_error_summary, create_reason
from paceloop_tools.experiments.comparison.plot import compute_dose_response
from paceloop_tools.experiments.comparison.runner import compare_runs
from paceloop_tools.experiments.latency_sweep import find_loss_of_control

from support.cli import run_cli, run_lockstep
from support.log_queries import SAMPLE_CONTROLLERS


def create_summary(**scores):
    return {"seed": 0, "completed": True, "verdict": "passed", "verdict_reasons": []} | scores


def test_paired_differences_include_proportions_and_counts():
    baseline = [create_summary(restored=False, paces=1)] * 3
    result = compare_runs({"a": baseline, "b": [create_summary(restored=True, paces=5)] * 3})
    differences = result["differences"]["b"]
    assert (differences["restored"]["mean"], differences["paces"]["mean"]) == (1, 4)
    assert differences["restored"]["low"] < 0.1  # three seeds prove little


def test_success_rate_counts_crashes_and_omits_runs_without_arrhythmia():
    success = create_summary(induced=True, terminated=True)
    not_induced = create_summary(induced=False, terminated=True)
    crash = {"seed": 0} | create_error_summary("crashed")
    result = compare_runs({"a": [success, success, not_induced], "b": [success, crash, crash]})
    rates = [scores["terminated"] for scores in result["controllers"].values()]
    assert [(rate["mean"], rate["runs"]) for rate in rates] == [(1, 2), (0.5, 2)]
    assert result["verdict"] == "failed"


def test_hazard_counts_as_a_failure():
    looping = create_summary(hazards=[create_reason(Cause.ENDLESS_LOOP, "a loop")])
    result = compare_runs({"right": [create_summary()] * 2, "wrong": [looping] * 2})
    assert result["differences"]["wrong"]["failed"]["mean"] == 1
    expected = {"cause": "endless_loop", "runs": 2, "seed": 0, "message": "a loop"}
    assert result["failures"] == {"right": [], "wrong": [expected]}


def test_controller_exit_fails_only_its_own_runs(tmp_path):
    crashing = f"{SAMPLE_CONTROLLERS}:FailingController"
    options = "--param", "how=exit", "--seeds", 1, "--seconds", 0.2, "--workers", 1
    result = run_cli(
        "compare", "vdp", crashing, "none", *options, "--out", tmp_path / "out", status=1
    )
    assert "crashed" in result.stderr
    assert "run_error" in result.stdout
    crashed, healthy = json.loads((tmp_path / "out/comparison.json").read_text())[
        "controllers"
    ].values()
    assert (crashed["failed"]["mean"], healthy["failed"]["mean"]) == (1, 0)
    assert "nrmse" in healthy


def test_long_av_delay_is_a_loss_of_control(tmp_path):
    def run(controller, delay_ms):
        settings = {"loop.actuator_delay_ms": delay_ms}
        directory = tmp_path / f"{controller}-{delay_ms}"
        return summarise_run(run_lockstep(directory, "av-block", controller, 4, 0, settings))

    undelayed, uncontrolled = run("ddd", 0), run("none", 0)
    assert find_loss_of_control(undelayed, undelayed, uncontrolled) == ""
    assert "AV delay" in find_loss_of_control(run("ddd", 400), undelayed, uncontrolled)


def test_dose_response_counts_only_successes_among_induced_runs():
    runs = [
        create_summary(induced=True, terminated=True, charge=30.0),
        create_summary(induced=True, terminated=False, charge=5.0),
        create_summary(induced=False, charge=0.0),
        create_summary(induced=True, terminated=True, charge=10.0),
    ]
    assert compute_dose_response(runs, "terminated") == ([0, 10, 30], [0, 1 / 3, 2 / 3])
