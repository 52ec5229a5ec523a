"""Parameters reach a controller unchanged."""

import math
import pickle
import sys
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paceloop_controller.registry import load_controller, parse_controller
from paceloop_protocol.errors import InputError
from paceloop_protocol.runtime.parameters import (
    deserialize_params,
    format_assignments,
    parse_assignments,
    serialize_params,
)
from paceloop_tools import api
from paceloop_tools.execution.job import RunJob, run_job
from paceloop_tools.execution.request import RunRequest

RECORDER = """
import pathlib, pickle
from paceloop_controller import Currents

class Recorder:
    def __init__(self, leads, path, limit=1.0, gain=1.0, **others):
        pathlib.Path(path).write_bytes(pickle.dumps({"limit": limit, "gain": gain} | others))

    def step(self, reading):
        return Currents.held([0.0])
"""
STRINGS = st.text("1e.a =#\"'\\\n\x00\x7fµ😀", max_size=4)
TOML_VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | STRINGS | st.dates(),
    lambda values: st.lists(values) | st.dictionaries(STRINGS, values),
    max_leaves=6,
)


@given(TOML_VALUES)
def test_serialized_params_round_trip(value):
    assert repr(deserialize_params(serialize_params({"key": value}))) == repr({"key": value})


@pytest.mark.parametrize("value", [True, 3, 0.5, math.inf, "1.10", 'µ"', [1, "a"]])
def test_label_parses_to_the_same_value(value):
    parsed = parse_assignments("params", format_assignments({"key": value}))
    assert repr(parsed) == repr({"key": value})


@pytest.mark.parametrize(
    ("text", "expected"),
    [("007", "007"), ('"1.10"', "1.10"), ("1#2", "1#2"), ("1,5", "1,5"), ("-inf", -math.inf)],
)
def test_typed_value_is_toml_or_the_whole_string(text, expected):
    assert parse_assignments("params", [f"key={text}"]) == {"key": expected}


@pytest.mark.parametrize("is_isolated", [False, True])
def test_values_arrive_with_their_types(tmp_path, monkeypatch, is_isolated):
    module = f"recorder_{is_isolated}"  # found only through this process's sys.path
    (tmp_path / f"{module}.py").write_text(RECORDER)
    monkeypatch.syspath_prepend(tmp_path)
    expected = {"limit": math.inf, "gain": 3, "table": {"a b": [math.nan], 2: (None, 0.5)}}
    expected |= {"serial": "1e3", "file": Path("a"), "day": date(2020, 1, 2)}
    weights = np.arange(100_000, dtype=np.float32).reshape(-1, 2)  # too long for a command line
    params = expected | {"gain": np.int64(3), "weights": weights, "path": tmp_path / "received"}
    request = RunRequest(api.load_scenario("vdp", {"loop.watchdog_s": 120}), 0.05)
    spec = parse_controller(f"{module}:Recorder", params)
    run_job(RunJob(request, spec, isolated=is_isolated))
    received = pickle.loads((tmp_path / "received").read_bytes())
    np.testing.assert_array_equal(received.pop("weights"), weights, strict=True)
    assert repr(received) == repr(expected)
    assert (module in sys.modules) != is_isolated


def test_value_that_cannot_be_copied_is_refused():
    with pytest.raises(InputError, match=r"params\.rule cannot be copied"):
        serialize_params({"rule": lambda: 0})


@pytest.mark.parametrize("value", [math.nan, math.inf, 10**400, "9", True, [1], None])
def test_built_in_controller_needs_a_finite_number(value):
    load_controller("burst", {"width_ms": np.float32(2)})
    with pytest.raises(InputError, match="burst needs a number"):
        load_controller("burst", {"width_ms": value})


def test_program_takes_no_parameters():
    with pytest.raises(InputError, match="settings in its own command"):
        parse_controller("exec:true", {"gain": 1})
