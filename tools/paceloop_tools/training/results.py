"""The dictionaries that `record`, `train`, `learn` and `place` return."""

from typing import Any, NotRequired, TypedDict


class RecordingReport(TypedDict):
    """The size of a recording. `ticks` and `seconds` are totals over all `runs`."""

    scenario: str
    runs: int
    ticks: int
    seconds: float
    rate_hz: float


class RecordResult(RecordingReport):
    """The result of `record`. `out` is the directory of the runs."""

    out: str


class ClosedLoopCheck(TypedDict):
    """A trained model on seeds that training did not use. `works` is true only for `passed`.

    `scores` has the mean of each score for `model`, `none` and, if there is one, `teacher`.
    """

    works: bool
    verdict: str
    message: str
    seeds: NotRequired[list[int]]
    scores: NotRequired[dict[str, dict[str, float]]]


class FitReport(TypedDict):
    """A regression on run logs. `validation_nrmse` is None if no run could be held out."""

    validation_nrmse: float | None
    samples: int
    training_runs: int
    validation_runs: list[str]
    seed: int
    parameters: dict[str, Any]
    samples_per_second: NotRequired[float]


class TrainResult(FitReport):
    """The result of `train`. `search` has the hyper-parameters and error of each search trial."""

    model: str
    design: str
    search: NotRequired[list[dict[str, float]]]
    check: NotRequired[ClosedLoopCheck]


class LearnResult(TypedDict, total=False):
    """The result of `learn`. The keys after `wall_s` depend on the training pipeline."""

    model: str
    scenario: str
    design: str
    seed: int
    check: ClosedLoopCheck
    flash_bytes: int
    wall_s: float
    # Pacing policies
    quick: bool
    price: float
    validation_cost: float
    warning: str
    # Demand pacing
    teacher: str
    validation_longest_pause_ms: float
    validation_upper_rate_paces: int
    validation_t_wave_paces: int
    validation_paced_share: float
    validation_av_delay_ms: dict[str, float] | None
    # Inverse models
    recorded_s: float
    validation_nrmse: float | None
    samples: int
    training_runs: int
    parameters: dict[str, Any]
    samples_per_second: float


class PlacementResult(TypedDict):
    """The result of `place`. `sensors` and `injectors` are lists of [row, col]."""

    out: str
    sensors: list[list[int]]
    injectors: list[list[int]]
    price: float
    validation_cost: float
