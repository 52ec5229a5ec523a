"""One beat on a uniform cable, solved in float64 or by a generated kernel, and its measurement."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from paceloop_plant.cells.model import CellModel
from paceloop_plant.solver.generator.reference import iter_cable_states
from paceloop_plant.solver.membranes import KernelPlan
from paceloop_plant.solver.sheet import Sheet
from paceloop_plant.solver.stepping import BEAT_MV, REARM_MV
from paceloop_plant.solver.tissue import Tissue
from paceloop_protocol.array_types import Floats

STIMULUS, STIMULUS_MS = 50.0, 2  # µA/cm², on the first of the cable's segments
_SEGMENTS = 6
_NEAR_SEGMENT, _FAR_SEGMENT = 2, 5  # the probes are at their starts
_MAX_DURATION_MS = 1500
_TAIL_MS = 20  # after repolarisation
_UPSTROKE_MS = 10  # voltages are compared from this long after activation
_TRAJECTORY_SAMPLES = 300


class Response(NamedTuple):
    """The result of one beat."""

    conduction_ms: float  # from the near probe to the far one; infinite if the wave is blocked
    activation_ms: float  # of the traced cell; NaN if it does not beat
    times_ms: Floats
    trace_mv: Floats


class Errors(NamedTuple):
    """The differences of a response from its reference. NaN and infinity exceed any bound."""

    velocity: float  # relative
    apd90: float  # relative
    voltage_mv: float  # the largest after the upstroke


@dataclass(frozen=True)
class Cable:
    """Cells of `model`, coupled by `coupling_per_ms`, in segments longer than a wave front."""

    model: CellModel
    parameters: Mapping[str, float]
    coupling_per_ms: float
    refinement: int = 1  # the cells that replace each one of the unrefined cable

    @property
    def segment_cells(self) -> int:
        """The number of cells in each segment."""
        return min(max(math.ceil(4 * self.coupling_per_ms**0.5), 6), 32) * self.refinement

    def refine(self, factor: int) -> "Cable":
        """Return the same continuum on a lattice that is `factor` times finer."""
        return replace(self, refinement=factor)

    def to_tissue(self) -> Tissue:
        """Return the cable as one row of cells."""
        return Tissue(
            self.model,
            1,
            _SEGMENTS * self.segment_cells,
            params=self.parameters,
            dx_cm=1 / self.refinement,
            diffusivity_cm2_per_ms=self.coupling_per_ms,
        )

    def solve_reference(self) -> tuple[Response, Floats]:
        """Return the float64 response, and samples of the traced cell as (states, samples).

        The traced cell is the near probe, or cell 0 if the wave is blocked.
        """
        currents = STIMULUS * (np.arange(_SEGMENTS * self.segment_cells) < self.segment_cells)
        stimuli = [(float(STIMULUS_MS), currents), (float(_MAX_DURATION_MS), currents * 0)]
        probes = np.array([0, _NEAR_SEGMENT, _FAR_SEGMENT]) * self.segment_cells
        times, samples, active_ms = [], [], float(STIMULUS_MS)
        initial_mv = next(iter(self.model.states.values()))
        with warnings.catch_warnings(action="ignore"):  # a failure raises ArithmeticError
            for time_ms, states in iter_cable_states(
                self.model, self.parameters, self.coupling_per_ms, stimuli
            ):
                times.append(time_ms)
                samples.append(states[probes])
                if states[:, 0].max() > min(initial_mv + 8, REARM_MV + 20):
                    active_ms = time_ms
                elif time_ms > active_ms + _TAIL_MS:
                    break
        times_ms, by_probe = np.array(times), np.array(samples).transpose(1, 2, 0)
        beats_ms = [_find_crossing_ms(times_ms, states[0], BEAT_MV) for states in by_probe]
        conduction_ms = _measure_conduction_ms(*beats_ms[1:])
        traced = int(conduction_ms < math.inf)
        stride = max(len(times) // _TRAJECTORY_SAMPLES, 1)
        response = Response(conduction_ms, beats_ms[traced], times_ms, by_probe[traced, 0])
        return response, by_probe[traced, :, ::stride]

    def solve(self, steps_per_ms: int, plan: KernelPlan, reference: Response | None) -> Response:
        """Return the kernel's response, over the duration and at the cell of `reference`.

        Without `reference`, it ends once the wave has arrived or has died out.
        """
        sheet = Sheet(self.to_tissue(), 1 / steps_per_ms, [range(self.segment_cells)], plan)
        near, far = _NEAR_SEGMENT * self.segment_cells, _FAR_SEGMENT * self.segment_cells
        traced = 0 if reference and reference.conduction_ms == math.inf else near
        beats_ms, trace_mv = np.full(len(sheet.voltage_mv), np.nan), [sheet.voltage_mv[traced]]
        for time_ms in range(int(reference.times_ms[-1]) if reference else _MAX_DURATION_MS):
            currents = np.full((steps_per_ms, 1), STIMULUS * (time_ms < STIMULUS_MS), np.float32)
            cells, times_ms = sheet.advance(currents)
            beats_ms[cells] = np.fmin(beats_ms[cells], times_ms)
            trace_mv.append(sheet.voltage_mv[traced])
            is_active = time_ms < STIMULUS_MS or sheet.voltage_mv.max() > REARM_MV
            if not reference and (beats_ms[far] >= 0 or not is_active):
                break
        conduction_ms = _measure_conduction_ms(beats_ms[near], beats_ms[far])
        return Response(
            conduction_ms,
            beats_ms[traced],
            np.arange(len(trace_mv), dtype=float),
            np.array(trace_mv),
        )


def compare_responses(response: Response, reference: Response) -> Errors:
    """Return the errors of `response`. What `reference` does not show has no error."""
    velocity = 0.0
    if response.conduction_ms != reference.conduction_ms:
        velocity = reference.conduction_ms / max(response.conduction_ms, 1e-9) - 1
    rest_mv, shift_ms = reference.trace_mv[0], reference.activation_ms - response.activation_ms
    level_mv = rest_mv + 0.1 * (reference.trace_mv.max() - rest_mv)
    actual_ms, expected_ms = (
        _find_crossing_ms(x.times_ms, -x.trace_mv, -level_mv) - x.activation_ms
        for x in (response, reference)
    )
    has_beat = not math.isnan(reference.activation_ms)
    start_ms = _UPSTROKE_MS + (reference.activation_ms if has_beat else 0)
    times_ms = response.times_ms + (shift_ms if has_beat else 0)
    differences = response.trace_mv - np.interp(times_ms, reference.times_ms, reference.trace_mv)
    # A pacemaker cell's next upstroke is excluded too.
    is_late = reference.times_ms > start_ms
    late = reference.times_ms[is_late], reference.trace_mv[is_late]
    end_ms = np.fmin(_find_crossing_ms(*late, BEAT_MV) - _UPSTROKE_MS, reference.times_ms[-1])
    is_excluded = (times_ms < start_ms) | (times_ms > end_ms)
    apd90 = 0.0 if math.isnan(expected_ms) else actual_ms / expected_ms - 1
    return Errors(velocity, apd90, float(np.abs(differences[~is_excluded]).max(initial=0)))


def _measure_conduction_ms(near_ms: float, far_ms: float) -> float:
    return float(far_ms - near_ms) if far_ms > near_ms else math.inf


def _find_crossing_ms(times_ms: Floats, values: Floats, level: float) -> float:
    """Return the time at which `values` first rise through `level`, or NaN."""
    for index in np.flatnonzero((values[:-1] < level) & (values[1:] >= level))[:1]:
        return float(np.interp(level, values[index : index + 2], times_ms[index : index + 2]))
    return math.nan
