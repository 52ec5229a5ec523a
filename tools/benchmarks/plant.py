"""The plant against Finitewave, Myokit and plain numba, on one core.

    uv run python tools/benchmarks/plant.py

The peers are installed into a temporary environment.
Myokit needs a C compiler, and for its OpenCL solver Debian's
pocl-opencl-icd and ocl-icd-opencl-dev. Each peer gets the longest step at which a plane wave on
`lr91` tissue arrives within 0.5% of the time that this peer itself gives as its step goes to zero.
"""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from peers import plain_numba

import paceloop
from paceloop_plant.solver.sheet import DEFAULT_STEP_MS, Sheet, Tissue
from paceloop_tools.cli.output import print_table

Solver = Callable[..., tuple[list[float], float]]

PEERS = ("Finitewave", "Myokit, C", "Myokit, OpenCL")
STEPS_MS = (0.002, 0.004, 0.005, 0.006, 0.0075, 0.01, 0.015, 0.02, 0.025, 0.05)
WAVE = {"stimulus": 40.0, "stimulus_ms": 3.0, "probe_row": 29}
SHEETS = {(40, 8): 60.0, (256, 256): 0.6}  # shape: a peer's simulated duration in ms
ARRIVAL_TOLERANCE = 0.005


def run_paceloop(
    rows: int, cols: int, step_ms: float, duration_ms: float, traced: bool
) -> tuple[list[float], float]:
    sheet = Sheet(Tissue("lr91", rows, cols, False, 7.0, 5.4), step_ms, [range(cols)])
    currents = np.zeros((round(duration_ms / step_ms), 1), np.float32)
    currents[: round(WAVE["stimulus_ms"] / step_ms)] = WAVE["stimulus"]
    sheet.advance(currents[:0])
    trace, started_s = [], time.perf_counter()
    for part in np.array_split(currents, len(currents) if traced else 1):
        sheet.advance(part)
        trace.append(float(sheet.voltage_mv[WAVE["probe_row"] * cols]))
    return trace, time.perf_counter() - started_s


def run_peer(peers: subprocess.Popen, solver: str, **job: float) -> tuple[list[float], float]:
    print(json.dumps(job | WAVE | {"solver": solver}), file=peers.stdin, flush=True)
    return json.loads(peers.stdout.readline())


def find_beats_ms(trace: list[float], step_ms: float) -> np.ndarray:
    above = np.array(trace) > -20
    return (np.flatnonzero(above[1:] & ~above[:-1]) + 1.5) * step_ms


def find_max_step(solver: Solver, steps_ms: tuple[float, ...]) -> tuple[float, float, float]:
    """Return the longest accurate step, and the arrival times at that step and at step 0."""

    def measure_arrival_ms(step_ms: float) -> float:
        trace, _ = solver(rows=40, cols=1, step_ms=step_ms, duration_ms=108, traced=True)
        return find_beats_ms(trace, step_ms)[0]

    arrivals_ms = {step_ms: measure_arrival_ms(step_ms) for step_ms in steps_ms[:2]}
    limit_ms = np.polyfit(list(arrivals_ms), list(arrivals_ms.values()), 1)[1]
    best = None
    for step_ms in steps_ms:
        arrival_ms = arrivals_ms.get(step_ms) or measure_arrival_ms(step_ms)
        if abs(arrival_ms - limit_ms) > ARRIVAL_TOLERANCE * limit_ms:
            break
        best = step_ms, arrival_ms, limit_ms
    assert best, f"no step of {steps_ms} ms is within ARRIVAL_TOLERANCE"
    return best


def compare_with_peers(peers: subprocess.Popen) -> None:
    solvers = {"paceloop": run_paceloop} | {name: partial(run_peer, peers, name) for name in PEERS}
    rows, paceloop_s = [], {}
    for name, solver in solvers.items():
        is_paceloop = solver is run_paceloop
        step_ms, *arrivals_ms = find_max_step(
            solver, (0.005, 0.01, DEFAULT_STEP_MS) if is_paceloop else STEPS_MS
        )
        for (height, width), duration_ms in SHEETS.items():
            duration_ms *= 100 if is_paceloop else 1  # long enough to time
            job = {"step_ms": step_ms, "duration_ms": duration_ms, "traced": False}
            wall_s = min(solver(rows=height, cols=width, **job)[1] for _ in range(2))
            per_second = wall_s / duration_ms * 1000
            cell_step_ns = per_second * step_ms * 1e6 / (height * width)
            ratio = per_second / paceloop_s.setdefault(height, per_second)
            rows.append(
                [name, f"{height}x{width}", step_ms, *arrivals_ms, cell_step_ns, per_second, ratio]
            )
    columns = ["solver", "sheet", "step ms", "arrival ms", "limit ms", "ns a cell-step"]
    print_table([*columns, "s a simulated s", "over paceloop"], rows)


def compare_with_plain_numba() -> None:
    plain_numba.simulate_healthy(1.0)
    started_s = time.perf_counter()
    trace = plain_numba.simulate_healthy(1500.0)
    plain = (time.perf_counter() - started_s) / 1.5
    rows = [["plain numba", np.diff(find_beats_ms(trace, plain_numba.STEP_MS))[-1], plain, 1.0]]
    with tempfile.TemporaryDirectory() as directory:
        paceloop.simulate("healthy", 1, out=Path(directory, "warm"))
        for seconds in (10, 100):
            started_s = time.perf_counter()
            run = paceloop.simulate("healthy", seconds, out=Path(directory, str(seconds)))
            paceloop_s = (time.perf_counter() - started_s) / seconds
            rows.append(
                [
                    f"simulate, {seconds} s, with its log",
                    run.summary["cycle_ms"],
                    paceloop_s,
                    plain / paceloop_s,
                ]
            )
    print_table(["healthy", "cycle ms", "s a simulated s", "speed-up"], rows)


if __name__ == "__main__":
    compare_with_plain_numba()
    command = ["uv", "run", "--quiet", "--no-project", "--isolated", "--with=finitewave,myokit"]
    with subprocess.Popen(
        [*command, "python", Path(__file__).parent / "peers" / "solvers.py"],
        env=os.environ | {"NUMBA_NUM_THREADS": "1", "POCL_MAX_PTHREAD_COUNT": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        compare_with_peers(process)
