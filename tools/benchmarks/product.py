"""Response times: `--help`, a one-hour log, the Gymnasium environment and a sweep.

python tools/benchmarks/product.py                     # every part
python tools/benchmarks/product.py sweep --runs 96     # a long sweep amortises the start-up
python tools/benchmarks/product.py hour --run PATH     # an existing run log

The hour is a real run of 30 s, repeated 120 times in the small batches that real time writes.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import measurement
from measurement import PACELOOP, measure_process

Rows = Iterator[tuple[str, str]]


def measure_help(directory: Path, _: argparse.Namespace) -> Rows:
    wall_times_s = [measure_process([*PACELOOP, "--help"], directory).wall_s for _ in range(7)]
    yield "--help, median of 7", f"{statistics.median(wall_times_s):.3f} s"


def measure_hour_log(directory: Path, options: argparse.Namespace) -> Rows:
    if not options.run:
        short = ["reentry", "--controller", "threshold", "--lockstep", "--seconds", 30]
        measure_process([*PACELOOP, "run", *short, "--frame-ms", 200, "--out", "short"], directory)
        measure_process([sys.executable, measurement.__file__, "short", "hour", 120], directory)
    run = options.run.resolve() if options.run else "hour"
    for name, extra_arguments in (("summary", []), ("report", ["--out", "page.html"])):
        cost = measure_process([*PACELOOP, name, run, *extra_arguments], directory)
        yield f"{name} of {run}", f"{cost.wall_s:.2f} s, {cost.peak_mb:.0f} MB"
    yield "the page", f"{(directory / 'page.html').stat().st_size / 1e6:.1f} MB"


def measure_sweep(directory: Path, options: argparse.Namespace) -> Rows:
    """Time the whole command, pinned to one core and then to two."""
    sweep = [*PACELOOP, "sweep", "reentry", "--controller", "threshold", "--seconds", 20, "--force"]
    measure_process([*sweep, "--out", "warm.csv"], directory)
    cores, wall_times_s = sorted(os.sched_getaffinity(0)), []
    for count in (1, 2):
        os.sched_setaffinity(0, cores[:count])
        cost = measure_process(
            [*sweep, "--seeds", options.runs, "--out", "table.parquet"], directory
        )
        wall_times_s.append(cost.wall_s)
        label = f"sweep of {options.runs} runs of 20 s, cores: {len(cores[:count])}"
        yield label, f"{cost.wall_s:.1f} s, {cost.cpu_s:.1f} s of CPU"
    os.sched_setaffinity(0, cores)
    yield "sweep, two cores over one", f"{wall_times_s[0] / wall_times_s[1]:.2f}x"


def measure_gym(_: Path, __: argparse.Namespace) -> Rows:
    """Alternate the environment and a bare rig, with the same scenario and currents."""
    import gymnasium

    import paceloop
    from paceloop_plant.rig import Rig
    from paceloop_tools.gym_env import ENV_ID

    env = gymnasium.make(ENV_ID, scenario="reentry", seconds=3600)
    env.reset(seed=0)
    rig, action = Rig(env.unwrapped.scenario, 0), env.action_space.high / 100
    currents = paceloop.Currents.held(action * rig.leads.injectors.limit)

    def measure_rate(step, argument, count: int = 250) -> float:
        started_s = time.process_time()
        for _ in range(count):
            step(argument)
        return count / (time.process_time() - started_s)

    rate_pairs = [
        (measure_rate(rig.step, currents), measure_rate(env.step, action)) for _ in range(21)
    ]
    ticks, steps = map(statistics.median, zip(*rate_pairs, strict=True))
    yield "bare plant; Gymnasium", f"{ticks:,.0f} ticks/s; {steps:,.0f} steps/s"
    yield "Gymnasium over the bare plant", f"{statistics.median(b / a for a, b in rate_pairs):.2f}x"


def main() -> None:
    # Gymnasium comes last, because its imports would count towards each child's peak memory.
    parts = {
        "help": measure_help,
        "hour": measure_hour_log,
        "sweep": measure_sweep,
        "gym": measure_gym,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("--run", type=Path, help="a long run, instead of the repeated one")
    parser.add_argument("--runs", type=int, default=40, help="in the sweep")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="paceloop-") as directory:
        for name in [options.part] if options.part else parts:
            for label, figure in parts[name](Path(directory), options):
                print(f"{label:<42}{figure}", flush=True)


if __name__ == "__main__":
    main()
