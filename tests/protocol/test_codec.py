"""The codec, on valid and arbitrary input."""

from contextlib import suppress

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paceloop_protocol import codec
from paceloop_protocol.messages import (
    Beat,
    Currents,
    Hello,
    Outcome,
    Pulse,
    Reading,
)

from support.msgpack_values import PLACEHOLDER, UNUSUAL_VALUES, insert_value
from support.sample_messages import ANSWER, HELLO, PULSE, WELCOME, encode_answer, payloads


@settings(max_examples=300)
@given(payloads)
def test_decoders_raise_only_bad_message_error(payload):
    for decode in (codec.decode_to_plant, codec.decode_to_controller):
        with suppress(codec.BadMessageError):
            assert decode(payload) is not None


@given(st.data())
def test_truncated_answer_is_undecodable(data):
    payload = encode_answer(pulses=[PULSE])
    with pytest.raises(codec.BadMessageError) as error_info:
        codec.decode_to_plant(payload[: data.draw(st.integers(0, len(payload) - 1))])
    assert error_info.value.cause == "undecodable"


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), max_size=4))
def test_messages_round_trip_exactly(numbers):
    reading = Reading(3, 30.0, np.float32(numbers), (Beat(1, 2.5),), Outcome(2, "late"))
    decoded = codec.decode_to_controller(codec.encode_reading("run", reading))
    assert decoded.sensors.tobytes() == reading.sensors.tobytes()
    assert decoded._replace(sensors=None) == reading._replace(sensors=None)
    currents = Currents(tuple(numbers), (Pulse(0, 0.1, 2.0, 3.0, (1,)),), 7.0)
    assert codec.decode_to_plant(codec.encode_answer("run", 3, currents, 7)) == ("run", 3, currents)
    assert codec.decode_to_controller(codec.encode(WELCOME)) == WELCOME


actions = st.sampled_from(["answer", "answer", "answer", "disconnect", "hello", "ready"]) | payloads


def test_nil_means_that_an_optional_key_is_absent():
    def decode(fields):
        return codec.decode_to_plant(msgpack.packb(fields))

    assert decode(HELLO | dict.fromkeys(["name", "role", "token", "warmup_ticks"])) == Hello()
    assert decode(ANSWER | {"pulses": None, "compute_us": None}) == decode(ANSWER)
    assert decode({"type": "bye", "reason": None}).reason == ""
    pulse = PULSE | dict.fromkeys(["offset_ms", "cancel_on", "cancel_from_ms"])
    assert decode(ANSWER | {"pulses": [pulse]}).currents.pulses == (Pulse(1, 1.0, 2.0),)
    with pytest.raises(codec.BadMessageError, match="amplitudes is missing"):
        decode(ANSWER | {"amplitudes": None})


@pytest.mark.parametrize("name", UNUSUAL_VALUES)
def test_unknown_key_may_hold_any_value(name):
    def pack_fields(fields):
        return insert_value(msgpack.packb(fields), UNUSUAL_VALUES[name])

    unknown = {"unknown": PLACEHOLDER}
    payload = pack_fields(unknown | ANSWER | {"pulses": [unknown | PULSE]})
    assert codec.decode_to_plant(payload) == codec.decode_to_plant(encode_answer(pulses=[PULSE]))
    welcome = msgpack.unpackb(codec.encode(WELCOME))
    welcome["sensors"] |= unknown
    assert codec.decode_to_controller(pack_fields(unknown | welcome)) == WELCOME
    for invalid in (
        payload[:-1],
        payload + b"\0",
        pack_fields(ANSWER | {"compute_us": PLACEHOLDER}),
    ):
        with pytest.raises(codec.BadMessageError):
            codec.decode_to_plant(invalid)
