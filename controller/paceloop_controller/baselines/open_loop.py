"""Open-loop pacing: the baseline for feedback controllers."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from paceloop_controller.baselines.pulse_train import PulseTrain
from paceloop_controller.model_file import ModelFile
from paceloop_controller.pacemakers.settings import Settings
from paceloop_protocol.codec import MAX_PULSE_WIDTH_MS, deserialize_leads, serialize_leads
from paceloop_protocol.errors import InputError
from paceloop_protocol.leads import CHAMBERS, Leads
from paceloop_protocol.messages import Pulse
from paceloop_protocol.reference import Reference

TUNED_PATTERN_DIRECTORY = Path(__file__).parent / "tuned_patterns"


@dataclass(frozen=True)
class OpenLoopModel:
    """A periodic pulse pattern: the content of a model file of the kind "blind"."""

    leads: Leads
    period_ms: float
    cycle: tuple[Pulse, ...]  # offsets count from the start of the period
    stop_ms: float | None = None
    reference: Reference | None = None  # stored only for `load_reference`

    def create_controller(self, leads: Leads) -> PulseTrain:
        """Return the pulse train. Raise `InputError` if `leads` has other injectors."""
        self.leads.require_compatible(leads, sensors=False, rate=False)
        stop_ms = math.inf if self.stop_ms is None else self.stop_ms
        return PulseTrain(leads, self.period_ms, self.cycle, stop_ms)

    def to_file(self) -> ModelFile:
        """Return the model as settings and arrays."""
        settings = {
            "leads": serialize_leads(self.leads),
            "period_ms": self.period_ms,
            "stop_ms": self.stop_ms,
        }
        pulses = np.array([pulse[:4] for pulse in self.cycle], float).reshape(-1, 4)
        reference = self.reference.to_arrays() if self.reference else {}
        return ModelFile("blind", settings, {"pulses": pulses, **reference})

    @classmethod
    def from_file(cls, file: ModelFile) -> "OpenLoopModel":
        """Invert `to_file`. Raise `ValueError` for an invalid period, injector or width."""
        period_ms, stop_ms = float(file.settings["period_ms"]), file.settings["stop_ms"]
        if not 1 <= period_ms < math.inf:
            raise ValueError(f"period_ms = {period_ms:g} is not 1 or more")
        cycle = tuple(Pulse(int(row[0]), *row[1:4]) for row in file.arrays["pulses"].tolist())
        leads = deserialize_leads(file.settings["leads"])
        reference = Reference.from_arrays(file.arrays)
        for index, pulse in enumerate(cycle):
            if not 0 <= pulse.injector < len(leads.injectors):
                raise ValueError(f"pulses[{index}]: injector {pulse.injector} does not exist")
            if not 0 < pulse.width_ms <= MAX_PULSE_WIDTH_MS:
                detail = f"is outside (0, {MAX_PULSE_WIDTH_MS:g}]"
                raise ValueError(f"pulses[{index}]: width_ms = {pulse.width_ms:g} {detail}")
        return cls(leads, period_ms, cycle, None if stop_ms is None else float(stop_ms), reference)


def create_fixed_rate_model(leads: Leads) -> OpenLoopModel:
    """Return VOO pacing for the chamber `leads`, or AOO if only the atrium has a lead."""
    last = len(leads.injectors) - 1
    pulse = Pulse(last, leads.injectors.high[last], Settings.pulse_width_ms, 0.0)
    return OpenLoopModel(leads, 6e4 / Settings.lower_rate_bpm, (pulse,))


def load_tuned_controller(leads: Leads, scenario: str = "") -> PulseTrain:
    """Return the pattern tuned for the built-in `scenario`, else the first that matches `leads`.

    Raise `InputError` if no built-in pattern has the same sheet and injectors.
    """
    if set(leads.injectors.names) & set(CHAMBERS):
        return create_fixed_rate_model(leads).create_controller(leads)
    paths = TUNED_PATTERN_DIRECTORY.glob("*.npz")
    for path in sorted(paths, key=lambda path: (path.stem != scenario, path.stem)):
        model = OpenLoopModel.from_file(ModelFile.load(path))
        mismatch = model.leads.find_mismatch(leads, sensors=False, rate=False)
        if model.leads.sheet == leads.sheet and not mismatch:
            return model.create_controller(leads)
    raise InputError(
        "no built-in pattern has this sheet and these injectors; tune a pattern with `learn` "
        "and the design `blind`"
    )
