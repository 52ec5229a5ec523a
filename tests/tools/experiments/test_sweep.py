"""`sweep`: on local processes, after a kill, and on a Dask cluster that loses a worker."""

import csv
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest

from paceloop_tools import api
from paceloop_tools.analysis.metrics.registry import Cause
from paceloop_tools.analysis.metrics.verdict import (
    InconclusiveError,
    create_reason,
    create_verdict_keys,
)
from paceloop_tools.execution import job
from paceloop_tools.experiments.sweep import runner
from paceloop_tools.experiments.sweep.grid import Grid
from paceloop_tools.experiments.sweep.runner import Journal
from paceloop_tools.experiments.sweep.table import write_table

from support.cli import TIMEOUT_S, run_cli, run_cli_json, start_cli, wait_until
from support.log_queries import invoke_command

# Logs each start in `starts`. With gain 2, it blocks while `hold` exists and fails if `fail` does.
CONTROLLER = """
import os, pathlib, time
from paceloop_controller import Currents

HERE = pathlib.Path(__file__).parent

class Damper:
    def __init__(self, leads, gain=1.0):
        self.gain = gain
        with open(HERE / "starts", "a") as starts:
            print(os.getppid(), gain, file=starts)  # the worker that started this process
        while gain == 2 and (HERE / "hold").exists():
            time.sleep(0.05)

    def step(self, reading):
        assert self.gain != 2 or not (HERE / "fail").exists(), "told to fail"
        return Currents.held([-self.gain * float(reading.sensors[1])])
"""
SWEEP = ["sweep", "vdp", "--controller", "none", "--controller", "damper.py:Damper", "--seeds", 2]
SWEEP += ["--param", "gain=1,2", "--vary", "loop.rate_hz=50,100", "--seconds", 0.5]


def prepare_directory(directory):
    (directory / "damper.py").write_text(CONTROLLER)
    (directory / "starts").touch()
    return directory


def read_starts(directory):
    return [
        tuple(map(int, line.split())) for line in (directory / "starts").read_text().splitlines()
    ]


def wait_for_blocked_worker(directory):
    return wait_until(
        lambda: next((pid for pid, gain in read_starts(directory) if gain == 2), None)
    )


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    directory = prepare_directory(tmp_path_factory.mktemp("serial"))
    run_cli(*SWEEP, "--workers", 1, "--out", "table.parquet", cwd=directory)
    assert not list(directory.glob("*.journal"))
    return pq.read_table(directory / "table.parquet")


def test_row_equals_run_summary(serial, tmp_path):
    rows = serial.to_pylist()
    labels = [(r["loop.rate_hz"], r["param.gain"], r["seed"]) for r in rows]
    assert labels == [(r, g, s) for r in (50, 100) for g in (None, 1, 2) for s in (0, 1)]
    scenario = api.load_scenario("vdp", {"loop.rate_hz": 50})
    damper = f"{prepare_directory(tmp_path)}/damper.py:Damper"
    run = api.run(scenario, damper, 0.5, params={"gain": 2}, seed=1, out=tmp_path / "run")
    assert (rows[5]["nrmse"], rows[5]["ticks"]) == (run.summary["nrmse"], 25)
    assert len({row["nrmse"] for row in rows}) == 12


@pytest.mark.slow
def test_cluster_that_loses_a_worker_gives_serial_table(serial, tmp_path):
    from distributed import LocalCluster

    (prepare_directory(tmp_path) / "hold").touch()
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        for nanny in cluster.workers.values():
            nanny.auto_restart = False
        options = ["--scheduler", cluster.scheduler_address, "--out", "table.parquet"]
        with start_cli(*SWEEP, *options, cwd=tmp_path) as sweep:
            try:
                os.kill(wait_for_blocked_worker(tmp_path), signal.SIGKILL)
            finally:
                (tmp_path / "hold").unlink()
            _, errors = sweep.communicate(timeout=TIMEOUT_S)
        assert sweep.returncode == 0, errors
        remote = {"scheduler": cluster.scheduler_address}
        api.record("vdp", 1, out=tmp_path / "logs", **remote)
        compared = api.compare("vdp", ["none"], 0.5, seeds=[0, 1], out=tmp_path / "c", **remote)
    assert [api.score(run)["ticks"] for run in tmp_path.glob("logs/run-*")] == [50, 50]
    mean = sum(serial["nrmse"].to_pylist()[6:8]) / 2
    assert compared["controllers"]["none"]["nrmse"]["mean"] == pytest.approx(mean)
    assert len(read_starts(tmp_path)) > 8  # the killed worker's run was repeated
    assert pq.read_table(tmp_path / "table.parquet").equals(serial)


def test_killed_sweep_leaves_no_worker_and_resumes(serial, tmp_path):
    (prepare_directory(tmp_path) / "hold").touch()
    command = [*SWEEP, "--workers", 1, "--out", "table.parquet"]
    journal = Journal(tmp_path / "table.parquet")
    with start_cli(*command, cwd=tmp_path) as sweep:
        try:
            worker = psutil.Process(wait_for_blocked_worker(tmp_path))
            wait_until(lambda: len(journal.read()) == 4)
        finally:
            sweep.kill()
    with suppress(psutil.NoSuchProcess):
        wait_until(lambda: worker.status() == psutil.STATUS_ZOMBIE)
    (tmp_path / "hold").unlink()
    with journal.path.open("a") as file:
        file.write('\n["cut sho')
    assert run_cli_json(*command, cwd=tmp_path)["resumed"] == 4
    assert len(read_starts(tmp_path)) == 8 + 1
    assert pq.read_table(tmp_path / "table.parquet").equals(serial)


def test_resume_repeats_only_failed_run(tmp_path):
    (prepare_directory(tmp_path) / "fail").touch()
    damper, out = f"{tmp_path}/damper.py:Damper", tmp_path / "table.csv"
    options = ["--controller", damper, "--param", "gain=1,2", "--workers", 1, "--seconds", 1]
    assert "1 of 2 runs failed" in run_cli("sweep", "vdp", *options, "--out", out, status=1).stderr
    good, bad = csv.DictReader(out.read_text().splitlines())
    assert (good["completed"], bad["completed"]) == ("True", "False")
    assert "told to fail" in bad["error"]
    (tmp_path / "fail").unlink()
    rows = api.sweep("vdp", [damper], 1, params={"gain": [1, 2]}, out=out, workers=1, force=True)
    assert [row["completed"] for row in rows] == [True, True]
    assert [gain for _, gain in read_starts(tmp_path)] == [1, 2, 2]


FAULTY_CONTROLLER = """
import os, pathlib, sys, time
from paceloop_controller import Currents

print("imported")

class Faulty:
    def __init__(self, leads, fault=""):
        self.fault = fault

    def step(self, reading):
        if self.fault == "edit":
            os.utime(__file__, (0, 0))
        elif self.fault != "invalid" and reading.tick == 2:
            hang = lambda: time.sleep(600)
            {"exit": sys.exit, "abort": os.abort, "hang": hang, "print": print}[self.fault]()
        return Currents((float("nan") if self.fault == "invalid" else 0.0,))
"""
FAULTY_SWEEP = ["sweep", "vdp", "--controller", "faulty.py:Faulty", "--seconds", 0.1]
FAULTY_SWEEP += ["--workers", 1, "--out", "table.csv"]


def test_controller_fault_affects_only_its_row(tmp_path):
    (tmp_path / "faulty.py").write_text(FAULTY_CONTROLLER)
    options = ["--param", "fault=exit,abort,hang,invalid,print", "--set", "loop.watchdog_s=3"]
    result = run_cli_json(*FAULTY_SWEEP, *options, cwd=tmp_path, status=1)
    assert (result["runs"], result["failed"]) == (5, 4)
    rows = list(csv.DictReader((tmp_path / "table.csv").read_text().splitlines()))
    assert [row["verdict"] for row in rows] == ["failed"] * 4 + ["passed"]
    assert [bool(row["error"]) for row in rows] == [True] * 3 + [False] * 2
    assert "not_finite" in rows[3]["verdict_reasons"]


def test_controller_edit_during_sweep_stops_it(tmp_path):
    (tmp_path / "faulty.py").write_text(FAULTY_CONTROLLER)
    result = run_cli(*FAULTY_SWEEP, "--param", "fault=edit", cwd=tmp_path, status=1)
    assert "faulty.py changed during the sweep" in result.stderr
    assert not list(tmp_path.glob("table*"))


@pytest.mark.parametrize(
    ("controller", "changed_file"),
    [
        ("package.policy:Policy", "package/policy.py"),
        ("package.policy:Policy", "gains.py"),
        ("package/policy.py:Policy", "weights.txt"),
        ("exec:./firmware", "firmware"),
        ("exec:firmware --config=weights.txt", "weights.txt"),
        ("exec:firmware", "firmware"),
        ("exec:sh wrapper.sh", "firmware"),
        (f"exec:{sys.executable} -m package.policy", "gains.py"),
    ],
    ids=range(8),
)
def test_journal_key_changes_with_controller(tmp_path, monkeypatch, controller, changed_file):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    Path("package").mkdir()
    policy = "def Policy(leads, weights=''):\n    import gains\n"
    for name in ("gains.py", "weights.txt", "firmware", "unrelated.py"):
        Path(name).touch(0o755 if name == "firmware" else 0o644)
    Path("package/policy.py").write_text(policy)
    Path("wrapper.sh").write_text('exec "$(dirname "$0")/firmware"')
    params = {} if controller.startswith("exec:") else {"weights": ["weights.txt"]}
    grid = Grid(api.load_scenario("vdp"), [controller], [0], 1.0, params=params)

    def get_key_after_edit(name):
        with Path(name).open("a") as file:
            file.write("# edited\n")
        return grid.list_points()[0].key

    assert grid.list_points()[0].key == (key := get_key_after_edit("unrelated.py"))
    assert get_key_after_edit(changed_file) != key


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": {"loop.rate_hz": [50, 500]}}, "loop.rate_hz = 500"),
        ({"vary": {"loop.rate_hz": []}}, "one value or more"),
        ({"params": {"gain": [1]}}, "none of none takes it"),
        ({"controllers": ["nonne"]}, "nonne is not"),
        ({"controllers": "none"}, "must be a list"),
        ({"seeds": range(10**12)}, "the limit is 100,000"),
        ({"seeds": [-1]}, "seed = -1"),
        ({"workers": 0}, "workers = 0"),
        ({"out": "table.xlsx"}, "should end in"),
        ({"scheduler": "nonsense://"}, "should be an address"),
    ],
)
def test_invalid_input_is_refused_before_any_run(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(api.InputError, match=message):
        api.sweep("vdp", **{"out": "table.csv"} | options)
    assert not list(Path().iterdir())


def test_inconclusive_row_exits_3_and_is_not_journaled(tmp_path, monkeypatch):
    # A lockstep run is inconclusive only if it is interrupted, so the summary is substituted.
    summary = create_verdict_keys([create_reason(Cause.INCOMPLETE, "interrupted")])
    monkeypatch.setattr(job, "run_job", lambda _: summary)
    monkeypatch.setattr(runner, "open_worker_pool", lambda *_: ThreadPoolExecutor(1))
    with pytest.raises(InconclusiveError, match="1 of 1") as raised:
        invoke_command("sweep", "vdp", "--out", tmp_path / "table.csv")
    assert raised.value.exit_status == 3
    assert Journal(tmp_path / "table.csv").read() == {}


def test_csv_escapes_formulas(tmp_path):
    write_table([{"name": "=1+1", "score": -1.5}, {"name": "é,b"}], out := tmp_path / "table.csv")
    lines = list(csv.reader(out.read_text("utf-8").splitlines()))
    assert lines == [["name", "score"], ["'=1+1", "-1.5"], ["é,b", ""]]
