"""The two-chamber heart: its speed on one core, and the scores of controllers.

python tools/benchmarks/chambers.py                      # speed
python tools/benchmarks/chambers.py atp none burst ramp --seeds 40
python tools/benchmarks/chambers.py compare vvi ddd model.npz --seeds 5
"""

import argparse
import time
from collections import Counter

import numpy as np

import paceloop
from paceloop_controller.registry import parse_controller
from paceloop_plant.rig import Rig
from paceloop_protocol.status import TickStatus
from paceloop_tools.analysis.metrics.registry import Summary
from paceloop_tools.execution.job import RunJob, run_job
from paceloop_tools.execution.request import RunRequest

FIRST_SEED = 5000  # no tuning or training has used these
SECONDS = 30.0
COMPARED_SCENARIOS = ("av-block", "sinus", "bradycardia", "sinus-arrest", "pvc")
COUNT_KEYS = ("upper_rate_paces", "t_wave_paces", "lost_captures", "pmt_beats")


def collect_summaries(
    scenario: str, controller: str, seeds: int, **params: object
) -> list[Summary]:
    request = RunRequest(paceloop.load_scenario(scenario), SECONDS)
    job = RunJob(request, parse_controller(controller, params))
    return [run_job(job.with_request(seed=FIRST_SEED + index)) for index in range(seeds)]


def measure_speed() -> None:
    print("scenario  controller  × real time: heart and leads  with the controller and log")
    for scenario, controller in (("sinus", "vvi"), ("av-block", "ddd"), ("vt", "none")):
        rig, started_s = Rig(paceloop.load_scenario(scenario)), time.perf_counter()
        for _ in range(round(SECONDS * rig.leads.rate_hz)):
            rig.step_without_command(TickStatus.IDLE)
        plant_factor = SECONDS / (time.perf_counter() - started_s)
        loop_factor = collect_summaries(scenario, controller, 1)[0]["realtime_factor"]
        print(f"{scenario:9} {controller:10} {plant_factor:29.1f} {loop_factor:28.1f}")


def measure_event_heart_speed() -> None:
    print("rate_hz  × real time in CPU time, with ddd in process")
    for rate_hz in (100, 20):
        settings = {"loop.rate_hz": rate_hz, "av_node.forward": False}
        rig = Rig(paceloop.load_scenario("event-sinus", settings))
        controller, started_s = parse_controller("ddd", {}).load()(rig.leads), time.process_time()
        for _ in range(600 * rate_hz):
            rig.step(controller.step(rig.reading))
        print(f"{rate_hz:7} {600 / (time.process_time() - started_s):12.0f}")


def measure_atp(therapies: list[str], seeds: int) -> None:
    print("therapy  tachycardias  ended  median s  accelerations  runs by attempts")
    for label in therapies:
        controller, params = ("none", {}) if label == "none" else ("atp", {"scheme": label})
        summaries = collect_summaries("vt", controller, seeds, **params)
        runs = [run for run in summaries if "terminated" in run]
        termination_times_s = [run["terminated_ms"] / 1000 for run in runs if run["terminated"]]
        acceleration_count = sum(run["atp_accelerations"] for run in runs)
        attempts = dict(sorted(Counter(run["atp_attempts"] for run in runs).items()))
        median_s = np.median(termination_times_s or [np.nan])
        print(
            f"{label:8} {len(runs):12} {len(termination_times_s):6} {median_s:9.1f}",
            f"{acceleration_count:14}  {attempts}",
        )


def compare_controllers(controllers: list[str], seeds: int) -> None:
    """Print the longest pause, the sum of each count, and the means of the other scores."""
    print("scenario controller cycle_ms longest_pause_ms paced_share av_delay_ms", *COUNT_KEYS)
    for scenario in COMPARED_SCENARIOS:
        for controller in controllers:
            runs = collect_summaries(scenario, controller, seeds)
            delays = [run["av_delay_ms"] for run in runs if "av_delay_ms" in run]
            span = delays and (min(d["min"] for d in delays), max(d["max"] for d in delays))
            print(
                f"{scenario:13}{controller:12}{np.mean([run['cycle_ms'] for run in runs]):6.0f}",
                f"{max(run['longest_pause_ms'] for run in runs):6.0f}",
                f"{np.mean([run['paced_share'] for run in runs]):6.2f}",
                "{:5.0f} to {:4.0f}".format(*span) if span else f"{'-':>13}",
                *(f"{sum(run[key] for run in runs):4}" for key in COUNT_KEYS),
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", default="speed", choices=("speed", "atp", "compare"))
    parser.add_argument("names", nargs="*", help="of therapies, or of controllers")
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    if options.part == "speed":
        measure_speed()
        measure_event_heart_speed()
    elif options.part == "atp":
        measure_atp(options.names or ["none", "burst", "ramp"], options.seeds)
    else:
        compare_controllers(options.names or ["vvi", "ddd"], options.seeds)


if __name__ == "__main__":
    main()
