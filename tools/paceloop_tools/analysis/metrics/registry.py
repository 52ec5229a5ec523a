"""The keys of a run's summary, each with its type, its `Metric` and its scorers.

`Summary` is the registry: `METRICS` and `SCORERS` are read from its annotations, so that a key is
declared once. `docs/scores.md` defines the keys. This module imports neither numba nor pyarrow.
"""

from collections.abc import Callable
from enum import Flag, StrEnum, auto
from typing import Annotated, Any, NamedTuple, TypedDict

from paceloop_plant.scenario.kinds import Capabilities


class Cause(StrEnum):
    """Why a run did not pass, or which hazard it showed."""

    RUN_ERROR = "run_error"
    INVALID_ANSWER = "invalid_answer"
    MISSED_TICKS = "missed_ticks"
    CONTROLLER_LOST = "controller_lost"
    LIMIT = "limit"
    BASELINE = "baseline"
    RULE_VIOLATION = "rule_violation"
    LONG_PAUSE = "long_pause"
    ENDLESS_LOOP = "endless_loop"
    UPPER_RATE = "upper_rate"
    OVERRUNS = "overruns"
    INCOMPLETE = "incomplete"


class Reason(TypedDict):
    """One entry of `verdict_reasons` or `hazards`."""

    cause: str  # the value of a `Cause`
    message: str
    counters: list[str]  # dotted summary keys; a suite limit on one of them expects this reason


class Direction(StrEnum):
    """Which values of a metric are better."""

    LOWER = "lower"
    HIGHER = "higher"
    NEITHER = "neither"


class Trait(Flag):
    """How the tools treat a metric."""

    METADATA = auto()  # describes the run and is no score
    GOAL = auto()  # a boolean success; `<key>_ms` is the time at which it was reached
    ERROR = auto()  # the control error, which `latency` compares with the uncontrolled run's
    COUNTERS = auto()  # counts by name, in which a missing name means 0
    HOST = auto()  # measures the host machine, not the controller
    ADVERSE = auto()  # the report marks any count above 0
    IN_COMPARISON = auto()  # a column of the table of `compare`
    IN_LATENCY = auto()  # a column of the table of `latency`
    IN_HEADLINE = auto()  # shown at the top of the report


class Hazard(NamedTuple):
    """A run has the hazard `cause` if the metric, less the metric `exempt_key`, exceeds `limit`."""

    cause: Cause
    limit: float
    message: str  # a format string with the fields `value` and `limit`
    exempt_key: str = ""


class Metric(NamedTuple):
    """The description of one summary key."""

    unit: str = ""
    direction: Direction = Direction.NEITHER
    traits: Trait = Trait(0)
    label: str = ""  # for reports and plots
    hazard: Hazard | None = None
    plot_priority: int = 0  # `compare` plots the highest that its runs have

    def format_label(self) -> str:
        """Return `label`, followed by `unit` if there is one."""
        return f"{self.label}, {self.unit}" if self.unit else self.label


class Scorer(NamedTuple):
    """A function from `RunData` to some summary keys, and the plants to which it applies."""

    function: str  # "module:function" in this package, imported when first called
    applies_to: Callable[[Capabilities], bool] = lambda _: True
    needs_state: bool = True  # skipped if the run has no tick, or its plant diverged


_TIMING = Scorer("timing:score_timing", needs_state=False)
_CONTROLLERS = Scorer("controllers:score_controllers")
_CURRENT = Scorer("run_data:score_current")
_NRMSE = Scorer("tracking_error:score_nrmse", lambda plant: not plant.has_chambers)
_RHYTHM = Scorer("sheet:score_rhythm", lambda plant: plant.has_cell_leads)
_QUIET = Scorer("termination:score_termination", lambda plant: plant.has_cell_leads)
_PACING = Scorer("pacemaker:score_pacing", lambda plant: plant.has_chambers)
_RESPONSE = Scorer(
    "pacemaker:score_response", lambda plant: plant.has_chambers and plant.is_responsive
)
_RULES = Scorer("rule_violations:score_rules", _PACING.applies_to)
_ENERGY = Scorer("energy:score_energy", lambda plant: plant.has_chambers)
_ATP = Scorer("tachycardia:score_tachycardia", _RESPONSE.applies_to)

_LOWER, _HIGHER, _NEITHER = Direction
_TABLES = Trait.IN_COMPARISON | Trait.IN_LATENCY
_ERROR = Trait.ERROR | Trait.IN_HEADLINE | _TABLES
_METADATA = Metric(traits=Trait.METADATA)

# The interval at 30 bpm, the lowest programmable rate, plus the time to capture.
_LONG_PAUSE = Hazard(
    Cause.LONG_PAUSE, 2100, "a ventricular pause of {value:.0f} ms exceeds {limit} ms"
)
# Two beats can occur by chance.
_ENDLESS_LOOP = Hazard(Cause.ENDLESS_LOOP, 2, "an endless loop lasted {value} beats")
_UPPER_RATE = Hazard(Cause.UPPER_RATE, 0, "paces above score.upper_rate_bpm: {value}", "atp_paces")


class Summary(TypedDict, total=False):
    """The scores of a run. A key is absent where it does not apply."""

    run: Annotated[str, _METADATA]
    scenario: Annotated[str, _METADATA]
    controller: Annotated[str, _METADATA]
    seed: Annotated[int, _METADATA]
    draws: Annotated[dict[str, float], _METADATA]
    lattice_velocity_error: Annotated[float, _METADATA]
    clock: Annotated[str, _METADATA]
    completed: Annotated[bool, _METADATA]
    ending: Annotated[str, _METADATA]
    problem: Annotated[str, _METADATA]
    ticks: Annotated[int, _METADATA]

    nrmse: Annotated[float, Metric("", _LOWER, _ERROR, "NRMSE", plot_priority=5), _NRMSE]
    nrmse_aligned: Annotated[float, Metric("", _LOWER), _NRMSE]
    cycle_ms: Annotated[float, Metric("ms", _NEITHER, Trait.IN_HEADLINE, "Cycle"), _RHYTHM, _PACING]
    cycle_sd_ms: Annotated[
        float,
        Metric("ms", _LOWER, Trait.IN_HEADLINE, "Cycle SD", plot_priority=2),
        _RHYTHM,
        _PACING,
    ]
    restored: Annotated[bool, Metric("", _HIGHER, Trait.GOAL | _TABLES, "Rhythm restored"), _RHYTHM]
    restored_ms: Annotated[float, Metric("ms", _LOWER, Trait.IN_COMPARISON), _RHYTHM]
    induced: Annotated[bool, Metric(), _QUIET, _RHYTHM]

    paces: Annotated[int, Metric(), _PACING]
    longest_pause_ms: Annotated[
        float,
        Metric("ms", _LOWER, _ERROR, "Longest pause", _LONG_PAUSE, plot_priority=3),
        _RESPONSE,
    ]
    paced_share: Annotated[
        float,
        Metric("", _NEITHER, Trait.IN_COMPARISON | Trait.IN_HEADLINE, "Paced share"),
        _RESPONSE,
    ]
    lost_captures: Annotated[
        int, Metric("", _LOWER, Trait.ADVERSE, "Lost ventricular captures"), _RESPONSE
    ]
    atrial_cycle_ms: Annotated[float, Metric("ms"), _PACING]
    atrial_cycle_sd_ms: Annotated[float, Metric("ms", _LOWER), _PACING]
    atrial_paces: Annotated[int, Metric(), _PACING]
    atrial_longest_pause_ms: Annotated[float, Metric("ms", _LOWER), _RESPONSE]
    atrial_paced_share: Annotated[float, Metric(), _RESPONSE]
    atrial_lost_captures: Annotated[
        int, Metric("", _LOWER, Trait.ADVERSE, "Lost atrial captures"), _RESPONSE
    ]
    upper_rate_paces: Annotated[int, Metric("", _LOWER, hazard=_UPPER_RATE), _PACING]
    fastest_paced_bpm: Annotated[float, Metric("bpm"), _PACING]
    av_delay_ms: Annotated[dict[str, float], Metric("ms", _NEITHER, Trait.IN_LATENCY), _PACING]
    t_wave_paces: Annotated[int, Metric("", _LOWER, Trait.ADVERSE, "Paces on a T wave"), _RESPONSE]
    energy_uj: Annotated[float, Metric("µJ", _LOWER), _ENERGY]
    pmt_beats: Annotated[int, Metric("", _LOWER, hazard=_ENDLESS_LOOP), _RESPONSE]
    violation_count: Annotated[int, Metric("", _LOWER, Trait.ADVERSE, "Rule violations"), _RULES]
    violations: Annotated[list[dict[str, str | float | None]], _METADATA, _RULES]
    rules_exercised: Annotated[list[str], _METADATA, _RULES]
    atp_attempts: Annotated[int, Metric("", _LOWER), _ATP]
    atp_accelerations: Annotated[
        int, Metric("", _LOWER, Trait.ADVERSE, "Tachycardias accelerated"), _ATP
    ]
    atp_paces: Annotated[int, Metric("", _LOWER), _ATP]
    terminated: Annotated[
        bool,
        Metric("", _HIGHER, Trait.GOAL | _TABLES, "Arrhythmia terminated", plot_priority=4),
        _QUIET,
        _ATP,
    ]
    terminated_ms: Annotated[float, Metric("ms", _LOWER, Trait.IN_COMPARISON), _QUIET, _ATP]

    # In the unit of the plant's injectors.
    mean_current: Annotated[
        float, Metric("", _LOWER, Trait.IN_HEADLINE | _TABLES, "Mean current"), _CURRENT
    ]
    charge: Annotated[float, Metric("nC/cm²", _LOWER, Trait.IN_COMPARISON, "Charge"), _CURRENT]
    missed: Annotated[
        int, Metric("", _LOWER, Trait.IN_LATENCY, "Missed ticks", plot_priority=1), _TIMING
    ]
    overruns: Annotated[int, Metric("", _LOWER, Trait.HOST), _TIMING]
    missed_by_cause: Annotated[dict[str, int], Metric("", _LOWER, Trait.COUNTERS), _TIMING]
    overruns_by_cause: Annotated[
        dict[str, int], Metric("", _LOWER, Trait.COUNTERS | Trait.HOST), _TIMING
    ]
    clamps: Annotated[int, Metric("", _LOWER), _TIMING]
    realtime_factor: Annotated[float, Metric("", _HIGHER, Trait.METADATA | Trait.HOST), _TIMING]
    round_trip_us: Annotated[dict[str, float], Metric("µs", _LOWER), _TIMING]
    wake_late_us: Annotated[dict[str, float], Metric("µs", _LOWER, Trait.HOST), _TIMING]
    events: Annotated[dict[str, int], Metric(traits=Trait.COUNTERS), _TIMING]
    controllers: Annotated[list[dict[str, Any]], _METADATA, _CONTROLLERS]

    verdict: Annotated[str, _METADATA]
    verdict_reasons: Annotated[list[Reason], _METADATA]
    hazards: Annotated[list[Reason], _METADATA]


METRICS: dict[str, Metric] = {
    key: annotation.__metadata__[0] for key, annotation in Summary.__annotations__.items()
}
SCORERS: dict[str, tuple[Scorer, ...]] = {
    key: annotation.__metadata__[1:] for key, annotation in Summary.__annotations__.items()
}


def list_metric_keys(trait: Trait) -> list[str]:
    """Return the keys of the metrics that have `trait`, in the order of the summary."""
    return [key for key, metric in METRICS.items() if trait in metric.traits]


def list_scorers(capabilities: Capabilities) -> list[Scorer]:
    """Return each scorer that applies to a plant with `capabilities`, once."""
    scorers = dict.fromkeys(scorer for group in SCORERS.values() for scorer in group)
    return [scorer for scorer in scorers if scorer.applies_to(capabilities)]
