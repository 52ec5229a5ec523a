import json
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from paceloop_controller.registry import parse_controller
from paceloop_protocol.errors import InputError
from paceloop_tools.verification.conformance import rules
from paceloop_tools.verification.conformance.checker import CandidateLeads, check_controller
from paceloop_tools.verification.conformance.mock_plant import (
    MockPlantSession,
    ViolationError,
)

from support.c_build import LEADS
from support.cli import TIMEOUT_S, run_cli

TISSUE = CandidateLeads("tissue", LEADS)


def get_flawed_command(*flaws):
    script = Path(__file__).parents[2] / "support/nonconforming_controller.py"
    return "exec:" + shlex.join([sys.executable, str(script), *flaws])


def run_check(controller, candidates=(TISSUE,), timeout_s=TIMEOUT_S):
    """Return the report, and the result and reason of each warning and failure."""
    report = check_controller(parse_controller(controller), candidates, timeout_s)
    findings = [rule for rule in report["rules"] if rule["result"] in ("warning", "fail")]
    return report, {rule["rule"]: (rule["result"], rule["reason"]) for rule in findings}


def test_python_client_conforms():
    report, findings = run_check("threshold")
    assert report["passed"], findings
    assert findings.keys() <= {"backlog"}  # its warning depends on how threads are scheduled


def test_flaw_fails_only_its_own_rule():
    flaws = ("numbers", "unknown_keys", "misses", "goodbye", "refusal", "strong")
    report, findings = run_check(get_flawed_command(*flaws))
    assert not report["passed"]
    assert {name: result for name, (result, _) in findings.items()} == {
        **dict.fromkeys(("numbers", "unknown_keys", "misses", "goodbye", "refusal"), "fail"),
        **dict.fromkeys(("currents", "backlog", "role"), "warning"),
    }
    assert "exited with status 9" in findings["numbers"][1]
    assert "status 3, not 0" in findings["goodbye"][1]
    assert "99 at tick 0 is outside injector 0's range" in findings["currents"][1]


def start_session(flaw):
    return MockPlantSession(parse_controller(get_flawed_command(flaw)), LEADS, TIMEOUT_S)


@pytest.mark.parametrize(
    ("flaw", "name", "reason"),
    [
        ("version", "hello", "version = 2, not 1"),
        ("req", "hello", "no empty delimiter"),
        ("routing_id", "hello", "sets a routing id"),
        ("short_run", "ready", "not the welcome's 64-byte id"),
        ("length", "currents", "wrong_length at tick 0: 3 amplitudes for 2 injectors"),
        ("nan", "currents", "not_finite instead of currents for tick 7"),
        ("late_join", "late_join", "answered tick 100000 with tick = 34464"),
        ("old_readings", "old_readings", r"answered the \w+ reading|answered tick 2 with"),
    ],
)
def test_failure_reports_reason(flaw, name, reason):
    [rule] = [rule for rule in rules.RULES if rule.name == name]
    with start_session(flaw) as session:
        if name not in ("hello", "late_join"):
            session.expect_hello()
        if not rule.needs_new_process:
            session.run_handshake()
        with pytest.raises(ViolationError, match=reason):
            rule.test(session)


def test_ignoring_plant_timeout_fails():
    with start_session("silence") as session:
        session.expect_hello()
        session.run_handshake(timeout_s=0.01)
        session.timeout_s = 0.3
        with pytest.raises(ViolationError, match=r"still running 0\.3 s after"):
            session.wait_for_exit("the last reading")


def test_missing_hello_skips_remaining_rules():
    report, findings = run_check("exec:sleep 600", timeout_s=0.2)
    assert findings == {"hello": ("fail", "no hello came within 0.2 s")}
    assert {rule["reason"] for rule in report["rules"][1:]} == {"needs hello"}


def test_next_leads_are_offered_after_refusal():
    report, findings = run_check(
        get_flawed_command("only_vdp", "length"),
        [TISSUE, CandidateLeads("vdp", replace(LEADS, sheet=None))],
    )
    assert (report["leads"], list(findings)) == ("vdp", ["currents"])


def test_refusal_of_all_leads_fails():
    _, findings = run_check(get_flawed_command("only_vdp"))
    assert findings == {"ready": ("fail", "it refused the leads: no tissue, please")}


def test_missing_program_is_input_error():
    with pytest.raises(InputError, match="cannot be started"):
        run_check("exec:./no-such-program")


def test_command_exits_1_with_report():
    done = run_cli(
        "check",
        get_flawed_command("version"),
        "--scenario",
        "vdp",
        "--timeout",
        180,
        "--json",
        status=1,
    )
    assert json.loads(done.stdout)["rules"][0]["reason"] == "version = 2, not 1"
    assert "does not conform: hello" in done.stderr
