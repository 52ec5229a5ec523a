"""The effects of lead faults on readings and currents."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from paceloop_plant.random_streams import create_random_stream
from paceloop_plant.scenario import fault_schema
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.array_types import Floats
from paceloop_protocol.messages import Beat

# In signal path order: lead, amplifier, converter.
_STAGES = ("detached", "drift", "noise", "quantisation", "stuck")


class SensorFaults:
    """The sensor faults and the noise of `scenario`, with random draws from `seed`."""

    def __init__(self, scenario: Scenario, seed: int) -> None:
        listed = [fault for fault in scenario.fault if isinstance(fault, fault_schema.SensorFault)]
        listed = [fault for fault in listed if fault.kind in _STAGES]  # see `SensingLead`
        if scenario.leads.noise_sd:
            listed.append(fault_schema.Noise(kind="noise", sd=scenario.leads.noise_sd))
        self._faults = sorted(listed, key=lambda fault: _STAGES.index(fault.kind))
        self._leads = [_to_lead_index(fault.sensors) for fault in self._faults]
        self._signal_loss_faults = [
            fault for fault in listed if isinstance(fault, fault_schema.SignalLoss)
        ]
        self._rng = create_random_stream(seed, "sensor noise")
        self._stuck_at: dict[int, Floats] = {}

    def __bool__(self) -> bool:
        return bool(self._faults)

    def apply_sensor_faults(self, values: Floats, time_ms: float) -> None:
        """Apply the faults that are active at `time_ms` to `values`, in place."""
        for index, fault in enumerate(self._faults):
            if not fault.is_active(time_ms):
                continue
            leads = self._leads[index]
            if isinstance(fault, fault_schema.Noise):
                values[leads] += self._rng.normal(0, fault.sd, len(values[leads]))
            elif isinstance(fault, fault_schema.Drift):
                values[leads] += fault.per_s * (time_ms - fault.start_ms) / 1000
            elif isinstance(fault, fault_schema.Quantisation):
                values[leads] = np.round(values[leads] / fault.step) * fault.step
            elif fault.kind == "stuck":
                values[leads] = self._stuck_at.setdefault(index, values[leads].copy())
            else:
                values[leads] = 0

    def filter_beats(self, beats: list[Beat]) -> list[Beat]:
        """Return `beats` without those of sensors that are stuck or detached at the time."""
        for fault in self._signal_loss_faults:
            beats = [
                beat
                for beat in beats
                if not fault.is_active(beat.time_ms)
                or (fault.sensors is not None and beat.sensor not in fault.sensors)
            ]
        return beats


class InjectorFaults:
    """The injector faults of `scenario`."""

    def __init__(self, scenario: Scenario) -> None:
        self._faults = [f for f in scenario.fault if isinstance(f, fault_schema.InjectorFault)]

    def apply_injector_faults(self, currents: Floats, first_step: int, step_ms: float) -> None:
        """Scale `currents` (steps, injectors) in place. Row 0 is step `first_step` of the run."""
        for fault in self._faults:
            times_ms = (first_step + 0.5 + np.arange(len(currents))[:, None]) * step_ms
            is_active = (fault.start_ms <= times_ms) & (times_ms < fault.end_ms)
            gain: Any = fault.gain if isinstance(fault, fault_schema.WeakInjector) else 0.0
            if isinstance(fault, fault_schema.RisingThreshold):
                since_ms = times_ms - fault.start_ms
                gain = 1 / np.interp(since_ms, [0, fault.rise_ms], [1, fault.factor])
            currents[:, _to_lead_index(fault.injectors)] *= np.where(is_active, gain, 1.0)


def _to_lead_index(leads: Sequence[int] | None) -> Any:
    return slice(None) if leads is None else np.unique(np.array(leads, np.intp))
