import numpy as np
import pytest

from paceloop_controller import Reading
from paceloop_controller.registry import load_controller
from paceloop_plant.scenario.loader import load_scenario
from paceloop_protocol.leads import LeadGroup, Leads

from support.cli import ROOT


@pytest.mark.slow
def test_pacer_overdrives_nearest_electrode_while_tip_exists(learned, pair):
    frame = pair.frames[0][:, : int(pair.labels[0].positions[:, 1].mean())]  # the left spiral
    sites = ((0, 0), (0, 1), (64, 36), (64, 37), (127, 0))
    sensors = LeadGroup("mV", (-2.0,) * frame.size, (2.0,) * frame.size)
    leads = Leads(sensors, LeadGroup("uA/cm2", (0.0,) * 5, (60.0,) * 5, sites), 100, 5, frame.shape)
    name = f"{ROOT}/examples/tip_pacer.py:TipPacer"
    pacer, fired = load_controller(name, {"model": learned["model"]})(leads), []
    for tick in range(40):
        values = (frame if tick < 20 else np.zeros_like(frame)).ravel()
        reading = Reading(tick, 10.0 * tick, values)
        fired += [(p.injector, 10 * tick + p.offset_ms) for p in pacer.step(reading).pulses]
    assert fired == [(injector, time_ms) for time_ms in (5, 87, 169) for injector in (2, 3)]


def test_example_scenario_senses_every_cell():
    scenario = load_scenario(str(ROOT / "examples/tip_pacing.toml"))
    assert scenario.leads.sensors is None
    assert scenario.leads.injectors == load_scenario("spiral").leads.injectors
