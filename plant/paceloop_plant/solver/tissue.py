"""The geometry and material of a sheet, and the conductances between its cells.

    dV/dt = Σ over neighbours g (V_neighbour − V) − I_ion + I_stim

Edges and inexcitable cells pass no current. With `wrap`, row 0 is also coupled to the last row, in
that direction only. Positive I_stim depolarises.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from paceloop_plant.cells.builtin.luo_rudy_1991 import CELL_TYPES, PARAMETER_NAMES
from paceloop_plant.cells.model import CellModel
from paceloop_plant.cells.registry import load_builtin_model
from paceloop_protocol.array_types import Bools, Floats

SURFACE_TO_VOLUME_PER_CM = 2400.0
CELL_CM = 0.02
DEFAULT_STEP_MS = 0.05


@dataclass(frozen=True)
class Tissue:
    """The geometry and material of a sheet. Each `Floats` is a scalar or a (rows, cols) map."""

    cell: str | CellModel  # a built-in's name, or a model
    rows: int
    cols: int
    wrap: bool = False
    resistivity: Floats | float = 7.0
    # Parameters of the Luo-Rudy cells. None takes the cell type's own value.
    potassium: Floats | float | None = None
    g_na: Floats | float | None = None
    g_si: Floats | float | None = None
    g_k: Floats | float | None = None
    x_rate: Floats | float | None = None
    df_rate: float = 1.0
    resistivity_across: Floats | float | None = None  # between columns; None: `resistivity`
    excitable: Floats | float = 1.0  # a cell at 0 is scar: it neither beats nor conducts
    cut_above_row: int | None = None  # no current passes between this row and the one before
    params: Mapping[str, Floats | float] = field(default_factory=dict)  # by the model's names
    dx_cm: float | None = None  # None: CELL_CM
    diffusivity_cm2_per_ms: Floats | float | None = None  # along the fibres; replaces resistivity
    diffusivity_across_cm2_per_ms: Floats | float | None = None  # None: the same
    fibre_angle_deg: Floats | float = 0.0  # from along a row, towards increasing rows

    @property
    def model(self) -> CellModel:
        """The equations of `cell`."""
        return load_builtin_model(self.cell) if isinstance(self.cell, str) else self.cell

    @property
    def has_physical_units(self) -> bool:
        """Whether the lattice stands for a continuum, rather than for discrete cells."""
        return self.dx_cm is not None or self.diffusivity_cm2_per_ms is not None

    @property
    def needs_generated_kernel(self) -> bool:
        """Whether the hand-written Luo-Rudy kernel does not apply."""
        return self.cell not in CELL_TYPES or self.has_physical_units or bool(self.params)

    def get_parameter_values(self) -> dict[str, Any]:
        """Return the number or map of each parameter of `model`."""
        keys = PARAMETER_NAMES if self.cell in CELL_TYPES else ()
        given = {key: value for key in keys if (value := getattr(self, key)) is not None}
        return {**self.model.parameters, **given, **self.params}

    def get_excitable_mask(self) -> Bools:
        """Return a (rows, cols) mask of the cells that are not scar."""
        return np.broadcast_to(np.asarray(self.excitable) > 0, (self.rows, self.cols))

    def compute_principal_rates(self) -> tuple[Floats, Floats]:
        """Return D / dx² (1/ms) along and across the fibres, or between rows and columns."""
        mask, area_cm2 = self.get_excitable_mask(), (self.dx_cm or CELL_CM) ** 2
        if (along := self.diffusivity_cm2_per_ms) is not None:
            across = self.diffusivity_across_cm2_per_ms
            return mask * along / area_cm2, mask * (along if across is None else across) / area_cm2
        vertical, horizontal = (
            mask
            / (SURFACE_TO_VOLUME_PER_CM * area_cm2 * (self.resistivity if rho is None else rho))
            for rho in (self.resistivity, self.resistivity_across)
        )
        return vertical, horizontal

    def compute_links(self) -> Floats:
        """Return each cell's conductance (1/ms) up and left, as (2, rows, cols).

        With oblique fibres, those up-left and up-right follow, and the shape is (4, rows, cols).
        """
        mask, (first, second) = self.get_excitable_mask(), self.compute_principal_rates()
        if self.diffusivity_cm2_per_ms is None:  # a link has the ρ of its lower or right-hand cell
            up, left, shear = first * np.roll(mask, 1, 0), second * np.roll(mask, 1, 1), mask * 0.0
        else:
            angle = np.radians(2 * np.asarray(self.fibre_angle_deg))
            mean, half_difference = (first + second) / 2, (first - second) / 2
            up = _compute_harmonic_means(mean - half_difference * np.cos(angle), 0)
            left = _compute_harmonic_means(mean + half_difference * np.cos(angle), 1)
            shear = half_difference * np.sin(angle).round(12)
        if self.cut_above_row:
            up[self.cut_above_row] = 0
        up[0] *= self.wrap
        left[:, 0] = 0
        return _add_diagonal_links(up, left, shear) if shear.any() else np.array([up, left])

    def compute_couplings(self) -> Floats:
        """Return each cell's conductance (1/ms) up, down, left and right, as (4, rows, cols)."""
        couplings = np.zeros((4, self.rows, self.cols))
        up, down, left, right = couplings
        up[:], left[:] = self.compute_links()[:2]
        down[:-1], right[:, :-1] = up[1:], left[:, 1:]
        return couplings

    def compute_stable_rate(self) -> float:
        """Return the fewest steps per ms that keep diffusion stable."""
        totals = np.abs(self.compute_couplings()).sum(axis=0)
        if len(links := self.compute_links()) > 2:
            totals += links[2] + links[3]
            totals += np.roll(links[2], (-1, -1), (0, 1)) + np.roll(links[3], (-1, 1), (0, 1))
        # The hand-written kernel is stable while step × total is below 1, and the others below ½.
        return (2.1 if self.needs_generated_kernel else 2) * float(totals.max())

    def count_steps_per_tick(self, tick_ms: float, max_step_ms: float = DEFAULT_STEP_MS) -> int:
        """Return the fewest steps in `tick_ms` that are stable and at most `max_step_ms` long."""
        return math.ceil(tick_ms * max(1 / max_step_ms, self.compute_stable_rate()) - 1e-9)


def _compute_harmonic_means(values: Floats, axis: int) -> Floats:
    """Return the harmonic mean of each value and the one before it on `axis`."""
    before = np.roll(values, 1, axis)
    means: Floats = 2 * values * before / np.maximum(values + before, 1e-300)
    return means


def _add_diagonal_links(up: Any, left: Any, shear: Any) -> Floats:
    """Return the links, with the off-diagonal diffusivity `shear` added for each 2 × 2 square.

    Each square's share is positive semidefinite, so diffusion only ever dissipates.
    """
    mean = (shear[1:, 1:] + shear[1:, :-1] + shear[:-1, 1:] + shear[:-1, :-1]) / 4
    limit = np.minimum(up[1:, 1:], up[1:, :-1]) * np.minimum(left[1:, 1:], left[:-1, 1:])
    weight = np.minimum(np.abs(mean), np.sqrt(limit))
    links = np.array([up, left, np.zeros_like(up), np.zeros_like(up)])
    for edge in (links[0, 1:, 1:], links[0, 1:, :-1], links[1, 1:, 1:], links[1, :-1, 1:]):
        edge -= weight / 2
    links[2, 1:, 1:], links[3, 1:, :-1] = weight * (mean > 0), weight * (mean < 0)
    return links
