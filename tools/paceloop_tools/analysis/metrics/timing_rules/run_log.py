"""The rule check of a run log, and the settings that a scenario declares for it."""

from collections.abc import Sequence

import numpy as np

from paceloop_controller.pacemakers.settings import Settings
from paceloop_plant.log.reader import Columns, RunLog
from paceloop_plant.scenario.chamber_schema import ActivityTable
from paceloop_protocol.array_types import Floats
from paceloop_protocol.errors import InputError
from paceloop_protocol.events import EventKind
from paceloop_protocol.leads import Leads
from paceloop_protocol.status import TickStatus
from paceloop_tools.analysis.metrics.marker_channel import find_held_currents, find_pace_times
from paceloop_tools.analysis.metrics.timing_rules.checker import RuleReport, check_events
from paceloop_tools.analysis.metrics.timing_rules.events import TOLERANCE_MS, EventStream, LeadEvent


def check_run_log(
    log: RunLog, settings: Settings, tolerance_ms: float = TOLERANCE_MS
) -> RuleReport:
    """Check the senses and paces of `log` against `settings`.

    Raise `InputError` if the log lacks a lead of the mode, or has no sensed beats to check.
    """
    leads, scenario = log.leads, log.scenario
    for chamber in settings.paced_chambers + settings.sensed_chambers:
        if not log.capabilities.has_chambers or chamber not in leads.injectors.names:
            raise InputError(f"{log.directory}: {settings.mode} needs a lead named {chamber}")
    if scenario.leads.sensing == "controller" and settings.sensed_chambers:
        detail = "leads.sensing = 'controller' logs no senses, which the timing rules need"
        raise InputError(f"{log.directory}: {detail}")
    ticks = log.read_columns("ticks", ["status", "delay_ms"])
    beats, pulses = log.read_columns("beats"), log.read_columns("pulses")
    gap_ticks = np.flatnonzero(ticks["status"] != TickStatus.APPLIED).tolist()
    # Another controller takes over with timers of its own.
    handovers = (EventKind.PROMOTED, EventKind.REPLACED)
    gap_ticks += [event["tick"] for event in log.iter_rows("events") if event["kind"] in handovers]
    end_ms = len(ticks["status"]) * leads.tick_ms
    delay_ms = float(np.nanmax(ticks["delay_ms"], initial=0.0))
    gap_ms = 2 * leads.tick_ms + leads.actuator_delay_ms  # the span of a pulse's offset
    stream = EventStream(
        build_lead_events(leads, beats, pulses, find_held_currents(log)),
        end_ms,
        [(tick * leads.tick_ms, tick * leads.tick_ms + gap_ms) for tick in sorted(gap_ticks)],
        list_activity(scenario.activity, end_ms),
        delay_ms,
    )
    return check_events(stream, settings, leads, tolerance_ms)


def build_lead_events(
    leads: Leads, beats: Columns, pulses: Columns, held: list[Floats]
) -> list[LeadEvent]:
    """Return the sorted senses and paces of the log columns `beats` and `pulses`.

    `held` is as in `find_pace_times`. A held current is a pace that is one tick wide.
    """
    senses = zip(beats["time_ms"].tolist(), beats["sensor"].tolist(), strict=True)
    events = [LeadEvent(time_ms, True, leads.sensors.names[sensor]) for time_ms, sensor in senses]
    keys = ("injector", "time_ms", "amplitude", "width_ms", "fate")
    rows = zip(*(pulses[key].tolist() for key in keys), strict=True)
    outputs = {
        (injector, time_ms): (amplitude, width_ms if fate == "delivered" else None)
        for injector, time_ms, amplitude, width_ms, fate in rows
        if width_ms > 0
    }
    for injector, times_ms in enumerate(find_pace_times(leads, pulses, held)):
        for time_ms in times_ms.tolist():
            output = outputs.get((injector, time_ms), (None, leads.tick_ms))
            events.append(LeadEvent(time_ms, False, leads.injectors.names[injector], *output))
    return sorted(events, key=lambda event: event[:3])


def list_activity(
    tables: Sequence[ActivityTable], end_ms: float
) -> list[tuple[float, float, float]]:
    """Return the start, end and level of each period of `tables` that starts before `end_ms`."""
    return [
        (start_ms, start_ms + table.duration_ms, table.level)
        for table in tables
        for start_ms in np.arange(table.start_ms, end_ms, table.period_ms or end_ms + 1).tolist()
    ]
