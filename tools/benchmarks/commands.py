"""Wall time and peak memory of every command and API call, on an input and on ten times it.

python tools/benchmarks/commands.py                # all but the slow rows
python tools/benchmarks/commands.py export api.    # the rows whose names contain any of these words
python tools/benchmarks/commands.py --slow         # learn, place, demo and reproduce, once each

Each figure is one whole process, start-up included, with the compile cache warm. Memory is the
peak resident size of its largest process.
"""

import argparse
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from measurement import VERDICT_STATUSES, ProcessCost, measure_process

SCRIPT_DIRECTORY = Path(__file__).resolve().parent


class Benchmark(NamedTuple):
    name: str
    script: str  # for sh, with {n} for the size
    size: int = 0  # 0: the input has no size
    unit: str = ""
    accepted_statuses: tuple[int, ...] = (0,)


def create_api_row(name: str, call: str, size: int = 0, unit: str = "") -> Benchmark:
    code = shlex.quote(f"import paceloop; {call}")
    return Benchmark(f"api.{name}", f"python -c {code}", size, unit)


def create_timed_row(name: str, script: str, seconds: int, is_real_time: bool = False) -> Benchmark:
    """A real-time run on a busy host may fail or be inconclusive, at the same cost."""
    return Benchmark(name, script, seconds, "s", VERDICT_STATUSES if is_real_time else (0,))


SHEET = """python -c "
import numpy as np
side = round({n} ** 0.5)
np.savetxt('sheet{n}.csv', np.random.default_rng(0).uniform(5, 9, (side, side)), '%.2f', ',')
print('[[stimulus]]', 'cells=[[0,0],[0,1],[1,0]]', 'duration_ms=5', 'amplitude=60', sep=chr(10))
print('[tissue]', f'rows={{side}}', f'cols={{side}}', sep=chr(10))
print('resistivity=' + repr('sheet{n}.csv'))" > sheet{n}.toml"""
SUITE = (
    'printf \'[[case]]\\nname="a"\\nscenario="pvc"\\ncontroller="vvi"\\nseconds=2\\nseeds=[%s]\\n'
    "at_most={{missed=0}}\\n' $(seq -s, {n}) > suite{n}.toml"
)
ECTOPIC = "reentry-ectopic --controller threshold --seed 77"
# The inputs that a row's script names are created before the measurement.
INPUTS = {
    "log{n}": f"paceloop run {ECTOPIC} --lockstep --seconds {{n}} --out log{{n}}",
    "paced{n}": "paceloop run pvc --controller ddd --lockstep --seconds {n} --out paced{n}",
    "logs{n}": "paceloop record vdp --seconds {n} --out logs{n}",
    "units{n}.npz": "paceloop record vdp --seconds 20 --out few --force && "
    "paceloop train few --param units={n} --out units{n}.npz",
    "sheet{n}.toml": SHEET,
    "suite{n}.toml": SUITE,
    "movie{n}": "paceloop simulate spiral --seconds {n}e-2 --frame-ms 10 --out movie{n}",
    "tips.npz": "paceloop tips learn cgle --quick --out tips.npz",
}
ROWS = [
    Benchmark("--help", "paceloop --help"),
    Benchmark("scenarios", "paceloop scenarios"),
    Benchmark("keys", "paceloop keys --out out"),
    Benchmark("check", "paceloop check ddd"),
    create_timed_row("simulate", "paceloop simulate scarred --seconds {n} --out out", 10),
    Benchmark(
        "simulate, a CSV map", "paceloop simulate sheet{n}.toml --seconds 0.5", 4000, "cells"
    ),
    create_timed_row(
        "run", f"paceloop run {ECTOPIC} --seconds {{n}} --out out", 1, is_real_time=True
    ),
    create_timed_row(
        "run --lockstep", "paceloop run pvc --controller ddd --lockstep --seconds {n}", 5
    ),
    create_timed_row(
        "plant and controller",
        "paceloop controller none --connect ipc://socket & "
        "paceloop plant scarred --bind ipc://socket --lockstep --seconds {n} --out out && wait $!",
        5,
    ),
    Benchmark(
        "swap, with the run's start",
        "paceloop run vdp --controller none --seconds 60 --out out & "
        "until [ -s out/live.json ] || ! kill -0 $!; do sleep 0.05; done; "
        "paceloop swap out none --warmup-ticks {n}; status=$?; kill $!; wait; exit $status",
        2,
        "ticks",
    ),
    create_timed_row(
        "bridge, with its run",
        f"python {shlex.quote(str(SCRIPT_DIRECTORY))}/serial_device.py {{n}}",
        5,
    ),
    create_timed_row("summary", "paceloop summary log{n}", 20),
    create_timed_row("profile --trace", "paceloop profile log{n} --trace out.json", 20),
    create_timed_row("report", "paceloop report log{n} --out out.html", 20),
    create_timed_row("export --to npz", "paceloop export log{n} --to npz --out out.npz", 20),
    create_timed_row("export --to csv", "paceloop export log{n} --to csv --out out.csv", 20),
    create_timed_row("export --to wfdb", "paceloop export paced{n} --to wfdb --out out", 5),
    Benchmark("export --to c", "paceloop export units{n}.npz --to c --out out.h", 100, "units"),
    create_timed_row("replay", "paceloop replay paced{n}", 5),
    create_timed_row("replay --controller", "paceloop replay paced{n} --controller ddd", 5),
    create_timed_row("record", "paceloop record scarred --seconds {n} --out out", 20),
    create_timed_row("train", "paceloop train logs{n} --out out.npz", 30),
    Benchmark("test", "paceloop test suite{n}.toml", 2, "runs"),
    create_timed_row(
        "latency", "paceloop latency vdp --controller none --seconds {n}", 2, is_real_time=True
    ),
    Benchmark(
        "compare", "paceloop compare pvc vvi ddd --seconds 2 --seeds {n} --out out", 2, "seeds"
    ),
    Benchmark(
        "sweep", "paceloop sweep scarred --seconds 2 --seeds {n} --out out.parquet", 4, "runs"
    ),
    Benchmark(
        "tips find --method phase", "paceloop tips find movie{n} --method phase", 10, "frames"
    ),
    create_api_row(
        "load_scenario",
        "paceloop.change_scenario(paceloop.load_scenario('sheet{n}.toml'), {{}})",
        4000,
        "cells",
    ),
    create_api_row("simulate", "paceloop.simulate('scarred', {n}, out='out')", 5, "s"),
    create_api_row("run", "paceloop.run('pvc', 'ddd', {n}, out='out')", 5, "s"),
    create_api_row(
        "Run", "r = paceloop.Run('log{n}'); r.sensors, r.currents, r.reference, r.field", 20, "s"
    ),
    create_api_row("score", "paceloop.score('log{n}')", 20, "s"),
    create_api_row("profile", "paceloop.profile('log{n}')", 20, "s"),
    create_api_row("report", "paceloop.report('paced{n}', out='out.html')", 5, "s"),
    create_api_row("export", "paceloop.export('paced{n}', 'npz', out='out.npz')", 5, "s"),
    create_api_row("replay", "paceloop.replay('paced{n}', 'ddd')", 5, "s"),
    create_api_row("record", "paceloop.record('vdp', {n}, out='out')", 60, "s"),
    create_api_row(
        "train", "paceloop.train('logs{n}', out='out.npz', params=dict(units=200))", 30, "s"
    ),
    create_api_row(
        "compare", "paceloop.compare('vdp', ['none'], 2, seeds=range(101, 101 + {n}))", 2, "seeds"
    ),
    create_api_row(
        "sweep", "paceloop.sweep('vdp', seconds=2, seeds=range({n}), out='out.csv')", 10, "runs"
    ),
    create_api_row(
        "gym_env",
        "from paceloop_tools.gym_env import HeartEnv; env = HeartEnv('scarred', 100); "
        "[env.step(env.action_space.sample()) for _ in range({n})]",
        500,
        "steps",
    ),
]
SLOW_ROWS = [
    Benchmark("demo", "paceloop demo --out out", accepted_statuses=VERDICT_STATUSES),
    Benchmark("learn --quick", "paceloop learn reentry-ectopic --quick --out out.npz"),
    create_api_row("learn, quick", "paceloop.learn('vdp', quick=True, out='out.npz')"),
    Benchmark("place --quick", "paceloop place reentry --quick --out out.toml"),
    Benchmark("reproduce --quick", "paceloop reproduce --quick --out out"),
    Benchmark("tips learn --quick", "paceloop tips learn fhn --quick --out out.npz"),
    Benchmark("tips find --model", "paceloop tips find movie{n} --model tips.npz", 10, "frames"),
    Benchmark("tips reproduce --quick", "paceloop tips reproduce --quick"),
]
WARM_UP = "for name in scarred pvc vdp; do paceloop simulate $name --seconds 0.1; done"


def measure_row(row: Benchmark, size: int, directory: Path) -> ProcessCost:
    script = row.script.format(n=size)
    for name, setup_script in INPUTS.items():
        if name in row.script and not (directory / name.format(n=size)).exists():
            measure_process(["sh", "-c", setup_script.format(n=size)], directory)
    for path in directory.glob("out*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return measure_process(["sh", "-c", script], directory, row.accepted_statuses)


def format_row(row: Benchmark, directory: Path) -> str:
    sizes = [row.size, 10 * row.size] if row.size else [0]
    line = f"{row.name:<28}{f'{row.size} {row.unit}' if row.size else '':>12}"
    for cost in (measure_row(row, size, directory) for size in sizes):
        line += f"{cost.wall_s:10.2f}{cost.cpu_s:8.2f}{cost.peak_mb:6.0f}"
    return line


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("words", nargs="*")
    parser.add_argument("--slow", action="store_true")
    options = parser.parse_args()
    rows = SLOW_ROWS if options.slow else ROWS
    rows = [row for row in rows if any(word in row.name for word in options.words or [""])]
    if not rows:
        parser.error(f"no row's name contains {' or '.join(options.words)}")
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    titles, failure_count = f"{'wall s':>10}{'CPU s':>8}{'MB':>6}", 0
    print(f"{'':<40}{'the input':>24}{'ten times it':>24}\n{'input':>40}{titles}{titles}")
    with tempfile.TemporaryDirectory(prefix="paceloop-") as directory:
        measure_process(["sh", "-c", WARM_UP], Path(directory))
        for row in rows:
            try:
                print(format_row(row, Path(directory)), flush=True)
            except RuntimeError as error:
                failure_count += 1
                print(f"{row.name:<28}failed with {error}", flush=True)
    sys.exit(failure_count > 0)


if __name__ == "__main__":
    main()
