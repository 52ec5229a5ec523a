"""The peer solvers of `cells.py`, in a separate environment.

It reads one JSON job per line, and writes the probes' voltages in mV and the CPU time. A wave
starts from the first `excited_rows` rows, which start at `excited_mv`.
"""

import json
import sys
import time
from functools import cache, partial

import numpy as np

# A model's voltage in mV is its variable times the first number, plus the second.
UNITS = {"minimal": (85.7, -84.0), "tentusscher": (1.0, 0.0)}
REST_MV = {"minimal": -84.0, "tentusscher": -85.23}


def create_initial_field(job: dict) -> np.ndarray:
    field_mv = np.full((job["rows"], job["cols"]), REST_MV[job["model"]])
    field_mv[: job["excited_rows"]] = job["excited_mv"]
    scale, offset = UNITS[job["model"]]
    return (field_mv - offset) / scale


def sample_probes(job: dict, advance) -> tuple[np.ndarray, float]:
    """Call `advance(steps)`, which returns the first column, once per sample."""
    started_s = time.process_time()
    samples = [advance(job["sample_steps"])[job["probes"]] for _ in range(job["samples"])]
    scale, offset = UNITS[job["model"]]
    return np.array(samples) * scale + offset, time.process_time() - started_s


def create_finitewave_model(job: dict):
    import finitewave

    names = {"minimal": "BuenoOrovio", "tentusscher": "TenTusscherPanfilov2006"}
    model = getattr(finitewave, names[job["model"]])()
    model.D_model = job["coupling_per_ms"]
    return finitewave, model


def run_finitewave(job: dict) -> tuple[np.ndarray, float]:
    finitewave, model = create_finitewave_model(job)
    model.cardiac_tissue = finitewave.CardiacTissue([job["rows"] + 2, job["cols"] + 2])
    model.dt, model.dr, model.prog_bar, model.t_max = job["step_ms"], 1.0, False, 1
    model.initialize()
    model.u[1:-1, 1:-1] = create_initial_field(job)

    def advance(steps: int) -> np.ndarray:
        for _ in range(steps):
            model.run_diffusion_kernel()
            model.run_ionic_kernel()
            model.u, model.u_new = model.u_new, model.u
        return model.u[1:-1, 1]

    advance(job["warm_up_steps"])
    return sample_probes(job, advance)


def run_finitewave_jax(job: dict) -> tuple[np.ndarray, float]:
    finitewave, model = create_finitewave_model(job)
    simulation = finitewave.CardiacSimulation(dt=job["step_ms"], t_max=1e6, backend="jax")
    simulation.cardiac_tissue = finitewave.CardiacTissueGrid([job["rows"], job["cols"]], dr=1.0)
    simulation.cardiac_model = model
    simulation.initialize()
    model._u = model._u.at[...].set(create_initial_field(job).reshape(model._u.shape))

    def advance(steps: int) -> np.ndarray:
        for _ in range(steps):
            simulation.iter_step()
        return np.asarray(model._u).reshape(job["rows"], job["cols"])[:, 0]

    advance(job["warm_up_steps"])
    return sample_probes(job, advance)


@cache
def create_pigreads_models(name: str):
    import pigreads

    return pigreads.Models({"minimal": "bueno2008minimal"}.get(name, "tentusscher2006alternans"))


def run_pigreads(job: dict) -> tuple[np.ndarray, float]:
    models = create_pigreads_models(job["model"])
    models.block_size = (1, 1, min(job["cols"] + 2, job.get("block_cols", 64)))
    mask = np.pad(np.ones((1, job["rows"], job["cols"]), int), [(0, 0), (1, 1), (1, 1)])
    (diffusivity,) = models.get_definition(0).diffusivity.values()
    weights = models.weights(inhom=mask, diffusivity=job["coupling_per_ms"] / diffusivity)
    states = models.resting_states(mask)[0]
    states[0, 1:-1, 1:-1, 0] = create_initial_field(job)

    def advance(steps: int) -> np.ndarray:
        if steps:
            states[:] = models.run(mask, weights, states, Nt=steps, dt=job["step_ms"])
        return states[0, 1:-1, 1, 0]

    advance(job["warm_up_steps"])
    return sample_probes(job, advance)


@cache
def create_myokit_simulation(path: str, shape: tuple[int, int], opencl: bool):
    import myokit
    from myokit.formats import importer
    from myokit.lib import guess

    model = myokit.load_model(path) if path.endswith(".mmt") else importer("cellml").model(path)
    if stimulus := guess.stimulus_current(model):
        stimulus.set_rhs(0)
    voltage = guess.membrane_potential(model)
    voltage.set_label(None)
    voltage.set_label("membrane_potential")
    current = voltage.parent().add_variable("i_diffusion")
    current.set_rhs(0)
    current.set_binding("diffusion_current")
    voltage.set_rhs(myokit.Minus(voltage.rhs(), myokit.Name(current)))
    if opencl:
        return myokit.SimulationOpenCL(
            model, None, shape[::-1], native_maths=True, rl=True
        ), voltage
    # It has no sheet without OpenCL: a cable with as many cells is slightly cheaper.
    return myokit.Simulation1d(model, None, shape[0] * shape[1], rl=True), voltage


def run_myokit(job: dict, opencl: bool) -> tuple[np.ndarray, float]:
    simulation, voltage = create_myokit_simulation(job["file"], (job["rows"], job["cols"]), opencl)
    simulation.set_conductance(*[job["coupling_per_ms"]] * (1 + opencl))
    simulation.set_step_size(job["step_ms"])
    states = np.tile(voltage.model().initial_values(True), (job["rows"], job["cols"], 1))
    states[: job["excited_rows"], :, voltage.index()] = job["excited_mv"]
    keys = [f"{row}.{voltage.qname()}" for row in job["probes"] if job["cols"] == 1]
    interval_ms = job["sample_steps"] * job["step_ms"]

    def run_timed(duration_ms: float) -> tuple[np.ndarray, float]:
        simulation.reset()
        simulation.set_state(states.ravel().tolist())
        started_s = time.process_time()
        log = simulation.run(duration_ms, log=keys, log_interval=interval_ms)
        return np.array([log[key] for key in keys]).T[1:], time.process_time() - started_s

    run_timed(job["step_ms"])
    set_up_s = run_timed(job["step_ms"])[1]  # every run copies the states, or builds its kernels
    samples, cpu_s = run_timed(interval_ms * job["samples"] + job["step_ms"])
    return samples, cpu_s - set_up_s


SOLVERS = {
    "Finitewave": run_finitewave,
    "Finitewave, JAX": run_finitewave_jax,
    "pigreads, PoCL": run_pigreads,
    "Myokit, C": partial(run_myokit, opencl=False),
    "Myokit, PoCL": partial(run_myokit, opencl=True),
}

if __name__ == "__main__":
    results, sys.stdout = sys.stdout, sys.stderr  # some peers print
    for line in sys.stdin:
        job = json.loads(line)
        samples, cpu_s = SOLVERS[job["solver"]](job)
        print(json.dumps([np.nan_to_num(samples).tolist(), cpu_s]), file=results, flush=True)
