"""Cell positions in a two-chamber heart."""

import math

import numpy as np

from paceloop_plant.models.sheet.stimulated_sheet import create_square_mask
from paceloop_plant.models.sheet.tissue_builder import build_tissue
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.array_types import Bools
from paceloop_protocol.leads import ATRIUM, VENTRICLE

_PROBE_OFFSET_CELLS = 3  # beyond the edge of the lead
_NEIGHBOUR_OFFSETS = ((-1, 0), (1, 0), (0, -1), (0, 1))


class ChamberGeometry:
    """A chamber's beats are timed at its probe cell, which only a propagating wave reaches."""

    def __init__(self, scenario: Scenario) -> None:
        assert scenario.atrium
        tissue = build_tissue(scenario)
        self._shape, self._atrial_rows = (tissue.rows, tissue.cols), scenario.atrium.rows
        self._excitable = tissue.get_excitable_mask()
        self.probe_cells = [
            self._find_probe_cell(lead.cell, lead.radius + _PROBE_OFFSET_CELLS)
            for lead in (scenario.leads.atrium, scenario.leads.ventricle)
            if lead
        ]

    def get_cell_index(self, position: tuple[int, int]) -> int:
        """Return the flat index of `position` (row, col)."""
        return position[0] * self._shape[1] + position[1]

    def get_chamber_name(self, cell: int) -> str:
        """Return the chamber that contains the flat index `cell`."""
        return ATRIUM if cell // self._shape[1] < self._atrial_rows else VENTRICLE

    def get_patch_cells(self, position: tuple[int, int], radius: int) -> list[int]:
        """Return the flat indices of the chamber's cells within `radius` of `position`."""
        square = create_square_mask(self._shape, position, radius)
        return np.flatnonzero(square & self.get_chamber_mask(position)).tolist()

    def get_chamber_mask(self, position: tuple[int, int]) -> Bools:
        """Return a mask of the excitable cells of the chamber that contains `position`."""
        is_atrial = np.indices(self._shape)[0] < self._atrial_rows
        cells: Bools = self._excitable & (is_atrial == is_atrial[position])
        return cells

    def _find_probe_cell(self, position: tuple[int, int], steps: int) -> int:
        """Return the farthest cell that a breadth-first search reaches in `steps`."""
        cells = np.argwhere(self.get_chamber_mask(position)).tolist()
        unvisited = {(row, col) for row, col in cells} - {position}
        frontier = {position}
        for _ in range(steps):
            neighbours = {
                (row + down, col + right)
                for row, col in frontier
                for down, right in _NEIGHBOUR_OFFSETS
            }
            frontier = neighbours & unvisited or frontier
            unvisited -= frontier
        return self.get_cell_index(
            max(sorted(frontier), key=lambda cell: math.dist(cell, position))
        )
