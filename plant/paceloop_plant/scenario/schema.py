"""The scenario and its general tables. `docs/scenarios.md` describes every key."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, ValidationInfo, WrapValidator, model_validator

from paceloop_plant.scenario import chamber_schema
from paceloop_plant.scenario.chamber_checks import check_chambers, iter_site_positions
from paceloop_plant.scenario.electrode_schema import (
    MAX_FIELD_SITES,
    ElectrodeArray,
    FieldElectrode,
    Injector,
)
from paceloop_plant.scenario.fault_schema import Fault, SensingFault
from paceloop_plant.scenario.kinds import PLANT_KINDS, Capabilities, Goal, PlantKind
from paceloop_plant.scenario.population import Ranges, draw_values
from paceloop_plant.scenario.tissue_schema import (
    MAX_SIDE,
    Ectopic,
    Patch,
    Region,
    Reset,
    Stimulus,
    TissueTable,
)
from paceloop_plant.scenario.toml_validation import IndexPair, Table, TimeMs, TimePair, is_logged
from paceloop_plant.scenario.user_plant import UserPlantTable
from paceloop_protocol.codec import MAX_INJECTORS
from paceloop_protocol.errors import InputError, Parameter
from paceloop_protocol.leads import ATRIUM, VENTRICLE

MAX_SECONDS = 7 * 86_400
MAX_TABLES = 256  # of stimuli, of resets and of faults
MAX_ACTUATOR_DELAY_MS = 10_000

# A welcome or a reading with this many sensors fits codec.MAX_TO_CONTROLLER_BYTES.
_SensorCells = Annotated[list[IndexPair], Field(max_length=MAX_SIDE**2)]


def _parse_sensor_cells(value: Any, as_cells: Any) -> Any:
    if not isinstance(value, str):
        return as_cells(value)
    if value.lower() != "all":
        raise ValueError('should be "all" or a list of [row, col]')
    return None


class LeadsTable(Table):
    """`[leads]`: the sensors and injectors."""

    # None, written "all": every cell, row by row
    sensors: Annotated[_SensorCells | None, WrapValidator(_parse_sensor_cells)] = Field(default=[])
    injectors: list[Injector] = Field(default=[], max_length=MAX_INJECTORS)
    array: ElectrodeArray | None = None  # supplies whichever of the two lists is empty
    limit: float | None = Field(default=None, gt=0, le=1e4)  # None: 60, or 20 for an oscillator
    negative_limit: float | None = Field(default=None, ge=0, le=1e4)  # a magnitude; None: 0
    noise_sd: float = Field(default=0.0, ge=0, le=1e6)
    atrium: chamber_schema.LeadTable | None = None
    ventricle: chamber_schema.LeadTable | None = None
    unit: Literal["uA/cm2", "V"] = "uA/cm2"  # of the injectors of a heart with chambers
    sensing: Literal["plant", "controller"] = "plant"  # "controller": electrograms, and no beats

    def get_implanted_leads(self) -> dict[str, chamber_schema.LeadTable]:
        """Return the chamber leads that the controller gets, by chamber."""
        leads = {ATRIUM: self.atrium, VENTRICLE: self.ventricle}
        return {name: lead for name, lead in leads.items() if lead and lead.implanted}


class OscillatorTable(Table):
    """x' = y − μ(x³/3 − x), y' = −x + β cos(ωt) + a"""

    mu: float = Field(default=5.0, ge=0, le=100)
    beta: float = Field(default=5.0, ge=0, le=100)
    omega: float = Field(default=3.37015, gt=0, le=100)


class StartTable(Table):
    """`[start]`: how the plant reaches its state at tick 0."""

    free_run_ms: TimePair = (0.0, 0.0)  # before tick 0; the seed picks a time in this range
    # A varied reset is resampled until some cell's beat intervals have this standard deviation.
    lasting_sd_ms: float | None = Field(default=None, ge=0, le=1e4)

    @model_validator(mode="after")
    def _check_free_run_range(self) -> Self:
        if not self.free_run_ms[0] <= self.free_run_ms[1] <= 60_000:
            detail = "should be [shortest, longest], at most 60000"
            raise ValueError(f"free_run_ms = {list(self.free_run_ms)} {detail}")
        return self


class LoopTable(Table):
    """`[loop]`: the timing of the control loop."""

    rate_hz: float = Field(default=100.0, ge=20, le=100)
    budget_ms: float = Field(default=5.0, gt=0)
    actuator_delay_ms: TimeMs = 0.0
    clock_start_ms: float = Field(default=0.0, ge=0, le=2**33)  # what readings say at tick 0
    hold_ticks: int = Field(default=0, ge=0, le=1000)  # misses through which currents hold
    watchdog_s: float = Field(default=10.0, ge=0.1, le=86_400)
    standby_after: int = Field(default=2, ge=1)  # consecutive misses
    count_compute: bool = False  # in lockstep, reported compute time counts as latency

    @property
    def tick_ms(self) -> float:
        """The duration of a tick."""
        return 1000 / self.rate_hz

    def count_ticks(self, seconds: float) -> int:
        """Return the ticks in `seconds`. Raises InputError outside one tick to `MAX_SECONDS`."""
        if not 1 / self.rate_hz <= seconds <= MAX_SECONDS:
            detail = f" should be from one tick, {1 / self.rate_hz:.3g}, to {MAX_SECONDS}"
            raise InputError(Parameter("seconds", seconds), detail)
        return round(seconds * self.rate_hz)

    @model_validator(mode="after")
    def _check_times(self, info: ValidationInfo) -> Self:
        if self.actuator_delay_ms > MAX_ACTUATOR_DELAY_MS and not is_logged(info):
            detail = f"should be less than or equal to {MAX_ACTUATOR_DELAY_MS}"
            raise ValueError(f"actuator_delay_ms = {self.actuator_delay_ms:.15g} {detail}")
        if self.budget_ms >= self.tick_ms:
            detail = f"should be shorter than the tick of {self.tick_ms:g} ms"
            raise ValueError(f"budget_ms = {self.budget_ms:g} {detail}")
        return self


class LinkTable(Table):
    """`[link]`: the line between the plant and the active controller."""

    baud: int = Field(default=0, ge=0, le=10**9)  # 8N1; 0: the line takes no time


class ScoreTable(Table):
    """`[score]`: the goal, and the rate limits of the pacemaker monitors."""

    goal: Goal | None = None
    demand: bool = False  # the target is the heart's own rhythm, kept without current
    upper_rate_bpm: float = Field(default=120.0, ge=30, le=chamber_schema.MAX_RATE_BPM)
    tachycardia_bpm: float = Field(default=130.0, ge=30, le=chamber_schema.MAX_RATE_BPM)
    mode: str | None = None  # the pacing mode whose timing rules the controller must follow
    settings: dict[str, Any] | None = None  # of `mode`; the tools validate both


class Scenario(Table):
    """A validated plant with its leads, loop, faults and goal. Use `load_scenario` to get one."""

    name: str = ""
    description: str = ""
    tissue: TissueTable | None = None
    oscillator: OscillatorTable | None = None
    recording: chamber_schema.RecordingTable | None = None
    plant: UserPlantTable | None = None
    event_heart: chamber_schema.EventHeartTable | None = None
    patch: list[Patch] = Field(default=[], max_length=MAX_TABLES)
    atrium: chamber_schema.AtriumTable | None = None
    sinus: chamber_schema.FocusTable | None = None
    escape: chamber_schema.FocusTable | None = None
    av_node: chamber_schema.AvNodeTable | None = None
    premature: list[chamber_schema.PrematureTable] = Field(default=[], max_length=16)
    script: list[chamber_schema.ScriptEvent] = Field(default=[], max_length=4096)
    activity: list[chamber_schema.ActivityTable] = Field(default=[], max_length=MAX_TABLES)
    stimulus: list[Stimulus] = Field(default=[], max_length=MAX_TABLES)
    reset: list[Reset] = Field(default=[], max_length=MAX_TABLES)
    ectopic: Ectopic | None = None
    start: StartTable = Field(default_factory=StartTable)
    leads: LeadsTable = Field(default_factory=LeadsTable)
    loop: LoopTable = Field(default_factory=LoopTable)
    link: LinkTable = Field(default_factory=LinkTable)
    fault: list[Fault] = Field(default=[], max_length=MAX_TABLES)
    score: ScoreTable = Field(default_factory=ScoreTable)

    @cached_property
    def source_files(self) -> set[Path]:
        """The files that it was loaded from. The loader fills the set; it is not a field."""
        return set()

    @cached_property
    def tissue_ranges(self) -> Ranges:
        """The keys that each seed draws; `tissue` has their midpoints. The loader fills it."""
        return {}

    def draw_tissue_values(self, seed: int) -> dict[str, float]:
        """Return the value of each key of `tissue_ranges` for `seed`."""
        return draw_values(self.tissue_ranges, seed)

    def draw_member(self, seed: int) -> Self:
        """Return the scenario with the tissue of `seed`, and no `tissue_ranges`."""
        if not (self.tissue and self.tissue_ranges):
            return self
        tissue = self.tissue.model_copy(update=self.draw_tissue_values(seed))
        return self.model_copy(update={"tissue": tissue, "tissue_ranges": {}})

    @property
    def time_scale(self) -> float:
        """`tissue.time_scale`, or 1 without a tissue."""
        return self.tissue.time_scale if self.tissue else 1.0

    def list_sensor_cells(self) -> list[tuple[int, int]]:
        """Return the cell of each sensor of a single sheet."""
        tissue, leads = self.tissue, self.leads
        assert tissue
        if leads.sensors is None:
            return [(row, col) for row in range(tissue.rows) for col in range(tissue.cols)]
        return leads.sensors or (leads.array.list_centres(tissue) if leads.array else [])

    def list_injectors(self) -> list[Injector]:
        """Return the injectors of a single sheet."""
        tissue, leads = self.tissue, self.leads
        assert tissue
        return leads.injectors or [*(leads.array.list_regions(tissue) if leads.array else ())]

    @property
    def kind(self) -> PlantKind:
        """The registry entry of the plant. Callers branch on `capabilities` instead."""
        if self.plant and self.plant.declared:
            return self.plant.declared.to_kind()
        return next(kind for table, kind in PLANT_KINDS.items() if getattr(self, table))

    @property
    def capabilities(self) -> Capabilities:
        """What the plant supports."""
        return self.kind.capabilities

    @property
    def goal(self) -> Goal:
        """Follow the reference (`rhythm`), end all activity (`quiet`), or neither (`none`)."""
        has_default = not self.tissue or (self.tissue.wrap and self.tissue.cell == "lr91-short")
        return self.score.goal or (self.kind.goal if has_default else "none")

    def get_plant_parameters(self) -> dict[str, Any]:
        """Return the values of the tables that define the plant's equations, by dotted key."""
        tables = {name: getattr(self, name) or () for name in PLANT_KINDS}
        values = {f"{name}.{key}": value for name, table in tables.items() for key, value in table}
        return values | {f"tissue.{key}": ends for key, ends in self.tissue_ranges.items()}

    def list_external_files(self) -> list[Path]:
        """Return the existing files that define the plant but are not part of `model_dump`."""
        paths = [Path(self.plant.source.rpartition(":")[0])] if self.plant else []
        if self.recording:
            header = chamber_schema.get_header_path(Path(self.recording.record))
            suffixes = ("hea", "dat", "mat", "edf", self.recording.annotations)
            paths = [header.with_suffix(f".{suffix}") for suffix in suffixes]
        return list(filter(Path.is_file, paths))

    def count_leads(self) -> dict[str, int]:
        """Return the numbers of `sensors` and `injectors`. For a recording they are maxima."""
        leads = self.leads
        counts = self.kind.lead_counts or (len(leads.get_implanted_leads()),) * 2
        if self.tissue and self.capabilities.has_cell_leads:
            counts = len(self.list_sensor_cells()), len(self.list_injectors())
        return {"sensors": counts[0], "injectors": counts[1]}

    def list_sensing_faults(self, sensor: int) -> list[SensingFault]:
        """Return the faults before the sense amplifier of the lead with index `sensor`."""
        return [f for f in self.fault if isinstance(f, SensingFault) and f.affects_sensor(sensor)]

    @model_validator(mode="before")
    @classmethod
    def _add_default_leads(cls, document: Any) -> Any:
        return chamber_schema.add_event_heart_leads(document)

    @model_validator(mode="after")
    def _check_consistency(self, info: ValidationInfo) -> Self:
        names = [name for name in PLANT_KINDS if name != "atrium"]  # which only splits a [tissue]
        if len(given := [f"[{name}]" for name in names if getattr(self, name)]) != 1:
            raise ValueError(f"a scenario needs either [{'] or ['.join(names)}]")
        check_chambers(self)
        self._check_single_sheet_keys()
        if self.tissue:
            self._check_electrodes(self.tissue)
            self._check_cells(self.tissue)
            if not is_logged(info):
                self._check_excitable_sites(self.tissue)
        elif self.stimulus or self.reset or self.ectopic or self.patch:
            raise ValueError(f"patch, stimulus, reset and ectopic need [tissue], not {given[0]}")
        elif self.leads.sensors or self.leads.injectors:
            raise ValueError(f"leads.sensors and leads.injectors are fixed by {given[0]}")
        if self.recording and (any(self.start.free_run_ms) or self.leads.limit):
            raise ValueError("start.free_run_ms and leads.limit do not apply to [recording]")
        if self.plant and self.leads.limit:
            raise ValueError("leads.limit does not apply to [plant], whose class sets the limits")
        if self.plant and self.goal not in ("none", self.kind.goal):
            detail = "'rhythm' needs a class with a reference, and 'quiet' needs [tissue]"
            raise ValueError(f"score.goal = {self.goal!r} does not apply to this [plant]: {detail}")
        self.check_fault_lead_indices(self.count_leads())
        return self

    def check_fault_lead_indices(self, counts: dict[str, int]) -> None:
        """Raise ValueError if a fault names a lead beyond `counts`, as from `count_leads`."""
        for index, fault in enumerate(self.fault):
            for key, count in counts.items():
                if (max_index := max(getattr(fault, key, None) or [-1])) >= count:
                    detail = f"and there are {count} {key}, counted from 0"
                    raise ValueError(f"fault[{index}].{key} names {max_index}, {detail}")

    def _iter_listed_leads(self) -> Iterator[tuple[str, tuple[int, int]]]:
        for key in ("sensors", "injectors"):  # sensors = "all" lists none
            for index, cell in enumerate(getattr(self.leads, key) or ()):
                if isinstance(cell, tuple):
                    yield f"leads.{key}[{index}]", cell

    def _check_single_sheet_keys(self) -> None:
        values = {
            "leads.array": self.leads.array,
            "leads.negative_limit": self.leads.negative_limit,
            "score.demand": self.score.demand,
        }
        for key, value in values.items():
            if value and not self.capabilities.has_cell_leads:
                raise ValueError(f"{key} needs [tissue] without an [atrium]")
        if self.score.demand and self.goal != "rhythm":
            raise ValueError(f"score.demand needs score.goal = 'rhythm', not {self.goal!r}")

    def _check_electrodes(self, tissue: TissueTable) -> None:
        leads, sheet = self.leads, f"the {tissue.rows} x {tissue.cols} sheet"
        if array := leads.array:
            if leads.sensors != [] and leads.injectors:
                detail = "set leads.sensors = [] and leads.injectors = [] to use it for both"
                raise ValueError(f"leads.array supplies only an empty list of leads; {detail}")
            if array.rows * array.size > tissue.rows or array.cols * array.size > tissue.cols:
                layout = f"{array.rows} x {array.cols} electrodes of size {array.size}"
                raise ValueError(f"leads.array: {layout} do not fit {sheet}")
        site_count = 0
        for index, injector in enumerate(leads.injectors):
            key = f"leads.injectors[{index}]"
            if isinstance(injector, Region):
                tissue.check_region(key, injector)
            elif isinstance(injector, FieldElectrode):
                if injector.size > min(tissue.rows, tissue.cols):
                    raise ValueError(f"{key}.size = {injector.size} does not fit {sheet}")
                if (site_count := site_count + injector.sites) > MAX_FIELD_SITES:
                    raise ValueError(f"{key}.sites brings the total to over {MAX_FIELD_SITES}")

    def _check_cells(self, tissue: TissueTable) -> None:
        for key, cell in self._iter_listed_leads():
            tissue.check_cell(key, *cell)
        for key in ("patch", "stimulus", "reset"):
            for index, region in enumerate(getattr(self, key)):
                tissue.check_region(f"{key}[{index}]", region)

    def _check_excitable_sites(self, tissue: TissueTable) -> None:
        is_excitable = np.full((tissue.rows, tissue.cols), tissue.excitable, bool)
        if self.atrium and self.atrium.excitable is not None:
            is_excitable[: self.atrium.rows] = self.atrium.excitable
        for patch in self.patch:
            if patch.excitable is not None:
                is_excitable[patch.create_mask(*is_excitable.shape)] = patch.excitable
        for key, cell in (*iter_site_positions(self), *self._iter_listed_leads()):
            if not is_excitable[cell]:
                raise ValueError(f"{key} = {list(cell)} is an inexcitable cell")
