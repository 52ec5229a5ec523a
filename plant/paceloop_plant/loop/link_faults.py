"""Injected faults on the active controller's link, sampled independently for each tick."""

from typing import NamedTuple

from paceloop_plant.random_streams import create_random_stream
from paceloop_plant.scenario.fault_schema import Latency, MessageFault
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.status import TickStatus

# The tick status for each kind of fault that loses a message.
READING_LOST = {"drop": TickStatus.READING_DROPPED, "reorder": TickStatus.READING_REORDERED}
CURRENTS_LOST = {"drop": TickStatus.CURRENTS_DROPPED, "reorder": TickStatus.CURRENTS_REORDERED}


class LinkFaultSample(NamedTuple):
    """The added latency, and the fault kind of the reading and the currents, for one tick."""

    delay_ms: float = 0.0
    reading: str = ""  # "drop", "duplicate", "reorder" or ""
    currents: str = ""

    @property
    def override_status(self) -> TickStatus | None:
        """The status of the tick if a message is lost, else None."""
        return READING_LOST.get(self.reading) or CURRENTS_LOST.get(self.currents)


NO_FAULT = LinkFaultSample()


class LinkFaults:
    """Samples the link faults of `scenario` from the random stream of `seed`."""

    def __init__(self, scenario: Scenario, seed: int) -> None:
        self._faults = [f for f in scenario.fault if isinstance(f, Latency | MessageFault)]
        self._clock_start_ms = scenario.loop.clock_start_ms
        self._rng = create_random_stream(seed, "link")

    def sample_faults(self, time_ms: float) -> LinkFaultSample:
        """Return the faults at `time_ms`. Call it on every tick, so that they repeat."""
        sample = NO_FAULT
        for fault in self._faults:
            if not fault.is_active(time_ms - self._clock_start_ms):
                continue
            if isinstance(fault, Latency):
                delay_ms = fault.delay_ms + fault.jitter_ms * self._rng.random()
                sample = sample._replace(delay_ms=sample.delay_ms + delay_ms)
                continue
            hits_reading, hits_currents = self._rng.random(2) < fault.probability
            hits_reading = hits_reading and fault.messages != "currents"
            hits_currents = hits_currents and fault.messages != "readings"
            if hits_reading and sample.reading not in READING_LOST:
                sample = sample._replace(reading=fault.kind)
            if hits_currents and sample.currents not in CURRENTS_LOST:
                sample = sample._replace(currents=fault.kind)
        return sample
