"""The sensor-indicated rate of the rate-responsive modes."""

from paceloop_controller.pacemakers.settings import ACTIVITY_THRESHOLDS, SETTINGS, Settings


class RateResponse:
    """Moves `rate_bpm` towards a target that is linear in the activity above the threshold."""

    def __init__(self, settings: Settings) -> None:
        self.rate_bpm = settings.lower_rate_bpm
        self._settings = settings
        self._span_bpm = settings.max_sensor_rate_bpm - settings.lower_rate_bpm
        self._threshold = ACTIVITY_THRESHOLDS[settings.activity_threshold]
        # At the nominal factor, an activity of 1 gives the maximum sensor rate.
        self._gain = settings.response_factor / SETTINGS["response_factor"].nominal
        self._time_ms: float | None = None

    def update_rate(self, time_ms: float, activity: float) -> None:
        """Advance to `time_ms`. The whole span takes the reaction time up, and recovery down."""
        settings = self._settings
        elapsed_s = 0.0 if self._time_ms is None else (time_ms - self._time_ms) / 1000
        self._time_ms = time_ms
        fraction = self._gain * (activity - self._threshold) / (1 - self._threshold)
        target_bpm = settings.lower_rate_bpm + self._span_bpm * min(max(fraction, 0.0), 1.0)
        highest_bpm = self.rate_bpm + self._span_bpm * elapsed_s / settings.reaction_time_s
        lowest_bpm = self.rate_bpm - self._span_bpm * elapsed_s / (60 * settings.recovery_time_min)
        self.rate_bpm = min(max(target_bpm, lowest_bpm), highest_bpm)
