import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paceloop_controller.registry import load_controller
from paceloop_plant.leads.injectors import Injectors
from paceloop_plant.models.interface import NO_ACTIVITY
from paceloop_plant.rig import Rig
from paceloop_plant.scenario.loader import load_scenario
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.codec import check_currents
from paceloop_protocol.errors import InputError
from paceloop_protocol.leads import LeadGroup
from paceloop_protocol.messages import Beat, Currents, Pulse

STEP_MS = 0.05


def create_injectors(*pulses, held=0.0, delay_ms=0.0):
    injectors = Injectors(LeadGroup("uA/cm2", (0.0,), (60.0,)), STEP_MS)
    injectors.schedule_currents(0, Currents((held,), pulses), delay_ms)
    return injectors


def render_ticks(injectors, ticks=5):
    parts = [injectors.render(injectors.step + 200) for _ in range(ticks)]
    return np.concatenate([np.zeros(200) if part is None else part[:, 0] for part in parts])


@given(st.floats(1, 60), st.floats(0.01, 20), st.floats(0, 19), st.floats(0, 5))
def test_pulse_delivers_its_charge_at_its_time(amplitude, width_ms, offset_ms, delay_ms):
    current = render_ticks(
        create_injectors(Pulse(0, amplitude, width_ms, offset_ms), delay_ms=delay_ms)
    )
    assert current.sum() * STEP_MS == pytest.approx(amplitude * width_ms, rel=1e-3)
    start_ms = np.flatnonzero(current)[0] * STEP_MS
    assert start_ms == pytest.approx(max(offset_ms, delay_ms), abs=STEP_MS)


@given(
    st.floats(-1e3, 1e3), st.lists(st.tuples(st.floats(-1e3, 1e3), st.floats(0, 19)), max_size=4)
)
def test_summed_currents_stay_within_limits(held, pulses):
    asked = [Pulse(0, amplitude, 8.0, offset_ms) for amplitude, offset_ms in pulses]
    current = render_ticks(create_injectors(*asked, held=held))
    assert 0 <= current.min() <= current.max() <= 60


def test_beat_cancels_pending_pulse():
    injectors = create_injectors(
        Pulse(0, 60, 2, 12, cancel_on=(1,)), Pulse(0, 30, 2, 16, cancel_on=(0,))
    )
    injectors.render(200)
    injectors.cancel_inhibited_pulses([Beat(1, 9.0)])
    assert render_ticks(injectors).max() == 30
    assert [record.outcome for record in injectors.finished_pulses] == ["cancelled", "delivered"]


@pytest.mark.parametrize(("beat_ms", "fate"), [(8.9, "delivered"), (9.1, "cancelled")])
def test_beat_before_cancel_from_ms_does_not_cancel(beat_ms, fate):
    injectors = create_injectors(Pulse(0, 60, 2, 12, cancel_on=(0, 1), cancel_from_ms=(0.0, 9.0)))
    injectors.render(200)
    injectors.cancel_inhibited_pulses([Beat(1, beat_ms)])
    render_ticks(injectors)
    assert [record.outcome for record in injectors.finished_pulses] == [fate]


def test_held_current_that_starts_and_ends_within_a_tick_is_clamped():
    injectors = create_injectors(Pulse(0, 60, 1), held=60, delay_ms=12)
    injectors.render(200)
    injectors.schedule_currents(1, Currents((0.0,)), 8)
    assert render_ticks(injectors).max() == 60
    assert injectors.pop_clamp_count() == 1
    assert injectors.pop_clamp_count() == 0


def draw_answer(rng):
    """Amplitudes are often zero or at the limit of 20, where a sum is most likely to escape."""
    held, *amplitudes = rng.choice([0, 0, 20, -20, rng.uniform(-50, 50)], rng.integers(1, 4))
    pulses = [Pulse(0, value, rng.uniform(0.01, 12), rng.uniform(-5, 19)) for value in amplitudes]
    return Currents((held,), tuple(pulses))


@settings(max_examples=15)
@given(
    st.integers(0, 2**32),
    st.sampled_from([0.0, 8.0, 17.0]) | st.floats(0, 30),
    st.integers(0, 2),
    st.lists(
        st.sampled_from(
            [{"kind": "weak", "gain": 0.9}, {"kind": "dead"}, {"kind": "rising-threshold"}]
        ),
        max_size=2,
    ),
)
def test_random_answers_delays_and_faults_stay_within_limits(
    seed, actuator_delay_ms, hold_ticks, faults
):
    rng = np.random.default_rng(seed)
    faults = [fault | {"start_ms": rng.uniform(0, 2000), "duration_ms": 300} for fault in faults]
    loop = {"actuator_delay_ms": actuator_delay_ms, "hold_ticks": hold_ticks}
    document = {"tissue": {"rows": 1, "cols": 1}, "leads": {"injectors": [[0, 0]], "limit": 20}}
    rig = Rig(Scenario.model_validate(document | {"loop": loop, "fault": faults}))
    delivered = []
    rig.plant.advance = lambda currents: delivered.append(currents) or NO_ACTIVITY
    for is_miss in [*(rng.random(200) < 0.15), *[True] * 8]:
        if is_miss:
            rig.step_without_command("timeout")
        else:
            rig.step(draw_answer(rng), round_trip_ms=rng.uniform(0, 5))
    assert np.abs(np.concatenate(delivered)).max() == rig.leads.injectors.high[0]
    assert not delivered[-1].any()


def get_pulse_times(scenario, controller, tick_count, overrides, **params):
    rig = Rig(load_scenario(scenario, overrides), free_run=False)
    step = load_controller(controller, params)(rig.leads).step
    for _ in range(tick_count):
        check_currents(currents := step(rig.reading), rig.leads)
        rig.step(currents, round_trip_ms=3.0)
    return [
        pulse.time_ms for pulse in rig.injectors.finished_pulses if pulse.outcome == "delivered"
    ]


@pytest.mark.parametrize(("mode", "delay_ms"), [("voo", 103), ("voo", 700), ("vvi", 103)])
def test_actuator_delay_does_not_change_the_pacing_rate(mode, delay_ms):
    overrides = {"loop.actuator_delay_ms": delay_ms, "escape.rate_bpm": 0}
    times_ms = get_pulse_times("av-block", mode, 230, overrides, lower_rate_bpm=113)
    assert len(times_ms) >= 3
    assert np.diff(times_ms) == pytest.approx(6e4 / 113, abs=STEP_MS)


def test_actuator_delay_does_not_move_the_pulses_of_a_burst():
    times_ms = get_pulse_times(
        "healthy", "burst", 50, {"loop.actuator_delay_ms": 130}, interval_ms=93
    )
    assert sorted(set(times_ms)) == pytest.approx([186, 279, 372, 465], abs=STEP_MS)


def test_ddd_timing_is_exact_under_an_actuator_delay():
    overrides = {"sinus.rate_bpm": 0, "escape.rate_bpm": 0, "loop.actuator_delay_ms": 133}
    times_ms = get_pulse_times("av-block", "ddd", 210, overrides)
    assert times_ms == pytest.approx([850, 1000, 1850, 2000])


def test_burst_reaches_1024_injectors_and_refuses_more_pulses_than_an_answer_holds():
    cells = [[row, col] for row in range(32) for col in range(32)]
    overrides = {"leads.injectors": cells, "score.goal": "none"}
    assert len(get_pulse_times("spiral", "burst", 2, overrides)) == 1024
    with pytest.raises(InputError, match=r"8192 pulses start within 80 ms.* at most 4096"):
        get_pulse_times("spiral", "burst", 2, overrides | {"loop.rate_hz": 20}, interval_ms=5)


def test_switching_off_ends_held_currents_and_pulses():
    injectors = create_injectors(Pulse(0, 30, 20), held=10)
    injectors.switch_off(5)
    current = render_ticks(injectors)
    assert (current[:100] == 40).all()
    assert not current[100:].any()
