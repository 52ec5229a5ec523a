"""The electrical energy that a controller spends on a heart's leads."""

import numpy as np

from paceloop_plant.scenario.chamber_schema import LeadTable
from paceloop_tools.analysis.metrics.registry import Summary
from paceloop_tools.analysis.metrics.run_data import RunData


def score_energy(run: RunData) -> Summary:
    """Return `energy_uj`: V² / R × time, summed over the pulses and the held amplitudes."""
    log, injectors = run.log, run.log.leads.injectors
    pulses, count = log.read_columns("pulses"), len(injectors)
    squares = np.zeros(count)  # amplitude² × ms, per lead
    np.add.at(squares, pulses["injector"], pulses["amplitude"] ** 2 * pulses["width_ms"])
    for batch in log.iter_batches("ticks"):
        held = batch["amplitudes"].flatten().to_numpy().reshape(-1, count)
        squares += (held.clip(injectors.low, injectors.high) ** 2).sum(0) * log.leads.tick_ms
    energy_mj = 0.0
    for name, total in zip(injectors.names, squares.tolist(), strict=True):
        lead = getattr(log.scenario.leads, name) or LeadTable()
        volts_per_unit = 1.0 if injectors.unit == "V" else lead.volts_per_current
        energy_mj += total * volts_per_unit**2 / lead.impedance_ohm
    return {"energy_uj": 1000 * energy_mj}
