"""`export --to c`, and the C example running what it writes."""

import re
import subprocess
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from paceloop_controller.baselines.open_loop import OpenLoopModel
from paceloop_controller.network.input_encoder import InputEncoder
from paceloop_controller.network.network import Block
from paceloop_controller.network.reservoir import Reservoir
from paceloop_controller.registry import parse_controller
from paceloop_plant.rig import Rig
from paceloop_plant.scenario.loader import load_scenario
from paceloop_protocol.errors import InputError
from paceloop_tools.devices.c_export import header as c_header
from paceloop_tools.devices.c_export.c_source import format_c_number, format_c_string
from paceloop_tools.devices.c_export.header import export_c
from paceloop_tools.devices.c_export.model_kinds import quantize_model
from paceloop_tools.infrastructure.packed_weights import pack_matrix, quantize_reservoir
from paceloop_tools.verification.conformance.checker import check_controller, iter_candidate_leads
from paceloop_tools.verification.conformance.mock_plant import (
    LeadsRefusedError,
    MockPlantSession,
)
from paceloop_tools.verification.replay.controller import replay_controller

from support.c_build import LEADS, build_c_example
from support.cli import TIMEOUT_S, run_cli, run_cli_json, run_lockstep
from support.models import (
    UNITS,
    create_array_model,
    create_countdown_model,
    create_pulse_model,
    create_tracking_model,
    save_model,
)

FULL_SCALE_TOLERANCE = 1e-4


def compile_model(model, directory, *arguments):
    export_c(save_model(model, directory), directory / "model.h")
    return build_c_example(directory, f"MODEL={directory / 'model.h'}", *arguments)


def get_program_spec(directory):
    return parse_controller(f"exec:{directory}/controller-zmq")


@pytest.fixture(scope="module")
def c_pacer(tmp_path_factory):
    return compile_model(create_pulse_model(LEADS), tmp_path_factory.mktemp("pacer"), "zmq")


@pytest.mark.parametrize(
    ("create_model", "flags"),
    [
        (create_pulse_model, ""),
        (create_tracking_model, ""),
        (partial(create_tracking_model, difference=False), "-DDOUBLE_PRECISION"),
        (create_countdown_model, ""),
        (create_array_model, ""),
    ],
    ids=["pulses", "held", "held-in-doubles", "countdown", "array"],
)
@pytest.mark.slow
def test_c_currents_match_python_in_replay(create_model, flags, tmp_path):
    model = create_model(Rig(load_scenario("reentry"), free_run=False).leads)
    directory = compile_model(model, tmp_path, "zmq", f"CPPFLAGS={flags}")
    log = run_lockstep(tmp_path / "run", "reentry", model.create_controller, seconds=1.5)
    result = replay_controller(log, get_program_spec(directory), FULL_SCALE_TOLERANCE)
    assert (result["ticks"], result["first_difference"]) == (150, None)
    # Agreement means little if the currents are all off, or all at their limits.
    rows = list(log.iter_rows("ticks"))
    widths_ms = {pulse["width_ms"] for row in rows for pulse in row["pulses"]}
    assert len(widths_ms | {value for row in rows for value in row["amplitudes"]}) > 20
    assert list(log.iter_rows("beats"))


@pytest.mark.slow
def test_network_passes_check_on_its_own_leads(c_pacer):
    candidates = iter_candidate_leads(parse_controller(c_pacer / "model.npz"), None)
    report = check_controller(get_program_spec(c_pacer), candidates, TIMEOUT_S)
    assert report["passed"], report


def get_refusal(directory, leads):
    with MockPlantSession(get_program_spec(directory), leads, TIMEOUT_S) as session:
        session.expect_hello()
        with pytest.raises(LeadsRefusedError) as error:
            session.run_handshake()
        assert session.wait_for_exit("its refusal") == 1
    return str(error.value)


@pytest.mark.slow
def test_other_leads_are_refused(c_pacer):
    moved = replace(LEADS.sensors, positions=((0, 0), (4, 2), (9, 3)))
    stronger = replace(LEADS.injectors, high=(40.0, 80.0))
    assert "another rate" in get_refusal(c_pacer, replace(LEADS, rate_hz=50.0))
    assert "other sensors" in get_refusal(c_pacer, replace(LEADS, sensors=moved))
    assert "other injectors" in get_refusal(c_pacer, replace(LEADS, injectors=stronger))
    assert "more leads" in get_refusal(c_pacer, replace(LEADS, injectors=LEADS.sensors))


@pytest.mark.slow
def test_wrong_weight_fails_test_vectors(c_pacer, tmp_path):
    header = (c_pacer / "model.h").read_text()
    corrupt, count = re.subn(r"(model_block0_bias\[\d+\] = \{\s+)", r"\g<1>1 + ", header)
    assert count == 1
    (tmp_path / "model.h").write_text(corrupt)
    build_c_example(tmp_path, f"MODEL={tmp_path / 'model.h'}", "zmq")
    assert "test vectors" in get_refusal(tmp_path, LEADS)


@pytest.mark.slow
def test_reported_sizes_match_symbol_table(c_pacer, tmp_path):
    sizes = run_cli_json("export", c_pacer / "model.npz", "--to", "c", "--out", tmp_path / "m.h")
    build_c_example(tmp_path, f"MODEL={tmp_path / 'm.h'}", "serial", "CFLAGS=-O0")
    table = subprocess.check_output(["nm", "-S", tmp_path / "controller-serial"], text=True)
    symbols = {name: int(size, 16) for size, name in re.findall(r"\w+ (\w+) \w (\w+)\n", table)}
    arrays = re.findall(r"const \w+ (\w+)\[\d+\]", (tmp_path / "m.h").read_text())
    vectors = [name for name in arrays if name.startswith("model_test_")]
    ram = ("inputs", "states", "features", "outputs", "triggers", "beat_ages_ms", "beat_phases")
    assert sizes["test_vector_bytes"] == sum(symbols[name] for name in vectors)
    assert sizes["flash_bytes"] == sum(symbols[name] for name in arrays if name not in vectors)
    assert sizes["ram_bytes"] == sum(symbols[name] for name in ram)
    assert sizes["units"] == UNITS


@pytest.mark.slow
def test_small_form_runs_the_quantized_model(tmp_path):
    model = create_array_model(Rig(load_scenario("reentry"), free_run=False).leads)
    path = save_model(model, tmp_path)
    run_cli("export", path, "--to", "c", "--small", "--out", tmp_path / "model.h")
    build_c_example(tmp_path, f"MODEL={tmp_path / 'model.h'}", "zmq")
    for name, expected in ("small", quantize_model(model)), ("full", model):
        log = run_lockstep(tmp_path / name, "reentry", expected.create_controller, seconds=0.5)
        result = replay_controller(log, get_program_spec(tmp_path), FULL_SCALE_TOLERANCE)
        assert (result["first_difference"] is None) == (name == "small")


def test_small_form_is_smaller_and_reports_its_error(tmp_path):
    path = save_model(create_pulse_model(LEADS, units=100), tmp_path)
    full, small = (export_c(path, tmp_path / f"{flag}.h", small=flag) for flag in (False, True))
    assert small["flash_bytes"] < 0.6 * full["flash_bytes"]
    assert 0 < small["quantization_error"] < 0.05
    assert "quantization_error" not in full


@given(st.integers(0, 1000), st.sampled_from([0.05, 0.5, 1.0]), st.booleans())
def test_packed_matrix_is_exact(seed, density, is_quantized):
    rng = np.random.default_rng(seed)
    weights = (rng.normal(size=(20, 30)) * (rng.random((20, 30)) < density)).astype(np.float32)
    if is_quantized:
        weights = quantize_reservoir(Block(Reservoir(weights))).reservoir.input_weights
    packed = pack_matrix(weights)
    rows = packed["levels"] if "levels" in packed else packed["values"]
    if "starts" in packed:
        rows = csr_array((rows, packed["columns"], packed["starts"]), (30, 20)).toarray()
    np.testing.assert_allclose(rows.T * packed.get("steps", 1), weights, rtol=1e-6)
    assert density < 1 or ("levels" in packed) == is_quantized


def test_unsupported_model_is_refused_without_output(tmp_path, monkeypatch):
    def assert_refused(source, reason):
        with pytest.raises(InputError, match=reason):
            export_c(source, tmp_path / "model.h")
        assert not (tmp_path / "model.h").exists()

    model = create_pulse_model(LEADS)
    assert_refused(tmp_path, "is a directory")
    assert_refused(Path(__file__), "not a usable model file")
    assert_refused(save_model(OpenLoopModel(LEADS, 200.0, ()), tmp_path), "takes only a network")
    assert_refused(
        save_model(replace(model, widths_ms=(1.0, 1e39)), tmp_path), "does not fit a C float"
    )
    monkeypatch.setattr(c_header, "MAX_WEIGHTS", 100)
    assert_refused(save_model(model, tmp_path), "at most 100")


def test_unsupported_input_field_is_refused(tmp_path, monkeypatch):
    @dataclass(frozen=True)
    class NewerInputs(InputEncoder):
        slopes: bool = False

    monkeypatch.setattr("paceloop_controller.network.model.InputEncoder", NewerInputs)
    model = create_pulse_model(LEADS)
    newer = replace(model, inputs=NewerInputs(**vars(model.inputs), slopes=True))
    with pytest.raises(InputError, match="a model with slopes cannot be written as C"):
        export_c(save_model(newer, tmp_path), tmp_path / "model.h")


def test_existing_header_is_replaced_only_with_force(tmp_path):
    (out := tmp_path / "model.h").write_text("mine")
    model = save_model(create_pulse_model(LEADS), tmp_path)
    assert "--force" in run_cli("export", model, "--to", "c", "--out", out, status=2).stderr
    assert out.read_text() == "mine"
    export_c(model, out, force=True)
    assert "MODEL_UNITS" in out.read_text()


@given(st.floats(width=32, allow_nan=False, allow_infinity=False))
def test_float_literal_round_trips(value):
    literal = format_c_number(value, "float")
    assert re.fullmatch(r"-?\d+(\.\d+|(\.\d+)?e[-+]\d+)f", literal)
    assert np.float32(literal[:-1]).tobytes() == np.float32(value).tobytes()


@given(st.lists(st.sampled_from('"\\?*/\n$057mVµ²\0')).map("".join))
def test_unit_string_is_escaped(unit):
    literal = format_c_string(unit)
    assert re.fullmatch(r'"([A-Za-z0-9/]|\\[0-7]{3})*"', literal)
    assert literal[1:-1].encode().decode("unicode_escape").encode("latin-1") == unit.encode()
