"""Selection of a generated kernel's step by a convergence check, and of a sheet's threads."""

import itertools
import json
import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from paceloop_plant.cells.cache import load_or_compute
from paceloop_plant.solver.cable import Cable, Errors, compare_responses
from paceloop_plant.solver.membranes import KernelPlan
from paceloop_plant.solver.sheet import Sheet
from paceloop_plant.solver.threads import count_threads
from paceloop_plant.solver.tissue import CELL_CM, DEFAULT_STEP_MS, Tissue
from paceloop_protocol.errors import InputError

ERROR_BOUNDS = Errors(velocity=0.005, apd90=0.005, voltage_mv=0.5)
MAX_STEPS_PER_MS = 1000
REFINEMENT = 4  # of the lattice that `velocity_error` compares with
_STEP_DIVISORS = (1, 1.25, 1.6, 2, 2.5, 4, 5, 10, 20, 50)
_SLOW_INTERVALS = (8, 4, 2, 1)
_MAX_CABLES = 8


class Calibration(NamedTuple):
    """The result of the convergence check."""

    steps_per_ms: int
    plan: KernelPlan
    errors: Errors  # the largest magnitudes over the cables


def create_sheet(
    tissue: Tissue,
    tick_ms: float,
    channels: Sequence[Sequence[int]],
    max_step_ms: float = DEFAULT_STEP_MS,
    max_threads: int | None = None,
) -> Sheet:
    """Return a sheet whose step divides `tick_ms`, with a calibrated kernel if it is generated.

    `channels` is that of `Sheet`. Raises InputError as `calibrate` does.
    """
    calibration = calibrate(tissue, max_step_ms) if tissue.needs_generated_kernel else None
    if calibration:
        max_step_ms = 1 / calibration.steps_per_ms
    step_ms = tick_ms / tissue.count_steps_per_tick(tick_ms, max_step_ms)
    thread_count = count_threads(tissue.rows * tissue.cols, max_threads)
    plan = calibration.plan if calibration else None
    return Sheet(tissue, step_ms, channels, plan, thread_count)


def calibrate(tissue: Tissue, max_step_ms: float = DEFAULT_STEP_MS) -> Calibration:
    """Return the cheapest steps of at most `max_step_ms` that keep `tissue` within ERROR_BOUNDS.

    Raises InputError if there are none, or if the lattice blocks a wave that a finer one conducts.
    """
    if (min_rate := tissue.count_steps_per_tick(1.0, max_step_ms)) > MAX_STEPS_PER_MS:
        raise InputError(
            f"tissue.dx_cm = {tissue.dx_cm or CELL_CM:g} is too small for this diffusivity: it "
            f"needs {min_rate} solver steps per ms, and the limit is {MAX_STEPS_PER_MS}"
        )
    cables = _list_cables(tissue)

    def run_checks() -> bytes:
        try:
            return json.dumps(_check_convergence(tissue, cables, min_rate)).encode()
        except ArithmeticError as error:
            raise InputError(f"tissue.cell cannot be simulated: {error}") from None

    cases = [(cable.parameters, cable.coupling_per_ms) for cable in cables]
    key = "calibration", tissue.model.digest, cases, min_rate, _has_lattice_error(tissue)
    rate, slow_every, trajectory, errors, lattice = json.loads(load_or_compute(key, run_checks))
    return Calibration(rate, KernelPlan(slow_every, np.array(trajectory), lattice), Errors(*errors))


def _has_lattice_error(tissue: Tissue) -> bool:
    return tissue.has_physical_units and tissue.rows * tissue.cols > 1


def _list_cables(tissue: Tissue) -> list[Cable]:
    """Return the median cell at the weaker and the stronger coupling, then the extremes."""
    mask = tissue.get_excitable_mask() | (not tissue.get_excitable_mask().any())
    given = tissue.get_parameter_values()
    maps = {name: np.broadcast_to(x, mask.shape)[mask] for name, x in given.items() if np.ndim(x)}
    rates = [rate[mask] for rate in tissue.compute_principal_rates()]
    weaker, stronger = sorted(float(np.median(rate)) for rate in rates)

    def create_cable(coupling_per_ms: float, cell: int | None = None) -> Cable:
        values = {k: np.median(x) if cell is None else x[cell] for k, x in maps.items()}
        parameters = {name: float(value) for name, value in (given | values).items()}
        return Cable(tissue.model, parameters, coupling_per_ms * (mask.size > 1))

    cables = [create_cable(rate) for rate in (weaker, stronger, float(np.max(rates)))]
    extremes = [int(find(x)) for x in maps.values() for find in (np.argmax, np.argmin)]
    cables += [create_cable(stronger, cell) for cell in extremes]
    return [x for index, x in enumerate(cables) if x not in cables[:index]][:_MAX_CABLES]


def _check_convergence(tissue: Tissue, cables: list[Cable], min_rate: int) -> list[Any]:
    references, trajectories = zip(*(cable.solve_reference() for cable in cables), strict=True)
    trajectory = trajectories[0]

    @cache
    def measure_errors(rate: int, slow_every: int) -> Errors:
        errors = [
            compare_responses(cable.solve(rate, KernelPlan(slow_every, trajectory), x), x)
            for cable, x in zip(cables, references, strict=True)
        ]
        return Errors(*np.abs(errors).max(axis=0).tolist())

    def is_accurate(rate: int, slow_every: int) -> bool:
        return bool(np.less_equal(measure_errors(rate, slow_every), ERROR_BOUNDS).all())

    min_rate = max(min_rate, *(cable.to_tissue().count_steps_per_tick(1.0) for cable in cables))
    rates = sorted({min(math.ceil(min_rate * x), MAX_STEPS_PER_MS) for x in _STEP_DIVISORS})
    velocity_error = None
    if _has_lattice_error(tissue):
        plan, conduction_ms = KernelPlan(1, trajectory), references[0].conduction_ms
        velocity_error = _measure_lattice_error(tissue, cables[0], plan, conduction_ms)
    if not (usable := list(itertools.dropwhile(lambda rate: not is_accurate(rate, 1), rates))):
        errors, bounds = (
            f"{x.velocity:.1%} in velocity, {x.apd90:.1%} in APD90 and {x.voltage_mv:.2g} mV"
            for x in (measure_errors(rates[-1], 1), ERROR_BOUNDS)
        )
        raise ArithmeticError(
            f"at a step of {1 / rates[-1]:.3g} ms it differs from its float64 solution by "
            f"{errors}; the bounds are {bounds}"
        )
    slow_cost = 1 + len(tissue.model.states) / 3  # relative to a fast step
    candidates = itertools.product(usable, _SLOW_INTERVALS)
    by_cost = sorted(candidates, key=lambda pair: pair[0] * (1 + slow_cost / pair[1]))
    best = next(pair for pair in by_cost if is_accurate(*pair))
    return [*best, trajectory.tolist(), measure_errors(*best), velocity_error]


def _measure_lattice_error(
    tissue: Tissue, cable: Cable, plan: KernelPlan, conduction_ms: float
) -> float | None:
    """Return the relative error of the wave speed that takes `conduction_ms` on `cable`."""
    # A blocked lattice may be so coarse that only a much finer one conducts.
    is_blocked = conduction_ms == math.inf
    if is_blocked and cable.coupling_per_ms > 0:
        cable = Cable(cable.model, cable.parameters, max(cable.coupling_per_ms, 1.0))
    finer = cable.refine(REFINEMENT)
    rate = finer.to_tissue().count_steps_per_tick(1.0, 0.005)
    if (finer_ms := finer.solve(rate, plan, None).conduction_ms) == math.inf:
        return None
    if is_blocked:
        raise InputError(
            f"tissue.dx_cm = {tissue.dx_cm or CELL_CM:g} blocks the wave, which a finer lattice "
            "conducts; reduce it, or raise tissue.diffusivity_cm2_per_ms"
        )
    return finer_ms / conduction_ms - 1
