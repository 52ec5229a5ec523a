"""The tables of a two-chamber heart, and of a recording."""

import math
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from paceloop_plant.scenario.tissue_schema import Material
from paceloop_plant.scenario.toml_validation import IndexPair, Table, TimeMs, TimePair

MAX_RATE_BPM = 600
MAX_REPEATS = 10**9
DEFAULT_LEAD_LIMIT = 150.0  # at 0.4 ms, about twice the threshold of the built-in chambers
NOMINAL_WIDTH_MS = 0.4
_AMPERES_PER_CURRENT = 3.5 / 750 / DEFAULT_LEAD_LIMIT  # 3.5 V into 750 Ω drives the default limit
MIN_NODE_DELAY_MS = 20.0  # longer than one segment of `TwoChamberModel.advance`


Chamber = Literal["atrium", "ventricle"]


class EventHeartTable(Table):
    """A heart without tissue. A chamber cannot beat again within its refractory period."""

    atrium_refractory_ms: float = Field(default=150.0, ge=0, le=5000)
    ventricle_refractory_ms: float = Field(default=250.0, ge=0, le=5000)
    evoked_response: bool = True  # a lead senses the beat that it paced, as it does on tissue


class AtriumTable(Material):
    """The first `rows` rows of the sheet. The rest is the ventricle, and no current crosses."""

    rows: int = Field(ge=1)


class Interval(Table):
    """Base class of what applies for `duration_ms` from `start_ms`, counted from tick 0."""

    start_ms: TimeMs = 0.0
    duration_ms: float = Field(default=1e9, gt=0, le=1e9)
    period_ms: float | None = Field(default=None, ge=1, le=1e9)

    def is_active(self, time_ms: float) -> bool:
        """Return whether it applies at `time_ms`, counted from tick 0."""
        since_ms = time_ms - self.start_ms
        if since_ms < 0:
            return False
        return (since_ms % self.period_ms if self.period_ms else since_ms) < self.duration_ms

    def find_next_edge_ms(self, time_ms: float) -> float:
        """Return the first start or end after `time_ms`, or infinity."""
        start_ms, period_ms = self.start_ms, self.period_ms or math.inf
        if time_ms >= start_ms + period_ms:
            start_ms += (time_ms - start_ms) // period_ms * period_ms
        edges_ms = start_ms, start_ms + self.duration_ms, start_ms + period_ms
        return min((edge_ms for edge_ms in edges_ms if edge_ms > time_ms), default=math.inf)


class Episode(Interval):
    """An interval at another rate; 0 is an arrest."""

    rate_bpm: float = Field(ge=0, le=MAX_RATE_BPM)
    variability: float | None = Field(default=None, ge=0, le=0.3)  # None: that of the focus


class ActivityTable(Interval):
    """An interval in which the activity sensor reads `level`; it reads 0 outside all of them."""

    level: float = Field(ge=0, le=1)


class ScriptEvent(Table):
    """`count` events, `period_ms` apart, from `time_ms` after the `number`th anchor `after`."""

    chamber: Chamber
    kind: Literal["beat", "sense", "triangle"] = "beat"
    time_ms: TimeMs
    after: Literal[
        "start", "atrial_beat", "ventricular_beat", "atrial_pace", "ventricular_pace"
    ] = "start"
    number: int = Field(default=1, ge=1)
    each: bool = False  # also after every later anchor
    count: int = Field(default=1, ge=1, le=MAX_REPEATS)
    period_ms: float | None = Field(default=None, ge=1, le=1e9)
    amplitude_mv: float = Field(default=10.0, ge=-1000, le=1000)  # of a sense or a triangle
    at: IndexPair | None = None  # of a beat on tissue; None: the site of the chamber's focus

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if self.count > 1 and not self.period_ms:
            raise ValueError(f"period_ms is missing, and count = {self.count} needs it")
        if self.period_ms and self.count == 1:
            raise ValueError(f"period_ms = {self.period_ms:g} needs a count of at least 2")
        if self.after == "start" and (self.each or self.number > 1):
            raise ValueError("after is missing, and number and each need a beat or a pace to count")
        if self.each and self.kind == "beat" and self.after.endswith("beat") and self.time_ms < 1:
            raise ValueError(f"time_ms = {self.time_ms:g} should be at least 1 after each beat")
        if self.at and self.kind != "beat":
            raise ValueError(f"at applies to kind = 'beat', not {self.kind!r}")
        return self


class FocusTable(Table):
    """A focus that fires when the tissue at `at` has not beaten for one interval."""

    at: IndexPair | None = None
    rate_bpm: float = Field(ge=0, le=MAX_RATE_BPM)
    variability: float = Field(default=0.0, ge=0, le=0.3)  # of an interval: deviation / mean
    episode: list[Episode] = Field(default=[], max_length=64)


class PrematureTable(Table):
    """A focus that may fire one coupling interval after a beat at `at`."""

    at: IndexPair | None = None
    chamber: Chamber | None = None  # None: that of `at`, or else the ventricle
    probability: float = Field(ge=0, le=1)
    coupling_ms: TimePair = (400.0, 520.0)

    @model_validator(mode="after")
    def _check_coupling_range(self) -> Self:
        if not MIN_NODE_DELAY_MS <= self.coupling_ms[0] <= self.coupling_ms[1]:
            detail = f"should be [shortest, longest], at least {MIN_NODE_DELAY_MS:g}"
            raise ValueError(f"coupling_ms = {list(self.coupling_ms)} {detail}")
        return self


class AvNodeTable(Table):
    """delay = delay_ms + decrement_ms · exp(−(rest − refractory_ms) / recovery_ms)"""

    atrium_at: IndexPair | None = None
    ventricle_at: IndexPair | None = None
    branches: list[IndexPair] = Field(default=[], max_length=64)  # further ventricular exits
    forward: bool = True
    retrograde: bool = False
    delay_ms: float = Field(default=100.0, ge=MIN_NODE_DELAY_MS, le=2000)
    retrograde_delay_ms: float = Field(default=230.0, ge=MIN_NODE_DELAY_MS, le=2000)
    refractory_ms: float = Field(default=170.0, ge=MIN_NODE_DELAY_MS, le=5000)
    decrement_ms: float = Field(default=100.0, ge=0, le=2000)
    recovery_ms: float = Field(default=100.0, ge=1, le=5000)


class LeadTable(Table):
    """A pacing and sensing lead. If not implanted, it still marks where beats are timed."""

    at: IndexPair | None = None
    implanted: bool = True
    radius: int = Field(default=1, ge=0, le=8)  # it paces a square of 2 × radius + 1 cells
    limit: float = Field(default=DEFAULT_LEAD_LIMIT, gt=0, le=1e4)
    limit_v: float = Field(default=7.5, gt=0, le=20)  # replaces `limit` if `leads.unit` is "V"
    impedance_ohm: float = Field(default=750.0, ge=100, le=2500)
    chronaxie_ms: float | None = Field(default=None, ge=0.05, le=10)  # None: an ideal electrode
    signal: Literal["electrogram", "membrane"] = "electrogram"
    gain: float = Field(default=1.0, gt=0, le=100)
    far_field: float = Field(default=0.05, ge=0, le=1)  # the fraction of the other chamber's field
    threshold_mv: float = Field(default=2.5, gt=0, le=1000)
    blanking_ms: float = Field(default=100.0, ge=1, le=1000)
    pace_blanking_ms: float = Field(default=8.0, ge=0, le=1000)
    artefact_mv: float = Field(default=30.0, ge=0, le=1000)  # of 0.4 ms at the limit

    @property
    def volts_per_current(self) -> float:
        """The voltage that drives 1 µA/cm² into the tissue."""
        return _AMPERES_PER_CURRENT * self.impedance_ohm

    @property
    def cell(self) -> tuple[int, int]:
        """`at`, which a lead on tissue always has."""
        assert self.at
        return self.at


class RecordingTable(Table):
    """A WFDB record. Signals go by name or index; with neither, the record's names decide."""

    record: str = Field(min_length=1)
    atrium: str | int | None = None
    ventricle: str | int | None = None
    start_s: float = Field(default=0.0, ge=0, le=1e9)
    duration_s: float = Field(default=1e9, ge=1, le=1e9)
    annotations: str = Field(default="atr", pattern=r"^\w+$")
    threshold_mv: float | None = Field(default=None, gt=0, le=1000)  # sense, and skip annotations
    atrium_threshold_mv: float | None = Field(default=None, gt=0, le=1000)
    ventricle_threshold_mv: float | None = Field(default=None, gt=0, le=1000)
    blanking_ms: float = Field(default=150.0, ge=1, le=1000)

    def get_threshold_mv(self, chamber: str) -> float | None:
        """Return the sensing threshold of `chamber`, or None if its beats are annotated."""
        return getattr(self, f"{chamber}_threshold_mv") or self.threshold_mv


def add_event_heart_leads(document: Any) -> Any:
    """Return the scenario `document` with the default leads, if it has an `[event_heart]`."""
    if not isinstance(document, dict) or document.get("event_heart") is None:
        return document
    if not isinstance(leads := document.get("leads", {}), dict):
        return document
    for name, defaults in {"atrium": {"gain": 0.3, "threshold_mv": 0.75}, "ventricle": {}}.items():
        if isinstance(table := leads.get(name, {}), dict):
            leads = leads | {name: defaults | table}
    return document | {"leads": leads}


def get_header_path(record: Path) -> Path:
    """Return the header of a WFDB record named by its stem, or by its .hea, .dat or .atr file."""
    if record.suffix.lower() in (".hea", ".dat", ".atr"):
        return record.with_suffix(".hea")
    return Path(f"{record}.hea")
