"""The tables that describe a sheet of tissue and its intrinsic stimuli."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, model_validator

from paceloop_plant.cells.builtin.luo_rudy_1991 import CELL_TYPES, PARAMETER_NAMES
from paceloop_plant.cells.model import resolve_name
from paceloop_plant.cells.registry import BUILTIN_CELLS
from paceloop_plant.scenario.cell_schema import Cell, flatten_params, load_cell_model
from paceloop_plant.scenario.map_reader import read_map
from paceloop_plant.scenario.toml_validation import IndexPair, Table, TimeMs, is_logged
from paceloop_protocol.array_types import Bools

MAX_SIDE = 512
MAP_RANGES = {
    "resistivity": (0.01, 1e9),
    "resistivity_across": (0.01, 1e9),
    "diffusivity_cm2_per_ms": (0.0, 1.0),
    "diffusivity_across_cm2_per_ms": (0.0, 1.0),
    "fibre_angle_deg": (-360.0, 360.0),
    "excitable": (0.0, 1.0),
    "potassium": (0.1, 100.0),
    "g_na": (0.0, 100.0),
    "g_si": (0.0, 1.0),
    "g_k": (0.0, 10.0),
    "x_rate": (0.0, 100.0),
}
_PARAMETER_RANGE = (-1e30, 1e30)
_DIFFUSIVITY_KEYS = ("diffusivity_cm2_per_ms", "diffusivity_across_cm2_per_ms", "fibre_angle_deg")


def _parse_number_or_map(value: Any) -> Any:
    if isinstance(value, np.ndarray | Path):
        return value
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("should be a number, or the name of a CSV or .npy map")
    return float(value)


Map = Annotated[Any, PlainValidator(_parse_number_or_map)]  # a float or a (rows, cols) array


def resolve_tissue_paths(table: dict[str, Any], resolve: Callable[[str], Path]) -> list[Path]:
    """Replace each file name in the `[tissue]` document `table` by `resolve(name)`; list them."""
    paths = []
    if isinstance(params := flatten_params(table.get("params")), dict):
        table["params"] = params
    for values in (table, params if isinstance(params, dict) else {}):
        for key, value in values.items():
            is_cell_file = key == "cell" and str(value).lower() not in BUILTIN_CELLS
            if isinstance(value, str) and (values is params or key in MAP_RANGES or is_cell_file):
                values[key] = resolve(value)
        paths += [value for value in values.values() if isinstance(value, Path)]
    return paths


class TissueTable(Table):
    """`[tissue]`: the sheet. Each key of `MAP_RANGES` is a number or a map."""

    cell: Cell = "lr91-short"
    rows: int = Field(ge=1, le=MAX_SIDE)
    cols: int = Field(ge=1, le=MAX_SIDE)
    wrap: bool = False
    resistivity: Map = 7.0
    resistivity_across: Map = None  # between columns; None: `resistivity`
    dx_cm: float | None = Field(default=None, ge=1e-4, le=10)  # None: 0.02
    diffusivity_cm2_per_ms: Map = None  # along the fibres; replaces `resistivity`
    diffusivity_across_cm2_per_ms: Map = None  # None: the same
    fibre_angle_deg: Map = None  # from along a row, towards increasing rows
    excitable: Map = 1.0  # 0: scar
    potassium: Map = None  # None, here and below: the cell type's own value
    g_na: Map = None
    g_si: Map = None
    g_k: Map = None
    x_rate: Map = None
    df_rate: float = Field(default=1.0, gt=0, le=100)
    params: Annotated[dict[str, Map] | None, BeforeValidator(flatten_params)] = None  # of `cell`
    log_states: list[str] | None = Field(default=None, max_length=256)  # stored with each frame
    threads: int | None = Field(default=None, ge=1, le=1024)  # at most; None: one per free core
    step_ms: float = Field(default=0.05, ge=0.001, le=0.05)  # the longest solver step
    # Slow motion: multiplies `step_ms`, the times of stimuli and resets, and every time constant.
    time_scale: float = Field(default=1.0, ge=0.1, le=10)

    @model_validator(mode="after")
    def _load_maps(self) -> Self:
        for key in MAP_RANGES:
            if (value := getattr(self, key)) is not None:
                vars(self)[key] = self._load_map(key, value)
        if self.params:
            params = self.params.items()
            vars(self)["params"] = {key: self._load_map(f"params.{key}", x) for key, x in params}
        return self

    def _load_map(self, key: str, value: Any) -> Any:
        named = f"{key} = {value}" if isinstance(value, Path | float) else key
        try:
            if isinstance(value, Path):
                value = read_map(value, self.rows, self.cols)
            _check_range(key, value, (self.rows, self.cols))
        except ValueError as error:
            raise ValueError(f"{named} {error}") from None
        return value

    @model_validator(mode="after")
    def _check_cell_model(self, info: ValidationInfo) -> Self:
        if is_logged(info):
            return self
        if not isinstance(self.cell, str):
            load_cell_model(self.cell)
        self.check_material("", self)
        if self.params:
            vars(self)["params"] = self.resolve_params("", self.params)
        names = self.log_states or []
        for index, name in enumerate(names):
            try:
                names[index] = resolve_name(name, load_cell_model(self.cell).states)
            except ValueError as error:
                raise ValueError(f"log_states[{index}] = {name!r} {error}") from None
        return self

    def resolve_params(self, prefix: str, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return `params` by the cell model's full names, or raise ValueError with `prefix`."""
        resolved = {}
        for name, value in params.items():
            try:
                full_name = resolve_name(name, load_cell_model(self.cell).parameters)
            except ValueError as error:
                raise ValueError(f"{prefix}params.{name} {error}") from None
            resolved[full_name] = value  # an override may spell an inherited name differently
        return resolved

    def check_material(self, prefix: str, material: "Material | TissueTable") -> None:
        """Raise ValueError, starting with `prefix`, if a key of `material` would have no effect."""
        given = {key for key, value in material if value is not None}
        if material is self:
            given -= {"resistivity"} if np.ndim(self.resistivity) == 0 else set()
            given -= {"df_rate"} if self.df_rate == 1 else set()
        conflicts: dict[str, str] = {}
        if not isinstance(self.cell, str) or self.cell not in CELL_TYPES:
            conflicts |= dict.fromkeys(PARAMETER_NAMES, "applies to Luo-Rudy cells; use params")
        if self.diffusivity_cm2_per_ms is None:
            conflicts |= dict.fromkeys(_DIFFUSIVITY_KEYS, "needs tissue.diffusivity_cm2_per_ms")
        else:
            detail = "does not apply with tissue.diffusivity_cm2_per_ms"
            conflicts |= dict.fromkeys(("resistivity", "resistivity_across"), detail)
        for key in sorted(given & conflicts.keys()):
            raise ValueError(f"{prefix}{key} {conflicts[key]}")
        self.resolve_params(prefix, material.params or {})

    def check_cell(self, key: str, row: int, col: int) -> None:
        """Raise ValueError, naming `key`, if `row` or `col` is outside the sheet."""
        if row >= self.rows or col >= self.cols:
            raise ValueError(f"{key} = [{row}, {col}] {self._describe_bounds(row)}")

    def check_region(self, key: str, region: "Region") -> None:
        """Raise ValueError, naming `key`, if `region` extends outside the sheet or misfits it."""
        if isinstance(region, Material):
            self.check_material(f"{key}.", region)
        for index, cell in enumerate(region.cells or ()):
            self.check_cell(f"{key}.cells[{index}]", *cell)
        if region.rows and region.rows[1] >= self.rows:
            raise ValueError(f"{key}.rows = {list(region.rows)} {self._describe_bounds(self.rows)}")
        if region.cols and region.cols[1] >= self.cols:
            raise ValueError(f"{key}.cols = {list(region.cols)} {self._describe_bounds(0)}")

    def _describe_bounds(self, row: int) -> str:
        valid = f"rows 0-{self.rows - 1}" if row >= self.rows else f"columns 0-{self.cols - 1}"
        return f"is outside the {self.rows} x {self.cols} sheet ({valid})"


def _check_range(key: str, value: Any, shape: tuple[int, int]) -> None:
    low, high = MAP_RANGES.get(key, _PARAMETER_RANGE)
    allowed = f"outside {low:g} to {high:g}"
    if isinstance(value, float):
        if not low <= value <= high:
            raise ValueError(f"is {allowed}")
    elif value.shape != shape:
        raise ValueError(f"has the shape {value.shape}, and the sheet is {shape[0]} x {shape[1]}")
    elif len(bad := np.argwhere(~((value >= low) & (value <= high)))):
        raise ValueError(f"has {value[tuple(bad[0])]:g} at cell {bad[0].tolist()}, {allowed}")
    if key == "excitable" and np.any(value % 1):
        raise ValueError("should be 0 or 1 at every cell")


class Material(Table):
    """Values that replace those of `[tissue]` in a part of the sheet."""

    resistivity: float | None = None
    resistivity_across: float | None = None
    diffusivity_cm2_per_ms: float | None = None
    diffusivity_across_cm2_per_ms: float | None = None
    fibre_angle_deg: float | None = None
    excitable: float | None = None
    potassium: float | None = None
    g_na: float | None = None
    g_si: float | None = None
    g_k: float | None = None
    x_rate: float | None = None
    params: Annotated[dict[str, float] | None, BeforeValidator(flatten_params)] = None

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for key in MAP_RANGES:
            try:
                if (value := getattr(self, key)) is not None:
                    _check_range(key, float(value), (1, 1))
            except ValueError as error:
                raise ValueError(f"{key} = {value:g} {error}") from None
        return self


class Region(Table):
    """A list of cells, or a rectangle by its first and last row and column."""

    cells: list[IndexPair] | None = Field(default=None, min_length=1)
    rows: IndexPair | None = None
    cols: IndexPair | None = None

    @model_validator(mode="after")
    def _check_cells_or_ranges(self) -> Self:
        if bool(self.cells) == bool(self.rows or self.cols):
            raise ValueError("cells: give either cells, or a range of rows or cols")
        for key, span in (("rows", self.rows), ("cols", self.cols)):
            if span and span[0] > span[1]:
                raise ValueError(f"{key} = {list(span)} should be [first, last]")
        return self

    def create_mask(self, rows: int, cols: int) -> Bools:
        """Return the region as a mask of shape (`rows`, `cols`)."""
        mask = np.zeros((rows, cols), bool)
        if self.cells:
            mask[tuple(zip(*self.cells, strict=True))] = True
        else:
            (top, bottom), (left, right) = self.rows or (0, rows), self.cols or (0, cols)
            mask[top : bottom + 1, left : right + 1] = True
        return mask


class Patch(Region, Material):
    """A region with its own material values."""

    vary: float = Field(default=0.0, ge=0, le=0.9)  # seeds but 0 scale each value by 1 ± this


class Stimulus(Region):
    """An intrinsic stimulus. Its times count from the start of the free run."""

    start_ms: TimeMs = 0.0
    duration_ms: float = Field(gt=0, le=1e9)
    amplitude: float = Field(ge=-1e4, le=1e4)
    period_ms: float | None = Field(default=None, ge=1, le=1e9)
    count: int | None = Field(default=None, ge=1, le=10**9)  # of periodic pulses; None: endless
    # After the counted pulses, further ones, each this long after the start of the one before.
    extra_ms: list[Annotated[float, Field(ge=1, le=1e9)]] | None = Field(
        default=None, max_length=64
    )

    def get_start_ms(self, index: int) -> float:
        """Return the start of the pulse `index`, from 0, or infinity if there is none."""
        last = (self.count or math.inf) - 1 if self.period_ms else 0
        if index <= last:
            return self.start_ms + index * (self.period_ms or 0)
        extra_ms = self.extra_ms or []
        if (extra_count := index - int(last)) > len(extra_ms):
            return math.inf
        return self.get_start_ms(int(last)) + sum(extra_ms[:extra_count])

    @property
    def end_ms(self) -> float:
        """The end of the last pulse; infinite if the pulses never end."""
        if self.period_ms and not self.count:
            return math.inf
        return (
            self.get_start_ms((self.count or 1) + len(self.extra_ms or []) - 1) + self.duration_ms
        )

    @model_validator(mode="after")
    def _check_period(self) -> Self:
        if self.period_ms and self.period_ms < self.duration_ms:
            raise ValueError(f"period_ms = {self.period_ms:g} is shorter than duration_ms")
        if (self.count or 1) > 1 and not self.period_ms:
            raise ValueError(f"count = {self.count} needs period_ms")
        if self.extra_ms and self.period_ms and not self.count:
            raise ValueError("extra_ms needs count, after which the extra pulses follow")
        if self.extra_ms and min(self.extra_ms) < self.duration_ms:
            raise ValueError(f"extra_ms = {self.extra_ms} has an interval shorter than duration_ms")
        return self


class Reset(Region):
    """Cells return to their start state, which breaks a wave. Seeds other than 0 vary it."""

    at_ms: TimeMs
    vary_ms: TimeMs = 0.0  # the time moves by up to this, either way
    vary_cells: int = Field(default=0, ge=0, le=MAX_SIDE)  # so does each inner edge
    mirror: bool = False  # half of the seeds flip it left to right


class Ectopic(Table):
    """Premature beats, at random times from tick 0, each at a random resting cell."""

    per_s: float = Field(ge=0, le=100)
