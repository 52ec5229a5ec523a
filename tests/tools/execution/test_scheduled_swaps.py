"""Swaps at a given tick, and the scores of each controller."""

import shlex

import pytest

from paceloop_protocol import codec
from paceloop_protocol.errors import InputError
from paceloop_protocol.messages import Hello, Ready
from paceloop_protocol.session.session import Session, SessionConfig
from paceloop_tools import api
from paceloop_tools.analysis.metrics.verdict import _check_events
from paceloop_tools.cli.options import parse_swaps
from paceloop_tools.verification.suite.runner import run_suite

from support.cli import PACELOOP, run_cli, run_cli_json
from support.log_queries import SAMPLE_CONTROLLERS, read_column
from support.sample_messages import WELCOME, encode_answer

CONSTANT = f"{SAMPLE_CONTROLLERS}:ConstantController"


def create_session(*tokens):
    session = Session(WELCOME, "secret", SessionConfig())
    for index, token in enumerate(["", *tokens]):
        hello = Hello(name=str(index), role="successor" if index else "active", token=token)
        for message in (hello, Ready("run")):
            session.receive(b"%d" % index, codec.encode(message), 0)
    return session


def list_active_names(session, tick_count):
    names = ""
    for tick in range(tick_count):
        session.open_tick(tick)
        for peer_id in list(session.pending_peer_ids):
            session.receive(peer_id, encode_answer(tick=tick), 0)
        assert session.close_tick().status == "applied"
        names += session.registry.active.name
    return names


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (["secret/tick=4", "secret/tick=3"], "000211"),
        (["secret/warmup=2"], "001111"),
        (["secret/warmup=2", "secret/tick=2"], "002111"),
        (["secret", "wrong/tick=1", "/tick=1", "secret/tick=x"], "000000"),
    ],
)
def test_token_sets_the_takeover_tick(tokens, expected):
    assert list_active_names(create_session(*tokens), 6) == expected


@pytest.mark.parametrize(("token", "reason_count"), [("secret/tick=4", 1), ("secret", 0)])
def test_successor_lost_before_a_scheduled_swap_fails_the_run(token, reason_count):
    session = create_session(token)
    session.handle_disconnect(b"1")
    assert list_active_names(session, 6) == "000000"
    events = [{"tick": 0, **event._asdict()} for event in session.registry.events]
    assert len(list(_check_events(events))) == reason_count


def test_program_receives_warmup_ticks_in_its_token(monkeypatch):
    monkeypatch.setenv("PACELOOP_TOKEN", "secret")
    options = "--connect=ipc://unused", "--role=successor", "--warmup-ticks=7"
    result = run_cli("controller", *options, "exec:printenv PACELOOP_TOKEN")
    assert result.stdout == "secret/warmup=7\n"


def test_swap_repeats_in_a_suite_and_controllers_are_scored_apart(tmp_path):
    program = "exec:" + shlex.join([*PACELOOP, "controller", "none"])
    (suite := tmp_path / "suite.toml").write_text(f"""
        [[case]]
        name = "swap"
        scenario = "vdp"
        controller = "none"
        seconds = 0.3
        equal = {{ controllers.1.first_tick = 10, controllers.2.ticks = 5 }}
        [[case.swap]]
        tick = 25
        controller = "{program}"
        [[case.swap]]
        tick = 10
        controller = "{CONSTANT}"
        params = {{ level = 2.0 }}
    """)
    (baseline := tmp_path / "logs").mkdir()
    (baseline / ".paceloop-cases").write_text("swap-vdp-seed-0")
    options = "--controller=none", "--seconds=0.3", "--lockstep", f"--swap=25={program}"
    options += f"--swap=10={CONSTANT}", "--swap-param=10:level=2.0"
    summary = run_cli_json("run", "vdp", *options, "--out", baseline / "swap-vdp-seed-0")
    run = api.Run(summary["run"])
    assert read_column(run.log, "magnitude").tolist() == pytest.approx(
        [0] * 10 + [2] * 15 + [0] * 5
    )
    expected = [("none", {}, 0, 10), (CONSTANT, {"level": 2}, 10, 15), ("none", {}, 25, 5)]
    profile = api.profile(run)
    for result in (summary, profile):
        assert [tuple(entry.values())[:4] for entry in result["controllers"]] == expected
    assert [entry["mean_current"] for entry in summary["controllers"]] == pytest.approx([0, 2, 0])
    compute_us = [entry["controller_compute_us"]["max"] for entry in profile["controllers"]]
    assert len(set(compute_us)) > 1
    assert max(compute_us) == profile["controller_compute_us"]["max"]
    [case] = run_suite(suite, baseline=baseline)["cases"]
    assert (case["status"], case["reason"]) == ("passed", "")


@pytest.mark.parametrize(
    ("ticks", "message"),
    [
        ([0], "from 1 to 99"),
        ([100], "from 1 to 99"),
        ([1.5], "from 1 to 99"),
        ([5, 5], "twice"),
        (range(1, 8), "at most 6"),
        ([5], "needs mode"),
    ],
)
def test_invalid_schedule_is_refused(ticks, message):
    with pytest.raises(InputError, match=message):
        api.run("vdp", "none", 1, swaps=[{"tick": tick, "controller": "none"} for tick in ticks])


def test_swap_param_needs_one_swap():
    assert parse_swaps(["5=burst"], ["width_ms=2"])[0]["params"] == {"width_ms": 2}
    for swaps, text in ((["5=a", "6=b"], "x=1"), (["5=a"], "6:x=1"), ([], "x=1")):
        with pytest.raises(InputError, match="TICK:KEY=VALUE"):
            parse_swaps(swaps, [text])
