"""The host's side of the compact encoding."""

import re
from contextlib import suppress

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from paceloop_protocol import codec, compact
from paceloop_protocol.messages import Beat, Currents, Outcome, Reading
from paceloop_protocol.status import TickStatus
from paceloop_tools.devices.serial_bridge.framing import encode_frame

from support.cli import ROOT
from support.compact_vectors import READINGS, WELCOME, iter_vectors

OFF = Currents.off(WELCOME.leads.injectors)


def create_reading(tick, **changes):
    last = Outcome(tick - 1, "applied", 2.0)
    return Reading(tick, 10.0 * tick, np.ones(2, np.float32), (), last)._replace(**changes)


def test_encoder_gives_the_published_vectors():
    text = (ROOT / "examples/c/test_vectors.txt").read_text()
    expected = [f"{way} {encode_frame(payload).hex(' ')}" for way, _, payload in iter_vectors()]
    assert re.findall(r"^[<>].*", text, re.MULTILINE) == expected


def test_decoder_reads_the_published_answers():
    host, answer_count = compact.CompactCodec(WELCOME), 0
    for _, message, payload in iter_vectors():
        if isinstance(message, Reading):
            host.encode_reading(reading := message)
        elif isinstance(message, Currents):
            assert host.decode_message(payload) == ("run", reading.tick, message)
            answer_count += 1
    assert answer_count == len(READINGS)


def test_status_codes_agree_with_the_c_sources():
    header = (ROOT / "examples/c/paceloop/paceloop.h").read_text()
    members = re.search(r"enum \{([^}]*)\} PaceloopStatus", header)[1].lower()
    assert tuple(re.findall(r"paceloop_(\w+)", members)) == compact.STATUS_NAMES
    source = (ROOT / "examples/c/messagepack.c").read_text()
    names = re.findall(r'"(\w*)"', re.search(r"STATUS_NAMES\[\] = \{([^}]*)\}", source)[1])
    assert names == [name * (name in list(TickStatus)) for name in compact.STATUS_NAMES]
    assert set(TickStatus) - set(names) == {TickStatus.IDLE}


def test_short_form_follows_only_an_answered_reading():
    host = compact.CompactCodec(WELCOME)

    def exchange_tick(reading, is_answered=True):
        payload = host.encode_reading(reading)
        if is_answered:
            host.encode_answer(reading.tick, OFF)
        return "absolute" if payload[0] & 1 else len(payload)

    assert [exchange_tick(create_reading(tick)) for tick in (5, 6)] == ["absolute", 9]
    assert exchange_tick(create_reading(7), is_answered=False) == 9
    assert exchange_tick(create_reading(7), is_answered=False) == "absolute"  # a repeat
    assert exchange_tick(create_reading(8)) == "absolute"
    assert exchange_tick(create_reading(9, last=Outcome(8, "late"))) == 10
    assert exchange_tick(create_reading(11)) == "absolute"
    assert exchange_tick(create_reading(12, time_ms=120.001)) == "absolute"


def test_reading_keeps_the_newest_beats_and_samples_that_fit():
    beats, samples = (Beat(0, 1.0), Beat(1, 2.0), Beat(0, 3.0)), np.arange(8.0).reshape(2, 4)
    limited = compact.CompactCodec(WELCOME, compact.DeviceLimits(2, 1))
    actual = limited.encode_reading(create_reading(1, beats=beats, electrogram=samples))
    expected = create_reading(1, beats=beats[1:], electrogram=samples[:, 3:])
    assert actual == compact.CompactCodec(WELCOME).encode_reading(expected)


@given(st.integers(0x40, 0x5F), st.binary(max_size=60))
def test_arbitrary_answer_is_rejected_or_can_be_forwarded(header, body):
    with suppress(codec.BadMessageError):
        run, tick, currents = compact.CompactCodec(WELCOME).decode_message(bytes([header]) + body)
        assert codec.decode_to_plant(codec.encode_answer(run, tick, currents, None)).tick == tick


@given(st.binary(min_size=1, max_size=600))
def test_frame_size_is_exact_for_short_messages_and_never_low(message):
    excess = compact.get_frame_size(message) - len(encode_frame(message))
    assert 0 <= excess <= (len(message) + 4) // 254
