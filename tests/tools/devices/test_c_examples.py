"""The manual's commands for the C example, which need a compiler, and its table of rules."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from paceloop_controller.registry import parse_controller
from paceloop_plant.log.reader import RunLog
from paceloop_tools.analysis.metrics.summary import summarise_run
from paceloop_tools.verification.conformance.rules import RULES
from paceloop_tools.verification.replay.controller import replay_controller

from support.c_build import build_c_example, require_c
from support.cli import ROOT, TIMEOUT_S, run_lockstep

PAGE = (ROOT / "docs/devices.md").read_text("utf-8")


@pytest.mark.slow
def test_c_example_builds_conforms_and_paces_av_block(tmp_path):
    require_c()
    block = PAGE.split("## A controller in C")[1].split("```")[1]
    shutil.copytree(ROOT / "examples/c", tmp_path / "examples/c")
    subprocess.run(
        ["bash", "-euc", "\n".join(re.findall(r"^\$ (.*)", block, re.MULTILINE))],
        cwd=tmp_path,
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"},
        check=True,
        timeout=3 * TIMEOUT_S,
    )
    summary = summarise_run(RunLog(tmp_path / "paced"))
    assert (summary["missed"], summary["atrial_paces"], summary["lost_captures"]) == (0, 0, 0)
    assert summary["paces"] >= 2
    assert summary["longest_pause_ms"] == pytest.approx(1000, abs=50)
    times_ms = RunLog(tmp_path / "paced").read_columns("pulses", ["time_ms"])["time_ms"]
    assert times_ms[-1] - times_ms[-2] == pytest.approx(1000, abs=0.1)


def test_manual_lists_conformance_rules():
    section = PAGE.split("## Check a controller")[1].split("\n## ")[0]
    names = [rule.name for rule in RULES]
    assert re.findall(r"^\| `(\w+)`", section, re.MULTILINE) == names


@pytest.fixture(scope="module")
def c_ddd(tmp_path_factory):
    directory = build_c_example(tmp_path_factory.mktemp("ddd"), "zmq", "POLICY=ddd.c")
    return parse_controller(f"exec:{directory}/controller-zmq")


FAST_ATRIUM = """
sinus = { rate_bpm = 70, episode = [{ rate_bpm = 220, start_ms = 2000, duration_ms = 30000 }] }
av_node = { forward = false }
"""
ENDLESS_LOOP = """
script = [{ chamber = "atrium", after = "ventricular_pace", each = true, time_ms = 300 }]
"""
NOISY_LINK = """
sinus = { rate_bpm = 65, variability = 0.3 }
loop = { rate_hz = 30, actuator_delay_ms = 3, clock_start_ms = 4294960000 }
fault = [
    { kind = "drop", probability = 0.1, messages = "both" },
    { kind = "latency", jitter_ms = 6 },
]
"""


@pytest.mark.parametrize(
    ("tables", "seconds", "label"),
    [(FAST_ATRIUM, 40, "mode switch"), (ENDLESS_LOOP, 8, "PMT"), (NOISY_LINK, 30, "AP")],
    ids=["mode-switch", "endless-loop", "noisy-link"],
)
@pytest.mark.slow
def test_c_ddd_matches_python_exactly(c_ddd, tables, seconds, label, tmp_path):
    (scenario := tmp_path / "heart.toml").write_text(f"event_heart = {{}}{tables}")
    settings = {"loop.watchdog_s": TIMEOUT_S}
    log = run_lockstep(tmp_path / "run", str(scenario), "ddd", seconds, settings=settings)
    assert label in {marker["label"] for marker in log.iter_rows("markers")}
    assert replay_controller(log, c_ddd)["first_difference"] is None
