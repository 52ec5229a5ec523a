"""The rule checker on written-out streams, and on run logs."""

import pytest

import paceloop
from paceloop_controller.pacemakers.settings import resolve_settings
from paceloop_protocol.leads import CHAMBERS, LeadGroup, Leads
from paceloop_tools.analysis.metrics.summary import summarise_run
from paceloop_tools.analysis.metrics.timing_rules.checker import check_events
from paceloop_tools.analysis.metrics.timing_rules.events import EventStream, LeadEvent
from paceloop_tools.analysis.metrics.timing_rules.run_log import check_run_log

from support.cli import run_lockstep

GROUP = LeadGroup("µA/cm²", (0, 0), (150, 150), names=CHAMBERS)
LEADS = Leads(GROUP, GROUP, 100, 5)
START = "AP850 VP1000 "


def check_stream(text, mode="ddd", settings=None, silence_ms=20, **fields):
    """Check markers with their times, such as "AP850 VP1000 VS1400"."""
    events = sorted(
        LeadEvent(float(word[2:]), word[1] == "S", CHAMBERS[word[0] == "V"])
        for word in text.split()
    )
    stream = EventStream(events, events[-1].time_ms + silence_ms, **fields)
    return check_events(stream, resolve_settings(mode, settings), LEADS)


def list_violated(*arguments, **keywords):
    return [violation.rule for violation in check_stream(*arguments, **keywords).violations]


def write_train(marker, start_ms, period_ms, count):
    return " ".join(f"{marker}{start_ms + index * period_ms}" for index in range(count)) + " "


SMOOTHING = {"rate_smoothing_down_percent": 10, "rate_smoothing_up_percent": 10}
EXTENSION = {"pvarp_extension_ms": 100}


@pytest.mark.parametrize(
    ("rule", "mode", "settings", "right", "wrong"),
    [
        ("lower_rate", "vvi", {}, "VP1000 VP2008", "VP1000 VP2009"),
        ("lower_rate", "vvi", {}, "VP300", "VP1100"),
        ("upper_rate", "ddd", {}, START + "AS1300 VP1500", START + "AS1300 VP1450"),
        ("av_delay", "ddd", {}, START + "AS1600 VP1750", START + "AS1600 VP1770"),
        ("av_delay", "doo", {}, START + "AP1850 VP2000", START + "AP1820 VP2000"),
        ("inhibition", "aai", {}, "AP1000 AS1900 AP2900", "AP1000 AS1900 AP2000"),
        ("inhibition", "vvi", {}, "VP1000 VS1993 VP2000", "VP1000 VS1991 VP2000"),
        ("inhibition", "vvi", {}, "VP1000 AS1500 VP2000", "VP1000 AP1500 VP2000"),
        ("trigger", "vvt", {}, "VP1000 VS1601 VP1610", "VP1000 VS1601 VP1630"),
        ("asynchronous", "voo", {}, "VP1000 VS1500 VP2000", "VP1000 VS1500 VP2500"),
        ("vrp", "vvi", {}, "VP1000 VS1311 VP2000", "VP1000 VS1311 VP2311"),
        ("vrp", "vvi", {}, "VP1000 VS1329 VP2329", "VP1000 VS1329 VP2000"),
        ("arp", "aai", {}, "AP1000 AS1200 AP2000", "AP1000 AS1200 AP2200"),
        ("pvarp", "ddd", {}, START + "AS1200 AP1850", START + "AS1200 VP1500"),
        ("blanking", "ddd", {}, START + "AP1850 VS1870 VP2000", START + "AP1850 VS1870 AP2720"),
        ("pvc", "ddd", {}, START + "VS1700 AP2550", START + "VS1700 AP1850"),
        ("pvc", "ddd", EXTENSION, START + "VS1500 AS1800 AP2350", START + "VS1500 AS1800 VP2000"),
        (
            *("pvc", "ddd", EXTENSION),
            START + "VS1500 VS2000 AS2300 VP2500",
            START + "VS1500 VS2000 AS2300 AP2850",
        ),
        ("hysteresis", "vvi", {"hysteresis_bpm": 50}, "VP900 VS1500 VP2700", "VP900 VS1500 VP2500"),
        ("hysteresis", "vvi", {"hysteresis_bpm": 50}, "VP900 VP1900", "VP900 VP2100"),
        ("rate_smoothing", "vvi", SMOOTHING, "VP900 VS1500 VP2160", "VP900 VS1500 VP2500"),
        (
            *("rate_smoothing", "vdd", SMOOTHING),
            "VP900 VP1900 AS2300 VP2800",
            "VP900 VP1900 AS2300 VP2450",
        ),
        (
            *("safety_pacing", "ddd", {"safety_pacing": True}),
            START + "AP1850 VS1920 VP1960",
            START + "AP1850 VS1920 VP2000",
        ),
    ],
)
def test_rule_accepts_the_right_stream_and_names_the_wrong_one(rule, mode, settings, right, wrong):
    assert list_violated(right, mode, settings) == []
    assert list_violated(wrong, mode, settings) == [rule]


@pytest.mark.parametrize("sense_ms", [1312, 1320, 1328])
def test_sense_within_tolerance_of_an_edge_has_both_readings(sense_ms):
    for pace_ms, expected in ((2000, []), (sense_ms + 1000, []), (2150, ["lower_rate"])):
        assert list_violated(f"VP1000 VS{sense_ms} VP{pace_ms}", "vvi") == expected


def test_violation_has_its_time_and_intervals():
    [late] = check_stream("VP1000 VP2050 VP3050 VP4050", "vvi").violations
    assert (late.time_ms, late.expected_ms, late.actual_ms) == (2000, 1000, 1050)
    [missing] = check_stream("VP1000", "vvi", silence_ms=9000).violations
    assert (missing.time_ms, missing.expected_ms, missing.actual_ms) == (2000, 1000, None)
    [taken] = check_stream("VP1000 VS1300 VP2300", "vvi").violations
    assert (taken.time_ms, taken.expected_ms, taken.actual_ms) == (1300, 320, 300)


def test_checker_resumes_after_a_violation():
    text = "VP1000 VP1500 VP2000 VP3000 VP4000 VP4900 VP5900"
    assert [v.time_ms for v in check_stream(text, "vvi").violations] == [1500, 4900]


def test_gap_excuses_only_the_deviation_next_to_it():
    text = "VP1000 VP2020 VP3020 VP4020 VP5020 VP6040"
    report = check_stream(text, "vvi", gaps=[(1990, 2010)])
    assert report.excused_count == 1
    assert [violation.time_ms for violation in report.violations] == [6020]


def test_sense_counts_as_exercised_only_once_a_pace_confirms_it():
    assert check_stream("VP1000 VS1310 VP2000", "vvi").exercised["sense just inside vrp"] == 1
    assert not check_stream("VP1000 VS1310 VS1800 VP2800", "vvi").exercised["vrp"]
    assert not check_stream("VP1000 VS1318 VP2000", "vvi").exercised["vrp"]


def test_noise_must_not_inhibit_if_noise_response_is_declared():
    noise, declared = "VP1000 " + write_train("VS", 1100, 20, 200), {"noise_response": True}
    assert list_violated(noise + write_train("VP", 2000, 1000, 4), "vvi", declared) == []
    assert list_violated(noise, "vvi", declared) == ["noise_response"]
    assert list_violated(noise, "vvi") == []


def test_mode_switch_is_demanded_tolerated_or_forbidden():
    flutter = "VP1000 " + write_train("AS", 1260, 125, 320)
    tracking = flutter + write_train("VP", 1500, 500, 80)
    switching = flutter + write_train("VP", 1500, 500, 25) + write_train("VP", 14500, 1000, 27)
    early = flutter + write_train("VP", 1500, 500, 10) + write_train("VP", 7000, 1000, 35)
    on = {"mode_switch": True, "mode_switch_fallback_min": 0}
    for text, settings, is_lawful in (
        (tracking, on, False),
        (switching, on, True),
        (early, on, False),
        (tracking, {}, True),
        (switching, {}, True),
        (switching, {"mode_switch": False}, False),
    ):
        assert list_violated(text, "vdd", settings)[:1] == ([] if is_lawful else ["mode_switch"])


def test_end_of_an_endless_loop_is_demanded_tolerated_or_forbidden():
    def write_loop(count):
        return START + write_train("AS", 1300, 500, count) + write_train("VP", 1500, 500, count)

    ended = write_loop(8) + "AS5300 AP5850"
    assert list_violated(ended) == list_violated(ended, "ddd", {"pmt_termination": True}) == []
    assert list_violated(ended, "ddd", {"pmt_termination": False}) == ["pvarp"]
    assert list_violated(write_loop(7) + "AS4800 AP5350") == ["pvarp"]
    assert list_violated(write_loop(40)) == []
    assert list_violated(write_loop(40), "ddd", {"pmt_termination": True}) == ["pmt_termination"]


def test_rate_response_is_bounded_by_the_activity():
    active = {"activity": [(0, 60_000, 1.0)]}
    assert list_violated(write_train("VP", 1000, 600, 60), "vvir", **active) == []
    for text, fields in (
        (write_train("VP", 1000, 1000, 33), active),
        ("VP1000 VP1400", active),
        ("VP1000 VP1600", {"activity": [(0, 60_000, 0.1)]}),
    ):
        assert list_violated(text, "vvir", **fields)[:1] == ["rate_response"]


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "drop", "probability": 0.15, "messages": "both"},
        {"kind": "drop", "start_ms": 3000, "duration_ms": 2500, "messages": "readings"},
        {"kind": "latency", "delay_ms": 2, "jitter_ms": 4},
        {"kind": "oversensing", "per_s": 2},
        {"kind": "dead", "start_ms": 2000},
    ],
)
def test_injected_fault_is_not_blamed_on_timing(tmp_path, fault):
    scenario = {"event_heart": {}, "sinus": {"rate_bpm": 58, "variability": 0.2}, "fault": [fault]}
    log = run_lockstep(tmp_path, scenario, "ddd", 20)
    assert check_run_log(log, resolve_settings("ddd")).violations == []


def test_declared_mode_decides_the_verdict_of_a_run(tmp_path):
    scenario = {"event_heart": {}, "score": {"mode": "vvi", "settings": {"lower_rate_bpm": 70}}}
    right = run_lockstep(tmp_path / "a", scenario, "vvi", 3, params={"lower_rate_bpm": 70})
    assert summarise_run(right)["rules_exercised"] == ["lower_rate", "output"]
    assert summarise_run(right)["verdict"] == "passed"
    summary = summarise_run(run_lockstep(tmp_path / "b", scenario, "vvi", 3))
    assert summary["verdict_reasons"][0]["cause"] == "rule_violation"
    assert summary["violations"][0]["rule"] == "lower_rate"


@pytest.mark.parametrize(
    ("scenario", "score", "message"),
    [
        ("av-block", {"mode": "vvi", "settings": {"pvarp_ms": 300}}, "vvi has no setting pvarp_ms"),
        ("av-block", {"settings": {"vrp_ms": 300}}, "needs score.mode"),
        ("vdp", {"mode": "vvi"}, "needs a heart with chambers"),
    ],
)
def test_invalid_declaration_is_refused_before_the_run(tmp_path, scenario, score, message):
    with pytest.raises(paceloop.InputError, match=message):
        run_lockstep(tmp_path, {"extends": scenario, "score": score}, "none")
    assert not list(tmp_path.glob("*.arrows"))
