from itertools import count
from typing import NamedTuple

import pytest

from paceloop_plant.log.reader import RunLog
from paceloop_tools.analysis.metrics.marker_channel import Markers, read_markers
from paceloop_tools.analysis.metrics.summary import summarise_run

from support.cli import run_lockstep


class Run(NamedTuple):
    log: RunLog
    scores: dict
    markers: Markers

    def get_activations(self, chamber, kind="beat"):
        rows = self.log.read_columns("activations")
        return rows["time_ms"][(rows["chamber"] == chamber) & (rows["kind"] == kind)]


@pytest.fixture
def run(tmp_path):
    """Return a function that runs in lockstep. Its extra keywords are controller parameters."""
    run_indices = count()

    def run(scenario, controller="none", seconds=6, seed=1, settings=None, **params):
        out = tmp_path / f"run{next(run_indices)}"
        log = run_lockstep(out, scenario, controller, seconds, seed, settings, params)
        return Run(log, summarise_run(log), read_markers(log))

    return run
