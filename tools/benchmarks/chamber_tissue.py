"""The tissue of the two-chamber heart: restitution, conduction and capture thresholds.

python tools/benchmarks/chamber_tissue.py --figure docs/figures/chamber_tissue.png
"""

import argparse
import copy
from pathlib import Path

import numpy as np

from paceloop_plant.models.factory import create_plant
from paceloop_plant.models.interface import PlantModel
from paceloop_plant.scenario.chamber_schema import DEFAULT_LEAD_LIMIT
from paceloop_plant.scenario.loader import load_scenario
from paceloop_plant.solver.sheet import CELL_CM, DEFAULT_STEP_MS
from paceloop_protocol.leads import CHAMBERS

CYCLES_MS = (1500, 1000, 800, 600, 500, 400)
WIDTHS_MS = (0.1, 0.2, 0.4, 0.6, 1.0, 1.5, 2.0, 5.0)
BEAT_COUNT = 8
QUIESCENT_SETTINGS = {"sinus.rate_bpm": 0, "escape.rate_bpm": 0, "av_node.forward": False}
# A plane wave starts at one edge of each chamber, and passes two probe cells.
EDGES = ({"rows": [0, 7], "cols": [0, 1]}, {"rows": [8, 9]})
PROBE_PAIRS = (((4, 5), (4, 11)), ((14, 8), (26, 8)))
TIME_SCALE = load_scenario("sinus").tissue.time_scale
STEPS_PER_MS = round(1 / DEFAULT_STEP_MS)


def create_quiescent_heart(**settings: object) -> PlantModel:
    return create_plant(
        load_scenario("sinus", QUIESCENT_SETTINGS | settings), 0, free_run=False
    ).plant


def measure_restitution(cycle_ms: int) -> list[tuple[float, float]]:
    """Return each chamber's last APD90 (ms) and velocity (cm/s); NaN without 1:1 capture."""
    stimulus = {"duration_ms": 2, "amplitude": 80, "period_ms": cycle_ms / TIME_SCALE}
    heart = create_quiescent_heart(stimulus=[edge | stimulus for edge in EDGES])
    zero_currents, fields, beats = np.zeros((STEPS_PER_MS, 2), np.float32), [], []
    for _ in range(BEAT_COUNT * cycle_ms):
        beats.append(heart.advance(zero_currents)[:2])
        fields.append(heart.field.copy())
    cells, times_ms = map(np.concatenate, zip(*beats, strict=True))
    results = []
    for pair in PROBE_PAIRS:
        near, far = (row * heart.shape[1] + col for row, col in pair)
        near_ms, far_ms = times_ms[cells == near], times_ms[cells == far]
        if not len(near_ms) == len(far_ms) == BEAT_COUNT:
            results.append((np.nan, np.nan))
            continue
        trace = np.array([field[far] for field in fields])
        start = int(far_ms[-1])
        rest_mv, peak_mv = trace[start - 25], trace[start:].max()
        end = start + 5 + np.argmax(trace[start + 5 :] < rest_mv + 0.1 * (peak_mv - rest_mv))
        distance_cm = CELL_CM * np.abs(np.subtract(*pair)).max()
        results.append((end + 1 - far_ms[-1], 1000 * distance_cm / (far_ms[-1] - near_ms[-1])))
    return results


def is_captured(
    heart: PlantModel, lead: int, amplitude: float, width_ms: float, window_ms: int
) -> bool:
    """Deliver one pulse, and return whether the chamber of `lead` beats within `window_ms`."""
    currents = np.zeros((window_ms * STEPS_PER_MS, 2), np.float32)
    currents[: round(width_ms * STEPS_PER_MS), lead] = amplitude
    heart.activations.clear()
    for tick in np.split(currents, window_ms // 10):
        heart.advance(tick)
    return any(row[:2] == (CHAMBERS[lead], "beat") for row in heart.activations)


def measure_thresholds(lead: int) -> list[float]:
    """Bisect the capture threshold of each pulse width, 1 s after the fifth paced beat."""
    heart, results = create_quiescent_heart(), []
    for _ in range(5):
        is_captured(heart, lead, DEFAULT_LEAD_LIMIT, 1.0, 1000)
    for width_ms in WIDTHS_MS:
        low, high = 1.0, 5000.0
        while high / low > 1.01:
            middle = (low * high) ** 0.5
            captures = is_captured(copy.deepcopy(heart), lead, middle, width_ms, 60)
            low, high = (low, middle) if captures else (middle, high)
        results.append(high)
    return results


def draw_figure(path: Path, curves: np.ndarray, thresholds: list[list[float]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure((10, 3.2), layout="constrained")
    strength, duration, velocity = figure.subplots(1, 3)
    for lead, name in enumerate(CHAMBERS):
        strength.plot(WIDTHS_MS[:-1], thresholds[lead][:-1], "o-", label=name, ms=7 - 4 * lead)
        duration.plot(CYCLES_MS, curves[:, lead, 0], "o-", ms=7 - 4 * lead)
        velocity.plot(CYCLES_MS, curves[:, lead, 1], "o-", ms=7 - 4 * lead)
    strength.plot(0.4, DEFAULT_LEAD_LIMIT, "k*", markersize=10, label="default pulse")
    strength.set(xlabel="pulse width (ms)", ylabel="capture threshold (µA/cm²)", ylim=0, xlim=0)
    duration.set(xlabel="cycle (ms)", ylabel="APD90 (ms)")
    velocity.set(xlabel="cycle (ms)", ylabel="conduction velocity (cm/s)", ylim=0)
    strength.legend(frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figure", type=Path)
    figure = parser.parse_args().figure
    curves = np.array([measure_restitution(cycle_ms) for cycle_ms in CYCLES_MS])
    print("cycle ms   atrium: APD90 ms  cm/s   ventricle: APD90 ms  cm/s")
    for cycle_ms, (atrium, ventricle) in zip(CYCLES_MS, curves, strict=True):
        print("{:8} {:18.0f} {:5.1f} {:21.0f} {:5.1f}".format(cycle_ms, *atrium, *ventricle))
    thresholds = [measure_thresholds(lead) for lead in range(len(CHAMBERS))]
    print("\nwidth ms   threshold in µA/cm²: atrium  ventricle")
    for row in zip(WIDTHS_MS, *thresholds, strict=True):
        print("{:8.1f} {:29.1f} {:10.1f}".format(*row))
    if figure:
        draw_figure(figure, curves, thresholds)


if __name__ == "__main__":
    main()
