"""What `--force` removes and refuses, and the lock on an output."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from paceloop_controller import Currents
from paceloop_tools import api
from paceloop_tools.cli.app import build_app
from paceloop_tools.infrastructure import output_files, outputs

from support.cli import ROOT

CONTROLLER = """
from paceloop_controller import Currents

class Idle:
    def __init__(self, leads):
        pass

    def step(self, reading):
        return Currents.held([0.0])
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_tree(directory="."):
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    return {str(path): path.read_bytes() for path in files if path.suffix != ".pyc"}


def write_files(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("user data")
    return dict.fromkeys(names, b"user data")


def invoke_command(command):
    CliRunner().invoke(build_app(), command.split(), catch_exceptions=False)


def assert_refused(command, message):
    before = read_tree()
    with pytest.raises(api.InputError, match=message):
        invoke_command(f"{command} --force")
    assert read_tree() == before


def test_force_replaces_run_and_keeps_user_files():
    api.simulate("vdp", 0.2, out="run")
    api.simulate("vdp", 0.1, out="run/baseline")
    expected = write_files("run/notes.txt", "run/network.npz", "run/mine.arrows", "run/a/run.json")
    expected |= read_tree("run/baseline")
    assert api.simulate("vdp", 0.1, out="run", force=True).summary["ticks"] == 10
    assert expected.items() <= read_tree().items()


def test_every_file_of_a_run_is_recognised():
    scenario = api.load_scenario("healthy")
    resistivity = np.full((scenario.tissue.rows, scenario.tissue.cols), 7.0)
    api.simulate(api.load_scenario("healthy", {"tissue.resistivity": resistivity}), 0.05, out="run")
    assert Path("run/scenario.tissue.resistivity.npy").exists()
    outputs.remove_written_files(Path("run"))
    assert read_tree() == {"run/.paceloop": b""}


def test_force_replaces_version_1_run():
    shutil.copytree(next(ROOT.glob("tests/**/v1/**/run.json")).parent, "run")
    Path("run/.paceloop").touch()
    expected = write_files("run/notes.txt")
    outputs.prepare_output_directory(Path("run"), force=True)
    assert read_tree() == expected | {"run/.paceloop": b""}


def test_force_removes_surplus_recorded_runs_and_keeps_user_files():
    for index in range(4):
        api.simulate("vdp", 0.1, out=f"logs/run-{index:04}")
    Path("logs/.paceloop").touch()
    expected = write_files("logs/run-0000/notes.txt", "logs/run-0002/notes.txt", "logs/model.npz")
    api.record("vdp", 0.4, runs=2, out="logs", workers=1, force=True)
    assert expected.items() <= read_tree().items()
    assert [api.score(path.parent)["ticks"] for path in Path("logs").glob("*/run.json")] == [20, 20]
    assert not Path("logs/run-0003").exists()


@pytest.mark.parametrize("seed", range(20))
def test_no_layout_removes_user_files(seed):
    rng = random.Random(seed)
    suite_layout = output_files.create_suite_layout(["000-case"])
    layouts = {
        output_files.RUN: ["run.json", "ticks.arrows"],
        output_files.DEMO: ["network.npz", "none/.paceloop", "none/run.json"],
        output_files.RECORDING: ["run-0000/.paceloop", "run-0000/run.json"],
        suite_layout: [".paceloop-cases", "000-case/.paceloop", "000-case/run.json"],
        output_files.VIOLATIONS: ["violation-1-vrp.toml"],
        output_files.COMPARISON: ["comparison.json", "comparison.png"],
        output_files.REPRODUCTION: ["plan.json", "trials/a.json", "logs/a/recorded.json"],
    }
    old_layout, new_layout = rng.choices(list(layouts), k=2)
    write_files("out/.paceloop", *(f"out/{name}" for name in layouts[old_layout]))
    if old_layout == suite_layout:
        Path("out/.paceloop-cases").write_text("000-case")
    directories = rng.sample(["", "none/", "run-0000/", "000-case/", "trials/", "logs/a/", "b/"], 3)
    expected = write_files(*(f"out/{directory}notes.md" for directory in directories))
    with outputs.open_directory(Path("out"), True, new_layout):
        assert {name for name in read_tree() if ".paceloop" not in name} == expected.keys()


@pytest.mark.parametrize(
    ("names", "command", "message"),
    [
        (["out/run.json"], "simulate vdp", "did not write"),
        (["out/.paceloop", "out/scenario.toml"], "simulate vdp", "would be overwritten"),
        (["out/.paceloop", "out/run.json", "out/network.npz"], "demo", "would be overwritten"),
        (["out/plan.json"], "reproduce --quick", "did not write"),
        (["out"], "record vdp", "not a directory"),
    ],
)
def test_conflicting_user_file_is_refused(names, command, message):
    write_files(*names)
    assert_refused(f"{command} --out out", message)


def test_force_does_not_follow_links_in_directory():
    api.simulate("vdp", 0.1, out="archive")
    write_files("logs/.paceloop")
    Path("logs/run-0000").symlink_to("../archive")
    assert_refused("record vdp --out logs", "would be overwritten")


@pytest.mark.parametrize(
    "command",
    [
        "simulate run/scenario.toml --out run",
        "run derived.toml --controller none --out run",
        "record derived.toml --out run",
        "compare derived.toml none --out run",
        "test derived_suite.toml --out run",
        "test suite.toml --junit suite.toml",
        "test suite.toml --junit idle.py",
        "test suite.toml --junit hardlink.toml",
        "learn heart.toml --out base.toml",
        "place heart.toml --out heart.toml",
        "sweep heart.toml --out map.csv",
        "sweep healthy --vary tissue.resistivity=7,map.csv --out map.csv",
        "tips find movie.npy --method phase --out movie.csv",
        "tips learn spiral.toml --out spiral.toml",
    ],
)
def test_force_refuses_own_input(command):
    api.simulate("vdp", 0.1, out="run")
    tissue = api.load_scenario("healthy").tissue
    np.savetxt("map.csv", np.full((tissue.rows, tissue.cols), 7.0), delimiter=",")
    np.save("movie.npy", np.random.default_rng(0).random((8, 32, 32)))
    Path("movie.csv").hardlink_to("movie.npy")
    Path("base.toml").write_text('extends = "healthy"\ntissue.resistivity = "map.csv"')
    Path("heart.toml").write_text('extends = "base.toml"')
    Path("derived.toml").write_text('extends = "run/scenario.toml"')
    Path("spiral.toml").write_text('extends = "spiral"')
    Path("idle.py").write_text(CONTROLLER)
    Path("suite.toml").write_text('[[case]]\nscenario = "vdp"\ncontroller = "idle.py:Idle"')
    Path("derived_suite.toml").write_text('[[case]]\nscenario="derived.toml"\ncontroller="none"')
    Path("hardlink.toml").hardlink_to("suite.toml")
    assert_refused(command, "is an input of this command")


def test_force_refuses_model_as_own_output():
    write_files("demo/.paceloop", "demo/none/.paceloop")
    shutil.copy(next((ROOT / "controller").rglob("vdp.npz")), "demo/network.npz")
    with pytest.raises(api.InputError, match=r"network\.npz is an input"):
        api.run("vdp", "demo/network.npz", 0.1, out="demo", force=True)


@pytest.mark.parametrize(
    "command",
    [
        "export run --to npz --out run/reference.npz",
        "report run --out run/run.json",
        "train run --out run/ticks.arrows",
    ],
)
def test_force_refuses_file_of_run_log(command):
    api.simulate("vdp", 0.1, out="run")
    assert_refused(command, "is part of a run log")


@pytest.mark.parametrize("command", ["simulate vdp", "sweep vdp", "learn vdp"])
@pytest.mark.parametrize("create", [os.mkfifo, lambda path: Path(path).symlink_to("mine.txt")])
def test_force_refuses_special_file(command, create):
    write_files("mine.txt")
    create("out.csv")
    assert_refused(f"{command} --out out.csv", r"not a (regular file|directory)")


@pytest.mark.parametrize("out", ["run", None])
def test_force_refuses_live_run(out):
    errors = []

    class OverwritingController:
        def __init__(self, leads):
            pass

        def step(self, reading):
            if reading.tick == 3:
                try:
                    api.simulate("vdp", 0.5, out=out or next(Path("runs").iterdir()), force=True)
                except api.InputError as error:
                    errors.append(str(error))
            return Currents.held([0.0])

    assert api.run("vdp", OverwritingController, 0.1, out=out).summary["ticks"] == 10
    assert "is a live run" in errors[0]


@pytest.mark.parametrize(
    "command",
    ["simulate vdp", "run vdp --controller none", "record vdp", "compare vdp none", "demo"],
)
def test_second_directory_writer_is_refused(command):
    with outputs.lock_directory(Path("out"), force=False):
        assert_refused(f"{command} --out out", "being written by another command")
    assert not any(Path().iterdir())


def test_killed_writer_leaves_no_stale_lock():
    script = (
        "from pathlib import Path; from paceloop_tools.infrastructure.outputs import *\n"
        "with stage_output_file(Path('t.csv'), False) as file, "
        "stage_output_directory(Path('run'), False):\n"
        "    file.write_text('partial'); print(flush=True); input()"
    )
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", script], stdin=pipe, stdout=pipe) as writer:
        try:
            writer.stdout.readline()
            assert_refused("sweep vdp --out t.csv", "being written by another command")
        finally:
            writer.kill()
    with (
        outputs.stage_output_file(Path("t.csv"), False) as file,
        outputs.stage_output_directory(Path("run"), False),
    ):
        file.write_text("complete")
    assert read_tree() == {"t.csv": b"complete"}


def test_file_created_during_work_is_not_replaced():
    def write_output():
        with outputs.stage_output_file(Path("out"), force=False) as staged:
            staged.touch()
            write_files("out")

    with pytest.raises(api.InputError, match="out exists"):
        write_output()
    assert read_tree() == {"out": b"user data"}


def test_sweep_refuses_user_file_named_as_journal():
    write_files("table.csv.journal")
    assert_refused("sweep vdp --out table.csv", "is not a journal")


def test_modules_import_without_fcntl():
    script = "import sys; sys.modules['fcntl'] = None; import paceloop_tools.infrastructure.outputs"
    subprocess.run([sys.executable, "-c", script], check=True)
