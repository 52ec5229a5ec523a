"""The summary, exports, live view and report on a user's plant: three sensors and no sheet."""

import csv
import json
import re

import numpy as np
import pytest

from paceloop_tools.analysis.export.tables import write_csv, write_npz
from paceloop_tools.analysis.export.wfdb_writer import export_wfdb
from paceloop_tools.analysis.metrics.summary import summarise_run
from paceloop_tools.visualization.report.page import render_page
from paceloop_tools.visualization.terminal.log_monitor import LogMonitor
from paceloop_tools.visualization.terminal.renderer import render_screen

from support.cli import ROOT, run_lockstep

SENSOR_NAMES = ["y", "x", "z"]


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    plant = f"{ROOT / 'examples/lorenz.py'}:Lorenz"
    return run_lockstep(tmp_path_factory.mktemp("lorenz"), plant, "none", 3)


def test_summary_has_errors_and_no_tissue_scores(log):
    summary = summarise_run(log)
    assert summary["verdict"] == "passed"
    assert 0 < summary["nrmse_aligned"] <= summary["nrmse"] * 1.01
    assert not {"restored", "cycle_ms", "paces"} & summary.keys()


def test_exports_have_every_sensor(log, tmp_path):
    expected = log.read_columns("ticks", ["sensors"])["sensors"]
    write_npz(log, tmp_path / "run.npz")
    with np.load(tmp_path / "run.npz") as arrays:
        np.testing.assert_array_equal(arrays["sensors"], expected)
    write_csv(log, tmp_path / "run.csv")
    rows = list(csv.DictReader((tmp_path / "run.csv").read_text().splitlines()))
    actual = [[row[f"sensor_{name}"] for name in SENSOR_NAMES] for row in rows]
    np.testing.assert_array_equal(np.array(actual, np.float32), expected)
    assert "sensor_z" in export_wfdb(log, tmp_path / "record", False)[0].read_text()


def test_live_view_has_a_trace_per_sensor(log):
    monitor = LogMonitor(log.directory)
    monitor.update(with_frames=True)
    screen = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(render_screen(monitor, 0, 80, 24)))
    assert re.findall(r"^ +(\w) [▁-█]{60}", screen, re.MULTILINE)[:3] == SENSOR_NAMES


def test_report_has_a_trace_per_sensor_and_an_orbit(log):
    page = render_page([log.directory])
    [data] = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])["runs"]
    assert data["sensors"]["labels"] == SENSOR_NAMES
    assert (data["tissue"], data["hasOrbit"]) == (None, True)
