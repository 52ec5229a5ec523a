"""The C example and the bridge accept any MessagePack value under an unknown key."""

from contextlib import closing

import msgpack
import numpy as np
import pytest

from paceloop_plant.rig import Rig
from paceloop_plant.scenario.loader import load_scenario
from paceloop_protocol import codec
from paceloop_protocol.messages import Bye, Currents, Hello, Reading, Ready, Welcome
from paceloop_protocol.runtime.clock import get_deadline_ns
from paceloop_protocol.transport.plant_socket import PlantSocket
from paceloop_tools.devices.serial_bridge.framing import encode_frame
from paceloop_tools.devices.serial_bridge.relay import Relay

from support.c_build import start_process
from support.cli import TIMEOUT_S
from support.msgpack_values import PLACEHOLDER, UNUSUAL_VALUES, insert_value


@pytest.fixture(scope="module")
def welcome():
    return Welcome("run", Rig(load_scenario("av-block"), 0).leads, True, TIMEOUT_S)


def add_unknown_key(payload, **changes):
    fields = {"unknown": PLACEHOLDER}
    array = bytes([0x90 + len(UNUSUAL_VALUES)]) + b"".join(UNUSUAL_VALUES.values())
    return insert_value(msgpack.packb(fields | msgpack.unpackb(payload) | changes), array)


def encode_reading(welcome):
    return codec.encode_reading("run", Reading(0, 0.0, np.zeros(len(welcome.leads.sensors))))


@pytest.mark.slow
def test_c_example_ignores_unknown_values(demand_pacer, endpoint, welcome):
    with (
        closing(PlantSocket(endpoint)) as plant,
        start_process(demand_pacer / "controller-zmq", endpoint) as process,
    ):
        peer, _ = plant.receive(get_deadline_ns(TIMEOUT_S))

        def request_reply(payload, **changes):
            plant.send(peer, add_unknown_key(payload, **changes))
            return codec.decode_to_plant(plant.receive(get_deadline_ns(TIMEOUT_S))[1])

        assert request_reply(codec.encode(welcome)) == Ready("run")
        assert request_reply(encode_reading(welcome)).tick == 0
        assert request_reply(codec.encode(Bye()), reason=None) == Bye()
        assert process.wait(TIMEOUT_S) == 0


def test_bridge_forwards_unknown_values(welcome):
    relay = Relay("active", "", lambda *_: None)
    relay.handle_device_bytes(
        encode_frame(add_unknown_key(codec.encode(Hello()), name=None, role=None))
    )
    relay.handle_plant_message(add_unknown_key(codec.encode(welcome)))
    relay.handle_device_bytes(encode_frame(add_unknown_key(codec.encode(Ready("run")))))
    relay.handle_plant_message(reading := add_unknown_key(encode_reading(welcome)))
    answer = codec.encode_answer("run", 0, Currents.off(welcome.leads.injectors), None)
    relay.handle_device_bytes(encode_frame(add_unknown_key(answer, pulses=None)))
    assert relay.to_device.endswith(encode_frame(reading))
    assert codec.decode_to_plant(relay.to_plant[-1]).currents.amplitudes == (0, 0)
