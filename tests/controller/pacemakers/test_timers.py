"""The modes' timing rules, against scripted beats and no tissue."""

import re
from bisect import bisect
from itertools import zip_longest

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paceloop_controller.pacemakers.settings import MODES
from paceloop_controller.registry import load_controller
from paceloop_protocol.errors import InputError
from paceloop_protocol.leads import LeadGroup, Leads
from paceloop_protocol.messages import Beat, Outcome, Reading

ATRIUM, VENTRICLE = 0, 1


def create_leads(rate_hz=100, names=("atrium", "ventricle"), unit=""):
    group = LeadGroup(unit, (0.0,) * len(names), (150.0,) * len(names), names=names)
    return Leads(group, group, rate_hz, 5.0)


def simulate_paces(
    mode, atrial=(), ventricular=(), until_ms=3000, rate_hz=100, missed=(), activity=None, **params
):
    """Return the times of the atrial and ventricular pulses that a plant would deliver."""
    leads = create_leads(rate_hz)
    pacemaker = load_controller(mode, params)(leads)
    beats = [Beat(lead, t) for lead, times in enumerate((atrial, ventricular)) for t in times]
    beats.sort(key=lambda beat: beat.time_ms)
    actual, last, times_ms = ([], []), None, [beat.time_ms for beat in beats]
    for tick in range(round(until_ms / leads.tick_ms)):
        now_ms = tick * leads.tick_ms
        new_beats = tuple(
            beats[bisect(times_ms, now_ms - leads.tick_ms) : bisect(times_ms, now_ms)]
        )
        level = activity and activity(now_ms)
        answer = pacemaker.step(Reading(tick, now_ms, np.zeros(2), new_beats, last, level))
        last = Outcome(tick, "timeout") if tick in missed else Outcome(tick, "applied", 0.0)
        for pulse in () if tick in missed else answer.pulses:
            at_ms = now_ms + pulse.offset_ms
            is_cancelled = any(
                beat.sensor == sensor and now_ms + from_ms < beat.time_ms <= at_ms
                for sensor, from_ms in zip_longest(
                    pulse.cancel_on, pulse.cancel_from_ms, fillvalue=0
                )
                for beat in beats
            )
            if at_ms < until_ms and not is_cancelled:
                actual[pulse.injector].append(round(at_ms, 6))
    return actual


def test_voo_ignores_senses():
    assert simulate_paces("voo", ventricular=[995, 1500]) == ([], [1000, 2000])


@pytest.mark.parametrize(
    ("mode", "lead", "refractory_ms"), [("aai", ATRIUM, 250), ("vvi", VENTRICLE, 320)]
)
def test_beat_inhibits_unless_it_is_in_refractory_period(mode, lead, refractory_ms):
    def simulate_paces_after(beat_ms):
        return simulate_paces(mode, [beat_ms], [beat_ms], until_ms=2500)[lead]

    assert simulate_paces_after(999) == [1999]
    assert simulate_paces_after(999 + refractory_ms) == [1000, 2000]
    assert simulate_paces_after(1001 + refractory_ms) == [1000, 2001 + refractory_ms]


def test_hysteresis_applies_only_after_sense():
    assert simulate_paces("vvi", ventricular=[500], hysteresis_bpm=50)[VENTRICLE] == [1700, 2700]


def test_missed_pace_is_sent_on_next_tick():
    assert simulate_paces("vvi", missed=[99, 100])[VENTRICLE] == [1010, 2010]


def test_ddd_handles_all_sense_and_pace_combinations():
    assert simulate_paces("ddd", until_ms=1500) == ([850], [1000])
    assert simulate_paces("ddd", [603], until_ms=1500) == ([], [753])
    assert simulate_paces("ddd", [], [970], until_ms=1500) == ([850], [])
    assert simulate_paces("ddd", [603], [720], until_ms=1500) == ([], [])


@pytest.mark.parametrize(("sense_ms", "expected"), [(987, [1000]), (990, [])])
def test_only_sense_after_blanking_period_cancels_pace(sense_ms, expected):
    params = {"av_delay_ms": 70, "blanking_ms": 60}
    assert simulate_paces("ddd", [], [sense_ms], 1500, rate_hz=20, **params) == ([930], expected)


@pytest.mark.parametrize(
    ("mode", "senses", "params", "expected"),
    [
        ("vvi", ([], [1005]), {"lower_rate_bpm": 117, "vrp_ms": 500}, 2 * 6e4 / 117),
        ("aai", ([1005], []), {"lower_rate_bpm": 117, "arp_ms": 500}, 2 * 6e4 / 117),
    ],
)
def test_refractory_sense_does_not_delay_pace(mode, senses, params, expected):
    assert max(simulate_paces(mode, *senses, 1100, rate_hz=20, **params))[1] == pytest.approx(
        expected
    )


def test_pvarp_and_its_extension_after_premature_beat():
    assert simulate_paces("ddd", [1249], until_ms=1900)[VENTRICLE] == [1000]
    assert simulate_paces("ddd", [1251], until_ms=1900)[VENTRICLE] == [
        1000,
        1500,
    ]  # held to the upper rate
    assert simulate_paces("ddd", [1800], [1500], until_ms=2400)[VENTRICLE] == [1000, 2000]
    assert simulate_paces("ddd", [1800], [1500], until_ms=2400, pvarp_extension_ms=100)[
        VENTRICLE
    ] == [1000]


def test_mode_switch_waits_for_its_duration_falls_back_and_returns():
    atrial = [*range(300, 90_000, 300), *range(90_500, 103_000, 800)]
    paced = np.array(simulate_paces("ddd", atrial, until_ms=102_500, rate_hz=20)[VENTRICLE])
    intervals_ms = np.diff(paced)
    switch = np.flatnonzero(intervals_ms > 600)[0]
    assert 20 < switch <= 26
    is_falling = (paced[:-1] >= paced[switch - 1]) & (paced[:-1] < 89_000)
    expected = np.interp(paced[:-1][is_falling] - paced[switch - 1], [0, 60_000], [600, 1000])
    assert intervals_ms[is_falling] == pytest.approx(expected, abs=0.01)
    assert set(intervals_ms[-4:].round(3)) == {800}


@pytest.mark.parametrize(("is_on", "expected_ms"), [(True, 1000), (False, 600)])
def test_mode_switch_without_duration_or_fallback_is_immediate(is_on, expected_ms):
    params = {"mode_switch_duration_cycles": 0, "mode_switch_fallback_min": 0, "mode_switch": is_on}
    paced = simulate_paces("ddd", range(300, 9000, 300), until_ms=9000, **params)[VENTRICLE]
    assert set(np.diff(paced[-5:])) == {expected_ms}


@pytest.mark.parametrize("rate_hz", [20, 100])
@pytest.mark.parametrize("mode", MODES)
def test_every_mode_paces_silent_heart_at_lower_rate(mode, rate_hz):
    atrial = {"a": [1000, 2000], "d": [850, 1850, 2850], "v": []}[mode[0]]
    ventricular = [] if mode[0] == "a" else [1000, 2000]
    assert simulate_paces(mode, rate_hz=rate_hz) == (atrial, ventricular)


@pytest.mark.parametrize(
    ("mode", "senses", "params", "expected"),
    [
        ("doo", ([600], [700]), {}, ([850, 1850], [1000, 2000])),
        ("aat", ([603, 800], []), {}, ([610, 1610], [])),
        ("vvt", ([], [603, 900]), {}, ([], [610, 1610])),
        ("vdd", ([603], []), {}, ([], [753, 1753])),
        ("vdd", ([990], []), {}, ([], [1140, 2140])),
        ("ddi", ([603], []), {}, ([1850], [1000, 2000])),
        ("ddd", ([603], []), {"sensed_av_offset_ms": -30}, ([1573], [723, 1723])),
        # A cycle of 750 ms is halfway from the lower to the upper rate, so the AV delay is 100 ms.
        ("ddd", ([1600], []), {"dynamic_av_delay": True}, ([850, 2650], [1000, 1750, 2750])),
        ("ddd", ([], [900]), {"safety_pacing": True}, ([850, 1810], [960, 1960])),
        ("ddd", ([], [889]), {"safety_pacing": True}, ([850, 1850], [1000, 2000])),
        ("ddd", ([], [961]), {"safety_pacing": True}, ([850, 1811], [1961])),
        ("vvi", ([], [1600]), {"rate_smoothing_down_percent": 10}, ([], [1000, 2260])),
        ("vdd", ([2400], []), {"rate_smoothing_up_percent": 25}, ([], [1000, 2000, 2750])),
        ("vvi", ([], range(1100, 2800, 20)), {}, ([], [1000])),
        ("vvi", ([], range(1100, 2800, 20)), {"noise_response": True}, ([], [1000, 2000])),
        # A refractory atrial sense is no event, so the beat at 1400 is premature.
        ("ddd", ([1200, 1700], [1400]), {"pvarp_extension_ms": 100}, ([850, 2250], [1000, 2400])),
    ],
)
def test_mode_and_feature_timing(mode, senses, params, expected):
    until_ms = max(*expected[0], *expected[1], 2100) + 100
    assert simulate_paces(mode, *senses, until_ms, **params) == expected


@pytest.mark.parametrize(("is_on", "expected"), [(True, [950]), (False, [])])
def test_pmt_termination_skips_one_atrial_sense_after_eight_beats(is_on, expected):
    paced = simulate_paces("ddd", range(1300, 6500, 500), until_ms=6600, pmt_termination=is_on)
    assert np.diff(paced[VENTRICLE]).tolist()[:8] == [500] * 8
    assert [interval for interval in np.diff(paced[VENTRICLE]) if interval > 800] == expected


@pytest.mark.parametrize(
    ("activity", "params", "expected_bpm"),
    [
        (0.2, {}, 60),
        (0.6, {}, 90),
        (0.6, {"response_factor": 16, "max_sensor_rate_bpm": 150}, 150),
        (0.3, {"activity_threshold": "high"}, 60),
    ],
)
def test_activity_sets_the_rate(activity, params, expected_bpm):
    _, paced = simulate_paces(
        "dddr",
        until_ms=13_000,
        rate_hz=20,
        activity=lambda _: activity,
        reaction_time_s=10,
        **params,
    )
    assert 6e4 / (paced[-1] - paced[-2]) == pytest.approx(expected_bpm)


def test_sensor_rate_follows_reaction_and_recovery_times():
    params = {"reaction_time_s": 20, "recovery_time_min": 2, "rate_hz": 20}
    _, paced = simulate_paces("vvir", until_ms=155_000, activity=lambda ms: ms < 30_000, **params)
    expected = np.interp(paced[:-1], [0, 20_000, 30_000, 150_000], [60, 120, 120, 60])
    assert 6e4 / np.diff(paced) == pytest.approx(expected, abs=0.2)


def collect_answers(mode, leads, beats=(), **params):
    pacemaker = load_controller(mode, params)(leads)
    for tick in range(130):
        new_beats = tuple(beat for beat in beats if tick - 1 < beat.time_ms / 10 <= tick)
        last = Outcome(tick - 1, "applied", 0.0)
        yield 10 * tick, pacemaker.step(Reading(tick, 10.0 * tick, np.zeros(2), new_beats, last))


@pytest.mark.parametrize(
    ("unit", "params", "expected"),
    [
        ("", {"amplitude_share": 0.5, "pulse_width_ms": 1}, [(75, 1), (75, 1)]),
        (
            "",
            {"atrial_amplitude_share": 0.2, "ventricular_pulse_width_ms": 1},
            [(30, 0.4), (150, 1)],
        ),
        ("V", {"ventricular_amplitude_v": 5}, [(3.5, 0.4), (5, 0.4)]),
    ],
)
def test_each_chamber_has_its_output(unit, params, expected):
    answers = collect_answers("ddd", create_leads(unit=unit), **params)
    assert [pulse[1:3] for _, answer in answers for pulse in answer.pulses] == expected


def test_markers_give_periods_and_ignored_senses():
    beats = [Beat(VENTRICLE, 870.5), Beat(VENTRICLE, 1010), Beat(ATRIUM, 1200)]
    actual = [
        (marker.label, now_ms + marker.offset_ms, marker.duration_ms, marker.sensor)
        for now_ms, answer in collect_answers("ddd", create_leads(), beats)
        for marker in answer.markers
    ]
    assert actual == [
        ("AP", 850, 0, ATRIUM),
        ("blanking", 850, 40, VENTRICLE),
        ("VB", 870.5, 0, VENTRICLE),
        ("VP", 1000, 0, VENTRICLE),
        ("VRP", 1000, 320, VENTRICLE),
        ("AV", 850, 150, ATRIUM),
        ("PVARP", 1000, 250, ATRIUM),
        ("AR", 1200, 0, ATRIUM),
    ]


@pytest.mark.parametrize(
    ("mode", "params"),
    [("vvi", {"lower_rate_bpm": 175}), ("ddd", {"upper_rate_bpm": 175})],
)
def test_nominal_value_gives_way_to_a_setting(mode, params):
    assert simulate_paces(mode, **params)[VENTRICLE]


@pytest.mark.parametrize(("scheme", "step_ms"), [("burst", 0), ("ramp", 10)])
def test_atp_shortens_interval_after_redetection(scheme, step_ms):
    beats = np.arange(400, 30_000, 400)
    times = np.array(simulate_paces("atp", [], beats, 30_000, scheme=scheme, attempts=2)[VENTRICLE])
    first, second = times.reshape(2, 8)
    assert first[0] == 13 * 400 + 352
    assert np.diff(first).tolist() == [352 - step_ms * n for n in range(1, 8)]
    assert np.diff(second).tolist() == [332 - step_ms * n for n in range(1, 8)]
    assert simulate_paces("atp", [], np.arange(450, 9000, 450), 9000)[VENTRICLE] == []


# Never exactly on a timer's end, which is a whole number of ms after another beat or the start.
beat_trains = st.lists(st.integers(0, 5000), max_size=16, unique=True).map(
    lambda times: [time_ms + 0.1 + 0.8 * time_ms / 5000 for time_ms in times]
)


@given(beat_trains, beat_trains, st.sampled_from(["aai", "vvi", "vdd", "ddi", "ddd"]))
def test_tick_rate_does_not_move_pace(atrial, ventricular, mode):
    slow, fast = (simulate_paces(mode, atrial, ventricular, 5000, rate_hz) for rate_hz in (20, 100))
    assert slow == fast


@given(beat_trains, beat_trains, st.sampled_from([(70, 60), (390, 200)]))
def test_tick_rate_does_not_move_pace_that_closely_follows_period(atrial, ventricular, timers):
    params = {"av_delay_ms": timers[0], "blanking_ms": timers[1], "pvarp_ms": 600, "vrp_ms": 490}
    slow, fast = (
        simulate_paces("ddd", atrial, ventricular, 5000, hz, **params) for hz in (20, 100)
    )
    assert slow == fast


@given(beat_trains, beat_trains)
def test_ddd_respects_rate_limits_for_any_senses(atrial, ventricular):
    paced = simulate_paces("ddd", atrial, ventricular, 5000)[VENTRICLE]
    assert np.diff(sorted([0, *paced, *ventricular, 5000])).max() <= 1000 + 1e-3
    assert np.diff(paced).min(initial=500) >= 500 - 1e-3


@pytest.mark.parametrize(
    ("mode", "params", "message"),
    [
        ("ddd", {"lower_rate_bpm": 130}, "lower_rate_bpm = 130 is above upper_rate_bpm = 120"),
        ("vvi", {"hysteresis_bpm": 70}, "hysteresis_bpm = 70 is above lower_rate_bpm = 60"),
        ("aai", {"arp_ms": 5}, "arp_ms = 5 should be from 100 to 600"),
        ("ddd", {"av_delay_ms": 400, "pvarp_ms": 600}, "av_delay_ms = 400 plus pvarp_ms = 600"),
        ("ddd", {"blanking_ms": 160}, "blanking_ms = 160 is not below av_delay_ms = 150"),
        ("atp", {"vrp_ms": 450}, "vrp_ms = 450 should be shorter than the 429 ms of detect_bpm"),
        ("atp", {"scheme": "shock"}, "scheme = 'shock' should be burst or ramp"),
        ("atp", {"pulses": 2.5}, "pulses = 2.5 should be a whole number"),
        ("ddd", {"av_delay_ms": 70, "sensed_av_offset_ms": -80}, "-80 plus av_delay_ms = 70"),
        ("vvir", {"lower_rate_bpm": 130}, "130 is above max_sensor_rate_bpm = 120"),
        ("vvir", {"activity_threshold": "loud"}, "should be one of very-low, low"),
        ("vvi", {"rate_smoothing_up_percent": 1}, "= 1 should be 0, or from 3 to 25"),
        (
            "aai",
            {"atrial_amplitude_v": 2},
            "atrial_amplitude_v = 2 needs leads that are driven in V",
        ),
        ("voo", {"vrp_ms": 300}, "voo has no such parameter"),
    ],
)
def test_contradictory_settings_are_refused_by_name(mode, params, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_controller(mode, params)(create_leads())
