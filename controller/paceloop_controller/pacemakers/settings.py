"""The pacing modes and their programmable settings: names, ranges, nominal values and conflicts.

The built-in modes and the rule checker share this table, and no timing logic.
"""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

from paceloop_protocol.errors import InputError
from paceloop_protocol.leads import ATRIUM, CHAMBERS, VENTRICLE, LeadGroup
from paceloop_protocol.runtime.parameters import convert_scalars

MODES = (
    *("aoo", "voo", "doo", "aai", "vvi", "aat", "vvt", "vdd", "ddi", "ddd"),
    *("aoor", "voor", "door", "aair", "vvir", "vddr", "ddir", "dddr"),
)
# The value of `Reading.activity` above which the rate rises, by `activity_threshold`.
ACTIVITY_THRESHOLDS = {
    "very-low": 0.05,
    "low": 0.1,
    "medium-low": 0.15,
    "medium": 0.2,
    "medium-high": 0.25,
    "high": 0.3,
    "very-high": 0.35,
}
NOMINAL_AMPLITUDE_V = 3.5
_CHAMBERS_BY_LETTER = {"o": (), "a": (ATRIUM,), "v": (VENTRICLE,), "d": CHAMBERS}
_PREFIXES = {ATRIUM: "atrial", VENTRICLE: "ventricular"}


def _select_modes(*patterns: str) -> tuple[str, ...]:
    """Return the modes that start with one of `patterns`, in which `.` matches any letter."""
    return tuple(
        mode
        for mode in MODES
        for pattern in patterns
        if len(mode) >= len(pattern)
        and all(a in (".", b) for a, b in zip(pattern, mode, strict=False))
    )


_ATRIAL_PACING, _VENTRICULAR_PACING = _select_modes("a", "d"), _select_modes("v", "d")
_DUAL_SENSING, _TRACKING = _select_modes(".d"), _select_modes("..d")
_CROSSTALK, _RATE_RESPONSIVE = _select_modes("dd"), _select_modes("...r")
_SMOOTHING = _select_modes("aai", "vvi", "..d")


class Setting(NamedTuple):
    """A row of `SETTINGS`. The type of `nominal` is the type of the setting."""

    nominal: Any
    modes: tuple[str, ...]  # that have it
    limits: tuple[float, float] | None = None  # of a number
    can_be_zero: bool = False  # 0, for off or unset, is valid besides `limits`
    choices: tuple[str, ...] = ()  # of a string


def _define_setting(nominal: Any, modes: tuple[str, ...], *limits: float, **options: Any) -> Any:
    setting = Setting(nominal, modes, (limits[0], limits[1]) if limits else None, **options)
    return field(default=nominal, metadata={"setting": setting})


def _define_optional_setting(modes: tuple[str, ...], low: float, high: float) -> Any:
    return _define_setting(0.0, modes, low, high, can_be_zero=True)


@dataclass(frozen=True)
class Settings:
    """What is programmed. Create it with `resolve_settings`. Optional features are nominally off.

    A setting that `mode` does not have holds its nominal value.
    """

    mode: str
    declared: frozenset[str] = frozenset()  # the settings that were given explicitly

    lower_rate_bpm: float = _define_setting(60.0, MODES, 30, 200)
    upper_rate_bpm: float = _define_setting(120.0, MODES, 50, 200)
    hysteresis_bpm: float = _define_optional_setting(_select_modes("..i", "..d"), 20, 200)

    av_delay_ms: float = _define_setting(150.0, _select_modes("d", "vd"), 70, 400)
    dynamic_av_delay: bool = _define_setting(False, _TRACKING)
    min_av_delay_ms: float = _define_setting(50.0, _TRACKING, 30, 100)
    sensed_av_offset_ms: float = _define_optional_setting(_TRACKING, -100, -10)

    arp_ms: float = _define_setting(250.0, _select_modes("aa"), 100, 600)
    vrp_ms: float = _define_setting(320.0, _select_modes(".v", ".d"), 100, 600)
    pvarp_ms: float = _define_setting(250.0, _DUAL_SENSING, 100, 600)
    pvarp_extension_ms: float = _define_setting(0.0, _DUAL_SENSING, 0, 400)
    blanking_ms: float = _define_setting(40.0, _CROSSTALK, 0, 200)

    pulse_width_ms: float = _define_setting(0.4, MODES, 0.05, 20)
    amplitude_share: float = _define_setting(1.0, MODES, 0.01, 1)
    atrial_pulse_width_ms: float = _define_optional_setting(_ATRIAL_PACING, 0.05, 20)
    ventricular_pulse_width_ms: float = _define_optional_setting(_VENTRICULAR_PACING, 0.05, 20)
    atrial_amplitude_share: float = _define_optional_setting(_ATRIAL_PACING, 0.01, 1)
    ventricular_amplitude_share: float = _define_optional_setting(_VENTRICULAR_PACING, 0.01, 1)
    atrial_amplitude_v: float = _define_optional_setting(_ATRIAL_PACING, 0.5, 7)
    ventricular_amplitude_v: float = _define_optional_setting(_VENTRICULAR_PACING, 0.5, 7)

    rate_smoothing_up_percent: float = _define_optional_setting(_SMOOTHING, 3, 25)
    rate_smoothing_down_percent: float = _define_optional_setting(_SMOOTHING, 3, 25)
    noise_response: bool = _define_setting(False, _select_modes(".a", ".v", ".d"))
    safety_pacing: bool = _define_setting(False, _CROSSTALK)
    pmt_termination: bool = _define_setting(False, _TRACKING)

    mode_switch: bool = _define_setting(False, _TRACKING)
    mode_switch_bpm: float = _define_setting(170.0, _TRACKING, 100, 400)
    mode_switch_duration_cycles: int = _define_setting(20, _TRACKING, 10, 2000, can_be_zero=True)
    mode_switch_fallback_min: float = _define_setting(1.0, _TRACKING, 1, 5, can_be_zero=True)

    max_sensor_rate_bpm: float = _define_setting(120.0, _RATE_RESPONSIVE, 50, 200)
    activity_threshold: str = _define_setting(
        "medium", _RATE_RESPONSIVE, choices=(*ACTIVITY_THRESHOLDS,)
    )
    response_factor: int = _define_setting(8, _RATE_RESPONSIVE, 1, 16)
    reaction_time_s: float = _define_setting(30.0, _RATE_RESPONSIVE, 10, 50)
    recovery_time_min: float = _define_setting(5.0, _RATE_RESPONSIVE, 2, 16)

    @property
    def paced_chambers(self) -> tuple[str, ...]:
        """The chambers of the mode's first letter."""
        return _CHAMBERS_BY_LETTER[self.mode[0]]

    @property
    def sensed_chambers(self) -> tuple[str, ...]:
        """The chambers of the mode's second letter."""
        return _CHAMBERS_BY_LETTER[self.mode[1]]

    @property
    def is_tracking(self) -> bool:
        """Whether an atrial sense starts an AV delay."""
        return self.mode[2] == "d"

    @property
    def is_triggered(self) -> bool:
        """Whether a sense is paced at once."""
        return self.mode[2] == "t"

    @property
    def is_rate_responsive(self) -> bool:
        """Whether activity raises the pacing rate."""
        return self.mode.endswith("r")

    def get_pulse_width_ms(self, chamber: str) -> float:
        """Return the pulse width in `chamber`."""
        return getattr(self, f"{_PREFIXES[chamber]}_pulse_width_ms") or self.pulse_width_ms

    def get_amplitude(self, chamber: str, injectors: LeadGroup) -> float:
        """Return the amplitude in `chamber`, in the unit of `injectors`.

        Raise `InputError` for a voltage that the lead cannot deliver.
        """
        prefix, limit = _PREFIXES[chamber], injectors.high[injectors.names.index(chamber)]
        volts: float = getattr(self, f"{prefix}_amplitude_v")
        share: float = getattr(self, f"{prefix}_amplitude_share")
        if not volts:
            is_nominal = (
                injectors.unit == "V" and not share and "amplitude_share" not in self.declared
            )
            return (
                min(NOMINAL_AMPLITUDE_V, limit)
                if is_nominal
                else (share or self.amplitude_share) * limit
            )
        setting = f"{prefix}_amplitude_v = {volts:g}"
        if injectors.unit != "V":
            advice = f"these are in {injectors.unit}: set {prefix}_amplitude_share"
            raise InputError(f"{setting} needs leads that are driven in V, and {advice}")
        if volts > limit:
            raise InputError(f"{setting} is above the lead's limit of {limit:g} V")
        return volts


SETTINGS: dict[str, Setting] = {
    f.name: f.metadata["setting"] for f in fields(Settings) if f.metadata
}


def get_nominal_values(mode: str) -> dict[str, Any]:
    """Return the nominal value of each setting that `mode` has."""
    return {key: setting.nominal for key, setting in SETTINGS.items() if mode in setting.modes}


def resolve_settings(mode: str, values: Mapping[str, Any] | None = None) -> Settings:
    """Return the settings of `mode`: `values`, and the nominal value for every other.

    Two nominal values give way: `mode_switch_bpm` rises to the upper rate, and in a mode that does
    not track, `upper_rate_bpm` rises to the lower rate. Raise `InputError`, naming the settings,
    for one that `mode` does not have, an invalid value, or a contradiction.
    """
    if (mode := str(mode).lower()) not in MODES:
        raise InputError(f"mode = {mode!r} should be one of {', '.join(MODES)}")
    given = convert_scalars(dict(values or {}))
    checked = {key: _check_value(mode, key, value) for key, value in given.items()}
    settings = Settings(mode, frozenset(checked), **checked)
    if "upper_rate_bpm" not in checked and not settings.is_tracking:
        upper_rate_bpm = max(settings.upper_rate_bpm, settings.lower_rate_bpm)
        settings = replace(settings, upper_rate_bpm=upper_rate_bpm)
    if "mode_switch_bpm" not in checked:
        trigger_bpm = max(settings.mode_switch_bpm, settings.upper_rate_bpm)
        settings = replace(settings, mode_switch_bpm=trigger_bpm)
    _check_conflicts(settings)
    return settings


def _check_value(mode: str, key: str, value: Any) -> Any:
    """Return `value` in the type of the setting `key`."""
    if key not in (keys := list(get_nominal_values(mode))):
        matches = [] if key in SETTINGS else difflib.get_close_matches(str(key), keys, 1)
        hint = f"did you mean {matches[0]}?" if matches else f"it has {', '.join(keys)}"
        raise InputError(f"{mode} has no setting {key}; {hint}")
    nominal, _, limits, can_be_zero, choices = SETTINGS[key]
    if choices:
        if (choice := str(value).lower().replace("_", "-")) not in choices:
            raise InputError(f"{key} = {value!r} should be one of {', '.join(choices)}")
        return choice
    if not limits:
        if type(value) is not bool:
            raise InputError(f"{key} = {value!r} should be true or false")
        return value
    valid_range = f"{'0, or ' * can_be_zero}from {limits[0]:g} to {limits[1]:g}"
    if type(value) not in (int, float):
        raise InputError(f"{key} = {value!r} should be a number: {valid_range}")
    if not (limits[0] <= value <= limits[1] or (can_be_zero and value == 0)):
        raise InputError(f"{key} = {value} should be {valid_range}")
    if type(nominal) is int and value % 1:
        raise InputError(f"{key} = {value:g} should be a whole number")
    return type(nominal)(value)


def _check_conflicts(settings: Settings) -> None:
    values = {key: getattr(settings, key) for key in get_nominal_values(settings.mode)}

    def format_setting(key: str) -> str:
        return f"{key} = {values[key]:g}"

    def require_order(low_key: str, high_key: str) -> None:
        if low_key in values and high_key in values and values[low_key] > values[high_key]:
            raise InputError(f"{format_setting(low_key)} is above {format_setting(high_key)}")

    def require_within_cycle(rate_key: str, *keys: str) -> None:
        if values.keys() >= {rate_key, *keys}:
            interval_ms = 6e4 / values[rate_key]
            if sum(values[key] for key in keys) >= interval_ms:
                cycle = f"the {interval_ms:.0f} ms of {format_setting(rate_key)}"
                raise InputError(
                    f"{' plus '.join(map(format_setting, keys))} should be shorter than {cycle}"
                )

    require_order("lower_rate_bpm", "upper_rate_bpm")
    require_order("lower_rate_bpm", "max_sensor_rate_bpm")
    require_order("hysteresis_bpm", "lower_rate_bpm")
    require_within_cycle("lower_rate_bpm", "av_delay_ms", "pvarp_ms")
    rate_keys = ["lower_rate_bpm", "max_sensor_rate_bpm"]
    if settings.is_tracking or settings.rate_smoothing_down_percent:
        rate_keys.append("upper_rate_bpm")
    for rate_key in rate_keys:
        for key in ("av_delay_ms", "arp_ms", "vrp_ms"):
            require_within_cycle(rate_key, key)
    if "blanking_ms" in values and settings.blanking_ms >= settings.av_delay_ms:
        raise InputError(
            f"{format_setting('blanking_ms')} is not below {format_setting('av_delay_ms')}"
        )
    shortest_key = "min_av_delay_ms" if settings.dynamic_av_delay else "av_delay_ms"
    require_order(shortest_key, "av_delay_ms")
    if settings.is_tracking and values[shortest_key] + settings.sensed_av_offset_ms <= 0:
        offset, delay = map(format_setting, ("sensed_av_offset_ms", shortest_key))
        raise InputError(f"{offset} plus {delay} should be above 0")
    if settings.mode_switch and settings.mode_switch_bpm < settings.upper_rate_bpm:
        raise InputError(
            f"{format_setting('mode_switch_bpm')} is below {format_setting('upper_rate_bpm')}"
        )
    for prefix in _PREFIXES.values():
        keys = f"{prefix}_amplitude_v", f"{prefix}_amplitude_share"
        if all(map(values.get, keys)):
            raise InputError(f"{' and '.join(map(format_setting, keys))} both set one amplitude")
