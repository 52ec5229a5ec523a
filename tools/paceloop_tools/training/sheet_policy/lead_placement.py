"""`place`: injector positions by CMA-ES, and sensor positions by QR pivoting."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import numpy as np
from scipy import linalg

from paceloop_controller.interface import Controller
from paceloop_plant.models.interface import SENSOR_RANGE_MV
from paceloop_plant.models.sheet.tissue_builder import build_tissue
from paceloop_plant.rig import Rig
from paceloop_plant.scenario.loader import change_scenario, save_scenario
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.array_types import Floats
from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.infrastructure import outputs
from paceloop_tools.infrastructure.worker_pool import open_worker_pool
from paceloop_tools.training.results import PlacementResult
from paceloop_tools.training.seeds import TRAINING_SEEDS
from paceloop_tools.training.sheet_policy import pattern_space
from paceloop_tools.training.sheet_policy.cma_es import run_cma_es
from paceloop_tools.training.sheet_policy.config import (
    compute_trial_budget,
    estimate_overdrive_period_ms,
)
from paceloop_tools.training.sheet_policy.rollouts import RolloutTask, iter_closed_loop

Cells: TypeAlias = list[list[int]]

MAX_LEADS = 64
MAX_CELLS = 128 * 128
_START_COST = 4  # in trials: each layout needs a new rig
_STEP_CELLS = 1.2
_SNAPSHOT_SEED_COUNT, _SNAPSHOT_TICKS = 4, 100


@dataclass(frozen=True)
class InjectorLayout:
    """Patches of injectors, evaluated under the initial open-loop pattern.

    A point holds each patch's displacement, then the phase shift and widening of all pulses.
    """

    task: RolloutTask
    corners: Floats  # (patches, 2)
    patch: tuple[tuple[int, int], ...]  # the cells of each, from its corner
    burst_ms: float | None  # None: pace to the reference

    @property
    def size(self) -> int:
        """The number of dimensions."""
        return self.corners.size + 2

    def get_injector_cells(self, point: Floats) -> Cells:
        """Return the excitable [row, col] nearest to the position of each injector at `point`."""
        tissue = self.task.scenario.tissue
        assert tissue
        last = np.array([tissue.rows, tissue.cols]) - 1 - np.max(self.patch, axis=0)
        corners = (self.corners + _STEP_CELLS * point[:-2].reshape(-1, 2)).round().clip(0, last)
        cells = (corners[:, None] + self.patch).reshape(-1, 2)
        excitable = np.argwhere(build_tissue(self.task.scenario).get_excitable_mask())
        return sorted(excitable[((cells[:, None] - excitable) ** 2).sum(2).argmin(1)].tolist())

    def start_rollout(self, point: Floats, seed: int) -> tuple[Rig, Controller]:
        """Return a rig for `seed` with the injectors at `point`, and its controller."""
        changes = {"leads.injectors": self.get_injector_cells(point)}
        rig = Rig(change_scenario(self.task.scenario, changes), seed)
        if self.burst_ms:
            space = pattern_space.create_burst_space(rig.leads, self.burst_ms, patch=None)
        else:
            space = pattern_space.create_rhythm_space(rig)
        return rig, space.shift_all_patches(*point[-2:]).create_controller(rig.leads)

    def evaluate_point(self, point: Floats, seed: int) -> float:
        """Return the cost of one rollout of `point` on `seed`."""
        rig, controller = self.start_rollout(point, seed)
        return self.task.evaluate_policy(rig, lambda _: controller)

    def evaluate_points(
        self, pool: Executor, points: Sequence[Floats], seeds: Sequence[int]
    ) -> Floats:
        """Return the mean cost of each of `points` over `seeds`."""
        jobs = [[pool.submit(self.evaluate_point, p, seed) for seed in seeds] for p in points]
        return np.array([np.mean([job.result() for job in row]) for row in jobs])


def optimise_lead_positions(
    scenario: Scenario,
    out: Path,
    *,
    sensors: int | None = None,
    injectors: int | None = None,
    quick: bool = False,
    price: float | None = None,
    seed: int = 0,
    workers: int | None = None,
    force: bool = False,
) -> PlacementResult:
    """Write `scenario` to `out` with `sensors` and `injectors` leads at optimised positions.

    A count (1 to `MAX_LEADS`) defaults to the present one. Raises `InputError` for a plant other
    than one sheet of at most `MAX_CELLS` cells, or an existing `out` without `force`.
    """
    if not (scenario.capabilities.has_cell_leads and (tissue := scenario.tissue)):
        raise InputError(f"{scenario.name}: only the leads of one sheet of tissue can be placed")
    if (cell_count := tissue.rows * tissue.cols) > MAX_CELLS:
        raise InputError(f"{scenario.name} has {cell_count} cells, and `place` takes {MAX_CELLS}")
    sensors = _resolve_lead_count(scenario, "sensors", sensors, cell_count)
    injectors = _resolve_lead_count(scenario, "injectors", injectors, cell_count)
    task = RolloutTask.from_price(scenario, price)
    stage_file = partial(outputs.stage_output_file, force=force, inputs=scenario.source_files)
    with ExitStack() as stack:
        staged = stack.enter_context(stage_file(out))
        save_scenario(scenario, staged)  # names the maps, so that each is locked before the search
        staged_maps = {
            path: stack.enter_context(stage_file(out.with_name(path.name)))
            for path in set(staged.parent.iterdir()) - {staged}
        }
        pool = stack.enter_context(open_worker_pool(workers))
        rig = task.create_rig(TRAINING_SEEDS[1])
        trials = compute_trial_budget(rig, quick) // _START_COST
        layouts, seeds = _create_lattice_layouts(task, rig, injectors), TRAINING_SEEDS[:6]
        layout = min(layouts, key=lambda x: x.evaluate_points(pool, [np.zeros(x.size)], seeds)[0])
        evaluate = partial(layout.evaluate_points, pool)
        point, cost = run_cma_es(evaluate, layout.size, trials, seed, "placing injectors")
        result = PlacementResult(
            out=str(out),
            sensors=_select_sensor_cells(layout, point, sensors),
            injectors=layout.get_injector_cells(point),
            price=task.price,
            validation_cost=cost,
        )
        changes = {"leads.sensors": result["sensors"], "leads.injectors": result["injectors"]}
        save_scenario(change_scenario(scenario, {**changes, "name": out.stem}), staged)
        for saved_map, staged_map in staged_maps.items():
            saved_map.replace(staged_map)
    return result


def _resolve_lead_count(scenario: Scenario, key: str, count: int | None, cell_count: int) -> int:
    count = scenario.count_leads()[key] if count is None else count
    max_count = min(MAX_LEADS, cell_count)
    if not 1 <= count <= max_count:
        raise InputError(Parameter(key, count), f" should be from 1 to {max_count}")
    return count


def _create_lattice_layouts(task: RolloutTask, rig: Rig, injectors: int) -> list[InjectorLayout]:
    """Return the initial layouts: regular lattices of single injectors, pairs and squares."""
    rows, cols = rig.plant.shape
    burst_ms = estimate_overdrive_period_ms(rig) if task.scenario.goal == "quiet" else None
    layouts = []
    for height, width in ((1, 1), (1, 2), (2, 2)):
        patches, remainder = divmod(injectors, height * width)
        for lattice_cols in (1, 2, 3):
            if remainder or lattice_cols > patches or height > rows or width > cols:
                continue
            lattice_rows, index = math.ceil(patches / lattice_cols), np.arange(patches)
            # On a ring, the first row is where the wave has to start.
            y = (index // lattice_cols + (0.5 if burst_ms else 0)) / lattice_rows
            x = (index % lattice_cols + 0.5) / lattice_cols
            corners = np.transpose([y, x]) * (rows, cols) - (0, width / 2)
            patch = tuple(np.ndindex(height, width))
            layouts.append(InjectorLayout(task, corners, patch, burst_ms))
    return layouts


def _select_sensor_cells(layout: InjectorLayout, point: Floats, count: int) -> Cells:
    """Return the `count` cells that best reconstruct the leading modes of the paced field."""
    fields = []
    for seed in TRAINING_SEEDS[:_SNAPSHOT_SEED_COUNT]:
        rig, controller = layout.start_rollout(point, seed)
        for _ in islice(iter_closed_loop(rig, controller), _SNAPSHOT_TICKS):
            fields.append(rig.plant.field.clip(*SENSOR_RANGE_MV))
    snapshots = np.array(fields) - np.mean(fields, axis=0)
    modes = linalg.svd(snapshots, full_matrices=False)[2][:count]
    cols = rig.plant.shape[1]
    # The stimulus artefact dominates at an injector's cell.
    modes[:, [row * cols + col for row, col in rig.leads.injectors.positions]] = 0
    excitable = np.flatnonzero(build_tissue(rig.scenario).get_excitable_mask())
    pivots = excitable[linalg.qr(modes[:, excitable], mode="r", pivoting=True)[1][:count]]
    return sorted([*divmod(cell, cols)] for cell in pivots.tolist())
