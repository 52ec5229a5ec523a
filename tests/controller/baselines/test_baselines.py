import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paceloop_controller.baselines.open_loop import TUNED_PATTERN_DIRECTORY
from paceloop_controller.baselines.pulse_train import LEAD_TICKS, PulseTrain
from paceloop_controller.network.output_decoders import PulseDecoder
from paceloop_controller.registry import load_controller
from paceloop_plant.rig import Rig
from paceloop_plant.scenario.loader import list_builtin_scenarios, load_scenario
from paceloop_protocol.errors import InputError
from paceloop_protocol.leads import LeadGroup, Leads
from paceloop_protocol.messages import Currents, Pulse, Reading
from paceloop_tools.analysis.metrics.summary import summarise_run

from support.cli import run_lockstep

LEAD = LeadGroup("uA/cm2", (0.0,), (60.0,), ((0, 0),))


@given(st.floats(20, 100), st.floats(7, 300), st.floats(0, 0.99))
def test_pulse_train_period_is_independent_of_tick_rate(rate_hz, period_ms, phase):
    leads = Leads(LEAD, LEAD, rate_hz, 5.0)
    train, starts_ms = PulseTrain(leads, period_ms, [Pulse(0, 60, 1, phase * period_ms)]), []
    for tick in range(100):
        now_ms = tick * leads.tick_ms
        pulses = train.step(Reading(tick, now_ms, np.zeros(1))).pulses
        starts_ms += [now_ms + pulse.offset_ms for pulse in pulses]
        assert all(0 <= pulse.offset_ms < 2 * leads.tick_ms for pulse in pulses)
    assert len(starts_ms) >= 3
    assert starts_ms == pytest.approx((phase + np.arange(len(starts_ms))) * period_ms)


def test_pulse_offset_interpolates_zero_crossing():
    decoder = PulseDecoder(Leads(LEAD, LEAD, 100.0, 5.0), [8.0])
    outputs = [(-1, 1), (3, 0.5), (4, 1), (-1, 1), (1, -1)]
    pulses = [decoder.decode(np.array(pair, float)).pulses for pair in outputs]
    assert pulses == [(), (Pulse(0, 60.0, 4.0, (LEAD_TICKS + 0.25) * 10),), (), (), ()]


# No pattern has been tuned for spiral-breakup.
@pytest.mark.parametrize("name", sorted(list_builtin_scenarios().keys() - {"spiral-breakup"}))
def test_blind_paces_every_built_in_scenario(name):
    leads = Rig(load_scenario(name), free_run=False).leads
    train = load_controller("blind", {"scenario": name})(leads)
    readings = [Reading(tick, tick * leads.tick_ms, np.zeros(0)) for tick in range(150)]
    assert any(train.step(reading).pulses for reading in readings)


def test_blind_pacing_restores_unseen_reentry(tmp_path):
    summary = summarise_run(run_lockstep(tmp_path / "run", "reentry", "blind", seconds=4, seed=101))
    assert summary["restored"]
    assert summary["nrmse"] < 0.6


def test_threshold_paces_at_fixed_delay_after_each_beat(tmp_path):
    log = run_lockstep(
        tmp_path / "run", "healthy", "threshold", params={"delay_ms": 30, "width_ms": 0.1}
    )
    beats, pulses = log.read_columns("beats"), log.read_columns("pulses")
    starts_ms = pulses["time_ms"][pulses["injector"] == 0]
    assert len(starts_ms) >= 8
    assert starts_ms == pytest.approx(
        beats["time_ms"][beats["sensor"] == 0][: len(starts_ms)] + 30, abs=0.05
    )


def test_model_for_other_leads_is_refused_before_tick_0(tmp_path):
    with pytest.raises(InputError, match=r"sheet is \(40, 12\) against \(40, 8\)"):
        run_lockstep(tmp_path / "run", "healthy", str(TUNED_PATTERN_DIRECTORY / "reentry.npz"))
    assert not (tmp_path / "run").exists()


def write_corrupt_model(path, **changes):
    with np.load(TUNED_PATTERN_DIRECTORY / "reentry.npz") as entries:
        np.savez(path, **dict(entries) | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pulses": np.array([print], object)}, "pickle"),
        ({"pulses": np.full((1, 4), np.nan)}, "pulses holds NaN"),
        ({"header": json.dumps({"format": "paceloop-model", "version": 99})}, "newer paceloop"),
        ({"header": "[1"}, "not a usable model file"),
    ],
)
def test_corrupt_model_file_is_refused(changes, message, tmp_path):
    write_corrupt_model(tmp_path / "bad.npz", **changes)
    with pytest.raises(InputError, match=rf"bad\.npz.*{message}"):
        load_controller(str(tmp_path / "bad.npz"))


def test_between_ticks_is_called_after_each_step(tmp_path):
    calls = []

    class CallRecorder:
        def __init__(self, leads):
            self.off = Currents.off(leads.injectors)

        def step(self, reading):
            calls.append("step")
            return self.off

        def between_ticks(self):
            calls.append("between")

    run_lockstep(tmp_path / "run", "vdp", CallRecorder, seconds=0.05)
    assert calls == ["step", "between"] * 5
