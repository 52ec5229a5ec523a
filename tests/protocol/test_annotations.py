"""The optional keys of readings and answers, on the wire, in the log and in a replay."""

import math

import msgpack
import numpy as np
import pytest

from paceloop_protocol import codec
from paceloop_protocol.messages import Beat, Currents, DeviceTiming, Marker, Reading
from paceloop_tools import api

from support.sample_messages import ANSWER, WELCOME, encode_answer


def test_annotations_round_trip():
    markers = Marker("VRP", -3.5, 320.0, 1), Marker("é")
    currents = Currents((0.0,), (), 1.0, markers, {"gain": math.inf}, DeviceTiming(1, 2, 3, 4))
    assert codec.decode_to_plant(codec.encode_answer("run", 3, currents, 1)).currents == currents


def test_unused_keys_are_not_sent():
    assert msgpack.unpackb(codec.encode_answer("run", 0, Currents((0.5, 1)), None)) == ANSWER
    fields = msgpack.unpackb(codec.encode_reading("run", Reading(0, 0.0, np.zeros(1))))
    assert not {"activity", "electrogram"} & fields.keys()


def test_control_characters_in_labels_are_escaped():
    payload = encode_answer(markers=[{"label": "\x1b[2J"}], values={"a\nb": 1})
    currents = codec.decode_to_plant(payload).currents
    assert (currents.markers[0].label, currents.values) == (r"\x1b[2J", {r"a\nb": 1})


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"markers": [{"label": "A"}] * 33}, "oversized"),
        ({"markers": [{"label": "A" * 33}]}, "oversized"),
        ({"values": {str(index): 0 for index in range(33)}}, "oversized"),
        ({"markers": ["A"]}, "wrong_type"),
        ({"markers": [{"label": ""}]}, "wrong_type"),
        ({"markers": [{"label": "A", "duration_ms": -1}]}, "wrong_type"),
        ({"markers": [{"label": "A", "offset_ms": 1e300}]}, "wrong_type"),
        ({"markers": [{"label": "A", "offset_ms": math.nan}]}, "not_finite"),
        ({"markers": [{"label": "A", "sensor": 2**63}]}, "wrong_type"),
        ({"values": {"state": "idle"}}, "wrong_type"),
        ({"values": {b"state": 1}}, "wrong_type"),
        ({"device": [1]}, "wrong_type"),
    ],
)
def test_invalid_annotation_is_refused(fields, cause):
    with pytest.raises(codec.BadMessageError) as error_info:
        codec.check_currents(codec.decode_to_plant(encode_answer(**fields)).currents, WELCOME.leads)
    assert error_info.value.cause == cause


@pytest.mark.parametrize(("skipped_tick", "expected_count"), [(2, 20), (1, 10)])
def test_only_contiguous_electrograms_are_merged(skipped_tick, expected_count):
    def create_reading(tick):
        samples = np.arange(10 * tick - 9, 10 * tick + 1, dtype=np.float32)[None]
        return Reading(tick, 10.0 * tick, np.zeros(1), (Beat(0, tick),), None, None, samples)

    merged = create_reading(3).merge_skipped(create_reading(skipped_tick))
    assert merged.electrogram.tolist() == [list(range(31 - expected_count, 31))]
    assert merged.beats == ((0, skipped_tick), (0, 3))


class SensorEcho:
    """Answers with a current that depends on the activity and on each sample."""

    def __init__(self, leads):
        pass

    def step(self, reading):
        samples = np.zeros((2, 0)) if reading.electrogram is None else reading.electrogram
        weighted = float(abs(samples[0]) @ np.arange(samples.shape[1]))
        return Currents((reading.activity, weighted / 1000), values={"weighted": weighted})


def test_activity_and_electrogram_are_logged_and_replayed(tmp_path):
    changes = {"activity": [{"level": 0.5, "start_ms": 500}], "leads.sensing": "controller"}
    scenario = api.load_scenario(
        {"event_heart": {}, "sinus": {"rate_bpm": 90}}, changes | {"loop.rate_hz": 30}
    )
    run = api.run(scenario, SensorEcho, 1.5, out=tmp_path / "run")
    assert set(run.log.read_columns("activity")["activity"]) == {0, 0.5}
    assert set(np.diff(run.log.read_columns("electrogram")["time_ms"])) == {1}
    assert run.log.read_columns("values")["value"].max() > 0
    assert api.replay(run)["matches"]
    assert api.replay(run, controller=SensorEcho)["matches"]
