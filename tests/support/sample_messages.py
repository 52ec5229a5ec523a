"""Valid sample messages, and a strategy that generates mutated ones."""

import msgpack
from hypothesis import strategies as st

from paceloop_protocol.leads import LeadGroup, Leads
from paceloop_protocol.messages import (
    Welcome,
)

GROUP = LeadGroup("mV", (-1.0, -1.0), (1.0, 1.0), ((0, 0), (1, 2)))
WELCOME = Welcome("run", Leads(GROUP, GROUP, 100.0, 5.0, (2, 3)), False, 10.0)
PULSE = {"injector": 1, "amplitude": 1, "width_ms": 2.0, "offset_ms": 3.0, "cancel_on": [0]}
ANSWER = {"type": "currents", "run": "run", "tick": 0, "amplitudes": [0.5, 1]}
HELLO = {"type": "hello", "version": 1}
READY = {"type": "ready", "run": "run"}

scalars = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.text(max_size=5)
    | st.binary(max_size=5)
)
values = scalars | st.lists(scalars, max_size=3) | st.dictionaries(st.text(max_size=3), scalars)


def mutate_message(message, *extra_keys):
    changes = st.dictionaries(st.sampled_from([*message, *extra_keys]), values, max_size=2)
    return changes.map(lambda changed: message | changed)


messages = st.one_of(
    mutate_message(ANSWER, "pulses", "compute_us"),
    mutate_message(PULSE).map(lambda pulse: ANSWER | {"pulses": [pulse]}),
    mutate_message(HELLO, "role", "token", "name", "warmup_ticks"),
    mutate_message(READY),
    mutate_message({"type": "bye"}, "reason"),
    values,
)
payloads = messages.map(msgpack.packb) | st.binary(max_size=40)


def encode_answer(**changes):
    return msgpack.packb(ANSWER | changes)
