"""Training and the live step on one core, compared with ReservoirPy with the same reservoir.

    python tools/benchmarks/training.py                       # peer, steps and memory
    python tools/benchmarks/training.py misses --seconds 60   # each design live at 100 Hz

The peer's matrix is tried in three forms. Sparse is what it builds for itself at this
connectivity; the peer_model two need the caller to pass a dense matrix.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from measurement import PACELOOP
from scipy import sparse
from threadpoolctl import threadpool_info, threadpool_limits

import paceloop
from paceloop_controller.network.controller import OnlineNetwork
from paceloop_controller.network.model import NetworkModel
from paceloop_protocol.messages import Reading
from paceloop_tools.infrastructure.worker_pool import open_worker_pool
from paceloop_tools.training.dataset import Dataset
from paceloop_tools.training.designs import DESIGNS, load_design
from paceloop_tools.training.inverse_model.data_collection import record_runs
from paceloop_tools.training.inverse_model.trainer import train
from paceloop_tools.training.regression import readouts

PEER_FORMS = {
    "sparse": (sparse.csr_array, np.float64),
    "dense": (np.ascontiguousarray, np.float64),
    "dense float32": (np.ascontiguousarray, np.float32),
}


def record_dataset(directory: Path, name: str, seconds: float, settings=None, runs=None) -> Dataset:
    with open_worker_pool(1) as pool:
        record_runs(
            paceloop.load_scenario(name, settings), seconds, directory, seed=0, pool=pool, runs=runs
        )
    return Dataset.open([directory])


def measure_cpu_s(function, *arguments):
    started_s = time.process_time()
    return function(*arguments), time.process_time() - started_s


def measure_step_times_us(step, values) -> np.ndarray:
    times_ns = []
    for value in values:
        started_ns = time.perf_counter_ns()
        step(value)
        times_ns.append(time.perf_counter_ns() - started_ns)
    return np.array(times_ns) / 1000


def measure_controller_times_us(model: NetworkModel, data: Dataset) -> np.ndarray:
    """Return the duration of each whole step, from a reading to currents."""
    sensors = np.concatenate([values for values, _ in data.iter_ticks(data.runs[0])])
    rows = np.resize(sensors, (1000, sensors.shape[1]))
    readings = [Reading(tick, tick * data.leads.tick_ms, row) for tick, row in enumerate(rows)]
    return measure_step_times_us(model.create_controller(model.leads).step, readings)


def build_peer_model(reservoir, ridge: float, form, dtype):
    from reservoirpy import ESN
    from reservoirpy.nodes import Reservoir, Ridge

    node = Reservoir(
        W=form(reservoir.weights.T.astype(dtype)),
        Win=np.ascontiguousarray(reservoir.input_weights.T, dtype),
        lr=reservoir.leak.astype(dtype),
        dtype=dtype,
    )
    model = ESN(reservoir=node, readout=Ridge(ridge), input_to_readout=True)
    node.initialize(np.zeros(len(reservoir.input_weights), dtype))
    node.state = {"out": np.zeros(reservoir.units, dtype)}  # its own is float64, whatever `dtype`
    return model


def measure_peer(directory: Path, options) -> None:
    """Both start from examples in memory and end with a solved readout."""
    design, data = (
        load_design("plain", {"units": options.units}),
        record_dataset(directory, "vdp", 660, runs=11),
    )
    runs = [
        tuple(map(np.concatenate, zip(*run, strict=True)))
        for run in design.create_task(data).iter_runs()
    ]
    (*training, (inputs, targets)), washout = runs, design.washout
    samples, network = sum(len(x) - washout for x, _ in training), design.build_network(data, 0)

    def fit():
        sums = readouts.accumulate_equations(
            network, [np.arange(1)], [[run] for run in training], washout
        )
        return readouts.solve_readouts(network, sums, design.ridge)

    def compute_scores(seconds: float, step, dtype) -> tuple[float, float, float]:
        """Return the validation error of the timed steps, samples/s and the median step."""
        outputs = []
        times_us = measure_step_times_us(
            lambda row: outputs.append(step(row)), inputs.astype(dtype)
        )
        error = np.sqrt(np.mean((outputs - targets)[washout:] ** 2) / targets[washout:].var())
        return error, samples / seconds, np.median(times_us)

    def run_paceloop():
        fitted, seconds = measure_cpu_s(fit)
        return compute_scores(seconds, OnlineNetwork(fitted).step, np.float32)

    def run_reservoirpy(form, dtype):
        peer_model = build_peer_model(network.blocks[0].reservoir, design.ridge, form, dtype)
        xs, ys = ([run[part].astype(dtype) for run in training] for part in (0, 1))
        return compute_scores(
            measure_cpu_s(peer_model.fit, xs, ys, washout)[1], peer_model.step, dtype
        )

    first_s = measure_cpu_s(fit)[1]
    implementations = {"paceloop": run_paceloop}
    implementations |= {
        f"ReservoirPy, {k}": partial(run_reservoirpy, *form) for k, form in PEER_FORMS.items()
    }
    # Interleaved, so that changes in host load affect all implementations equally.
    rounds = [[run() for run in implementations.values()] for _ in range(options.repeats)]
    _, paceloop_rate, paceloop_us = (medians := np.median(rounds, axis=0))[0]
    print(f"vdp, {design.units} units, {samples} samples (must 10x and 3x, target 20x and 5x)")
    print(f"{'':26} {'validation':>10} {'samples/s':>10} {'':6} {'step, us':>9}")
    for name, (error, rate, step_us) in zip(implementations, medians, strict=True):
        print(
            f"{name:26} {error:10.6f} {rate:10.0f} "
            f"{paceloop_rate / rate:5.1f}x {step_us:9.1f} {step_us / paceloop_us:5.1f}x"
        )
    warm_s = samples / paceloop_rate
    print(f"A process's first fit also compiles: {first_s:.2f} s, not {warm_s:.2f} s.")


def iter_design_models(directory: Path):
    """Yield each design at full size, briefly trained: step time is independent of accuracy."""
    every_cell = record_dataset(directory / "logs", "scarred", 4, {"leads.sensors": "all"})
    default_sensors = every_cell.select_sensors(paceloop.load_scenario("scarred").leads.sensors)
    for name, kind in DESIGNS.items():
        data = every_cell if kind.needs_every_cell else default_sensors
        yield name, data, train(load_design(name, {"ridge": 1e-2}), data, quiet=True)[0]


def measure_steps(directory: Path, options) -> None:
    print(f"{'step on scarred, us':20} {'p50':>7} {'p99':>7}   (target 1000)")
    for name, data, model in iter_design_models(directory):
        p50, p99 = np.percentile(measure_controller_times_us(model, data), [50, 99])
        print(f"{name:20} {p50:7.0f} {p99:7.0f}")


def measure_misses(directory: Path, options) -> None:
    print(f"{'live at 100 Hz':20} {'ticks':>7} {'missed':>7} {'overrun':>7}  round round_trip, us")
    for name, _, model in iter_design_models(directory):
        model.to_file().save(file := directory / f"{name}.npz")
        command = [*PACELOOP, "run", "scarred", "--controller", file, "--out", directory / name]
        command += ["--seconds", str(options.seconds), "--json"]
        command += ["--set", "leads.sensors=all"] * DESIGNS[name].needs_every_cell
        run = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)
        round_trip = ", ".join(f"{key} {value:.0f}" for key, value in run["round_trip_us"].items())
        print(f"{name:20} {run['ticks']:7} {run['missed']:7} {run['overruns']:7}  {round_trip}")


def measure_memory(directory: Path, options) -> None:
    peaks_mib = []
    for seconds in (300, 3000):
        record_dataset(runs := directory / str(seconds), "vdp", seconds)
        command = [*PACELOOP, "train", runs, "--out", runs / "model.npz", "--workers", "1"]
        # Through a small process, because a child inherits its parent's peak.
        report = "import resource as r, subprocess as s, sys; s.check_output(sys.argv[1:]); "
        report += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
        peaks_mib.append(
            int(subprocess.check_output([sys.executable, "-c", report, *command])) / 1024
        )
    short, long = peaks_mib
    print(f"peak of train: {short:.0f} MiB on 300 s of vdp, {long:.0f} MiB on 3,000 s: ", end="")
    print(f"{long / short:.2f}x (must 1.2x)")


def main() -> None:
    parts = {
        part.__name__.removeprefix("measure_"): part
        for part in (measure_peer, measure_steps, measure_memory, measure_misses)
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--seconds", type=float, default=10, help="of each design in `misses`")
    parser.add_argument("--units", type=int, default=800, help="of the reservoir in `peer`")
    parser.add_argument("--repeats", type=int, default=5, help="of `peer`, for the median")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    kernels = {library.get("architecture") for library in threadpool_info()}
    print("BLAS kernels:", *kernels, flush=True)
    for name in options.parts or ("peer", "steps", "memory"):
        with tempfile.TemporaryDirectory() as directory, threadpool_limits(1):
            parts[name](Path(directory), options)


if __name__ == "__main__":
    main()
