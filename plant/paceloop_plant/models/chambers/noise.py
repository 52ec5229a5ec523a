"""The senses that interference causes. Times are in ms from tick 0."""

import math

from paceloop_plant.scenario.chamber_schema import MAX_REPEATS, ScriptEvent
from paceloop_plant.scenario.fault_schema import Interference
from paceloop_plant.scenario.schema import Scenario


def list_interference_senses(scenario: Scenario) -> list[ScriptEvent]:
    """Return a train of raw senses for each lead whose threshold an interference fault reaches."""
    events = []
    for index, (chamber, lead) in enumerate(scenario.leads.get_implanted_leads().items()):
        for fault in scenario.fault:
            if not isinstance(fault, Interference) or not fault.affects_sensor(index):
                continue
            period_ms = 1000 / fault.frequency_hz
            count = math.ceil(min((fault.end_ms - fault.start_ms) / period_ms, MAX_REPEATS))
            if count and fault.amplitude_mv >= lead.threshold_mv:
                train = {"time_ms": fault.start_ms, "count": count, "period_ms": period_ms}
                keys = {"chamber": chamber, "kind": "sense", "amplitude_mv": 0.0}
                events.append(ScriptEvent.model_validate(keys | train))
    return events
