"""The training time of a tip detector, and the time per frame of each method on one core.

python tools/benchmarks/tips.py              # quick models, which have the full ones' shape
python tools/benchmarks/tips.py --full bar   # the whole of `tips learn`: minutes
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from measurement import PACELOOP
from threadpoolctl import threadpool_limits

from paceloop_controller.tips import load_finder
from paceloop_controller.tips.classical_detectors import find_jacobian_tips
from paceloop_tools.tips.datasets.augmentation import add_noise
from paceloop_tools.tips.datasets.factory import open_source

FRAME_COUNT = 200


def measure_training_s(system: str, model: Path, full: bool) -> float:
    command = [*PACELOOP, "tips", "learn", system, "--out", str(model)]
    start_s = time.perf_counter()
    subprocess.run(command + ([] if full else ["--quick"]), check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start_s


def print_frame_times(system: str, model: Path) -> None:
    source, rng, find = open_source(system), np.random.default_rng(0), load_finder(model).find
    sequence = source.generate_sequence("single", rng, FRAME_COUNT, 1)
    noisy = add_noise(sequence.frames, 0.3 * source.noise_unit, rng)
    methods = {
        "local": lambda index: find(sequence.frames[index]),
        "local, noise 0.3": lambda index: find(noisy[index]),
        "jacobian": lambda index: find_jacobian_tips(
            sequence.frames[index], sequence.lagged_frames[index]
        ),
    }
    shape = "{}x{}".format(*sequence.frames.shape[1:])
    for name, method in methods.items():
        method(0)
        times_ms, tip_count = [], 0
        for index in range(FRAME_COUNT):
            start_s = time.perf_counter()
            tip_count += len(method(index))
            times_ms.append(1000 * (time.perf_counter() - start_s))
        p50, p99 = np.percentile(times_ms, [50, 99])
        mean_tips = tip_count / FRAME_COUNT
        print(f"{system:<16}{shape:<9}{name:<18}{mean_tips:>6.1f}{p50:>9.2f}{p99:>9.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("systems", nargs="*", default=["bar", "bar-breakup", "spiral"])
    parser.add_argument("--full", action="store_true", help="learn without --quick")
    arguments = parser.parse_args()
    training_times_s = {}
    print(f"{'system':<16}{'frame':<9}{'method':<18}{'tips':>6}{'p50 ms':>9}{'p99 ms':>9}")
    with tempfile.TemporaryDirectory() as directory:
        for index, system in enumerate(arguments.systems):
            model = Path(directory, f"{index}.npz")
            training_times_s[system] = measure_training_s(system, model, arguments.full)
            with threadpool_limits(1):
                print_frame_times(system, model)
    print()
    for system, seconds in training_times_s.items():
        print(f"tips learn {system}{'' if arguments.full else ' --quick'}: {seconds:.0f} s")


if __name__ == "__main__":
    main()
