"""A plain DDD pacemaker, written apart from the built-in modes.

paceloop verify examples/ddd.py:Ddd --mode ddd

It assumes that every answer is applied, so it is not meant for a link that loses messages.
"""

import math

from paceloop import Currents, Leads, Pulse, Reading


class Ddd:
    def __init__(
        self,
        leads: Leads,
        lower_rate_bpm: float = 60,
        upper_rate_bpm: float = 120,
        hysteresis_bpm: float = 0,
        av_delay_ms: float = 150,
        sensed_av_offset_ms: float = 0,
        vrp_ms: float = 320,
        pvarp_ms: float = 250,
        pvarp_extension_ms: float = 0,
        blanking_ms: float = 40,
    ) -> None:
        self.leads, self.off = leads, Currents.off(leads.injectors)
        self.atrium, self.ventricle = map(leads.sensors.names.index, ("atrium", "ventricle"))
        self.lower_ms, self.upper_ms = 60_000 / lower_rate_bpm, 60_000 / upper_rate_bpm
        self.hysteresis_ms = 60_000 / (hysteresis_bpm or lower_rate_bpm)
        self.paced_av_ms, self.sensed_av_ms = av_delay_ms, av_delay_ms + sensed_av_offset_ms
        self.vrp_ms, self.blanking_ms = vrp_ms, blanking_ms
        self.pvarp_ms, self.extension_ms = pvarp_ms, pvarp_extension_ms
        self.alert_ms = {self.atrium: -math.inf, self.ventricle: -math.inf}  # senses count from
        self.earliest_pace_ms = -math.inf  # in the ventricle, by the upper rate
        self.next_lead, self.next_pace_ms = self.atrium, math.nan
        self.is_sent = self.was_extended = False

    def step(self, reading: Reading) -> Currents:
        now_ms = reading.time_ms
        if math.isnan(self.next_pace_ms):
            self.next_pace_ms = now_ms + self.lower_ms - self.paced_av_ms
        for lead, beat_ms in reading.beats:
            self.commit_pace(beat_ms)
            if beat_ms >= self.alert_ms[lead]:
                self.is_sent = False  # the same beat has cancelled the pulse
                self.handle_event(lead, beat_ms)
        self.commit_pace(now_ms)
        horizon_ms = now_ms + self.leads.tick_ms + self.leads.budget_ms
        if self.is_sent or self.next_pace_ms >= horizon_ms:
            return self.off
        self.is_sent, self.next_pace_ms = True, max(self.next_pace_ms, now_ms)
        return self.off._replace(pulses=(self.create_pulse(now_ms),))

    def create_pulse(self, now_ms: float) -> Pulse:
        """Return the next pace, which a beat cancels if it is an event."""
        alert_leads = tuple(lead for lead, ms in self.alert_ms.items() if ms < math.inf)
        from_ms = tuple(max(self.alert_ms[lead] - now_ms, 0) for lead in alert_leads)
        amplitude = self.leads.injectors.high[self.next_lead]
        return Pulse(
            self.next_lead, amplitude, 0.4, self.next_pace_ms - now_ms, alert_leads, from_ms
        )

    def commit_pace(self, time_ms: float) -> None:
        """Restart the timers from the pace that was sent, if it has started by `time_ms`."""
        if not self.is_sent or time_ms < self.next_pace_ms:
            return
        self.is_sent, pace_ms = False, self.next_pace_ms
        if self.next_lead == self.ventricle:
            self.start_cycle(pace_ms, self.lower_ms, is_premature=False)
        else:
            self.alert_ms[self.ventricle] = max(
                self.alert_ms[self.ventricle], pace_ms + self.blanking_ms
            )
            self.start_av_delay(pace_ms, self.paced_av_ms)

    def handle_event(self, lead: int, beat_ms: float) -> None:
        if lead == self.atrium:
            self.start_av_delay(beat_ms, self.sensed_av_ms)
        else:
            self.start_cycle(beat_ms, self.hysteresis_ms, self.next_lead == self.atrium)

    def start_av_delay(self, time_ms: float, delay_ms: float) -> None:
        self.alert_ms[self.atrium] = math.inf
        self.next_lead = self.ventricle
        self.next_pace_ms = max(time_ms + delay_ms, self.earliest_pace_ms)

    def start_cycle(self, time_ms: float, escape_ms: float, is_premature: bool) -> None:
        self.was_extended = is_premature and not self.was_extended
        self.alert_ms[self.atrium] = time_ms + self.pvarp_ms + self.was_extended * self.extension_ms
        self.alert_ms[self.ventricle] = time_ms + self.vrp_ms
        self.earliest_pace_ms = time_ms + self.upper_ms
        self.next_lead = self.atrium
        self.next_pace_ms = time_ms + escape_ms - self.paced_av_ms
