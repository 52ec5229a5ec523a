"""`test SUITE`, its JUnit file, and the pytest fixture."""

import json
import shlex
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from paceloop_plant.log.reader import RunLog
from paceloop_protocol.errors import InputError, RunError
from paceloop_protocol.events import EventKind
from paceloop_protocol.status import INVALID_ANSWER_STATUSES
from paceloop_tools.analysis.metrics.verdict import InconclusiveError, format_reasons, get_verdict
from paceloop_tools.verification.suite.case import execute_suite_run
from paceloop_tools.verification.suite.junit import write_junit
from paceloop_tools.verification.suite.limits import Limits
from paceloop_tools.verification.suite.runner import _to_junit_case, run_suite
from paceloop_tools.verification.suite.schema import build_suite_runs, load_suite

from support.cli import PACELOOP, ROOT, TIMEOUT_S, run_cli
from support.log_queries import SAMPLE_CONTROLLERS, SLOW_PLANT, invoke_command, invoke_command_json

PROGRAM = json.dumps("exec:" + shlex.join([*PACELOOP, "controller", "mine.py:ConstantController"]))
SUITE = f"""
[defaults]
scenario = "slow.toml"
seconds = 1
equal.completed = true

[[case]]
name = "good"
controller = ["none", {PROGRAM}]
at_least.missed_by_cause.currents_dropped = 20
fault = [{{kind = "drop"}}]

[[case]]
name = "too much"
controller = "mine.py:ConstantController"
params.level = 3
at_most = {{mean_current = 2.5}}

[[case]]
name = "crash"
controller = "mine.py:FailingController"
"""
MINIMAL_CASE = '[[case]]\nscenario = "vdp"\ncontroller = "none"\nseconds = 0.1\n'
PASSED_RESULT = {"name": "a", "scenario": "s", "controller": "c", "seed": 0, "status": "passed"}
PASSED_RESULT |= {"reason": "", "wall_s": 0.0, "summary": {}}


def test_suite_runs_in_parallel_from_another_directory(tmp_path):
    suite_directory = tmp_path / "suites é"
    suite_directory.mkdir()
    shutil.copy(SAMPLE_CONTROLLERS, suite_directory / "mine.py")
    (suite_directory / "slow.toml").write_text(
        'extends = "vdp"\nloop = {rate_hz = 20, watchdog_s = 120}'
    )
    (suite_directory / "suite.toml").write_text("\ufeff" + SUITE, "utf-8", newline="\r\n")
    options = "--junit", "junit.xml", "--out", "logs", "--workers", 2, "--json"
    process = run_cli("test", "suites é/suite.toml", *options, status=1, cwd=tmp_path)
    cases = json.loads(process.stdout)["cases"]
    assert [case["status"] for case in cases] == ["passed", "passed", "failed", "failed"]
    assert cases[2]["reason"] == "mean_current = 3, and should be at most 2.5"
    assert "failed at tick 5: ValueError" in cases[3]["reason"]
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("4", "2")
    assert [failure.text for failure in suite.iter("failure")] == [c["reason"] for c in cases[2:]]
    assert RunLog(next((tmp_path / "logs").glob("crash-*"))).end["ending"] == "failed"


@pytest.mark.parametrize(
    ("params", "reason"), [("how = 'hang'", "gave no answer for 2 s"), ("how = 'exit'", "")]
)
def test_hang_or_exit_fails_only_its_own_case(tmp_path, capsys, params, reason):
    bad = MINIMAL_CASE.replace('"none"', json.dumps(f"{SAMPLE_CONTROLLERS}:FailingController"))
    (tmp_path / "s.toml").write_text(
        f"{bad}params.{params}\nset.loop.watchdog_s = 2\n{MINIMAL_CASE}"
    )
    with pytest.raises(RunError, match="1 of 2 runs failed"):
        invoke_command("test", tmp_path / "s.toml", "--workers", 1, "--json")
    bad, good = json.loads(capsys.readouterr().out)["cases"]
    assert "the active controller" in bad["reason"]
    assert reason in bad["reason"]
    assert good["status"] == "passed"


def test_case_that_stays_inconclusive_runs_three_times_and_exits_3(tmp_path, capsys):
    keys = 'clock = "real_time"\nat_most.missed = 10\nset.loop.watchdog_s = 120'
    (tmp_path / "s.toml").write_text(MINIMAL_CASE.replace("vdp", SLOW_PLANT) + keys)
    options = "--junit", tmp_path / "j.xml", "--out", tmp_path / "logs", "--json"
    with pytest.raises(InconclusiveError, match="1 of 1 runs stayed inconclusive") as raised:
        invoke_command("test", tmp_path / "s.toml", *options)
    assert raised.value.exit_status == 3
    [case] = json.loads(capsys.readouterr().out)["cases"]
    assert (case["status"], case["attempts"]) == ("inconclusive", 3)
    junit = ElementTree.parse(tmp_path / "j.xml")
    assert "overran" in junit.find(".//error").get("message")
    assert (junit.getroot().get("errors"), junit.find(".//skipped")) == ("1", None)


def create_summary(**scores):
    defaults = {"completed": True, "ticks": 1000, "overruns": 1, "verdict_reasons": []}
    return defaults | {"nrmse": 0.5, "restored": False, "clock": "x"} | scores


@pytest.mark.parametrize(
    ("limits", "status", "reason"),
    [
        ({"at_most": {"nrmse": 0.5, "trip.p99": 9}, "at_least": {"nrmse": 0.5}}, "passed", ""),
        ({"at_most": {"events.lost": 0}, "equal": {"restored": False}}, "passed", ""),
        ({"at_least": {"trip.p99": 10}}, "failed", "trip.p99 = 9, and should be at least 10"),
        ({"equal": {"restored": True}}, "failed", "restored = false, and should be true"),
        ({"at_most": {"nrsme": 9}}, "failed", "the summary has no nrsme (it has nrmse)"),
        ({"at_most": {"clock": 9}}, "failed", 'clock = "x", and should be at most 9'),
        ({"overrun_share": 0}, "inconclusive", "the plant overran on 1 of 1000 ticks"),
    ],
)
def test_limits_apply_to_any_summary_key(limits, status, reason):
    reasons = Limits(**limits).evaluate_summary(create_summary(trip={"p99": 9}), pytest.fail)
    assert (get_verdict(reasons), format_reasons(reasons)) == (status, reason)


@pytest.mark.parametrize(
    ("at_most", "scores", "lockstep_nrmse", "expected"),
    [
        ({"missed": 0}, {"missed": 30}, None, "failed"),
        ({"missed": 0}, {"missed": 3}, None, "inconclusive"),
        ({"events.not_finite": 0}, {"events": {"not_finite": 1}}, None, "failed"),
        ({"round_trip_us.p50": 9}, {"round_trip_us": {"p50": 10}}, None, "failed"),
        ({"round_trip_us.max": 9}, {"round_trip_us": {"max": 10}}, None, "inconclusive"),
        ({"overruns": 0}, {}, None, "inconclusive"),
        ({"nrmse": 0.3}, {}, 0.5, "failed"),
        ({"nrmse": 0.3}, {}, 0.2, "inconclusive"),
    ],
)
def test_violation_is_inconclusive_only_if_overruns_explain_it(
    at_most, scores, lockstep_nrmse, expected
):
    summary = create_summary(overruns=3, **scores)
    reasons = Limits(at_most=at_most).evaluate_summary(
        summary, lambda: create_summary(nrmse=lockstep_nrmse)
    )
    assert get_verdict(reasons) == expected


def test_invalid_answers_fail_a_case_unless_a_limit_names_their_cause():
    keys = {
        "scenario": "vdp",
        "controller": f"{SAMPLE_CONTROLLERS}:ConstantController",
        "seconds": 0.1,
    }
    keys |= {"params": {"level": float("nan")}, "set": {"loop.watchdog_s": 120}}
    [suite_run] = build_suite_runs(keys | {"at_most": {"mean_current": 5, "missed": 10}}, "test")
    result = execute_suite_run(suite_run)
    assert result["status"] == "failed"
    assert result["reason"].startswith("invalid answers (not_finite): 10, first at tick 0")
    for key in ("missed_by_cause.not_finite", "events.not_finite"):
        assert Limits(at_least={key: 1}).evaluate_summary(result["summary"], pytest.fail) == []
    assert Limits(at_most={"events.wrong_length": 1}).evaluate_summary(
        result["summary"], pytest.fail
    )


def test_crash_fails_a_case_although_a_standby_took_over():
    keys = {
        "scenario": "vdp",
        "controller": f"{SAMPLE_CONTROLLERS}:FailingController",
        "standby": "none",
    }
    [suite_run] = build_suite_runs(keys | {"seconds": 0.2, "set": {"loop.watchdog_s": 120}}, "test")
    result = execute_suite_run(suite_run)
    assert (result["status"], result["summary"]["completed"]) == ("failed", True)
    assert "ValueError" in result["reason"]
    assert Limits(equal={"events.left": 1}).evaluate_summary(result["summary"], pytest.fail) == []


def test_counter_names_include_event_kinds():
    keys = [f"events.{kind}" for kind in (*EventKind, *INVALID_ANSWER_STATUSES)]
    Limits(at_most=dict.fromkeys(keys, 0)).check_counter_names()
    with pytest.raises(InputError, match="is not a known counter"):
        Limits(at_most={"missed_by_cause.applied": 0}).check_counter_names()


def test_force_removes_old_cases_and_keeps_a_copy_of_one(tmp_path):
    suite, out = tmp_path / "s.toml", tmp_path / "logs"
    suite.write_text(MINIMAL_CASE * 2)
    name = run_suite(suite, out=out, workers=1)["cases"][0]["log_name"]
    copy = shutil.copytree(out / name, out / f"{name}-copy")
    expected = {path: path.read_bytes() for path in copy.iterdir()}
    suite.write_text(MINIMAL_CASE)
    assert run_suite(suite, out=out, force=True)["passed"] == 1
    assert sorted(path.name for path in out.glob("vdp*")) == [name, copy.name]
    assert {path: path.read_bytes() for path in copy.iterdir()} == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "case is missing"),
        (MINIMAL_CASE + "seed = 1", r"case\[0\]: seed = 1 is not a known key; did you mean seeds"),
        (MINIMAL_CASE + "seeds = []", r"seeds = \[\]"),
        (MINIMAL_CASE + "at_most.nrmse = 'low'", "at_most.nrmse = 'low' should be a valid number"),
        (MINIMAL_CASE + "at_most.nrmse = nan", "at_most.nrmse = nan"),
        (MINIMAL_CASE + "set.loop.rate_hz = 500", "loop.rate_hz = 500"),
        (MINIMAL_CASE + "params.gain = 1", "params.gain=1: none has no such parameter"),
        (
            MINIMAL_CASE + "at_most.events.lots = 0",
            "events.lots is not a known counter; did you mean lost",
        ),
        (MINIMAL_CASE + "fault = [{kind = 'drop', start_ms = 100}]", r"fault\[0\].start_ms = 100"),
        (MINIMAL_CASE + "fault = [{kind = 'fire'}]", r"fault\[0\].kind = 'fire'"),
        (MINIMAL_CASE.replace("0.1", "0"), "seconds = 0 should be"),
        (MINIMAL_CASE + MINIMAL_CASE.replace("none", "nun"), r"case\[1\]: nun is not a model file"),
    ],
)
def test_invalid_suite_is_refused_before_any_run(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(InputError, match=f"^s.toml: .*{message}"):
        invoke_command(
            "test", tmp_path / "s.toml", "--junit", tmp_path / "j.xml", "--out", tmp_path / "o"
        )
    assert [path.name for path in tmp_path.iterdir()] == ["s.toml"]


def test_defaults_merge_and_parameters_keep_their_letter_case(tmp_path):
    (tmp_path / "s.toml").write_text(
        f"[Defaults]\nScenario = 'VDP'\nparams.Gain = 2\nat_most.nrmse = 1\n[[case]]\n"
        f"controller = '{SAMPLE_CONTROLLERS}:StatefulController'\nseeds = [4, "
        f"5]\nAT_MOST.missed = 0\n"
    )
    first, second = load_suite(tmp_path / "s.toml")
    assert (first.job.controller.params, second.job.request.seed) == ({"Gain": 2}, 5)
    assert first.limits.at_most == {"nrmse": 1, "missed": 0}


def test_junit_escapes_markup_and_control_characters(tmp_path):
    result = PASSED_RESULT | {"name": "<a> & \x00", "status": "failed", "reason": "\x1b]]>\ud800"}
    write_junit("suite", [_to_junit_case(result)], tmp_path / "j.xml")
    case = ElementTree.parse(tmp_path / "j.xml").find(".//testcase")
    assert case.get("name").startswith(r"<a> & \x00")
    assert case.find("failure").text == r"\x1b]]>\ud800"


def test_junit_names_are_unique(tmp_path):
    write_junit("suite", [_to_junit_case(PASSED_RESULT)] * 3, tmp_path / "j.xml")
    cases = ElementTree.parse(tmp_path / "j.xml").iter("testcase")
    assert len({case.get("name") for case in cases}) == 3


@pytest.mark.slow
def test_example_suite_passes_in_lockstep(tmp_path, capsys):
    text = (ROOT / "examples" / "suite.toml").read_text("utf-8")
    (tmp_path / "s.toml").write_text(text.replace('"real_time"', '"lockstep"'))
    actual = invoke_command_json(capsys, "test", tmp_path / "s.toml", "--workers", 1)
    assert actual["passed"] == len(actual["cases"]) > 5


def test_pytest_fixture_reports_verdicts_and_imports_lazily(tmp_path):
    (tmp_path / "test_mine.py").write_text("""
import sys
LOADED_EARLY = {"numpy", "numba", "pyarrow", "pydantic", "zmq"} & set(sys.modules)
from paceloop_controller import Currents

class Mine:
    def __init__(self, leads, level): self.level = level
    def step(self, reading): return Currents.held([self.level])

def test_good(paceloop_bench):
    keys = dict(seconds=0.1, params={"level": 2}, set={"loop.watchdog_s": 120})
    [summary] = paceloop_bench("vdp", Mine, at_most={"mean_current": 2.1}, **keys)
    assert summary["mean_current"] > 1.9 and not LOADED_EARLY

def test_bad(paceloop_bench):
    paceloop_bench("vdp", "none", seconds=0.1, seeds=range(2), at_least={"mean_current": 1})
""")
    plugin = "-p", "paceloop_tools.pytest_plugin", "--disable-plugin-autoload"
    process = subprocess.run(
        [sys.executable, "-m", "pytest", *plugin, "--basetemp=scratch"],
        **{"cwd": tmp_path, "capture_output": True, "text": True, "timeout": TIMEOUT_S},
    )
    assert "1 failed, 1 passed" in process.stdout, process.stdout
    assert "seed 1]: mean_current = 0, and should be at least 1" in process.stdout
