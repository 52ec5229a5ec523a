"""The verdict of `demo`."""

import pytest

from paceloop_protocol.errors import RunError
from paceloop_tools.analysis.metrics.registry import Cause
from paceloop_tools.analysis.metrics.verdict import create_reason, get_verdict
from paceloop_tools.experiments import demo

from support.log_queries import invoke_command


def create_summary(restored, overruns=0, causes=()):
    reasons = [create_reason(cause, "") for cause in causes]
    scores = {"completed": True, "ticks": 500, "overruns": overruns, "missed": 0}
    return scores | {
        "restored": restored,
        "verdict": get_verdict(reasons),
        "verdict_reasons": reasons,
    }


@pytest.mark.parametrize(
    ("summary", "is_restored_in_lockstep", "expected"),
    [
        (create_summary(True, overruns=9), None, "passed"),
        (create_summary(False), None, "failed"),
        (create_summary(True, causes=[Cause.MISSED_TICKS]), None, "failed"),
        (create_summary(False, overruns=9), False, "failed"),
        (create_summary(False, overruns=9), True, "inconclusive"),
    ],
)
def test_demo_passes_only_if_run_passes_and_restores(summary, is_restored_in_lockstep, expected):
    reasons = demo.evaluate_controlled_run(summary, lambda: create_summary(is_restored_in_lockstep))
    assert get_verdict(reasons) == expected


@pytest.mark.parametrize("key", ["restored", "terminated"])
def test_demo_command_fails_if_either_goal_is_missed(key, tmp_path, monkeypatch):
    for name in ("train_controller", "parse_controller", "RunLog", "draw_run_comparison"):
        monkeypatch.setattr(demo, name, lambda *arguments, **keywords: {})
    monkeypatch.setattr(demo, "write_animation", lambda *arguments: None)
    summary = create_summary(True) | {"terminated": True} | {key: False}
    monkeypatch.setattr(demo, "run_job", lambda job: summary)
    with pytest.raises(RunError, match=f"{key} = false") as raised:
        invoke_command("demo", "--out", tmp_path, "--json")
    assert raised.value.exit_status == 1
