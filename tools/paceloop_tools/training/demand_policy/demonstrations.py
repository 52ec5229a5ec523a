"""Demonstrations of demand pacing: a standard pacemaker mode on random rhythms."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from paceloop_controller.baselines.pulse_train import LEAD_TICKS
from paceloop_controller.network.input_encoder import InputEncoder
from paceloop_controller.pacemakers.modes import Aai, Ddd, Vvi
from paceloop_controller.pacemakers.scheduler import Pace
from paceloop_plant.log.reader import RunLog
from paceloop_plant.random_streams import create_random_stream
from paceloop_plant.scenario.loader import change_scenario
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.array_types import Floats
from paceloop_protocol.leads import ATRIUM, CHAMBERS, VENTRICLE, Leads
from paceloop_protocol.messages import Currents, Reading
from paceloop_tools.execution.in_process import run_in_process
from paceloop_tools.execution.request import RunRequest
from paceloop_tools.training.dataset import iter_logged_inputs

EXPERT_MODES: dict[tuple[str, ...], type[Aai | Ddd | Vvi]] = {
    CHAMBERS: Ddd,
    (ATRIUM,): Aai,
    (VENTRICLE,): Vvi,
}
DEMONSTRATION_S = 12.0
RAMP_MS = 80.0  # a trigger climbs from −1 to 0 in this time
_OVERSHOOT_MS = 40.0
_FREE_MS = 120.0
_EPISODE_MS = 2000


def randomize_rhythm(scenario: Scenario, seed: int) -> Scenario:
    """Return `scenario` with a rhythm and injector faults sampled from `seed`."""
    rng, end_ms = create_random_stream(seed, "rhythm"), round(DEMONSTRATION_S * 1000)
    changes: dict[str, Any] = {"stimulus": [], "start.free_run_ms": [0, 1000]}
    if scenario.sinus:
        changes["sinus.episode"] = [
            {"start_ms": start_ms, "rate_bpm": rng.uniform(35, 140) * (rng.random() > 0.2)}
            for start_ms in range(0, end_ms, _EPISODE_MS)
        ]
    if scenario.av_node:
        changes["av_node.forward"] = seed % 3 == 0
        changes["av_node.delay_ms"] = rng.uniform(70, 170)
    if (lead := scenario.leads.ventricle) and seed % 2:
        changes["premature"] = [{"at": lead.at, "probability": 0.3, "coupling_ms": [330, 1000]}]
    # Failed pulses demonstrate retries.
    changes["fault"] = [
        {"kind": "dead", "start_ms": start_ms, "duration_ms": 400}
        for start_ms in rng.uniform(0, end_ms, 3).tolist()
    ]
    if seed % 8 == 6:  # asystole from the start, with no capture in the first half
        changes |= {f"{key}.rate_bpm": 0 for key in ("sinus", "escape") if getattr(scenario, key)}
        changes |= {"premature": [], "fault": [{"kind": "dead", "duration_ms": end_ms / 2}]}
        changes |= {"sinus.episode": []} if scenario.sinus else {}
    return change_scenario(scenario, changes)


def record_demonstration(
    scenario: Scenario, encoder: InputEncoder, seed: int
) -> tuple[Floats, Floats]:
    """Run the expert on `seed`, and return inputs (ticks, inputs) and targets (ticks, leads)."""
    paces: list[Pace] = []
    with tempfile.TemporaryDirectory(prefix="paceloop-") as directory:
        variant = randomize_rhythm(scenario, seed)
        request = RunRequest(variant, DEMONSTRATION_S, seed, Path(directory), frame_budget_bytes=1)
        log = RunLog(run_in_process(request, partial(_RecordingExpert, paces=paces), "teacher"))
        inputs = np.concatenate(list(iter_logged_inputs(log, encoder)))
        return inputs, _compute_trigger_targets(log, paces)


class _RecordingExpert:
    """The expert, which appends its next scheduled pace to `paces` after each tick."""

    def __init__(self, leads: Leads, paces: list[Pace]) -> None:
        self._expert, self._paces = EXPERT_MODES[leads.injectors.names](leads), paces

    def step(self, reading: Reading) -> Currents:
        currents = self._expert.step(reading)
        self._paces.append(self._expert.get_next_pace())
        return currents


def _compute_trigger_targets(log: RunLog, paces: list[Pace]) -> Floats:
    """Return a ramp that crosses 0 when the decoder must schedule a pace, and −1 elsewhere.

    A sensed beat resets it at once. Until then it goes on rising after a pace, for `_OVERSHOOT_MS`,
    so that a fit which is too low gives a late pace rather than none. It is then NaN
    (unconstrained) until `_FREE_MS`.
    """
    leads, beats = log.leads, log.read_columns("beats")
    lead_ms = (1 + LEAD_TICKS) * leads.tick_ms
    triggers = np.full((len(paces), len(leads.injectors)), -1.0)
    for lead, chamber in enumerate(leads.injectors.names):
        sensed_ticks = set(beats["tick"][beats["sensor"] == lead].tolist())
        paced_ms = -np.inf
        for tick, pace in enumerate(paces):
            now_ms = tick * leads.tick_ms
            previous = paces[max(tick - 1, 0)]
            if previous.chamber == chamber and previous.time_ms <= now_ms:
                paced_ms = previous.time_ms
            if tick in sensed_ticks:
                paced_ms = -np.inf
            if now_ms - paced_ms < _OVERSHOOT_MS:
                triggers[tick, lead] = (now_ms + lead_ms - paced_ms) / RAMP_MS
            elif now_ms - paced_ms < _FREE_MS:
                triggers[tick, lead] = np.nan
            elif pace.chamber == chamber:
                triggers[tick, lead] = max((now_ms + lead_ms - pace.time_ms) / RAMP_MS, -1)
    return triggers
