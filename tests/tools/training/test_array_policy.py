"""The networks that end an arrhythmia and then stop, and the controller `esn`."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

import paceloop
from paceloop_controller.model_file import ModelFile
from paceloop_controller.registry import load_controller, load_model
from paceloop_controller.shipped_networks import SHIPPED_MODEL_DIRECTORY
from paceloop_plant.rig import Rig
from paceloop_protocol.errors import InputError
from paceloop_protocol.messages import Beat, Reading
from paceloop_tools.training.sheet_policy.rollouts import iter_closed_loop

SCENARIOS = ("fibrillation-array", "reentry-demand")
SCENARIOS_WITH_GOAL = (*SCENARIOS, "fibrillation", "spiral", "vdp", "healthy", "scarred")
SCENARIOS_WITH_GOAL += ("reentry", "reentry-ectopic", "reentry-placed")


def load_shipped_model(name):
    return load_model(SHIPPED_MODEL_DIRECTORY / f"{name}.npz")


@pytest.mark.parametrize("name", SCENARIOS_WITH_GOAL)
def test_esn_fits_each_scenario_with_a_goal(name):
    scenario = paceloop.load_scenario(name)
    scenario = scenario.model_copy(update={"score": type(scenario.score)(goal="none")})
    rig = Rig(scenario, free_run=False)
    currents = load_controller("esn", {"scenario": name})(rig.leads).step(rig.reading)
    assert len(currents.amplitudes) == len(rig.leads.injectors)


def test_esn_names_the_mismatch():
    leads = replace(load_shipped_model("reentry-demand").leads, rate_hz=50)
    with pytest.raises(InputError, match=r"rate_hz is 100 against 50.*learn"):
        load_controller("esn", {"scenario": "reentry-demand"})(leads)


@pytest.mark.parametrize("name", SCENARIOS)
def test_resting_heart_gets_no_pulse(name):
    model, rng = load_shipped_model(name), np.random.default_rng(0)
    controller = model.create_controller(model.leads)
    for tick, sensors in enumerate(rng.normal(-81, 1, (1000, len(model.leads.sensors)))):
        assert not controller.step(Reading(tick, 10.0 * tick, sensors.astype(np.float32))).pulses


def test_pulses_do_not_depend_on_the_clock():
    rig, model = (
        Rig(paceloop.load_scenario("reentry-demand"), 101),
        load_shipped_model(SCENARIOS[1]),
    )
    controller, shifted = (model.create_controller(rig.leads) for _ in range(2))
    pulse_count = 0
    for _ in range(150):
        currents, reading = controller.step(rig.reading), rig.reading
        beats = tuple(Beat(sensor, time_ms + 4321) for sensor, time_ms in reading.beats)
        other = shifted.step(reading._replace(time_ms=reading.time_ms + 4321, beats=beats))
        np.testing.assert_allclose(*([p.width_ms for p in c.pulses] for c in (currents, other)))
        pulse_count += len(currents.pulses)
        rig.step(currents)
    assert pulse_count


def test_healthy_ring_gets_no_pulse():
    scenario = paceloop.change_scenario(paceloop.load_scenario("reentry-demand"), {"reset": []})
    rig = Rig(scenario, 102)
    controller = load_shipped_model("reentry-demand").create_controller(rig.leads)
    assert not any(step.magnitude for step in islice(iter_closed_loop(rig, controller), 300))


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"groups": [[0, 64]]}, "disjoint"), ({"groups": [[0], [1]]}, "not a usable model")],
)
def test_inconsistent_model_is_refused(changes, message, tmp_path):
    file = ModelFile.load(SHIPPED_MODEL_DIRECTORY / "fibrillation-array.npz")
    replace(file, settings={**file.settings, **changes}).save(tmp_path / "model.npz")
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / "model.npz")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "key"), list(zip(SCENARIOS, ("terminated", "restored"), strict=True))
)
def test_shipped_network_ends_the_arrhythmia(name, key, tmp_path):
    for controller, expected in {"esn": True, "none": False}.items():
        run = paceloop.run(name, controller, 5, seed=101, out=tmp_path / controller)
        assert run.summary[key] is expected


@pytest.mark.slow
def test_learn_restores_a_ring(tmp_path):
    paceloop.learn("reentry-demand", out=tmp_path / "model.npz", quick=True)
    run = paceloop.run("reentry-demand", tmp_path / "model.npz", 6, seed=101, out=tmp_path / "run")
    assert run.summary["restored"]
    assert run.summary["mean_current"] < 3
