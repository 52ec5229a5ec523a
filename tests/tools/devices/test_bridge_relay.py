import warnings

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paceloop_protocol import codec, compact
from paceloop_protocol.errors import InputError, PaceloopError
from paceloop_protocol.messages import Bye, Currents, Hello, Ready, Refuse, Welcome
from paceloop_tools.devices.serial_bridge.bandwidth import estimate_traffic
from paceloop_tools.devices.serial_bridge.event_loop import SerialConfig
from paceloop_tools.devices.serial_bridge.framing import FrameDecoder, encode_frame
from paceloop_tools.devices.serial_bridge.relay import Relay
from paceloop_tools.infrastructure.synthetic_readings import create_synthetic_reading
from paceloop_tools.verification.conformance.mock_plant import RUN_ID as CHECK_RUN_ID

from support.c_build import LEADS
from support.cli import ROOT
from support.compact_vectors import HELLO as COMPACT_HELLO
from support.compact_vectors import LEADS as TWO_LEADS

HELLO, READY = (
    encode_frame(codec.encode(Hello(name="board"))),
    encode_frame(codec.encode(Ready("run"))),
)
WELCOME = Welcome("run", LEADS, False, 10.0)
messages = st.binary(min_size=1, max_size=600)


def encode_reading(tick):
    return codec.encode_reading("run", create_synthetic_reading(LEADS, tick))


def encode_answer(tick):
    return codec.encode_answer("run", tick, Currents.off(LEADS.injectors), None)


def create_registered_relay(lockstep=False):
    relay = Relay("active", "", lambda *_: None)
    relay.handle_device_bytes(HELLO)
    relay.handle_plant_message(codec.encode(Welcome("run", LEADS, lockstep, 10.0)))
    relay.handle_device_bytes(READY)
    relay.to_plant.clear()
    relay.to_device.clear()
    return relay


def list_messages(relay):
    """Return the tick of each answer to the plant, or the status that it causes."""

    def classify(payload):
        try:
            return codec.decode_to_plant(payload).tick
        except codec.BadMessageError as error:
            return error.cause

    return list(map(classify, relay.to_plant))


def create_compact_relay():
    relay = Relay("active", "", lambda *_: None, baud=10_000)
    relay.handle_device_bytes(encode_frame(b"\x40") + encode_frame(COMPACT_HELLO))  # one is stale
    relay.handle_plant_message(codec.encode(WELCOME))
    assert relay.to_device.endswith(encode_frame(compact.encode_control(WELCOME)))
    relay.handle_device_bytes(encode_frame(b"\x02"))
    assert codec.decode_to_plant(relay.to_plant[1]) == Ready("run")
    relay.to_plant.clear()
    relay.to_device.clear()
    return relay


def test_manual_example_frame_is_current():
    example = encode_frame(msgpack.packb({"type": "bye"})).hex(" ")
    assert example in (ROOT / "docs/serial.md").read_text("utf-8")


@given(st.lists(messages, max_size=4), st.integers(1, 300))
def test_frames_decode_for_any_chunk_size(sent, size):
    stream, decoder = b"".join(map(encode_frame, sent)), FrameDecoder()
    assert [
        m for i in range(0, len(stream), size) for m in decoder.feed_bytes(stream[i : i + size])
    ] == sent


@given(messages, st.data())
def test_corrupt_byte_loses_only_its_frame(message, data):
    damaged = bytearray(encode_frame(message))
    damaged[data.draw(st.integers(0, len(damaged) - 1))] ^= data.draw(st.integers(1, 255))
    received = FrameDecoder().feed_bytes(encode_frame(b"before") + damaged + encode_frame(b"after"))
    assert None in received
    assert [m for m in received if m] == [b"before", b"after"]


@pytest.mark.parametrize("lockstep", [False, True])
@pytest.mark.parametrize("value", [0x00, 0x55])
def test_damage_at_any_byte_of_an_answer_is_one_bad_message(lockstep, value):
    for index, original in enumerate(frame := encode_frame(encode_answer(0))):
        if original == value:
            continue
        relay = create_registered_relay(lockstep)
        relay.handle_plant_message(encode_reading(0))
        relay.handle_device_bytes(frame[:index] + bytes([value]) + frame[index + 1 :])
        for _ in range(3 * lockstep):
            relay.handle_plant_message(encode_reading(0))  # the plant is waiting
        assert len(relay.to_plant) == 1 or not lockstep
        relay.handle_plant_message(encode_reading(1))
        relay.handle_device_bytes(encode_frame(encode_answer(1)))
        assert list_messages(relay) == ["undecodable", 1]


def test_noise_before_valid_answer_causes_no_lockstep_miss():
    relay = create_registered_relay(lockstep=True)
    relay.handle_plant_message(encode_reading(0))
    relay.handle_device_bytes(b"debug: tick 0\r\n" + encode_frame(encode_answer(0)))
    relay.handle_plant_message(encode_reading(0))
    assert list_messages(relay) == [0]


def test_plant_receives_one_handshake_with_bridge_role():
    relay = Relay("standby", "secret", lambda *_: None)
    relay.handle_device_bytes(
        encode_frame(encode_answer(5)) + encode_frame(codec.encode(Bye())) + HELLO + HELLO
    )
    relay.handle_plant_message(codec.encode(WELCOME))
    relay.to_device.clear()  # damaged on its way
    relay.handle_device_bytes(HELLO)
    assert relay.to_device == encode_frame(codec.encode(WELCOME))
    relay.handle_device_bytes(READY + READY)
    assert list(map(codec.decode_to_plant, relay.to_plant)) == [
        Hello(name="board", role="standby", token="secret"),
        Ready("run"),
    ]


def test_restarted_device_resumes_run():
    relay = create_registered_relay()
    relay.handle_device_bytes(HELLO)
    relay.handle_plant_message(encode_reading(0))
    relay.handle_device_bytes(READY)
    relay.handle_plant_message(encode_reading(1))
    assert relay.to_device == encode_frame(codec.encode(WELCOME)) + encode_frame(encode_reading(1))
    assert (relay.to_plant, relay.counts["device_restarts"]) == ([], 1)


def test_backlog_for_stalled_device_is_bounded():
    relay = create_registered_relay()
    for tick in range(1000):
        relay.handle_plant_message(encode_reading(tick))
    assert len(relay.to_device) < 70_000
    assert relay.counts["dropped_readings"] > 0


@given(st.data())
def test_arbitrary_traffic_raises_only_paceloop_errors(data):
    from_device = [
        HELLO,
        READY,
        encode_frame(encode_answer(0)),
        encode_frame(codec.encode(Refuse("no"))),
        b"\0",
    ]
    from_plant = [codec.encode(WELCOME), encode_reading(0), encode_reading(1), codec.encode(Bye())]
    relay = Relay("active", "", lambda *_: None)
    try:
        for _ in range(12):
            relay.handle_device_bytes(
                data.draw(st.sampled_from(from_device) | messages | messages.map(encode_frame))
            )
            if relay.hello:
                relay.handle_plant_message(data.draw(st.sampled_from(from_plant)))
    except PaceloopError as error:
        relay.terminate_run(str(error))
    assert sum(b"\xa5hello" in payload for payload in relay.to_plant) <= 1
    assert None not in FrameDecoder().feed_bytes(bytes(relay.to_device))


def test_restart_during_a_run_is_reported_to_the_plant():
    relay = create_registered_relay()
    relay.handle_plant_message(encode_reading(0))
    relay.handle_device_bytes(HELLO + HELLO)
    assert list_messages(relay) == ["device_reset"]


def test_hello_after_the_last_bye_is_no_restart():
    relay = create_compact_relay()
    relay.handle_plant_message(encode_reading(0))
    relay.handle_plant_message(codec.encode(Bye()))
    relay.handle_device_bytes(encode_frame(b"\x04") + encode_frame(COMPACT_HELLO))
    assert list(map(codec.decode_to_plant, relay.to_plant)) == [Bye()]


def test_compact_device_gets_queued_readings_as_one():
    relay = create_compact_relay()
    for tick in range(1, 31):
        relay.handle_plant_message(encode_reading(tick))
    relay.flush_reading()
    readings = [create_synthetic_reading(LEADS, tick) for tick in range(1, 31)]
    merged = readings[-1]._replace(beats=sum((reading.beats for reading in readings), ()))
    assert len(merged.beats) == 3
    assert relay.to_device == encode_frame(compact.CompactCodec(WELCOME).encode_reading(merged))
    relay.handle_device_bytes(frame := encode_frame(bytes([0x41, 30, 4, 5, 6])))
    _, tick, currents = codec.decode_to_plant(relay.to_plant[0])
    size = len(relay.to_device) + len(frame)
    assert (tick, currents.compute_us, currents.device) == (30, 5, (4, 6, size, 1000 * size))
    relay.handle_device_bytes(encode_frame(bytes([0x45, 30, 9])))  # 9 pulses are missing
    assert list_messages(relay) == [30, "undecodable"]


@pytest.mark.parametrize(("is_compact", "sizes"), [(True, [29, 47]), (False, [235, 429])])
def test_tick_sizes_on_two_leads_do_not_depend_on_the_run_id(is_compact, sizes):
    for run in ("0123456789abcdef", CHECK_RUN_ID):
        welcome = Welcome(run, TWO_LEADS, False, 10.0)
        traffic = [estimate_traffic(welcome, is_compact, is_busy) for is_busy in (False, True)]
        assert [one.size_bytes for one in traffic] == sizes


@pytest.mark.parametrize("is_compact", [False, True])
def test_min_baud_is_exact(is_compact):
    quiet, busy = (estimate_traffic(WELCOME, is_compact, is_busy) for is_busy in (False, True))
    min_baud = quiet.size_bytes * 10 * 200  # 10 bits a byte, 200 budgets a second

    def check_baud(baud, **options):
        SerialConfig("/dev/ttyS0", baud, **options).check_bandwidth(WELCOME, is_compact)

    with pytest.raises(InputError, match=f"too slow.* over {min_baud} baud"):
        check_baud(min_baud - 1)
    with pytest.warns(UserWarning, match="a pulse at every lead"):
        check_baud(min_baud)
    with warnings.catch_warnings(action="error"):
        check_baud(busy.min_baud)
        check_baud(9600, allow_slow=True)
