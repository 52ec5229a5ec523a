"""The metric registry against the manual and against real summaries."""

import re
import subprocess
import sys

import pytest

from paceloop_tools.analysis.metrics.registry import (
    METRICS,
    SCORERS,
    Trait,
    list_metric_keys,
    list_scorers,
)
from paceloop_tools.analysis.metrics.summary import summarise_run

from support.cli import ROOT, run_lockstep


def read_table_keys(page, heading):
    """Return the code spans in the first column of each table that starts with `heading`."""
    text = (ROOT / "docs" / page).read_text("utf-8")
    tables = "".join(re.findall(rf"^\| {heading} \|.*\n((?:\|.*\n)+)", text, re.MULTILINE))
    return set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|(.*?)\|", tables, re.MULTILINE))))


def test_manual_lists_exactly_the_registered_keys():
    assert read_table_keys("scores.md", "Key") == METRICS.keys()


def test_manual_lists_exactly_the_registered_hazards():
    causes = {metric.hazard.cause for metric in METRICS.values() if metric.hazard}
    assert read_table_keys("testing.md", "Hazard") == causes


def test_records_are_complete():
    for key, metric in METRICS.items():
        suffix = key.rpartition("_")[2]
        assert metric.unit == {
            "ms": "ms",
            "us": "µs",
            "uj": "µJ",
            "charge": "nC/cm²",
            "bpm": "bpm",
        }.get(suffix, ""), key
        assert SCORERS[key] or Trait.METADATA in metric.traits, key
        if metric.plot_priority or metric.traits & (Trait.ADVERSE | Trait.IN_HEADLINE):
            assert metric.label, key
    for key in list_metric_keys(Trait.GOAL):
        assert key in METRICS[key].label
        assert f"{key}_ms" in METRICS


@pytest.mark.parametrize(
    ("scenario", "present", "absent"),
    [("vdp", "nrmse", "restored"), ("reentry", "restored", "paces"), ("sinus", "paces", "nrmse")],
)
def test_summary_has_only_keys_that_apply_to_the_plant(tmp_path, scenario, present, absent):
    summary = summarise_run(log := run_lockstep(tmp_path, scenario, "none"))
    scorers = set(list_scorers(log.capabilities))
    applicable = {key for key in METRICS if not SCORERS[key] or scorers & set(SCORERS[key])}
    assert present in summary
    assert absent not in applicable
    assert summary.keys() <= applicable


def test_registry_imports_no_heavy_library():
    code = "import sys, paceloop_tools.analysis.metrics.registry; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "pyarrow", "pydantic"} & set(modules)
