"""Model files: conversion, refusals, the cache, and run logs that hold them."""

import subprocess
import sys

import myokit
import numpy as np
import pytest
from myokit.formats import exporter

import paceloop
from paceloop_plant.cells import cache
from paceloop_plant.cells.expression import Source, create_input, evaluate
from paceloop_plant.cells.importer import parse_model
from paceloop_plant.cells.registry import load_builtin_model
from paceloop_plant.log.reader import RunLog
from paceloop_plant.models.sheet.tissue_builder import build_tissue
from paceloop_plant.scenario.loader import load_scenario
from paceloop_protocol.errors import InputError

from support.cli import run_cli

# Mitchell-Schaeffer in volts and seconds, with a stimulus of its own.
MODEL = """[[model]]
cell.h = 1
cell.V = -0.08

[cell]
time = 0 bind time
    in [s]
i_stim = if(time < 0.002, 50, 0)
tau_in = 3e-4
tau_close = 0.15
u = (V + 0.08) / 0.1
dot(V) = 0.1 * (h * u^2 * (1 - u) / tau_in - u / 0.006) + i_stim
    in [V]
dot(h) = if(u < 0.13, (1 - h) / 0.12, -h / tau_close)
"""
SCENARIO = """
[tissue]
cell = "Models/Cell.mmt"
rows = 2
cols = 3
dx_cm = 0.02
diffusivity_cm2_per_ms = 0.001
log_states = ["h"]
params.cell.tau_close = "tau.csv"
[[stimulus]]
rows = [0, 1]
duration_ms = 2
amplitude = 30
"""


def compute_derivatives(model):
    samples = [np.linspace(-80, 20, 7), np.linspace(1, 0.1, 7)]
    inputs = {create_input(Source.STATE, index): x for index, x in enumerate(samples)}
    return np.array(evaluate(model.bind_parameters(model.parameters), inputs))


def load_with_cell(path, content, **settings):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_scenario("healthy", {"tissue.cell": str(path), **settings})


@pytest.mark.parametrize("file_format", ["mmt", "cellml1", "cellml2"])
def test_units_are_converted_and_stimulus_is_removed(file_format, tmp_path):
    text = MODEL
    if file_format != "mmt":
        exporter(file_format).model(tmp_path / "cell.cellml", myokit.parse_model(MODEL))
        text = (tmp_path / "cell.cellml").read_text()
    model = parse_model(text)
    assert model.states == {"cell.V": pytest.approx(-80), "cell.h": 1}
    expected = compute_derivatives(load_builtin_model("mitchell-schaeffer"))
    assert compute_derivatives(model) == pytest.approx(expected)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encoding_and_line_ends_do_not_matter(encoding, tmp_path):
    content = f"{MODEL}# 1 µF\n".replace("\n", "\r\n").encode(encoding)
    tissue = build_tissue(load_with_cell(tmp_path / "CELL.MMT", content))
    assert tissue.model.digest == parse_model(MODEL).digest


def test_script_does_not_run(tmp_path):
    script = f"[[script]]\nopen({str(tmp_path / 'ran')!r}, 'w')\n"
    assert build_tissue(load_with_cell(tmp_path / "cell.mmt", MODEL + script)).model.states
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (MODEL.replace("[V]", "[mol]").replace("V", "y"), "no membrane voltage"),
        (MODEL.replace("    in [V]\n", ""), "cell.V no unit"),
        (MODEL.replace("[s]", "[m]"), r"cell.time the unit \[m\]"),
        (MODEL.replace("[s]", "[fortnight]"), "fortnight"),
        (MODEL.replace("= 0.15", "= 0.15 + time"), "cell.tau_close a function of time"),
        (MODEL.replace("3e-4", "erf(1)"), "erf"),
        (MODEL.replace("3e-4", "(" * 5000 + "1" + ")" * 5000), "nest too deeply"),
        ('<!DOCTYPE m [<!ENTITY e "x">]><model/>', "XML entity"),
        ("<model><component>", "not a valid model"),
        ("", "neither CellML nor"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_model_is_refused_with_its_cause(content, expected, tmp_path):
    with pytest.raises(InputError, match=f"tissue.cell = cell.mmt .*{expected}"):
        load_with_cell(tmp_path / "cell.mmt", content)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"tissue.params.tau_ni": 1.0}, "params.tau_ni is not in .* cell.tau_in"),
        ({"tissue.log_states": ["Ca"]}, "log_states.0. = 'Ca' is not in"),
        ({"tissue.g_na": 10.0}, "g_na applies to Luo-Rudy cells"),
        ({"patch": [{"rows": [0, 1], "params": {"x": 1.0}}]}, "patch.0..params.x is not in"),
        ({"tissue.fibre_angle_deg": 30}, "needs tissue.diffusivity_cm2_per_ms"),
    ],
)
def test_key_without_effect_is_refused(settings, expected, tmp_path):
    with pytest.raises(InputError, match=expected):
        load_with_cell(tmp_path / "cell.mmt", MODEL, **settings)


def test_corrupt_cache_entry_is_recomputed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.load_or_compute("key", lambda: b"first") == b"first"
    assert cache.load_or_compute("key", lambda: b"second") == b"first"
    (entry,) = (tmp_path / "paceloop").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert cache.load_or_compute("key", lambda: b"third") == b"third"


@pytest.mark.slow
def test_log_holds_model_and_states_and_later_start_compiles_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "Models").mkdir()
    (tmp_path / "Models/Cell.mmt").write_text(MODEL)
    (tmp_path / "tau.csv").write_text("0.15,0.15,0.15\n0.05,0.05,0.05\n")
    (tmp_path / "s.toml").write_text(SCENARIO)
    run = paceloop.simulate(tmp_path / "s.toml", 0.1, out=tmp_path / "run")
    assert -0.05 < run.summary["lattice_velocity_error"] < 0
    times_ms, gates = RunLog(tmp_path / "run").read_state("h")
    assert gates[5, :, 0] == pytest.approx(np.exp(-times_ms[5] / np.array([150, 50])), rel=0.02)

    (tmp_path / "Models/Cell.mmt").unlink()
    run_cli("replay", tmp_path / "run")
    for start in range(2):  # this process may have held the parsed model already
        entries = set((tmp_path / "paceloop").iterdir())
        code = (
            "import sys, paceloop; paceloop.simulate(sys.argv[1], 0.1, out=sys.argv[2]);"
            "print({'myokit', 'scipy.integrate'} & set(sys.modules))"
        )
        arguments = [tmp_path / "run/scenario.toml", tmp_path / f"again{start}"]
        output = subprocess.check_output([sys.executable, "-c", code, *arguments], text=True)
    assert output == "set()\n"
    assert set((tmp_path / "paceloop").iterdir()) == entries
