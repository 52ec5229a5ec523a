"""Antitachycardia pacing: VVI with rate detection and overdrive pulse trains."""

from collections import deque
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any, ClassVar

from paceloop_controller.pacemakers.modes import Vvi, create_signature
from paceloop_controller.pacemakers.scheduler import Pace
from paceloop_controller.pacemakers.settings import Settings, get_nominal_values
from paceloop_controller.parameter_checks import check_integer, check_range
from paceloop_protocol.errors import InputError
from paceloop_protocol.leads import VENTRICLE, Leads

_SCHEMES = ("burst", "ramp")
_AVERAGED_INTERVALS = 4  # for the estimate of the tachycardia's cycle length
_SLOW_INTERVALS_TO_END = 8  # this many consecutive slow intervals end an episode
_LIMITS = {
    "detect_bpm": (90, 300),
    "detect_beats": (_AVERAGED_INTERVALS, 100),
    "redetect_beats": (_AVERAGED_INTERVALS, 100),
    "pulses": (1, 50),
    "cycle_share": (0.5, 0.99),
    "scan_ms": (0, 100),
    "ramp_ms": (0, 100),
    "min_interval_ms": (120, 600),
    "attempts": (1, 100),
}


@dataclass(frozen=True)
class _Therapy:
    scheme: str = "burst"
    detect_bpm: float = 140.0
    detect_beats: int = 12
    redetect_beats: int = 6
    pulses: int = 8
    cycle_share: float = 0.88  # the first attempt's interval, of the tachycardia's cycle
    scan_ms: float = 20.0  # each attempt is this much shorter than the last
    ramp_ms: float = 10.0  # in a ramp, each interval is this much shorter than the last
    min_interval_ms: float = 200.0
    attempts: int = 8

    def check_parameters(self, settings: Settings) -> None:
        """Raise `InputError` for an invalid value, or one that contradicts `settings`."""
        for key, (low, high) in _LIMITS.items():
            check_range(key, getattr(self, key), low, high)
        for key in ("detect_beats", "redetect_beats", "pulses", "attempts"):
            check_integer(key, getattr(self, key))
        if str(self.scheme).lower() not in _SCHEMES:
            raise InputError(f"scheme = {self.scheme!r} should be {' or '.join(_SCHEMES)}")
        rate, interval_ms = f"detect_bpm = {self.detect_bpm:g}", 6e4 / self.detect_bpm
        for key, value in (("vrp_ms", settings.vrp_ms), ("min_interval_ms", self.min_interval_ms)):
            if value >= interval_ms:
                cycle = f"the {interval_ms:.0f} ms of {rate}"
                raise InputError(f"{key} = {value:g} should be shorter than {cycle}")
        if self.detect_bpm <= settings.lower_rate_bpm:
            raise InputError(f"{rate} is not above lower_rate_bpm = {settings.lower_rate_bpm:g}")


class Atp(Vvi):
    """VVI, plus trains of `pulses` paces after `detect_beats` intervals above `detect_bpm`."""

    defaults: ClassVar = {"vrp_ms": 150.0}  # short, or it would hide the tachycardia
    __signature__ = create_signature(get_nominal_values("vvi") | defaults | asdict(_Therapy()))

    def __init__(self, leads: Leads, **params: Any) -> None:
        self._therapy = _Therapy(**{k: params.pop(k) for k in asdict(_Therapy()) if k in params})
        super().__init__(leads, **params)
        self._therapy.check_parameters(self.settings)
        self._fast_ms: deque[float] = deque(maxlen=_AVERAGED_INTERVALS)
        self._fast_count = self._slow_count = self._attempts_made = 0
        self._train_ms: list[float] = []  # the intervals still to be paced

    @property
    def _is_train_running(self) -> bool:
        """Whether the first pulse of a train was paced. The others are asynchronous."""
        return 0 < len(self._train_ms) < self._therapy.pulses

    def get_next_pace(self) -> Pace:
        """Return the next pulse of the train, or the VVI pace outside a train."""
        pace = super().get_next_pace()
        if not self._train_ms:
            return pace
        due_us = self._cycle_start_us + round(1000 * self._train_ms[0])
        return Pace(VENTRICLE, due_us, {} if self._is_train_running else pace.inhibited_by)

    def _classify_sense(self, chamber: str, time_us: int) -> str:
        return "R" if self._is_train_running else super()._classify_sense(chamber, time_us)

    def _start_cycle(self, time_us: int, is_sensed: bool, is_premature: bool = False) -> None:
        therapy, interval_ms = self._therapy, (time_us - self._cycle_start_us) / 1000
        super()._start_cycle(time_us, is_sensed)
        if is_sensed:
            self._classify_interval(interval_ms)
            required_count = therapy.redetect_beats if self._attempts_made else therapy.detect_beats
            is_due = self._fast_count >= required_count and self._attempts_made < therapy.attempts
            self._train_ms = self._plan_pulse_train() if is_due else []
            if is_due:
                self._add_marker("ATP", VENTRICLE, time_us)
        elif not self._train_ms:
            self._classify_interval(self._lower_us / 1000)
        else:
            del self._train_ms[0]
            if not self._train_ms:
                self._attempts_made += 1
                self._fast_count = self._slow_count = 0
        self._values["fast_ventricular_count"] = self._fast_count

    def _classify_interval(self, interval_ms: float) -> None:
        if interval_ms < 6e4 / self._therapy.detect_bpm:
            self._fast_ms.append(interval_ms)
            self._fast_count, self._slow_count = self._fast_count + 1, 0
        else:
            self._fast_count, self._slow_count = 0, self._slow_count + 1
            if self._slow_count >= _SLOW_INTERVALS_TO_END:
                self._attempts_made = 0

    def _plan_pulse_train(self) -> list[float]:
        therapy = self._therapy
        first_ms = (
            therapy.cycle_share * fmean(self._fast_ms) - self._attempts_made * therapy.scan_ms
        )
        step_ms = therapy.ramp_ms if therapy.scheme.lower() == "ramp" else 0.0
        return [
            max(first_ms - n * step_ms, therapy.min_interval_ms) for n in range(int(therapy.pulses))
        ]
