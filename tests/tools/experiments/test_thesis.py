import json

import pytest

from paceloop_protocol.errors import InputError
from paceloop_tools.experiments.thesis import runner, tables
from paceloop_tools.experiments.thesis.plan import ThesisPlan


class TinyPlan(ThesisPlan):
    """The table of the oscillator, and one heart design at one rate and two sizes."""

    def list_table_trials(self):
        return {"plain": super().list_table_trials()["plain"]}

    def list_rate_trials(self):
        return [
            trial for trial in super().list_rate_trials() if trial.name == "pca-24-100hz-none-d1"
        ]

    def list_size_trials(self):
        return [self.list_rate_trials()[0]._replace(units=units) for units in (12, 24)]


TINY = TinyPlan(ticks=2000, size_divisor=50, closed_loop_runs=1, closed_loop_s=1.0)


def run_trials(plan, directory, force, pool):
    with runner.open_output_directory(plan, directory, force):
        return runner.run_trials(plan, directory, pool)


def test_plan_covers_every_table_cell_rate_and_size():
    plan = ThesisPlan()
    cells = {
        (t.design, t.modifier, t.units) for row in plan.list_table_trials().values() for t in row
    }
    units = {"full-state": 700, "local": 800, "pca": 1200, "plain": 800}
    assert cells == {(d, m, units[d]) for d in units for m in ("none", "squared", "difference")}
    assert {trial.rate_hz for trial in plan.list_rate_trials()} == {20, 50, 100}
    assert {trial.design for trial in plan.list_size_trials()} == {"local", "pca"}
    assert len({trial.name for trial in plan.list_trials()}) == len(plan.list_trials())
    assert len(plan.create_design(plan.list_table_trials()["full-state"][0]).sensors) == 8


def test_interrupted_reproduction_resumes(tmp_path, pool, monkeypatch):
    trained, train = [], runner.train

    def train_with_interrupt(design, *arguments, **options):
        trained.append(design)
        if len(trained) == 3:
            raise KeyboardInterrupt
        return train(design, *arguments, **options)

    monkeypatch.setattr(runner, "train", train_with_interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_trials(TINY, tmp_path, False, pool)
    monkeypatch.delattr(runner, "record_runs")  # the logs are kept too
    actual = tables.collect_results(TINY, run_trials(TINY, tmp_path, False, pool))
    assert len(trained) == len(TINY.list_trials()) + 1 == 6

    plain, squared, _ = json.loads(json.dumps(actual))["table"]
    assert plain["validation_nrmse"] < 0.1
    assert plain["closed_loop_nrmse"] < plain["uncontrolled_nrmse"]
    text = tables.format_markdown(actual)
    assert f"{plain['validation_nrmse']:.4f} (0.0190)" in text
    assert f"{squared['validation_nrmse']:.4f} (X)" in text
    tables.draw_sizes(actual, tmp_path / "sizes.png")
    assert (tmp_path / "sizes.png").read_bytes().startswith(b"\x89PNG")

    with pytest.raises(InputError, match="another seed or quick setting"):
        run_trials(ThesisPlan.create_quick(0), tmp_path, False, pool)
    assert not (tmp_path / "logs").exists()
    with monkeypatch.context() as patch:
        patch.setattr(runner, "hash_paceloop", lambda: "changed")
        with pytest.raises(InputError, match="another version of paceloop"):
            run_trials(TINY, tmp_path, False, pool)
    next((tmp_path / "trials").glob("*.json")).write_text("{")
    with pytest.raises(InputError, match="is damaged; delete it"):
        run_trials(TINY, tmp_path, False, pool)


def test_directory_with_foreign_files_is_refused(tmp_path, pool):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        run_trials(TINY, tmp_path, True, pool)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
