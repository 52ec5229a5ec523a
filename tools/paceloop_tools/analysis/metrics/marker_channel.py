"""The marker channel: the senses and paces of each lead, independent of the controller."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from paceloop_plant.log.reader import Columns, RunLog
from paceloop_protocol.array_types import Bools, Floats
from paceloop_protocol.leads import Leads

CAPTURE_MS = 60.0  # a beat this soon after a pace is the response to it
_SAME_PACE_MS = 1.0  # a shorter gap in the current does not start a new pace


class Markers(NamedTuple):
    """A time in ms and a label for each sense and pace."""

    time_ms: Floats  # ascending
    labels: NDArray[np.str_]  # AS, AP, VS or VP

    def get_times_ms(self, *labels: str) -> Floats:
        """Return the times of the markers that have one of `labels`."""
        return self.time_ms[np.isin(self.labels, labels)]


def read_markers(log: RunLog) -> Markers:
    """Return the markers of `log`; none without chambers. An evoked response is not a sense."""
    times_by_label: dict[str, Floats] = {}
    if log.capabilities.has_chambers:
        beats = log.read_columns("beats")
        paces = find_pace_times(log.leads, log.read_columns("pulses"), find_held_currents(log))
        for lead, name in enumerate(log.leads.sensors.names):
            sensed_ms = beats["time_ms"][beats["sensor"] == lead]
            if log.capabilities.is_responsive:
                sensed_ms = sensed_ms[~is_preceded_by(sensed_ms, paces[lead], CAPTURE_MS)]
            times_by_label |= {f"{name[0].upper()}S": sensed_ms, f"{name[0].upper()}P": paces[lead]}
    time_ms = np.concatenate([np.zeros(0), *times_by_label.values()])
    labels = np.repeat(
        np.array(list(times_by_label), "U2"), [len(times) for times in times_by_label.values()]
    )
    order = np.argsort(time_ms, kind="stable")
    return Markers(time_ms[order], labels[order])


def find_latest_before(times_ms: Floats, events_ms: Floats) -> Floats:
    """Return, for each of `times_ms`, the last of the ascending `events_ms` before it, or -inf."""
    return np.append(-np.inf, events_ms)[np.searchsorted(events_ms, times_ms)]


def find_earliest_after(times_ms: Floats, events_ms: Floats) -> Floats:
    """Return, for each of `times_ms`, the first of the ascending `events_ms` after it, or inf."""
    return np.append(events_ms, np.inf)[np.searchsorted(events_ms, times_ms, "right")]


def is_preceded_by(times_ms: Floats, events_ms: Floats, within_ms: float) -> Bools:
    """Return, for each of `times_ms`, whether one of `events_ms` precedes it by `within_ms` or
    less.
    """
    return times_ms - find_latest_before(times_ms, events_ms) <= within_ms


def find_pace_times(leads: Leads, pulses: Columns, held: list[Floats]) -> list[Floats]:
    """Return each lead's onsets of `pulses` and of the currents `held` (`find_held_currents`)."""
    tick_ms, paces = leads.tick_ms, []
    is_nonzero = (pulses["width_ms"] > 0) & (pulses["amplitude"] > 0)
    for lead, (held_ticks, delays_ms) in enumerate(held):
        is_on_lead = is_nonzero & (pulses["injector"] == lead)
        start_ms = np.append(pulses["time_ms"][is_on_lead], held_ticks * tick_ms + delays_ms)
        # A held current lasts until the next answer, which may come as late as the budget.
        held_ends_ms = (held_ticks + 1) * tick_ms + delays_ms + leads.budget_ms
        end_ms = np.append((pulses["time_ms"] + pulses["width_ms"])[is_on_lead], held_ends_ms)
        order = np.argsort(start_ms)
        ended_ms = np.maximum.accumulate(np.append(-np.inf, end_ms[order]))[:-1]
        paces.append(start_ms[order][start_ms[order] > ended_ms + _SAME_PACE_MS])
    return paces


def find_held_currents(log: RunLog) -> list[Floats]:
    """Return, for each lead, the ticks and delays of the answers that held a current on it."""
    injector_count = len(log.leads.injectors)
    parts: list[list[Floats]] = [[np.zeros((2, 0))] for _ in range(injector_count)]
    for batch in log.iter_batches("ticks"):
        if (is_on := batch["amplitudes"].flatten().to_numpy() > 0).any():
            answered = batch.filter(batch["amplitudes"].is_valid())
            values = [answered[key].to_numpy(zero_copy_only=False) for key in ("tick", "delay_ms")]
            for lead, rows in enumerate(is_on.reshape(-1, injector_count).T):
                parts[lead].append(np.array(values)[:, rows])
    return [np.hstack(part) for part in parts]
