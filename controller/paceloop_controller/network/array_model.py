"""A network for electrode arrays: its readouts decide when, where and how long to pulse."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from paceloop_controller.model_file import ModelFile
from paceloop_controller.network.controller import OnlineNetwork
from paceloop_controller.network.input_encoder import NEVER_MS, record_beats
from paceloop_controller.network.network import Block, Network
from paceloop_controller.network.output_decoders import MAX_WIDTH_MS, MIN_WIDTH_MS
from paceloop_protocol.array_types import Floats
from paceloop_protocol.codec import deserialize_leads, serialize_leads
from paceloop_protocol.leads import Leads
from paceloop_protocol.messages import Currents, Pulse, Reading

ELECTRODE_LAG_TICKS = 2


@dataclass(frozen=True)
class ArrayEncoder:
    """u = [mean; fractions below each level; beat fraction; pulse traces; sensors; beat traces].

    The last two parts are present only with `beat_trace_ms`. Without them, u does not depend on
    the number or the order of the sensors. No input depends on the absolute time.
    """

    centre: float = -50.0  # sensor values map to (value − centre) / half_range
    half_range: float = 30.0
    levels: tuple[float, ...] = (-75.0, -50.0, -25.0, 0.0)
    beat_gain: float = 10.0  # multiplies the tick's beats per sensor
    pulse_traces_ms: tuple[float, ...] = (15.0, 100.0, 400.0)  # exp(−time since the pulse / τ)
    beat_trace_ms: float = 0.0  # exp(−time since the beat / τ) per sensor

    def count_inputs(self, sensor_count: int, group_count: int) -> int:
        """Return the length of u."""
        pooled_count = 2 + len(self.levels) + group_count * len(self.pulse_traces_ms)
        return pooled_count + 2 * sensor_count * bool(self.beat_trace_ms)

    def scale_sensors(self, sensors: Floats) -> Floats:
        """Return the normalised values of `sensors`."""
        return (sensors - self.centre) / self.half_range

    def encode(
        self, reading: Reading, last_pulses_ms: list[float], last_beats_ms: Floats
    ) -> Floats:
        """Return u, from the time of each group's last pulse and of each sensor's last beat."""
        sensors, now_ms, count = reading.sensors, reading.time_ms, len(reading.sensors)
        inputs = [
            (float(sensors.sum()) / count - self.centre) / self.half_range,
            *(np.count_nonzero(sensors < level) / count for level in self.levels),
            self.beat_gain * len(reading.beats) / count,
        ]
        for pulse_ms in last_pulses_ms:
            inputs += [math.exp(min(pulse_ms - now_ms, 0) / tau) for tau in self.pulse_traces_ms]
        if self.beat_trace_ms:
            inputs += self.scale_sensors(sensors).tolist()
            inputs += np.exp((last_beats_ms - now_ms) / self.beat_trace_ms).tolist()
        return np.array(inputs, np.float32)


@dataclass(frozen=True)
class ArrayModel:
    """The content of a model file of the kind "array".

    `timing` outputs a trigger for each of `groups`, and then a width in ms. On a tick when its
    trigger is positive, each injector of a group gets one pulse at its upper limit. `electrode`
    has no state: it maps the normalised values of sensor i, now and `ELECTRODE_LAG_TICKS` earlier,
    to a factor on the width of injector i.
    """

    leads: Leads
    inputs: ArrayEncoder
    groups: tuple[tuple[int, ...], ...]  # injector indices
    timing: Block
    electrode: Block | None = None
    notes: Mapping[str, Any] = field(default_factory=dict)  # training metadata

    def create_controller(self, leads: Leads) -> "ArrayController":
        """Return a controller. Raise `InputError` if `leads` differs from the trained leads."""
        self.leads.require_compatible(leads)
        return ArrayController(self)

    def compute_width_factors(self, sensors: Floats, earlier: Floats) -> Floats:
        """Return the factor on each injector's width, from the present and `earlier` sensors."""
        if not self.electrode:
            return np.ones(len(self.leads.injectors))
        inputs = self.inputs.scale_sensors(np.column_stack([sensors, earlier]))[None]
        return self.electrode.compute_outputs(self.electrode.compute_features(inputs))[0, :, 0]

    def to_file(self) -> ModelFile:
        """Return the model as settings and arrays."""
        settings = {
            "leads": serialize_leads(self.leads),
            "inputs": asdict(self.inputs),
            "groups": self.groups,
            "notes": self.notes,
        }
        blocks = [self.timing, self.electrode] if self.electrode else [self.timing]
        return ModelFile("array", settings, Network(blocks).to_arrays())

    @classmethod
    def from_file(cls, file: ModelFile) -> "ArrayModel":
        """Invert `to_file`. Raise `KeyError` or `ValueError` if `file` is inconsistent."""
        settings, leads = file.settings, deserialize_leads(file.settings["leads"])
        values: dict[str, Any] = {
            key: tuple(map(float, value)) if isinstance(value, list) else float(value)
            for key, value in settings["inputs"].items()
        }
        inputs, count = ArrayEncoder(**values), len(leads.injectors)
        if not (min(inputs.half_range, *inputs.pulse_traces_ms) > 0 and inputs.beat_trace_ms >= 0):
            raise ValueError(f"inputs = {values} has a range or time constant that is not positive")
        groups = tuple(tuple(map(int, group)) for group in settings["groups"])
        injectors = [injector for group in groups for injector in group]
        if len(set(injectors).intersection(range(count))) != len(injectors):
            raise ValueError(f"groups does not hold disjoint sets of {count} injectors")
        timing, *rest = Network.from_arrays(file.arrays).blocks
        model = cls(leads, inputs, groups, timing, rest[0] if rest else None, settings["notes"])
        # One step detects mismatched shapes, and warms up the caches for the first tick.
        reading = Reading(0, 0.0, np.zeros(len(leads.sensors), np.float32))
        if len(model.compute_width_factors(reading.sensors, reading.sensors)) != count:
            raise ValueError(f"{len(reading.sensors)} sensors do not pair with {count} injectors")
        ArrayController(model).step(reading)
        return model


class ArrayController:
    """Runs `model` from the zero state."""

    def __init__(self, model: ArrayModel) -> None:
        self._model, self._network = model, OnlineNetwork(Network([model.timing]))
        self._off = Currents.off(model.leads.injectors)
        self._last_beats_ms = np.full(len(model.leads.sensors), NEVER_MS)
        self._history: deque[Floats] = deque(maxlen=ELECTRODE_LAG_TICKS + 1)
        self.last_pulses_ms = [NEVER_MS] * len(model.groups)

    def step(self, reading: Reading) -> Currents:
        """Return the currents for `reading`."""
        outputs = self._network.step(self.encode_reading(reading))
        return self.decode_outputs(outputs.tolist(), reading)

    def between_ticks(self) -> None:
        """Precompute x W, outside the tick's budget."""
        self._network.precompute_recurrent_input()

    def encode_reading(self, reading: Reading) -> Floats:
        """Record `reading`, and return the inputs of the timing block."""
        self._history.append(reading.sensors)
        record_beats(self._last_beats_ms, reading.beats)
        return self._model.inputs.encode(reading, self.last_pulses_ms, self._last_beats_ms)

    def decode_outputs(self, outputs: list[float], reading: Reading) -> Currents:
        """Return the pulses that the timing block's `outputs` request, and record their time."""
        model, pulses = self._model, []
        *triggers, full_width_ms = outputs
        for index, (group, trigger) in enumerate(zip(model.groups, triggers, strict=True)):
            if trigger > 0:
                self.last_pulses_ms[index] = reading.time_ms
                factors = model.compute_width_factors(reading.sensors, self._history[0]).clip(0)
                widths_ms = np.minimum(full_width_ms * factors, MAX_WIDTH_MS).tolist()
                pulses += [
                    Pulse(injector, model.leads.injectors.high[injector], widths_ms[injector])
                    for injector in group
                    if widths_ms[injector] >= MIN_WIDTH_MS
                ]
        return Currents(self._off.amplitudes, tuple(pulses)) if pulses else self._off
