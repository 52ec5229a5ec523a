"""One sheet of tissue, with its sensors and electrodes."""

from collections.abc import Sequence

import numpy as np

from paceloop_plant.models.interface import NO_ACTIVITY, SENSOR_RANGE_MV, Activity, PlantModel
from paceloop_plant.models.sheet.electrodes import build_electrode_layout
from paceloop_plant.models.sheet.reference import compute_own_reference, compute_ring_reference
from paceloop_plant.models.sheet.stimulated_sheet import StimulatedSheet
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.array_types import Floats
from paceloop_protocol.leads import LeadGroup
from paceloop_protocol.messages import Beat
from paceloop_protocol.reference import Reference

DEFAULT_LIMIT = 60.0
_MAX_REFERENCE_COLS = 8  # a wider ring has the same period


class SheetModel(PlantModel):
    """The plant of a `[tissue]` table. The field is the membrane voltage in mV."""

    def __init__(self, scenario: Scenario, seed: int, rng: np.random.Generator | None) -> None:
        assert scenario.tissue
        super().__init__()
        leads = scenario.leads
        self.shape = rows, cols = scenario.tissue.rows, scenario.tissue.cols
        layout = build_electrode_layout(scenario, seed)
        self._gains, self.injector_cell_counts = layout.gains, layout.cell_counts
        self._scenario, self._seed = scenario, seed
        self._tissue = StimulatedSheet(scenario, layout.sites, seed, rng)
        self._sheet, self.steps_per_tick = self._tissue.sheet, self._tissue.steps_per_tick
        sensors = scenario.list_sensor_cells()
        self.sensors = _build_lead_group("mV", sensors, *SENSOR_RANGE_MV)
        limits = 0.0 - (leads.negative_limit or 0.0), leads.limit or DEFAULT_LIMIT
        self.injectors = _build_lead_group("uA/cm2", layout.positions, *limits)
        self.events, self.sheet = self._tissue.events, self._sheet

        self._sensor_cells = np.array([row * cols + col for row, col in sensors], np.intp)
        self._is_sensed = np.isin(np.arange(rows * cols), self._sensor_cells)
        self._sensors_at: dict[int, list[int]] = {}
        for sensor, cell in enumerate(self._sensor_cells.tolist()):
            self._sensors_at.setdefault(cell, []).append(sensor)

    @property
    def field(self) -> Floats:
        """The membrane voltage of each cell in mV."""
        return self._sheet.voltage_mv

    def compute_reference(self) -> Reference | None:
        """Return the steady wave of a uniform ring, or with `score.demand` the heart's own."""
        if self._scenario.score.demand:
            return compute_own_reference(self._scenario, self._seed)
        ring = compute_ring_reference(self.shape[0], min(self.shape[1], _MAX_REFERENCE_COLS))
        return ring and Reference(ring.period_ms * self._scenario.time_scale, ring.cycle)

    def read_sensors(self) -> Floats:
        """Return the voltage of each sensor's cell in mV."""
        return self._sheet.voltage_mv[self._sensor_cells]

    def start_clock(self) -> None:
        """Make the present time tick 0."""
        self._tissue.start_clock()

    def advance(self, currents: Floats) -> Activity:
        """Apply `currents` (steps, injectors) in µA/cm². A sensor senses each beat of its cell."""
        if self._gains is not None:
            currents = currents @ self._gains
        cells, times_ms = self._tissue.advance(currents)
        if not len(cells):
            return NO_ACTIVITY
        times_ms -= self._tissue.origin_ms
        at_sensor = self._is_sensed[cells].nonzero()[0]
        if not len(at_sensor):
            return Activity(cells, times_ms, [])
        sensor_beats = sorted(
            zip(times_ms[at_sensor].tolist(), cells[at_sensor].tolist(), strict=True)
        )
        sensed = [
            Beat(sensor, at_ms) for at_ms, cell in sensor_beats for sensor in self._sensors_at[cell]
        ]
        return Activity(cells, times_ms, sensed)


def _build_lead_group(
    unit: str, cells: Sequence[Sequence[int]], low: float, high: float
) -> LeadGroup:
    positions = tuple((row, col) for row, col in cells)
    return LeadGroup(unit, (low,) * len(cells), (high,) * len(cells), positions)
