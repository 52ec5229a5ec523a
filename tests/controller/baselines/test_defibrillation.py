"""The defibrillation protocols, on synthetic readings."""

import numpy as np
import pytest

from paceloop_controller.registry import load_controller
from paceloop_protocol.errors import InputError
from paceloop_protocol.leads import LeadGroup, Leads
from paceloop_protocol.messages import Beat, Reading

NAMES = ("shock", "periodic", "decelerating", "minima")
SENSOR_COUNT = 16
POSITIONS = tuple((0, col) for col in range(SENSOR_COUNT))
LEADS = Leads(
    LeadGroup("mV", (-90.0,) * SENSOR_COUNT, (50.0,) * SENSOR_COUNT, POSITIONS),
    LeadGroup("uA/cm2", (0.0,), (40.0,), POSITIONS[:1]),
    100,
    5,
    (1, SENSOR_COUNT),
)


def list_pulse_times_ms(name, cycle_ms=200, last_beat_ms=np.inf, **params):
    """Run 4 s of a wave that passes the sensors once a cycle, until `last_beat_ms`."""
    controller, times_ms = load_controller(name, params)(LEADS), []
    delays_ms = np.linspace(0, 0.8 * cycle_ms, SENSOR_COUNT)
    for tick in range(400):
        ages_ms = (10 * tick - delays_ms) % cycle_ms
        beats_ms = 10 * tick - ages_ms
        is_active = (beats_ms <= last_beat_ms) & (ages_ms < 0.6 * cycle_ms)
        sensors = np.where(is_active, 20 - 100 * ages_ms / cycle_ms, -84).astype(np.float32)
        beats = [Beat(int(s), beats_ms[s]) for s in np.flatnonzero(is_active & (ages_ms < 10))]
        currents = controller.step(Reading(tick, 10.0 * tick, sensors, tuple(beats)))
        times_ms += [10 * tick + pulse.offset_ms for pulse in currents.pulses]
    return np.array(times_ms)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("last_beat_ms", [-1000, 170], ids=["at_rest", "single_wave"])
def test_heart_without_reentry_gets_no_pulse(name, last_beat_ms):
    assert not len(list_pulse_times_ms(name, last_beat_ms=last_beat_ms))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("last_beat_ms", [1500, 1570, 1640])
def test_pacing_stops_when_the_beats_do(name, last_beat_ms):
    times_ms = list_pulse_times_ms(name, last_beat_ms=last_beat_ms)
    assert 590 <= times_ms[0] <= times_ms[-1] < last_beat_ms + 100


@pytest.mark.parametrize("cycle_ms", [150, 230])
def test_periodic_train_follows_the_measured_cycle(cycle_ms):
    times_ms = list_pulse_times_ms("periodic", cycle_ms, interval_cycles=1.1, pulses=5)
    assert np.diff(times_ms)[:4] == pytest.approx(1.1 * cycle_ms)
    assert times_ms[5] - times_ms[4] > 600  # it observes between trains


def test_decelerating_intervals_grow_within_the_band():
    params = {"shortest_cycles": 0.9, "longest_cycles": 1.5, "pulses": 8}
    intervals_ms = np.diff(list_pulse_times_ms("decelerating", **params))[:7]
    assert (np.diff([180, *intervals_ms, 300]) > 0).all()


def test_minima_pulses_keep_one_phase_of_the_mean_signal():
    times_ms = list_pulse_times_ms("minima", blanking_cycles=0.9, delay_cycles=0, pulses=8)
    assert np.diff(times_ms)[2:7] == pytest.approx(200)


@pytest.mark.parametrize(
    ("name", "params", "expected"),
    [
        ("shock", {"amplitude_share": 2}, "amplitude_share = 2 should be from 0.01 to 1"),
        ("periodic", {"pulses": 2.5}, "pulses = 2.5 should be a whole number"),
        ("decelerating", {"shortest_cycles": 5}, "shortest_cycles = 5 should be from"),
    ],
)
def test_invalid_parameter_is_refused(name, params, expected):
    with pytest.raises(InputError, match=expected):
        load_controller(name, params)(LEADS)
