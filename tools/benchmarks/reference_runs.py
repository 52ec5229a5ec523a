"""Record reference runs before a refactoring, and check that they repeat bit for bit after it.

    python tools/benchmarks/reference_runs.py record DIRECTORY
    python tools/benchmarks/reference_runs.py check DIRECTORY [NAME...]

It drives only the command line and reads only the stored formats, so it works on any revision.
The last bits of a run depend on the processor, so a recording is valid on its own machine only.
"""

import argparse
import hashlib
import json
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

PACELOOP = [sys.executable, "-m", "paceloop_tools"]

CONTROLLER_SOURCE = """
import math
from paceloop_controller import Currents, Pulse

class Stateful:
    def __init__(self, leads, invalid_from_tick=10**9):
        self.count, self.state, self.invalid_from_tick = len(leads.injectors), 0, invalid_from_tick

    def step(self, reading):
        if reading.tick >= self.invalid_from_tick:
            return Currents.held([math.nan] * self.count)
        self.state += float(reading.sensors.sum()) + sum(beat.time_ms for beat in reading.beats)
        self.state %= 1
        pulses = (Pulse(0, 15.0, 3.0, 12 * self.state, (0,)),) if reading.tick % 7 == 0 else ()
        return Currents((self.state,) * self.count, pulses)
"""
FAULT_SCENARIO = """
extends = "reentry"
loop = { actuator_delay_ms = 8, hold_ticks = 1 }
fault = [
    { kind = "latency", delay_ms = 2, jitter_ms = 4 },
    { kind = "drop", probability = 0.05, messages = "both" },
    { kind = "duplicate", probability = 0.05, messages = "both" },
    { kind = "reorder", probability = 0.05, messages = "both" },
    { kind = "noise", sd = 2 },
    { kind = "stuck", sensors = [1], start_ms = 500 },
    { kind = "weak", gain = 0.5, injectors = [0] },
]
"""
_RUN = "run --lockstep --seed 3 --seconds"
# Inputs of the commands below. `check` reuses the recorded ones.
INPUT_COMMANDS = {
    "logs": "record vdp --seconds 60 --runs 3 --workers 1",
    "ecg": "export chambers-ddd --to wfdb",
}
MODEL_COMMANDS = {
    "inverse.npz": "train logs --param units=300 --workers 1",
    "demand.npz": "learn av-block --quick --workers 1",
    "pacer.npz": "learn reentry --quick --workers 2",
}
RUN_COMMANDS = {
    "chambers-ddd": f"{_RUN} 4 av-block --controller ddd",
    "chambers-vvi": f"{_RUN} 4 pvc --controller vvi --rate 20",
    "chambers-atp": f"{_RUN} 6 vt --controller atp",
    "chambers-network": f"{_RUN} 3 av-block --controller demand.npz",
    "playback": f"{_RUN} 3 ecg.hea --controller aai",
    "oscillator-network": f"{_RUN} 3 vdp --controller inverse.npz",
    "sheet-alone": "simulate healthy --seconds 1",
    "sheet-blind": f"{_RUN} 4 reentry-ectopic --controller blind",
    "sheet-burst": f"{_RUN} 2 spiral --controller burst",
    "sheet-network": f"{_RUN} 4 reentry --controller pacer.npz",
    "faults": f"{_RUN} 2 faults.toml --controller stateful.py:Stateful",
    "standby": f"{_RUN} 1 reentry --controller stateful.py:Stateful --standby threshold"
    " --param invalid_from_tick=40",
}
SWAP = "swap"  # runs in real time, so `check` replays its log
# Wall time, and wording that a refactoring may change
_IGNORED_SUFFIXES = ("_ns", "_us", "detail", "realtime_factor", "run", "problem", "reasons")


def run_command(command: str, directory: Path) -> str:
    """Return the stdout of a paceloop command. Exit status 1, a failed verdict, is a result."""
    arguments = [*PACELOOP, *shlex.split(command)]
    process = subprocess.run(arguments, cwd=directory, capture_output=True, text=True)
    if process.returncode not in (0, 1) or "Traceback" in process.stderr:
        raise RuntimeError(f"paceloop {command}: {process.stderr[-2000:]}")
    return process.stdout


def compute_digests(path: Path) -> dict[str, str]:
    """Return a digest of each array of a model file, or each column and score of a run."""
    if path.is_file():
        with np.load(path) as arrays:
            values = {name: arrays[name].tobytes() for name in arrays if name != "header"}
    else:
        values = {
            f"{stream.stem}.{name}": repr(table[name].to_pylist()).encode()
            for stream in path.glob("*.arrows")
            for table in [pa.ipc.open_stream(stream).read_all()]
            for name in table.column_names
        }
        summary = json.loads(run_command(f"summary {path.name} --json", path.parent))
        values |= {f"summary.{key}": json.dumps(value).encode() for key, value in summary.items()}
    return {
        key: hashlib.sha256(value).hexdigest()
        for key, value in values.items()
        if not key.endswith(_IGNORED_SUFFIXES)
    }


def record_swap(directory: Path) -> None:
    """Record a real-time run whose controller is replaced."""
    command = f"run vdp --controller stateful.py:Stateful --seconds 12 --out {SWAP}"
    with subprocess.Popen([*PACELOOP, *command.split()], cwd=directory) as process:
        while process.poll() is None and not (directory / SWAP / "live.json").exists():
            time.sleep(0.05)
        run_command(f"swap {SWAP} inverse.npz --warmup-ticks 5", directory)


def record_references(directory: Path) -> None:
    """Write the inputs, the models and the runs, each with its digests, into `directory`."""
    directory.mkdir()
    (directory / "stateful.py").write_text(CONTROLLER_SOURCE)
    (directory / "faults.toml").write_text(FAULT_SCENARIO)
    first_run = dict(list(RUN_COMMANDS.items())[:1])  # the source of the recording
    for name, command in (first_run | INPUT_COMMANDS | MODEL_COMMANDS | RUN_COMMANDS).items():
        run_command(f"{command} --out {name}", directory)
        if name not in INPUT_COMMANDS:
            (directory / f"{name}.json").write_text(json.dumps(compute_digests(directory / name)))
    record_swap(directory)


def find_differences(directory: Path, name: str) -> list[str]:
    """Repeat the reference `name`, and return the keys whose values differ from the recording."""
    if name == SWAP:
        result = json.loads(run_command(f"replay {SWAP} --json", directory))
        return [str(result["first_difference"])] if result["first_difference"] else []
    expected = json.loads((directory / f"{name}.json").read_text())
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, name)
        run_command(f"{(MODEL_COMMANDS | RUN_COMMANDS)[name]} --out {output}", directory)
        actual = compute_digests(output)
    return [key for key, digest in expected.items() if actual.get(key) != digest]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("names", nargs="*", default=[*RUN_COMMANDS, SWAP, *MODEL_COMMANDS])
    options = parser.parse_args()
    if options.action == "record":
        record_references(options.directory)
        return
    differences = {name: find_differences(options.directory, name) for name in options.names}
    for name, keys in differences.items():
        print(f"{name}: {'differs in ' + ', '.join(keys) if keys else 'identical'}")
    sys.exit(any(differences.values()))


if __name__ == "__main__":
    main()
