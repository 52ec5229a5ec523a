"""The contract that every plant kind meets. A new kind adds its example to `EXAMPLES`."""

import copy
import subprocess
import sys

import numpy as np
import pytest

from paceloop_plant.rig import Rig
from paceloop_plant.scenario.kinds import PLANT_KINDS
from paceloop_plant.scenario.loader import load_scenario
from paceloop_protocol.leads import CHAMBERS
from paceloop_protocol.messages import Currents
from paceloop_tools.analysis.metrics.summary import summarise_run

from support.cli import ROOT, run_cli, run_lockstep

EXAMPLES = {
    "atrium": "sinus",
    "tissue": "healthy",
    "oscillator": "vdp",
    "recording": None,  # exported by the fixture
    "event_heart": "event-sinus",
    "plant": f"{ROOT}/examples/lorenz.py:Lorenz",
}


@pytest.fixture(scope="module", params=PLANT_KINDS)
def name(request, tmp_path_factory):
    if (name := EXAMPLES[request.param]) is None:
        directory = tmp_path_factory.mktemp("record")
        run_lockstep(directory / "run", "sinus", "none", seconds=2)
        run_cli("export", directory / "run", "--to", "wfdb", "--out", directory / "record")
        name = str(directory / "record.hea")
    assert load_scenario(name).kind.model == PLANT_KINDS[request.param].model
    return name


@pytest.fixture(scope="module")
def initial_rig(name):
    return Rig(load_scenario(name), seed=3)


@pytest.fixture
def rig(initial_rig):
    return copy.deepcopy(initial_rig)


def collect_fields(rig, fraction=0.0, tick_count=10):
    fields = []
    for _ in range(tick_count):
        rig.step(Currents(tuple(fraction * rig.leads.injectors.limit)))
        fields.append(rig.plant.field.copy())
    return np.array(fields)


def test_model_matches_declaration(rig):
    scenario, capabilities, leads = rig.scenario, rig.capabilities, rig.leads
    counts = {"sensors": len(leads.sensors), "injectors": len(leads.injectors)}
    assert scenario.count_leads() == counts
    assert (leads.sheet is not None) == bool(leads.sensors.positions) == capabilities.has_tissue
    assert bool(set(leads.sensors.names) & set(CHAMBERS)) == capabilities.has_chambers
    assert (rig.reference is not None) == (scenario.goal == "rhythm")
    low, high = capabilities.field_range
    assert low < np.median(collect_fields(rig)) < high


def test_arrays_have_declared_shape_and_dtype(rig):
    plant = rig.plant
    assert (plant.field.shape, plant.field.dtype) == ((np.prod(plant.shape),), np.float32)
    values = plant.read_sensors()
    assert (values.shape, values.dtype) == ((len(plant.sensors),), np.float32)
    values[:] = np.nan
    assert np.isfinite(plant.read_sensors()).all()
    if rig.reference:
        assert len(plant.field) % rig.reference.cycle.shape[1] == 0


def test_seed_and_deep_copy_repeat_run(rig):
    expected = collect_fields(copy.deepcopy(rig), 0.5)
    assert np.array_equal(collect_fields(rig, 0.5), expected)
    assert np.array_equal(collect_fields(Rig(rig.scenario, seed=3), 0.5), expected)


def test_currents_affect_only_responsive_plant(rig):
    is_equal = np.array_equal(collect_fields(copy.deepcopy(rig)), collect_fields(rig, 0.5))
    assert is_equal != rig.capabilities.is_responsive


def test_result_is_independent_of_step_partition(rig):
    whole, split = rig.plant, copy.deepcopy(rig.plant)
    currents = np.full((whole.steps_per_tick, len(whole.injectors)), 5, np.float32)
    whole.advance(currents)
    for part in (currents[:1], currents[:0], currents[1:]):
        split.advance(part)
    assert np.array_equal(whole.field, split.field)


def test_log_has_capabilities_and_summary(name, tmp_path):
    log = run_lockstep(tmp_path / "run", name, "none", seconds=1.5)
    capabilities = load_scenario(name).capabilities
    assert log.capabilities == log.scenario.capabilities == capabilities
    has_activations = any(log.iter_rows("activations"))
    assert has_activations == (capabilities.has_chambers and capabilities.is_responsive)
    assert summarise_run(log)["ticks"] == 150


def test_capabilities_do_not_import_numba():
    code = (
        "import sys; from paceloop_plant.scenario.loader import load_scenario;"
        f"[load_scenario(name).capabilities for name in {list(filter(None, EXAMPLES.values()))}];"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
