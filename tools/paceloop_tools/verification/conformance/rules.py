"""The conformance rules. Each test raises ViolationError, or returns a warning or None."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgpack

from paceloop_protocol.messages import VERSION, Bye, Role
from paceloop_protocol.runtime.environment import ROLE_VARIABLE, TOKEN_VARIABLE
from paceloop_tools.verification.conformance.mock_plant import (
    TOKEN,
    Fields,
    MockPlantSession,
    ViolationError,
)

_TICK_COUNT = 320  # at 100 Hz, covers an interval with beats and one without
_BACKLOG_TICKS = 30
_LARGE_TICK = 100_000  # exceeds 16 bits
_QUIET_S = 0.2  # for an answer that should not come
_TIMEOUT_S = 1


class Rule(NamedTuple):
    """One requirement of the protocol, and its test."""

    name: str
    requirement: str
    test: Callable[[MockPlantSession], str | None]
    needs_new_process: bool = False  # otherwise one that has completed the handshake
    role: Role = Role.ACTIVE


def _check_hello(session: MockPlantSession) -> None:
    hello = session.expect_hello()
    if hello.version != VERSION:
        raise ViolationError(f"version = {hello.version}, not {VERSION}")
    if hello.role != Role.ACTIVE:
        raise ViolationError(f"role = '{hello.role}', but {ROLE_VARIABLE} is 'active'")
    if not session.peer_id.startswith(b"\0"):  # the prefix of ids that ZeroMQ generates
        raise ViolationError("it sets a routing id, so a second copy of it could not connect")


def _check_currents(session: MockPlantSession) -> str | None:
    warning, injectors = None, session.leads.injectors
    for _ in range(_TICK_COUNT):
        currents = session.request_answer(session.create_next_reading()).currents
        pulses = [(pulse.injector, pulse.amplitude) for pulse in currents.pulses]
        for index, amplitude in [*enumerate(currents.amplitudes), *pulses]:
            low, high = injectors.low[index], injectors.high[index]
            tolerance = 1e-6 * (high - low)  # a limit may be rounded to a float32
            if not low - tolerance <= amplitude <= high + tolerance:
                warning = warning or (
                    f"{amplitude:g} at tick {session.tick} is outside injector {index}'s range of "
                    f"{low:g} to {high:g}, and would be clamped"
                )
    return warning


def _check_number_types(session: MockPlantSession) -> None:
    session.request_answer(session.create_next_reading(), single_floats=True)
    reading = session.create_next_reading()
    session.request_answer(
        _as_integers(reading | {"sensors": [round(v) for v in reading["sensors"]]})
    )


def _check_unknown_keys(session: MockPlantSession) -> None:
    reading = session.create_next_reading()
    beats = [{"sensor": 0, "time_ms": reading["time_ms"] - 1}] * bool(reading["sensors"])
    session.request_answer(_add_unknown_keys(reading | {"beats": beats}))


def _check_misses(session: MockPlantSession) -> None:
    for status in ("timeout", "late", "overrun_wake", "currents_dropped"):
        last = {"tick": session.tick, "status": status, "delay_ms": None}
        session.request_answer(session.create_next_reading() | {"last": last})


def _check_skipped_ticks(session: MockPlantSession) -> None:
    for gap in (2, 50):
        session.request_answer(session.create_reading(session.tick + gap))


def _check_old_readings(session: MockPlantSession) -> None:
    session.request_answer(session.create_reading(session.tick + 2))
    for kind, tick in (("repeated", session.tick), ("overtaken", session.tick - 1)):
        session.send(session.create_reading(tick))
        if session.receive_message(_QUIET_S, "silence"):
            raise ViolationError(f"it answered the {kind} reading of tick {tick}")
    session.request_answer(session.create_next_reading())


def _check_backlog(session: MockPlantSession) -> str | None:
    answered = [session.tick]
    with session.pause_controller():
        session.send(*(session.create_next_reading() for _ in range(_BACKLOG_TICKS)))
    while answered[-1] != session.tick:
        tick = session.expect_answer(session.tick).tick
        if not answered[-1] < tick <= session.tick:
            raise ViolationError(f"it answered tick {tick} after tick {answered[-1]}")
        answered.append(tick)
    if len(answered) > _BACKLOG_TICKS:
        return f"it answered all {_BACKLOG_TICKS} queued readings, so it is slow to catch up"
    return None


def _check_bye(session: MockPlantSession) -> None:
    session.send({"type": "bye"})
    session.expect_message(Bye, "bye")
    if status := session.wait_for_exit("the bye"):
        raise ViolationError(f"it exited with status {status}, not 0")


def _check_late_join(session: MockPlantSession) -> None:
    session.expect_hello()
    session.run_handshake(lambda welcome: _add_unknown_keys(_as_integers(welcome)))
    session.request_answer(session.create_reading(_LARGE_TICK))
    session.request_answer(session.create_next_reading())


def _check_plant_timeout(session: MockPlantSession) -> None:
    session.expect_hello()
    session.run_handshake(timeout_s=_TIMEOUT_S)
    session.request_answer(session.create_next_reading())
    session.wait_for_exit(f"the last reading, with timeout_s = {_TIMEOUT_S}", _TIMEOUT_S)


def _check_refusal(session: MockPlantSession) -> None:
    session.expect_hello()
    session.send({"type": "refuse", "reason": "this refusal is part of the check"})
    if session.wait_for_exit("the refusal") == 0:
        raise ViolationError("it exited with status 0, which means success")


def _check_role(session: MockPlantSession) -> str | None:
    hello = session.expect_hello()
    if (hello.role, hello.token) != (Role.STANDBY, TOKEN):
        return f"its hello ignores {ROLE_VARIABLE} or {TOKEN_VARIABLE}, so `swap` cannot start it"
    return None


def _as_integers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _add_unknown_keys(fields: Fields) -> Fields:
    """Reverse the keys of every map, and prepend an unknown key whose value has known keys."""
    unknown = {"tick_extra": {"type": "bye", "tick": [-1, 0.5, None]}}
    packed = msgpack.packb(fields)
    return dict(msgpack.unpackb(packed, object_hook=lambda m: unknown | dict(reversed(m.items()))))


# A failure of one of these skips all later rules.
PREREQUISITE_RULES = (
    Rule("hello", "Says hello, also to a plant that binds later", _check_hello, True),
    Rule("ready", "Answers the welcome, repeating its run", MockPlantSession.run_handshake, True),
    Rule("currents", "Answers every reading with valid currents", _check_currents),
)
RULES = (
    *PREREQUISITE_RULES,
    Rule("numbers", "Takes a number as an integer or a float32", _check_number_types),
    Rule("unknown_keys", "Ignores unknown keys and the order of keys", _check_unknown_keys),
    Rule("misses", "Continues after a reported miss", _check_misses),
    Rule("skipped_ticks", "Follows ticks that skip", _check_skipped_ticks),
    Rule("old_readings", "Ignores repeated and overtaken readings", _check_old_readings),
    Rule("backlog", "Answers the newest of queued readings", _check_backlog),
    Rule("goodbye", "Answers bye, and exits with status 0", _check_bye),
    Rule(
        "late_join",
        "Takes any form of welcome, and a first tick far from 0",
        _check_late_join,
        True,
    ),
    Rule("silence", "Exits when the plant is silent for timeout_s", _check_plant_timeout, True),
    Rule("refusal", "Exits with an error when refused", _check_refusal, True),
    Rule("role", "Takes its role and token from the environment", _check_role, True, Role.STANDBY),
)
