"""The event-level heart, and what it shares with the tissue heart: scripts, noise and the clock."""

import re
import subprocess
import sys

import numpy as np
import pytest

from paceloop_controller.registry import parse_controller
from paceloop_plant.rig import Rig
from paceloop_plant.scenario.chamber_schema import ScriptEvent
from paceloop_plant.scenario.loader import load_scenario
from paceloop_protocol.errors import InputError
from paceloop_protocol.messages import Currents, Pulse
from paceloop_tools.verification.replay.plant import replay_plant

from support.cli import ROOT

SILENT = {"event_heart": {}}
SILENT_TISSUE = {
    "extends": "av-block",
    "sinus": {"rate_bpm": 0},
    "escape": {"rate_bpm": 0},
    "start": {"free_run_ms": [0, 0]},
}
both_hearts = pytest.mark.parametrize("heart", [SILENT, SILENT_TISSUE], ids=["event", "tissue"])


def create_rig(heart, **settings):
    return Rig(load_scenario(heart, settings))


def collect_readings(rig, seconds, pulse=None):
    """Return the readings, with `pulse` as the answer to the first."""
    readings = []
    for tick in range(round(seconds * rig.leads.rate_hz)):
        rig.step(Currents((0.0, 0.0), (pulse,) if pulse and not tick else ()))
        readings.append(rig.reading)
    return readings


def list_senses_ms(readings, sensor=1):
    return [b.time_ms for reading in readings for b in reading.beats if b.sensor == sensor]


def list_beats_ms(rig):
    return [row.time_ms for row in rig.plant.activations if row[:2] == ("ventricle", "beat")]


def create_event(time_ms, **keys):
    return {"chamber": "ventricle", "time_ms": time_ms} | keys


def test_refractory_period_filters_beats_but_not_raw_senses():
    script = [create_event(t) for t in (100.123, 349, 351)] + [create_event(101, kind="sense")]
    rig = create_rig(SILENT, script=script)
    assert list_senses_ms(collect_readings(rig, 1)) == [100.123, 101, 351]
    assert list_beats_ms(rig) == [100.123, 351]


def test_av_node_conducts_in_both_directions():
    node = {"retrograde": True, "decrement_ms": 0}
    script = [create_event(100, chamber="atrium"), create_event(1000)]
    readings = collect_readings(create_rig(SILENT, av_node=node, script=script), 2)
    assert list_senses_ms(readings, 0) == [100, 1230]
    assert list_senses_ms(readings, 1) == [200, 1000]


@both_hearts
def test_script_counts_from_paces_and_beats(heart):
    script = [
        create_event(5.5, kind="sense", chamber="atrium", after="ventricular_pace"),
        create_event(500, after="ventricular_beat"),
        create_event(1, kind="sense", chamber="atrium", after="ventricular_beat", number=3),
    ]
    rig = create_rig(heart, script=script)
    assert list_senses_ms(collect_readings(rig, 1.2, Pulse(1, 150, 0.4, 3.35)), 0) == (
        pytest.approx([8.85])
    )
    first_ms, _ = list_beats_ms(rig)
    scripted_ms = [row.time_ms for row in rig.plant.activations if row.kind == "scripted"]
    assert scripted_ms == pytest.approx([first_ms + 500])


def test_added_event_equals_one_in_the_scenario():
    event = create_event(300, kind="sense", after="ventricular_beat", number=2, each=True)
    expected = list_senses_ms(collect_readings(create_rig("event-sinus", script=[event]), 4))
    rig = create_rig("event-sinus")
    readings = collect_readings(rig, 0.5)
    rig.plant.add_script_event(ScriptEvent(**event))
    assert list_senses_ms(readings + collect_readings(rig, 3.5)) == expected
    with pytest.raises(ValueError, match="is due at 10 ms"):
        rig.plant.add_script_event(ScriptEvent(**create_event(10)))


@both_hearts
@pytest.mark.parametrize(
    ("volts", "width_ms", "ohms", "captures"),
    [(1.9, 0.4, 750, True), (1.4, 0.4, 750, False), (1.9, 0.4, 1500, False), (1.0, 2, 750, True)],
)
def test_capture_depends_on_volts_width_and_impedance(heart, volts, width_ms, ohms, captures):
    rig = create_rig(heart, **{"leads.unit": "V", "leads.ventricle.impedance_ohm": ohms})
    collect_readings(rig, 0.1, Pulse(1, volts, width_ms))
    assert len(list_beats_ms(rig)) == captures


@both_hearts
def test_interference_is_sensed_once_per_period(heart):
    fault = {"kind": "interference", "sensors": [1], "start_ms": 50, "duration_ms": 100}
    readings = collect_readings(create_rig(heart, fault=[fault]), 0.3)
    assert list_senses_ms(readings) == [50, 70, 90, 110, 130]
    assert not list_senses_ms(readings, 0)


@both_hearts
def test_electrogram_holds_the_triangle_and_detection_is_off(heart):
    script = [create_event(105, kind="triangle", amplitude_mv=6.5)]
    assert len(list_senses_ms(collect_readings(create_rig(heart, script=script), 0.2))) == 1
    rig = create_rig(heart, script=script, **{"leads.sensing": "controller"})
    readings = collect_readings(rig, 0.2)
    assert not list_senses_ms(readings)
    samples_mv = np.hstack([reading.electrogram for reading in readings])[1]
    expected_mv = np.interp(np.arange(1, 201), [105, 107, 120], [0, 6.5, 0])
    assert samples_mv == pytest.approx(expected_mv, abs=0.05)


@pytest.mark.parametrize(("conducts", "pace_count"), [(True, 0), (False, 4)])
def test_example_finds_its_own_beats(conducts, pace_count):
    rig = create_rig("event-sinus", **{"leads.sensing": "controller", "av_node.forward": conducts})
    factory = parse_controller(f"{ROOT}/examples/beat_detector.py:OwnSensing", {}).load()
    controller = factory(rig.leads)
    for _ in range(450):
        rig.step(controller.step(rig.reading))
    assert len(rig.injectors.finished_pulses) == pytest.approx(pace_count, abs=pace_count / 4)


def test_activity_is_absent_unless_requested():
    assert create_rig(SILENT).reading.activity is None
    rig = create_rig(SILENT, activity=[{"level": 0.7, "start_ms": 20, "duration_ms": 20}])
    assert [reading.activity for reading in collect_readings(rig, 0.05)] == [0, 0.7, 0.7, 0, 0]


def test_episode_starts_and_ends_on_time():
    sinus = {"rate_bpm": 0, "episode": [{"rate_bpm": 120, "start_ms": 1003, "duration_ms": 1200}]}
    senses_ms = list_senses_ms(collect_readings(create_rig(SILENT, sinus=sinus), 4), 0)
    assert senses_ms == pytest.approx([1003, 1503, 2003])


@pytest.mark.parametrize("wrap_ms", [2**16, 2**31 / 1000, 2**32 / 1000, 2**32])
def test_clock_start_shifts_only_the_readings(run, wrap_ms):
    settings = {"av_node.forward": False, "loop.rate_hz": 20}
    expected = run("event-sinus", "ddd", 3, settings=settings)
    actual = run(
        "event-sinus", "ddd", 3, settings=settings | {"loop.clock_start_ms": wrap_ms - 1500}
    )
    assert actual.scores["paces"] >= 3
    assert actual.markers.time_ms == pytest.approx(expected.markers.time_ms, abs=0.011)
    assert replay_plant(actual.log)["matches"]
    assert Rig(actual.log.scenario).reading.time_ms == wrap_ms - 1500


def test_event_heart_does_not_import_numba():
    code = (
        "import sys; from paceloop_plant.scenario.loader import load_scenario;"
        "from paceloop_plant.rig import Rig;"
        "Rig(load_scenario('event-sinus')).step_without_command('idle');"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("heart", "settings", "message"),
    [
        (SILENT, {"sinus": {"rate_bpm": 60, "at": [1, 1]}}, "sinus.at does not apply"),
        (SILENT, {"script": [create_event(1, count=3)]}, "script[0].period_ms is missing"),
        (SILENT, {"script": [create_event(1, number=3)]}, "script[0].after is missing"),
        ("sinus", {"script": [create_event(1, at=[1, 1])]}, "is outside the ventricle"),
        ("sinus", {"premature": [{"probability": 1}]}, "premature[0].at is missing"),
        ("vdp", {"leads.unit": "V"}, "leads.unit needs a heart"),
    ],
)
def test_inconsistent_scenario_is_refused(heart, settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_scenario(heart, settings)
