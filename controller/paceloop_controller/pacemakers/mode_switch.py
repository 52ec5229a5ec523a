"""Detection of an atrial tachycardia, and the fallback rate while it lasts."""

from paceloop_controller.pacemakers.scheduler import NEVER_US, to_interval_us
from paceloop_controller.pacemakers.settings import Settings

_MAX_FAST_COUNT = 8  # fast atrial intervals count up to this, and slow ones count down to 0
_ONSET_FAST_COUNT = 7


class ModeSwitch:
    """Decides at each ventricular event whether tracking is suspended: `is_active`."""

    def __init__(self, settings: Settings) -> None:
        self.is_active = False
        self.fast_count = 0
        self._settings = settings
        self._lower_us = to_interval_us(settings.lower_rate_bpm)
        self._upper_us = to_interval_us(settings.upper_rate_bpm)
        self._trigger_us = to_interval_us(settings.mode_switch_bpm)
        self._fallback_us = round(6e7 * settings.mode_switch_fallback_min)
        self._atrium_us = self._switched_us = NEVER_US
        self._cycle_count = 0  # ventricular events since the onset
        self._first_interval_us = self._lower_us

    def count_atrial_interval(self, time_us: int) -> None:
        """Count the interval that ends with an atrial pace or sense, even a refractory one."""
        change = 1 if time_us - self._atrium_us < self._trigger_us else -1
        self.fast_count = min(max(self.fast_count + change, 0), _MAX_FAST_COUNT)
        self._atrium_us = time_us

    def count_ventricular_cycle(self, time_us: int, interval_us: int) -> None:
        """Update `is_active` at the ventricular event that ends a cycle of `interval_us`."""
        if time_us - self._atrium_us > 2 * self._lower_us:
            self.fast_count = 0  # an atrium that has stopped gives no slow interval to count
        if not (self.fast_count and self._settings.mode_switch):
            self._cycle_count, self.is_active = 0, False
        elif not self.is_active and (self._cycle_count or self.fast_count >= _ONSET_FAST_COUNT):
            self._cycle_count += 1
            if self._cycle_count > self._settings.mode_switch_duration_cycles:
                self.is_active, self._switched_us = True, time_us
                self._first_interval_us = min(max(interval_us, self._upper_us), self._lower_us)

    def get_fallback_interval_us(self, time_us: int) -> int:
        """Return the escape interval at `time_us`, which grows linearly from the switch."""
        if (elapsed_us := time_us - self._switched_us) >= self._fallback_us:
            return self._lower_us
        span_us = self._lower_us - self._first_interval_us
        return self._first_interval_us + span_us * elapsed_us // self._fallback_us
