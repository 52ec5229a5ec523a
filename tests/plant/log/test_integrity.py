"""A damaged run log is refused by file name, and never crashes the reader."""

import os
import re
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from paceloop_plant.log.reader import RunLog
from paceloop_plant.log.schema import STREAMS
from paceloop_protocol.errors import InputError
from paceloop_tools.analysis.metrics.summary import summarise_run

from support.cli import run_cli, run_lockstep

STORED = Path(__file__).parents[2] / "compatibility"


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(STORED / "v2" / "sheet", tmp_path / "run")


@contextmanager
def flip_bit(path, bit_index):
    original = path.read_bytes()
    content = bytearray(original)
    content[bit_index // 8] ^= 1 << bit_index % 8
    path.write_bytes(content)
    yield
    path.write_bytes(original)


def sample_bits(directory, flips_per_file):
    rng = np.random.default_rng(0)
    for path in sorted(directory.glob("[a-z]*")):
        for bit_index in rng.integers(8 * path.stat().st_size, size=flips_per_file).tolist():
            yield path, bit_index


def truncate_after_schema(path):
    path.write_bytes(pa.ipc.open_stream(path.read_bytes()).schema.serialize())


def assert_refused(path):
    with pytest.raises(InputError, match=f"^{re.escape(str(path))}: "):
        summarise_run(RunLog(path.parent))


def test_flipped_bit_in_any_file_is_refused(tmp_path):
    directory = run_lockstep(tmp_path, "reentry", "blind", 0.3).directory
    for path, bit_index in sample_bits(directory, 20):
        with flip_bit(path, bit_index):
            assert_refused(path)
    assert summarise_run(RunLog(directory))["completed"]


def test_flipped_bit_in_any_byte_of_end_json_is_refused(directory):
    path = directory / "end.json"
    for index in range(path.stat().st_size):
        with flip_bit(path, 8 * index + index % 8):
            assert_refused(path)


def test_missing_file_is_refused(directory):
    for path in set(directory.glob("[a-z]*")) - {directory / "end.json", directory / "run.json"}:
        moved_path = path.rename(directory / "moved")
        assert_refused(path)
        moved_path.rename(path)


def test_stream_truncated_between_batches_exits_2(directory):
    truncate_after_schema(directory / "beats.arrows")
    assert "beats.arrows" in run_cli("summary", directory, status=2).stderr


@pytest.mark.parametrize("name", ["ticks.arrows", "cells.arrows"])
def test_version_1_stream_truncated_between_batches_is_refused(tmp_path, name):
    path = shutil.copytree(STORED / "v1" / "sheet", tmp_path / "run") / name
    truncate_after_schema(path)
    assert_refused(path)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # a flipped float may overflow
@pytest.mark.parametrize("name", ["v1/sheet", "v1/chambers", "v2/sheet"])
def test_flipped_bit_without_checksums_never_crashes(tmp_path, name):
    directory = shutil.copytree(STORED / name, tmp_path / "run")
    if name.startswith("v2"):
        (directory / "end.json").unlink()  # as after a kill
    for path, bit_index in sample_bits(directory, 3):
        with flip_bit(path, bit_index), suppress(InputError):
            summary = summarise_run(log := RunLog(directory))
            assert not (name.startswith("v2") and summary["completed"])
            if path.stem in STREAMS:
                list(log.iter_rows(path.stem))


def test_files_are_synced_before_end_json_exists(tmp_path, monkeypatch):
    synced_inodes = set()

    def record_sync(file):
        assert not (tmp_path / "end.json").exists()
        synced_inodes.add(os.fstat(file.fileno()).st_ino)

    monkeypatch.setattr(os, "fsync", record_sync)
    run_lockstep(tmp_path, "reentry", "none", 0.1)
    assert synced_inodes >= {path.stat().st_ino for path in tmp_path.glob("[a-z]*")}
