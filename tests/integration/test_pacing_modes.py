"""The standard modes in closed loop."""

import numpy as np
import pytest

from support.cli import run_cli


def mark_slow(*seeds):
    return [pytest.param(seed, marks=pytest.mark.slow) for seed in seeds]


@pytest.mark.parametrize("rate_hz", [20, 100])
def test_vvi_paces_only_on_demand(run, rate_hz):
    settings = {"loop.rate_hz": rate_hz}
    assert run("sinus", "vvi", 10, settings=settings).scores["mean_current"] == 0
    blocked = run("av-block", "vvi", 8, settings=settings)
    assert np.diff(blocked.markers.get_times_ms("VP")) == pytest.approx([1000] * 6, abs=0.1)
    assert np.diff(blocked.get_activations("ventricle"))[-5:] == pytest.approx([1000] * 5, abs=1)


def test_ddd_av_delay_is_independent_of_latency(run):
    settings = {"fault": [{"kind": "latency", "delay_ms": 1, "jitter_ms": 3}]}
    scores = run("av-block", "ddd", 10, settings=settings, av_delay_ms=173).scores
    assert list(scores["av_delay_ms"].values()) == pytest.approx([173] * 3, abs=0.1)
    assert scores["cycle_ms"] == pytest.approx(scores["atrial_cycle_ms"], abs=10)
    assert scores["paced_share"] > 0.9


def test_ddd_shows_wenckebach_above_its_upper_rate(run):
    result = run("av-block", "ddd", 8, settings={"sinus.rate_bpm": 130, "sinus.variability": 0})
    paced, sensed = result.markers.get_times_ms("VP"), result.markers.get_times_ms("AS")
    assert np.diff(paced).min() == pytest.approx(500, abs=0.1)
    after_drops = np.flatnonzero(np.diff(paced) > 600) + 1
    group = paced[after_drops[0] : after_drops[1]]
    delays_ms = group - sensed[np.searchsorted(sensed, group) - 1]
    assert len(group) >= 3
    assert delays_ms[0] == pytest.approx(150, abs=0.1)
    assert np.diff(delays_ms) == pytest.approx(500 - 6e4 / 130, abs=2)


@pytest.mark.parametrize(
    ("drops", "paces_ms"),
    [
        ([("currents", 1000)], [1000, 2000]),  # the pulse was sent a tick earlier
        ([("readings", 1000)], [1000, 2000]),  # likewise, but only the capture confirms it
        ([("currents", 990)], [1000, 2000]),
        ([("currents", 990), ("readings", 1000)], [1040, 2040]),
    ],
)
def test_dropped_message_neither_omits_nor_repeats_pace(run, drops, paces_ms):
    faults = [
        {"kind": "drop", "messages": messages, "start_ms": start_ms, "duration_ms": 10}
        for messages, start_ms in drops
    ]
    result = run("av-block", "vvi", 2.2, settings={"fault": faults, "escape.rate_bpm": 0})
    assert result.markers.get_times_ms("VP") == pytest.approx(paces_ms)


def test_aai_corrects_bradycardia_but_not_av_block(run):
    assert run("bradycardia", "aai").scores["cycle_ms"] == pytest.approx(1000, abs=2)
    assert run("av-block", "aai").scores["cycle_ms"] > 1500


@pytest.mark.parametrize("seed", [0, *mark_slow(1)])
def test_short_pvarp_allows_endless_loop_tachycardia(run, seed):
    short_pvarp = run("retrograde", "ddd", 14, seed, pvarp_ms=200, pmt_termination=False)
    assert short_pvarp.scores["pmt_beats"] >= 8
    assert np.diff(short_pvarp.markers.get_times_ms("VP"))[-7:] == pytest.approx([500] * 7, abs=15)
    long_pvarp = run("retrograde", "ddd", 14, seed, pvarp_ms=400)
    assert len(long_pvarp.get_activations("atrium", "retrograde"))
    assert long_pvarp.scores["pmt_beats"] == 0


@pytest.mark.parametrize("seed", [0, *mark_slow(1, 2)])
def test_ddd_ends_endless_loop_at_its_defaults(run, seed):
    assert 7 <= run("retrograde", "ddd", 10, seed).scores["pmt_beats"] <= 9


@pytest.mark.parametrize("seed", [7001, *mark_slow(7002, 7003)])
def test_atp_terminates_vt(run, seed):
    scores = run("vt", "atp", 22, seed).scores
    assert scores["terminated"]
    assert scores["paces"] == pytest.approx(8 * scores["atp_attempts"], abs=1)


def test_blind_paces_at_fixed_rate(run):
    assert run("sinus", "blind", 3.5).markers.get_times_ms("VP") == pytest.approx(
        [0, 1000, 2000, 3000]
    )


def test_missing_lead_is_refused_before_tick_0(tmp_path):
    options = "--set", "leads.atrium.implanted=false", "--out", tmp_path / "run"
    refused = run_cli("run", "av-block", "--controller", "ddd", *options, status=2)
    assert "needs a lead named atrium, and the plant has ventricle" in refused.stderr
    assert not (tmp_path / "run" / "ticks.arrows").exists()
