"""The peer solvers of `plant.py`, in a separate environment: Finitewave needs an older numpy.

It reads one JSON job per line, and writes the voltage trace of one cell and the wall time.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

import finitewave
import myokit
import numpy as np

MODEL = myokit.load_model(Path(__file__).with_name("luo_rudy.mmt"))
COUPLING_PER_MS = 1 / (2400 * 0.02**2 * 7)


def run_finitewave(job: dict) -> tuple[list[float], float]:
    model = finitewave.LuoRudy91()
    model.cardiac_tissue = finitewave.CardiacTissue([job["rows"] + 2, job["cols"] + 2])
    model.dt, model.dr, model.D_model, model.prog_bar = job["step_ms"], 1.0, COUPLING_PER_MS, False
    names = ("u", "m", "h", "j", "d", "f", "x", "cai")
    for name, value in zip(names, MODEL.initial_values(as_floats=True), strict=True):
        setattr(model, f"init_{name}", value)
    model.t_max = 0.1
    model.run()  # compiles
    model.initialize()
    trace, started_s = [], time.perf_counter()
    # Its own stimulus goes into the old voltage and runs a step over, which would cost it accuracy.
    for step in range(round(job["duration_ms"] / model.dt)):
        model.run_diffusion_kernel()
        model.run_ionic_kernel()
        if step < round(job["stimulus_ms"] / model.dt):
            model.u_new[1, 1:-1] += job["stimulus"] * model.dt
        model.u, model.u_new = model.u_new, model.u
        trace.append(float(model.u[job["probe_row"] + 1, 1]))
    return trace, time.perf_counter() - started_s


def run_myokit(job: dict, opencl: bool) -> tuple[list[float], float]:
    protocol = myokit.Protocol()
    protocol.schedule(job["stimulus"], 0, job["stimulus_ms"])
    if opencl:
        shape = job["rows"], job["cols"]
        simulation = myokit.SimulationOpenCL(MODEL, protocol, shape, native_maths=True, rl=True)
        simulation.set_conductance(COUPLING_PER_MS, COUPLING_PER_MS)
        simulation.set_paced_cells(1, job["cols"])
        key = f"{job['probe_row']}.0.cell.V"
    else:  # it has no sheet without OpenCL: a cable with as many cells is slightly cheaper
        simulation = myokit.Simulation1d(MODEL, protocol, job["rows"] * job["cols"], rl=True)
        simulation.set_conductance(COUPLING_PER_MS)
        simulation.set_paced_cells(1)
        key = f"{job['probe_row']}.cell.V"
    simulation.set_step_size(job["step_ms"])

    def run_timed(duration_ms: float) -> tuple[list[float], float]:
        simulation.reset()
        started_s = time.perf_counter()
        log = simulation.run(duration_ms, log=[key] * job["traced"], log_interval=job["step_ms"])
        return list(log.get(key, []))[1:], time.perf_counter() - started_s

    run_timed(job["step_ms"])
    set_up_s = run_timed(job["step_ms"])[1]  # every run builds its kernels again
    trace, wall_s = run_timed(job["duration_ms"])
    return trace, wall_s - set_up_s


SOLVERS = {
    "Finitewave": run_finitewave,
    "Myokit, C": partial(run_myokit, opencl=False),
    "Myokit, OpenCL": partial(run_myokit, opencl=True),
}

if __name__ == "__main__":
    for line in sys.stdin:
        job = json.loads(line)
        trace, wall_s = SOLVERS[job["solver"]](job)
        print(json.dumps([np.nan_to_num(trace).tolist(), wall_s]), flush=True)
