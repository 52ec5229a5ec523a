"""The tip benchmark."""

import pytest

from paceloop_protocol.errors import InputError
from paceloop_tools.experiments.tip_benchmark import runner


@pytest.mark.slow
def test_whole_frame_overfits_and_local_generalises(finder, tmp_path):
    finder.to_file().save(tmp_path / "fhn-quick.npz")
    result = runner.reproduce_tips(["fhn"], models=tmp_path, quick=True, workers=1)
    scores = {(row["method"], row["noise"]): row for row in result["scores"]}
    assert scores["whole-frame", 0]["f1_same_run"] > 0.9
    assert scores["whole-frame", 0]["f1_new_runs"] < 0.1
    assert scores["local", 0]["f1_new_runs"] > 0.9
    raw, smoothed = (scores[name, 0.3]["f1_new_runs"] for name in ("jacobian", "jacobian-smoothed"))
    assert raw < smoothed / 2
    assert [len(rows) for _, rows in runner.build_tables(result).values()] == [8, 1]


def test_unknown_experiment_error_lists_names():
    with pytest.raises(InputError, match=r"only = three-tips .* two-tips"):
        runner.reproduce_tips(["three-tips"])
