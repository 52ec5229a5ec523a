import shutil
import tomllib

import pyarrow as pa
import pytest
import tomli_w

from paceloop_plant.log.reader import RunLog
from paceloop_plant.log.schema import EVENT_FIELD_NAMES
from paceloop_plant.scenario.loader import load_scenario
from paceloop_protocol.errors import InputError

from support.cli import ROOT, run_cli, run_cli_json

V1 = ROOT / "tests/compatibility/v1"
EVENTS = [
    ("joined", "a as b as standby", "standby", "a as b", None),
    ("left", "the active controller vvi left", "active", "vvi", None),
    ("left", "the shadow controller my ddd left: a\nb", "shadow", "my ddd", None),
    ("lost", "the active controller vvi disconnected", "active", "vvi", "disconnect"),
    ("lost", "the active controller vvi gave no answer for 10 s", "active", "vvi", "watchdog"),
    ("replaced", "the active controller vvi gave way to ddd", "active", "vvi", None),
    ("promoted", "the successor ddd from tick 12", "successor", "ddd", None),
    ("refused", "vvi as active", None, None, None),
    ("lost", "unknown text", None, None, None),
]


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(V1 / "sheet", tmp_path / "run")


@pytest.mark.parametrize("name", ["sheet", "chambers"])
def test_version_1_capabilities_are_derived(name):
    log = RunLog(V1 / name)
    assert "capabilities" not in log.header
    assert log.capabilities == log.scenario.capabilities


def test_version_1_event_fields_are_parsed_from_detail(directory):
    rows = [{"tick": 0, "kind": kind, "detail": text, "count": 1} for kind, text, *_ in EVENTS]
    table = pa.Table.from_pylist(rows)
    with pa.ipc.new_stream(directory / "events.arrows", table.schema) as writer:
        writer.write_table(table)
    log, names = RunLog(directory), ("kind", "detail", *EVENT_FIELD_NAMES)
    assert [tuple(map(row.get, names)) for row in log.iter_rows("events")] == EVENTS
    assert log.read_columns("events")["role"][0] == "standby"


@pytest.mark.parametrize("key", ["actuator_delay_ms", "inexcitable"])
def test_version_1_log_opens_although_its_scenario_is_now_refused(directory, tmp_path, key):
    path = directory / "scenario.toml"
    tables = tomllib.loads(path.read_text("utf-8"))
    if key == "inexcitable":
        tables["patch"] = [{"cells": tables["leads"]["injectors"][:1], "excitable": 0}]
    else:
        tables["loop"][key] = 20_000
    path.write_text(tomli_w.dumps(tables), "utf-8")
    with pytest.raises(InputError, match=key):
        load_scenario(path)
    assert RunLog(directory).scenario.capabilities.has_tissue
    assert run_cli_json("summary", directory)["ticks"] == 40
    run_cli("report", directory, "--out", tmp_path / "report.html")
    run_cli("export", directory, "--to", "npz", "--out", tmp_path / "run.npz")
