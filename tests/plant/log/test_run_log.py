"""The run log: cut short, damaged, and long."""

import gc
import json
import shutil
import sys
from pathlib import Path

import pytest

from paceloop_plant.log.reader import RunLog
from paceloop_plant.loop import recorder
from paceloop_plant.loop.command_source import NoController
from paceloop_plant.scenario.loader import load_scenario
from paceloop_protocol.errors import InputError, PaceloopError, RunError
from paceloop_protocol.messages import Currents
from paceloop_tools.analysis.latency.profile import compute_profile
from paceloop_tools.analysis.metrics.summary import summarise_run
from paceloop_tools.execution.request import RunRequest
from paceloop_tools.verification.replay.plant import replay_plant

from support.cli import run_lockstep
from support.controllers import StatefulController
from support.log_queries import read_statuses


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return run_lockstep(tmp_path_factory.mktemp("run"), "vdp", StatefulController, 50).directory


@pytest.fixture
def directory(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_truncated_log_reads_up_to_last_batch(directory, share):
    (directory / "end.json").unlink()
    for path in directory.glob("*.arrows"):
        path.write_bytes((whole := path.read_bytes())[: round(len(whole) * share)])
    summary = summarise_run(log := RunLog(directory))
    assert not summary["completed"]
    assert summary["ticks"] == compute_profile(log)["ticks"] <= 5000 * share
    assert summary["ticks"] > 0 or share < 0.999


def test_truncated_completed_log_is_refused(directory):
    (directory / "ticks.arrows").write_bytes((directory / "ticks.arrows").read_bytes()[:-100])
    with pytest.raises(InputError, match=r"ticks\.arrows: .* cut short or damaged"):
        read_statuses(RunLog(directory))


def test_completed_log_with_missing_batches_is_refused(directory):
    schema = next(RunLog(directory).iter_batches("ticks")).schema
    (directory / "ticks.arrows").write_bytes(schema.serialize())
    with pytest.raises(InputError, match=r"ticks\.arrows: .* cut short or damaged"):
        replay_plant(RunLog(directory))


def test_newer_format_is_refused(directory):
    header = json.loads((directory / "run.json").read_text())
    (directory / "run.json").write_text(json.dumps(header | {"version": 3}))
    (directory / "end.json").write_text("a future format")
    with pytest.raises(InputError, match="version = 3 needs a newer paceloop"):
        RunLog(directory)


@pytest.mark.parametrize("key", ["controller", "free_run", "frame_ms", "planned_ticks", "leads"])
def test_header_with_missing_key_is_refused(directory, key):
    (directory / "end.json").unlink()
    header = json.loads((directory / "run.json").read_text())
    (directory / "run.json").write_text(json.dumps({k: v for k, v in header.items() if k != key}))
    with pytest.raises(PaceloopError, match=f"run.json: .*{key}"):
        RunLog(directory)


def test_stream_with_other_columns_is_refused(directory):
    (directory / "end.json").unlink()
    shutil.copy(directory / "frames.arrows", directory / "ticks.arrows")
    with pytest.raises(InputError, match=r"ticks\.arrows: .*columns"):
        summarise_run(RunLog(directory))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it stands in for a full disk")
@pytest.mark.parametrize("name", ["run.json", "ticks.arrows"])
def test_full_disk_leaves_no_partial_log(tmp_path, name):
    (tmp_path / name).symlink_to("/dev/full")
    rig, plan = RunRequest(load_scenario("vdp")).prepare_rig("none")
    with pytest.raises(RunError, match=r"cannot write the log in .*: No space left on device"):
        recorder.Recorder(tmp_path, rig, NoController(), plan)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_diverged_run_stops_and_is_not_scored(tmp_path):
    class DivergingController(StatefulController):
        def step(self, reading):
            return Currents((1e4,))

    with pytest.raises(RunError, match=r"the plant is not finite at \d+ ms"):
        run_lockstep(tmp_path, "vdp", DivergingController, settings={"leads.limit": 1e4})
    summary = summarise_run(log := RunLog(tmp_path))
    assert (summary["ending"], "nrmse" in summary) == ("not_finite", False)
    assert replay_plant(log)["matches"]


def test_object_count_is_independent_of_run_length(tmp_path, monkeypatch):
    blocks = []

    class AllocationCounter(StatefulController):
        def step(self, reading):
            if reading.tick % 100 == 0 and not 1000 < reading.tick < 9000:
                gc.collect()
                blocks.append(sys.getallocatedblocks())
            return super().step(reading)

    faults = [{"kind": kind, "probability": 0.2} for kind in ("drop", "duplicate")]
    monkeypatch.setattr(recorder, "_FLUSH_BYTES", 100_000)  # otherwise buffered rows hide a leak
    run_lockstep(tmp_path, "vdp", AllocationCounter, 100, settings={"fault": faults})
    assert min(blocks[-10:]) - min(blocks[1:11]) < 4000  # one object a tick would be 9,000
