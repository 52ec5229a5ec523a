"""The tick rules and role transitions, on valid and arbitrary input."""

import math
from dataclasses import replace

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paceloop_protocol import codec
from paceloop_protocol.leads import LeadGroup
from paceloop_protocol.messages import (
    Bye,
    Currents,
    Hello,
    Pulse,
    Ready,
)
from paceloop_protocol.session.peer_registry import MAX_PEERS
from paceloop_protocol.session.session import Session, SessionConfig
from paceloop_protocol.session.transitions import Trigger

from support.sample_messages import HELLO, PULSE, READY, WELCOME, encode_answer, payloads


def create_session(*roles, config=SessionConfig()):  # noqa: B008
    session = Session(WELCOME, "secret", config)
    for index, role in enumerate(roles):
        hello = Hello(role=role, token="secret", warmup_ticks=2)
        for message in (hello, Ready("run")):
            session.receive(b"%d" % index, codec.encode(message), 0)
    return session


@pytest.mark.parametrize(
    ("status", "payload"),
    [
        ("applied", encode_answer(unknown=[1])),
        ("undecodable", b"\xc1"),
        ("undecodable", b"\x91" * 60_000),
        ("undecodable", b"\xdd\xff\xff\xff\xff"),
        ("oversized", encode_answer(padding=bytes(65536))),
        ("unknown_type", encode_answer(type="reading")),
        ("wrong_type", encode_answer(amplitudes=[True, "1"])),
        ("wrong_type", encode_answer(tick=0.0)),
        ("wrong_length", encode_answer(amplitudes=[0])),
        ("not_finite", encode_answer(amplitudes=[0, math.nan])),
        ("bad_pulse", encode_answer(pulses=[PULSE | {"injector": 2}])),
        ("bad_pulse", encode_answer(pulses=[PULSE | {"offset_ms": 20}])),
        ("bad_pulse", encode_answer(pulses=[PULSE] * 257)),
        ("wrong_run", encode_answer(run="another")),
        ("future_tick", encode_answer(tick=1)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_answer_sets_tick_status(status, payload):
    session = create_session("active")
    session.open_tick(0)
    session.receive(b"0", payload, 1.0)
    assert session.close_tick().status == status


@pytest.mark.parametrize(
    ("elapsed_ms", "count_compute", "status"),
    [(5.0, False, "applied"), (5.001, False, "late"), (3, True, "applied"), (3.1, True, "late")],
)
def test_budget_boundary_is_inclusive(elapsed_ms, count_compute, status):
    session = create_session("active", config=SessionConfig(count_compute=count_compute))
    session.open_tick(0)
    session.receive(b"0", encode_answer(compute_us=2000), elapsed_ms)
    assert session.close_tick().status == status


@given(st.lists(st.lists(st.tuples(st.sampled_from([b"x", b"y"]), payloads), max_size=5)))
def test_unregistered_peer_cannot_affect_active_controller(ticks):
    session = create_session("active")
    for tick, received in enumerate(ticks):
        session.open_tick(tick)
        for peer, payload in received:
            session.receive(peer, payload, 0.5)
        session.receive(b"0", encode_answer(tick=tick, amplitudes=[0.25, 0]), 1.0)
        assert session.close_tick() == ("applied", Currents((0.25, 0.0)), 1.0)
        assert list(session.registry.peers) == [b"0"]


actions = st.sampled_from(["answer"] * 3 + ["disconnect", "hello", "ready"]) | payloads


@settings(max_examples=100)
@given(st.lists(st.lists(st.tuples(st.integers(0, 4), actions, st.floats(0, 8)), max_size=8)))
def test_only_valid_timely_answers_of_active_controller_apply(ticks):
    session = create_session("active", "standby", "successor", "shadow")
    for tick, steps in enumerate(ticks):
        session.open_tick(tick)
        for index, action, elapsed_ms in steps:
            named_payloads = {"answer": encode_answer(tick=tick, amplitudes=[index, 7])}
            named_payloads |= {"hello": msgpack.packb(HELLO), "ready": msgpack.packb(READY)}
            if action == "disconnect":
                session.handle_disconnect(b"%d" % index)
            else:
                session.receive(b"%d" % index, named_payloads.get(action, action), elapsed_ms)
        status, currents, round_trip_ms = session.close_tick()
        registry = session.registry
        active = [peer for peer in registry.peers.values() if peer.role == "active"]
        assert active == ([registry.active] if registry.active else [])
        assert (status == "applied") == (currents is not None)
        if currents:
            codec.check_currents(currents, WELCOME.leads)
            assert round_trip_ms <= 5
            assert np.isfinite(currents.amplitudes).all()
            assert (
                currents.amplitudes[1] != 7 or b"%d" % currents.amplitudes[0] == active[0].peer_id
            )


@pytest.mark.parametrize(
    ("hello", "reason"),
    [
        (Hello(version=2), "protocol version 2 is not 1"),
        (Hello(), "another controller is active"),
        (Hello(role="successor", token="guess"), "a successor needs the owner's token"),
        (Hello(role="shadow", token="secret"), f"the limit of {MAX_PEERS} controllers is reached"),
    ],
)
def test_refusal_states_reason(hello, reason):
    session = create_session("active", *["shadow"] * (MAX_PEERS - 1))
    session.receive(b"new", codec.encode(hello), 0)
    peer, reply = session.registry.outbox[-1]
    assert (peer, codec.decode_to_controller(reply).reason) == (b"new", reason)


@pytest.mark.parametrize(
    "invalid", [{"amplitudes": [0]}, {"pulses": [PULSE | {"injector": 2}]}, {"run": "another"}]
)
def test_valid_answer_after_an_invalid_one_is_applied(invalid):
    session = create_session("active")
    session.open_tick(0)
    session.receive(b"0", encode_answer(**invalid), 1.0)
    session.receive(b"0", encode_answer(), 2.0)
    assert session.close_tick() == ("applied", Currents((0.5, 1.0)), 2.0)


def test_repeated_invalid_answer_costs_one_lockstep_tick():
    session = create_session("active")
    session.welcome = replace(WELCOME, lockstep=True)
    session.open_tick(0)
    session.receive(b"0", encode_answer(amplitudes=[0]), 0.0)
    assert session.close_tick().status == "wrong_length"
    session.open_tick(1)
    session.receive(b"0", encode_answer(amplitudes=[0]), 0.0)
    session.receive(b"0", encode_answer(tick=1), 0.0)
    assert session.close_tick().status == "applied"


def test_pulse_limit_fits_message_at_max_injector_count():
    count = codec.MAX_INJECTORS
    injectors = LeadGroup("mV", (-1.0,) * count, (1.0,) * count)
    session = Session(
        replace(WELCOME, leads=replace(WELCOME.leads, injectors=injectors)), "", SessionConfig()
    )
    for message in (Hello(), Ready("run")):
        session.receive(b"0", codec.encode(message), 0)
    pulses = tuple(Pulse(index, 0.1, 0.2, 0.3, (0, 1), (0.1, 0.2)) for index in range(count)) * 4
    for tick, (extra, expected) in enumerate([((), "applied"), (pulses[:1], "bad_pulse")]):
        session.open_tick(tick)
        currents = Currents((0.1,) * count, pulses + extra)
        session.receive(b"0", codec.encode_answer("run", tick, currents, 1.0), 1.0)
        assert session.close_tick().status == expected


def run_ticks(session, tick_count, *answering_ids):
    for tick in range(tick_count):
        session.open_tick(tick)
        for peer_id in answering_ids:
            session.receive(peer_id, encode_answer(tick=tick), 1.0)
        session.close_tick()


def get_event_fields(session):
    return [(event.kind, event.role, event.cause) for event in session.registry.events]


@pytest.mark.parametrize("role", ["active", "shadow", "standby", "successor"])
def test_departure_events_carry_role_and_cause(role):
    left, disconnected = create_session(role), create_session(role)
    left.receive(b"0", codec.encode(Bye()), 0)
    disconnected.handle_disconnect(b"0")
    run_ticks(timed_out := create_session(role, config=SessionConfig(watchdog_s=0.02)), 2)
    for session, expected in [
        (left, ("left", role, None)),
        (disconnected, ("lost", role, "disconnect")),
        (timed_out, ("lost", role, "watchdog")),
    ]:
        assert get_event_fields(session) == [("joined", role, None), expected]
        assert {event.controller for event in session.registry.events} == {"unnamed"}
        assert (session.registry.peers, session.registry.active) == ({}, None)


def test_failover_swaps_active_and_standby_roles():
    run_ticks(session := create_session("active", "standby"), 3, b"1")
    assert [peer.role for peer in session.registry.peers.values()] == ["standby", "active"]
    assert get_event_fields(session)[2:] == [("promoted", "standby", None)]


def test_successor_replaces_active_controller_with_normal_bye():
    run_ticks(session := create_session("active", "successor"), 2, b"0", b"1")
    session.open_tick(2)
    expected = [("replaced", "active", None), ("promoted", "successor", None)]
    assert get_event_fields(session)[2:] == expected
    assert session.registry.outbox[-1] == (b"0", codec.encode(Bye()))


def test_shadow_has_no_transition_to_active():
    run_ticks(session := create_session("shadow"), 5, b"0")
    assert session.registry.active is None
    with pytest.raises(KeyError):
        session.registry.apply_trigger(session.registry.peers[b"0"], Trigger.FAILOVER)
