"""A trained network with its encoder and decoder, as a model file and as a controller."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from paceloop_controller.model_file import ModelFile
from paceloop_controller.network.controller import OnlineNetwork
from paceloop_controller.network.input_encoder import (
    NEVER_MS,
    InputEncoder,
    PulseHistory,
    record_beats,
)
from paceloop_controller.network.network import Network
from paceloop_controller.network.output_decoders import (
    CountdownDecoder,
    PulseChannel,
    create_decoder,
)
from paceloop_protocol.array_types import Floats
from paceloop_protocol.codec import deserialize_leads, serialize_leads
from paceloop_protocol.leads import Leads
from paceloop_protocol.messages import Currents, Reading
from paceloop_protocol.reference import Reference


@dataclass(frozen=True)
class NetworkModel:
    """The content of a model file of the kind "network"."""

    leads: Leads
    inputs: InputEncoder
    network: Network
    decoder: str  # "held", "pulses" or "countdown"
    reference: Reference | None = None  # at the sensors that have one
    notes: Mapping[str, Any] = field(default_factory=dict)  # training metadata
    widths_ms: tuple[float, ...] = ()  # of each injector's full pulse
    channels: tuple[PulseChannel, ...] = ()  # of the decoder "countdown"

    def create_controller(self, leads: Leads) -> "NetworkController":
        """Return a controller. Raise `InputError` if `leads` differs from the trained leads."""
        self.leads.require_compatible(leads)
        return NetworkController(self)

    def to_file(self) -> ModelFile:
        """Return the model as settings and arrays."""
        settings = {
            "leads": serialize_leads(self.leads),
            "inputs": asdict(self.inputs),
            "decoder": self.decoder,
            "notes": self.notes,
            "widths_ms": self.widths_ms,
            "channels": self.channels,
        }
        reference = self.reference.to_arrays() if self.reference else {}
        return ModelFile("network", settings, self.network.to_arrays() | reference)

    @classmethod
    def from_file(cls, file: ModelFile) -> "NetworkModel":
        """Invert `to_file`. Raise `KeyError` or `ValueError` if `file` is inconsistent."""
        settings = file.settings
        inputs: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in settings["inputs"].items()
        }
        channels = settings.get("channels", ())
        model = cls(
            deserialize_leads(settings["leads"]),
            InputEncoder(**inputs),
            Network.from_arrays(file.arrays),
            settings["decoder"],
            Reference.from_arrays(file.arrays),
            settings["notes"],
            tuple(map(float, settings["widths_ms"])),
            tuple(PulseChannel(tuple(map(int, group)), float(ms)) for group, ms in channels),
        )
        # One step detects mismatched shapes, and warms up the caches for the first tick.
        sensors = np.zeros(len(model.leads.sensors), np.float32)
        NetworkController(model).step(Reading(0, 0.0, sensors))
        return model


class NetworkController:
    """Runs `model` from the zero state."""

    def __init__(self, model: NetworkModel) -> None:
        self._inputs, self._network = model.inputs, OnlineNetwork(model.network)
        self._reference = model.reference if model.inputs.goal_sensors else None
        self._goal_horizon_ms = model.inputs.goal_ticks * model.leads.tick_ms
        self._decoder = create_decoder(model.decoder, model.leads, model.widths_ms, model.channels)
        if model.inputs.pulse_channels != len(model.channels):
            raise ValueError(f"inputs.pulse_channels should be {len(model.channels)}")
        if len(model.inputs.count_gaps_ms) != len(model.inputs.count_limits):
            raise ValueError("inputs.count_gaps_ms and inputs.count_limits differ in length")
        self._history: PulseHistory | None = None  # created by the first reading
        self._time_ms = np.zeros((1, 1))
        self._last_beats_ms = np.full((1, len(model.leads.sensors)), NEVER_MS)

    def step(self, reading: Reading) -> Currents:
        """Return the currents for `reading`."""
        return self.decode_outputs(self.compute_outputs(reading), reading.time_ms)

    def compute_outputs(self, reading: Reading) -> Floats:
        """Advance the network by `reading`, and return its outputs."""
        return self._network.step(self.encode_reading(reading)[0])

    def decode_outputs(self, outputs: Floats, time_ms: float) -> Currents:
        """Return the currents that `outputs` stand for, in answer to the reading at `time_ms`."""
        if isinstance(self._decoder, CountdownDecoder):
            return self._decoder.decode(outputs, time_ms, self._get_history(time_ms))
        return self._decoder.decode(outputs)

    def between_ticks(self) -> None:
        """Precompute x W, outside the tick's budget."""
        self._network.precompute_recurrent_input()

    def encode_reading(self, reading: Reading) -> Floats:
        """Record the beats of `reading`, and return the network's inputs, of shape (1, inputs)."""
        self._time_ms[0, 0] = reading.time_ms
        record_beats(self._last_beats_ms[0], reading.beats)
        reference = self._reference
        goals = reference.at(reading.time_ms + self._goal_horizon_ms)[None] if reference else None
        inputs, sensors = self._inputs, reading.sensors[None]
        pulses = self._get_history(reading.time_ms).state[None] if inputs.pulse_channels else None
        return inputs.encode(self._time_ms, sensors, goals, self._last_beats_ms, pulses)

    def _get_history(self, time_ms: float) -> PulseHistory:
        if self._history is None:
            self._history = PulseHistory(self._inputs, time_ms)
        return self._history
