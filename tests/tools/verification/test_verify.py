"""`verify`, from the command line, the API and pytest."""

import shlex
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

import paceloop
from paceloop_controller.pacemakers.settings import MODES
from paceloop_controller.registry import load_controller

from support.cli import ROOT, run_cli, run_cli_json, run_lockstep

QUICK = {"cases": 0, "tissue": False, "rate_hz": 20}
QUICK_OPTIONS = ["--cases", "0", "--no-tissue", "--rate", "20"]
pytestmark = pytest.mark.filterwarnings("ignore::paceloop.VerdictWarning")


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_faulty_vvi(alter_reading):
    """Return a `vvi` that gets `alter_reading(reading)` instead of each reading."""

    class FaultyVvi:
        def __init__(self, leads):
            self.pacemaker = load_controller("vvi")(leads)

        def step(self, reading):
            return self.pacemaker.step(alter_reading(reading))

    return FaultyVvi


def test_right_pacemaker_passes_with_every_rule_and_edge_exercised(paceloop_verify):
    report = paceloop_verify(f"{ROOT}/examples/ddd.py:Ddd", "ddd", **QUICK)
    assert len(report["rules"]) == 9
    assert all(report["edges"].values())
    assert not Path("runs").exists()


def test_failure_is_shrunk_saved_and_repeated_by_run():
    options = ["--mode", "VVI", "--setting", "vrp_ms=300", "--param", "vrp_ms=280", *QUICK_OPTIONS]
    report = run_cli_json("verify", "vvi", *options, "--junit", "rules.xml", status=1)
    [violation] = report["violations"]
    assert (violation["rule"], violation["expected_ms"], violation["actual_ms"]) == (
        "vrp",
        300,
        291,
    )
    assert len(tomllib.loads(Path(violation["scenario"]).read_text())["script"]) == 1
    summary = run_cli_json(*shlex.split(violation["command"])[1:], status=1)
    assert summary["violations"][0].items() <= violation.items()
    failed = ElementTree.parse("rules.xml").findall(".//testcase[failure]")
    assert [case.get("name") for case in failed] == ["vrp"]


def test_two_bugs_give_two_findings():
    params = {"pvarp_ms": 230, "blanking_ms": 60}
    report = paceloop.verify("ddd", "ddd", params=params, **QUICK)
    assert [(v["rule"], v["heart_events"]) for v in report["violations"]] == [
        ("pvarp", 1),
        ("blanking", 1),
    ]


def test_clock_wrap_gives_one_violation():
    wrapping = create_faulty_vvi(lambda reading: reading._replace(time_ms=reading.time_ms % 2**32))
    [violation] = paceloop.verify(wrapping, "vvi", **QUICK)["violations"]
    assert 0 < 2**32 - violation["clock_start_ms"] < 5000


def test_exception_is_shrunk_like_a_violation():
    def fail_on_atrial_sense(reading):
        assert all(beat.sensor for beat in reading.beats)
        return reading

    report = paceloop.verify(create_faulty_vvi(fail_on_atrial_sense), "vvi", **QUICK)
    [violation] = report["violations"]
    assert (violation["rule"], violation["heart_events"]) == ("controller_error", 1)


def test_crash_of_a_class_does_not_end_the_caller():
    source = (
        "import os\nclass Crash:\n  def __init__(s, leads): pass\n  def step(s, r): os._exit(0)"
    )
    Path("crash.py").write_text(source)
    with pytest.raises(paceloop.RunError, match="exited before the verification ended"):
        paceloop.verify("crash.py:Crash", "vvi")


def test_fixture_fails_for_a_controller_that_never_paces(paceloop_verify):
    with pytest.raises(pytest.fail.Exception, match=r"lower_rate: .* did not come"):
        paceloop_verify("none", "vvi")


def test_unexercised_rule_is_not_a_pass():
    run_lockstep(Path("run"), {"event_heart": {}}, "vvi", 3)
    result = run_cli("verify", "run", "--mode", "vvi", status=3)
    assert "rules not tested: inhibition, vrp" in result.stderr


def test_suite_declares_settings():
    heart = 'scenario = "heart.toml"\ncontroller = "vvi"\nseconds = 3\nmode = "vvi"'
    Path("heart.toml").write_text("[event_heart]")
    Path("suite.toml").write_text(
        f"[defaults]\n{heart}\n[[case]]\n[[case]]\nsettings.lower_rate_bpm = 50"
    )
    cases = paceloop.test("suite.toml", workers=1)["cases"]
    assert [case["status"] for case in cases] == ["passed", "failed"]
    assert "lower_rate at" in cases[1]["reason"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("vvi --mode xyz", "should be one of aoo"),
        ("vvi --mode vvi --setting av_delay_ms=150", "vvi has no setting av_delay_ms"),
        ("ddd --mode ddd --setting lower_rate_bpm=130", "is above upper_rate_bpm"),
        ("vvi --mode vvi --rate 500", "--rate 500 must be from 20 to 100"),
        ("vvi --mode vvi --param vrp_ms=5000", "vrp_ms = 5000"),
    ],
)
def test_bad_input_is_refused_by_name(arguments, message):
    assert message in run_cli("verify", *arguments.split(), status=2).stderr


@pytest.mark.slow
def test_program_is_verified_over_a_socket():
    command = shlex.join([sys.executable, "-m", "paceloop_controller", "voo"])
    assert paceloop.verify(f"exec:{command}", "voo", **QUICK)["verdict"] == "passed"
    [violation] = paceloop.verify(f"exec:{command}", "aoo", **QUICK)["violations"]
    assert violation["rule"] == "inhibition"


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_built_in_mode_passes(paceloop_verify, mode):
    paceloop_verify(mode, mode, cases=20, rate_hz=20, tissue=mode == "ddd")
