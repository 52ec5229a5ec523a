"""Generated cell kernels against their peers, per simulated second, and threads and start-up.

    python tools/benchmarks/cells.py TENTUSSCHER.cellml --peer-python PYTHON [--jax-source DIR]

PYTHON has finitewave, myokit, pigreads and jax, with a C compiler and PoCL. DIR is a checkout of
Finitewave's branch `solvers`, with its model plugins and jax 0.8 or later.
Each peer runs at its step in `STEPS_MS`, which `--find-steps` finds:
the longest at which a cable's velocity and APD90 are within paceloop's own bounds of that peer's
limit at step 0.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from paceloop_plant.cells.registry import import_model
from paceloop_plant.solver.calibration import ERROR_BOUNDS, create_sheet
from paceloop_plant.solver.tissue import Tissue
from paceloop_tools.cli.output import print_table

Solver = Callable[..., tuple[np.ndarray, float]]

PEER_DIRECTORY = Path(__file__).parent / "peers"
UNITS = {"dx_cm": 0.025, "diffusivity_cm2_per_ms": 0.001171}
WAVE = {"excited_rows": 6, "excited_mv": 10.0, "probes": [12, 30]}
CABLE, SHEET = {"rows": 36, "cols": 1}, {"rows": 256, "cols": 256}
STEPS_MS = {  # by peer: for the minimal model, and for ten Tusscher
    "Finitewave": (0.00354, 0.00265),
    "Finitewave, JAX": (0.00354, 0.00265),
    "pigreads, PoCL": (0.00354, 0.00275),
    "Myokit, C": (0.00354, 0.00275),
    "Myokit, PoCL": (0.00354, 0.00275),  # the same scheme
}


def run_peer(process: subprocess.Popen, job: dict, **options) -> tuple[np.ndarray, float]:
    coupling_per_ms = UNITS["diffusivity_cm2_per_ms"] / UNITS["dx_cm"] ** 2
    job = job | WAVE | {"coupling_per_ms": coupling_per_ms, "warm_up_steps": 0} | options
    print(json.dumps(job), file=process.stdin, flush=True)
    samples, cpu_s = json.loads(process.stdout.readline())
    return np.array(samples), cpu_s


def create_excited_sheet(tissue: Tissue, max_threads: int = 1):
    sheet = create_sheet(tissue, 10.0, [], max_threads=max_threads)
    region = np.indices((tissue.rows, tissue.cols))[0] < WAVE["excited_rows"]
    sheet.depolarise_region(region, WAVE["excited_mv"] - sheet.voltage_mv[0])
    return sheet


def measure_sheet(tissue: Tissue, max_threads: int = 1) -> tuple[float, float]:
    """Return the step in ms, and the least wall time in s of a step over eight ticks."""
    sheet, times_s = create_excited_sheet(tissue, max_threads), []
    currents = np.zeros((round(10 / sheet.step_ms), 0), np.float32)
    for _ in range(8):
        started_s = time.perf_counter()
        sheet.advance(currents)
        times_s.append(time.perf_counter() - started_s)
    return sheet.step_ms, min(times_s) / len(currents)


def find_crossing(values: np.ndarray, level: float) -> float:
    index = np.flatnonzero((values[:-1] < level) & (values[1:] >= level))[0]
    return index + (level - values[index]) / (values[index + 1] - values[index])


def find_step(solver: Solver, measures_apd: bool = True) -> list[float]:
    """Return a first-order solver's step, its two errors there, and its limit of the delay."""

    def run_cable(step_ms: float, interval_ms: float, duration_ms: float) -> tuple:
        steps = max(round(interval_ms / step_ms), 1)
        count = round(duration_ms / step_ms / steps)
        samples, _ = solver(**CABLE, step_ms=step_ms, sample_steps=steps, samples=count)
        return samples.T, steps * step_ms

    def measure_delay_ms(step_ms: float) -> float:
        (near, far), interval_ms = run_cable(step_ms, 0.02, 14)
        return (find_crossing(far, -20) - find_crossing(near, -20)) * interval_ms

    def measure_apd90_ms(step_ms: float) -> float:
        (near, _), interval_ms = run_cable(step_ms, 0.5, 330)
        return (find_crossing(-near, 73) - find_crossing(near, -20)) * interval_ms

    fine_ms, coarse_ms = measure_delay_ms(0.002), measure_delay_ms(0.004)
    limit_ms = 2 * fine_ms - coarse_ms
    step_ms = min(0.002 * ERROR_BOUNDS.velocity / abs(fine_ms / limit_ms - 1), 0.05)
    while abs(error := limit_ms / measure_delay_ms(step_ms) - 1) > ERROR_BOUNDS.velocity * 1.05:
        step_ms *= 0.9
    if not measures_apd:
        return [step_ms, error, np.nan, limit_ms]
    # The difference between two long steps bounds the error at a shorter one.
    apd_step_ms = max(step_ms, 0.01)
    apd_error = measure_apd90_ms(apd_step_ms * 2) / measure_apd90_ms(apd_step_ms) - 1
    return [step_ms, error, apd_error, limit_ms]


def measure_delay_ms(cell) -> float:
    sheet = create_excited_sheet(Tissue(cell, **CABLE, **UNITS))
    cells, times_ms = sheet.advance(np.zeros((round(14 / sheet.step_ms), 0), np.float32))
    return float(np.diff([times_ms[cells == probe][0] for probe in WAVE["probes"]])[0])


def measure_starts(path: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        settings = [
            f"--set=tissue.{key}={value}" for key, value in (UNITS | {"cell": path}).items()
        ]
        command = [Path(sys.executable).with_name("paceloop"), "simulate", "healthy", *settings]
        for name in ("first use", "later start"):
            started_s = time.perf_counter()
            subprocess.run(
                [*command, "--seconds=0.01", f"--out={directory}/{name}"],
                env=os.environ | {"XDG_CACHE_HOME": directory},
                capture_output=True,
                check=True,
            )
            print(f"{name}: {time.perf_counter() - started_s:.2f} s")


def measure_own_kernels(tissues: dict[str, Tissue]) -> None:
    rows = []
    for name, tissue in tissues.items():
        (step_ms, one_s), (_, two_s) = (measure_sheet(tissue, threads) for threads in (1, 2))
        rows.append([name, step_ms, one_s * 1e9 / 256**2, one_s / step_ms * 1000, one_s / two_s])
    print_table(["cell", "step ms", "ns a cell-step", "s a simulated s", "two threads"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tentusscher", type=Path)
    parser.add_argument("--peer-python")
    parser.add_argument("--jax-source")
    parser.add_argument("--find-steps", action="store_true")
    parser.add_argument("--no-apd", action="store_true", help="velocity is the tighter bound")
    parser.add_argument("--peer", action="append", choices=STEPS_MS, help="default: all")
    arguments = parser.parse_args()
    files = {"minimal": PEER_DIRECTORY / "minimal.mmt", "tentusscher": arguments.tentusscher}
    cells = {
        "minimal": "minimal-epi",
        "tentusscher": import_model(files["tentusscher"].read_text()),
    }
    tissues = {name: Tissue(cell, **SHEET, **UNITS) for name, cell in cells.items()}
    if arguments.find_steps:
        print("paceloop's delay in ms:", {key: measure_delay_ms(x) for key, x in cells.items()})
        print("peer, model, step ms, velocity error, APD90 error, limit of the delay in ms")
    else:
        luo_rudy = {
            "lr91, hand-written": Tissue("lr91", **SHEET),
            "lr91, generated": Tissue("lr91", **SHEET, dx_cm=0.02),
        }
        measure_own_kernels(tissues | luo_rudy)
        measure_starts(arguments.tentusscher.absolute())
        print("peer, model, step ms, ns a cell-step, s a simulated s, over paceloop")
    for peer in arguments.peer or STEPS_MS:
        is_jax = "JAX" in peer
        if not arguments.peer_python or (is_jax and not arguments.jax_source):
            continue
        if arguments.find_steps and peer == "Myokit, PoCL":
            continue
        core = max(os.sched_getaffinity(0))
        environment = {"NUMBA_NUM_THREADS": "1", "POCL_MAX_PTHREAD_COUNT": "1"}
        with subprocess.Popen(
            [arguments.peer_python, PEER_DIRECTORY / "cell_solvers.py"],
            env=os.environ | environment | {"PYTHONPATH": arguments.jax_source if is_jax else ""},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=None if arguments.find_steps else partial(os.sched_setaffinity, 0, [core]),
        ) as process:
            for model, step_ms in zip(cells, STEPS_MS[peer], strict=True):
                if (peer, model) == ("Myokit, PoCL", "tentusscher"):
                    continue  # it refuses a model whose components depend on each other
                job = {"solver": peer, "model": model, "file": str(files[model])}
                solver = partial(run_peer, process, job)
                if arguments.find_steps:
                    print(
                        peer,
                        model,
                        *(f"{x:.4g}" for x in find_step(solver, not arguments.no_apd)),
                        flush=True,
                    )
                    continue
                steps = 200 if model == "minimal" else 40
                options = {"sample_steps": steps, "samples": 1, "warm_up_steps": 2}
                step_s = solver(**SHEET, step_ms=step_ms, **options)[1] / steps
                own_step_ms, own_s = measure_sheet(tissues[model])
                ratio = (step_s / step_ms) / (own_s / own_step_ms)
                figures = step_ms, step_s * 1e9 / 256**2, step_s / step_ms * 1000, ratio
                print(peer, model, *(f"{x:.4g}" for x in figures), flush=True)


if __name__ == "__main__":
    main()
