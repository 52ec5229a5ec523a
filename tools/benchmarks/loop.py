"""The loop's own cost, compared with a blocking pyzmq echo in the same run.

    python tools/benchmarks/loop.py                  # every part but endurance, briefly
    python tools/benchmarks/loop.py misses --seconds 60 --scenario reentry --controller model.npz
    python tools/benchmarks/loop.py endurance --seconds 1800

`--priority N` gives every process real-time priority, the echo's included.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
import zmq
from measurement import PACELOOP, VERDICT_STATUSES

from paceloop_protocol.events import EventKind
from paceloop_protocol.messages import Hello, Role
from paceloop_protocol.status import TickStatus

TICK_S, BUDGET_S = 0.01, 0.005
PAYLOAD = bytes(140)  # the size of a reading of vdp
MORE = int(zmq.SNDMORE)
ECHO_SOURCE = """
import sys, zmq
socket = zmq.Context().socket(zmq.DEALER)
socket.connect(sys.argv[1])
socket.send(b"")
while message := socket.recv():
    socket.send(message)
"""
BUSY_CONTROLLER_SOURCE = """
import time
from paceloop_controller.baselines.simple import NoPacing
class Busy(NoPacing):
    def step(self, reading):
        until = time.perf_counter() + 0.002
        while time.perf_counter() < until:
            pass
        return super().step(reading)
"""


def measure_echo(
    directory: Path, ticks: int, tick_s: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the round-trip times, the wake-up delays and the total duration, in seconds."""
    endpoint = f"ipc://{directory}/echo"
    with zmq.Context() as context, context.socket(zmq.ROUTER) as socket:
        socket.bind(endpoint)
        with subprocess.Popen([sys.executable, "-c", ECHO_SOURCE, endpoint]):
            peer, _ = socket.recv_multipart()
            round_trips_s, lateness, start = [], [], time.monotonic()
            for tick in range(ticks):
                deadline_s = start + tick * tick_s
                if tick_s:
                    time.sleep(max(deadline_s - time.monotonic(), 0))
                sent_s = time.monotonic()
                socket.send(peer, MORE)  # quicker than send_multipart and recv_multipart
                socket.send(PAYLOAD)
                socket.recv(), socket.recv()
                round_trips_s.append(time.monotonic() - sent_s)
                lateness.append(sent_s - deadline_s)
            elapsed = time.monotonic() - start
            socket.send_multipart([peer, b""])
    return np.array(round_trips_s), np.array(lateness), elapsed


def start_run(
    directory: Path, scenario: str, controller: str, seconds: float, *extra_arguments: str
):
    command = [
        "run",
        scenario,
        "--controller",
        controller,
        "--seconds",
        str(seconds),
        *extra_arguments,
    ]
    command += ["--out", str(directory / "run"), "--force", "--json"]
    with (directory / "stderr").open("w") as errors:  # a pipe would fill up during a long run
        process = subprocess.Popen([*PACELOOP, *command], stdout=subprocess.PIPE, stderr=errors)
    process.errors = directory / "stderr"
    return process


def finish_run(process) -> dict:
    output, _ = process.communicate()
    if process.returncode not in (*VERDICT_STATUSES, 130) or not output:
        sys.exit(process.errors.read_text())
    return json.loads(output)


def open_log(directory: Path):
    from paceloop_plant.log.reader import RunLog

    return RunLog(directory / "run")


def wait_for_live_file(directory: Path, process) -> dict:
    path = directory / "run" / "live.json"
    while not path.exists():
        if process.poll() is not None:
            sys.exit(process.errors.read_text())
        time.sleep(0.02)
    return json.loads(path.read_text())


def measure_round_trip(directory: Path, options) -> None:
    paceloop_values, echo_values = [], []
    for _ in range(options.repeats):
        echo_values.append(np.median(measure_echo(directory, 100, TICK_S)[0]) * 1e6)
        paceloop_values.append(
            finish_run(start_run(directory, "vdp", "none", 1))["round_trip_us"]["p50"]
        )
    print_comparison(
        "median round trip at 100 Hz, us (must 1x, target 0.5x)", paceloop_values, echo_values
    )


def measure_lockstep(directory: Path, options) -> None:
    paceloop_values, echo_values = [], []
    for _ in range(options.repeats):
        echo_values.append(5000 / measure_echo(directory, 5000, 0)[2])
        paceloop_values.append(
            finish_run(start_run(directory, "vdp", "none", 100, "--lockstep"))["realtime_factor"]
        )
    rates = [factor / TICK_S for factor in paceloop_values]
    print_comparison("lockstep ticks per second (must 1x, target 2x)", rates, echo_values)


def print_comparison(title: str, paceloop_values: list[float], echo_values: list[float]) -> None:
    print(f"{title}: {statistics.median(paceloop_values) / statistics.median(echo_values):.2f}x")
    for name, values in (("paceloop", paceloop_values), ("echo", echo_values)):
        print(f"  {name:9}", *(f"{value:7.0f}" for value in values))


def measure_misses(directory: Path, options) -> None:
    round_trips_s, lateness, _ = measure_echo(directory, round(options.seconds / TICK_S), TICK_S)
    summary = finish_run(
        start_run(directory, options.scenario, options.controller, options.seconds)
    )
    print(
        f"{describe_summary(summary)}; the echo "
        f"{(round_trips_s > BUDGET_S).sum()} missed, {(lateness > TICK_S / 2).sum()} overrun"
    )


def describe_summary(summary: dict) -> str:
    return (
        f"{summary['ticks']} ticks of {summary['scenario']} with {summary['controller']}: "
        f"{summary['missed']} missed, {summary['overruns']} overrun"
    )


def measure_endurance(directory: Path, options) -> None:
    """Print the peak memory at 10% and 95% of the run, and the drift of the tick times."""
    process = start_run(directory, options.scenario, options.controller, options.seconds)
    wait_for_live_file(directory, process)
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    pids = dict(zip(("run", "plant", "controller"), (process.pid, *children), strict=True))
    peaks = []
    for fraction in (0.1, 0.85):
        time.sleep(fraction * options.seconds)
        peaks.append({name: read_peak_mib(pid) for name, pid in pids.items()})
    summary = finish_run(process)
    woke_ns = open_log(directory).read_columns("ticks", ["woke_ns"])["woke_ns"]
    first, *_, last = np.array_split(woke_ns - np.arange(len(woke_ns)) * round(TICK_S * 1e9), 10)
    drift_us = (last.min() - first.min()) / 1000  # host load rarely raises the minimum
    print(f"{describe_summary(summary)}; drift {drift_us:.1f} us from the first tenth to the last")
    for name in pids:
        print(f"  peak of {name:10} {peaks[0][name]:6.1f} MiB, then {peaks[1][name]:6.1f} MiB")


def read_peak_mib(pid: int | str) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def measure_delay(directory: Path, options) -> None:
    from paceloop_tools.analysis.latency.profile import compute_profile

    medians: dict[float, list[float]] = {0: [], 2: []}
    for _ in range(options.repeats):
        for delay_ms, medians_us in medians.items():
            fault = f'fault=[{{kind="latency", delay_ms={delay_ms}}}]'
            finish_run(start_run(directory, "vdp", "none", 1, "--set", fault))
            medians_us.append(compute_profile(open_log(directory))["transport_us"]["p50"])
    reported = statistics.median(medians[2]) - statistics.median(medians[0])
    print(f"2000 us injected, as the rise of transport p50: {reported:.0f} us (100, target 20)")
    print("  without", np.round(medians[0]), "with", np.round(medians[2]))
    (directory / "busy.py").write_text(BUSY_CONTROLLER_SOURCE)
    finish_run(start_run(directory, "vdp", f"{directory}/busy.py:Busy", 1))
    reported = compute_profile(open_log(directory))["controller_compute_us"]["p50"]
    print(f"2000 us spent in step, as controller_compute p50: {reported:.0f} us")


def measure_swaps(directory: Path, options) -> None:
    """Count the ticks lost at 100 swaps. The successors are threads, to avoid process starts."""
    from paceloop_controller.client.protocol_client import ProtocolClient
    from paceloop_controller.client.socket_loop import run_client
    from paceloop_controller.registry import load_controller
    from paceloop_protocol.transport.controller_socket import ControllerSocket

    process = start_run(directory, "vdp", "none", 600)
    live, previous = wait_for_live_file(directory, process), None
    for _ in range(100):
        hello = Hello(name="next", role=Role.SUCCESSOR, token=live["token"], warmup_ticks=3)
        client_arguments = (
            ProtocolClient(load_controller("none"), hello),
            ControllerSocket(live["endpoint"]),
        )
        thread = threading.Thread(target=run_client, args=client_arguments)
        thread.start()
        previous.join() if previous else time.sleep(0.5)
        previous = thread
    process.send_signal(signal.SIGINT)
    summary, log = finish_run(process), open_log(directory)
    status = log.read_columns("ticks", ["status"])["status"]
    events = log.iter_rows("events")
    swap_ticks = [event["tick"] for event in events if event["kind"] == EventKind.PROMOTED]
    lost = Counter(status[tick] for tick in swap_ticks if status[tick] != TickStatus.APPLIED)
    print(
        f"ticks lost at {len(swap_ticks)} swaps: {dict(lost) or 0} (must 0); "
        f"in all {len(status)} ticks "
        f"{summary['missed']} missed, {summary['overruns']} overrun"
    )


def measure_standby(directory: Path, options) -> None:
    script = directory / "pid_writer.py"
    script.write_text(
        "import os\nfrom paceloop_controller.baselines.simple import NoPacing\n"
        "class PidWriter(NoPacing):\n"
        "    def __init__(self, leads):\n"
        "        super().__init__(leads)\n"
        f"        open({str(directory / 'pid')!r}, 'w').write(str(os.getpid()))\n"
    )
    for signum in (signal.SIGKILL, signal.SIGSTOP):
        lost = []
        for _ in range(options.repeats if signum == signal.SIGKILL else 1):
            process = start_run(directory, "vdp", f"{script}:PidWriter", 0.7, "--standby", "none")
            wait_for_live_file(directory, process)
            time.sleep(0.3 + np.random.default_rng().uniform(0, TICK_S))
            os.kill(int((directory / "pid").read_text()), signum)
            finish_run(process)
            status = open_log(directory).read_columns("ticks", ["status"])["status"]
            lost.append(int((status[20:] != TickStatus.APPLIED).sum()))
        print(f"ticks without control after {signum.name}, with a standby: {lost} (3, target 1)")


def measure_startup(directory: Path, options) -> None:
    for scenario in ("vdp", "reentry"):
        times = []
        for _ in range(options.repeats):
            started_ns = time.monotonic_ns()
            finish_run(start_run(directory, scenario, "none", 0.05))
            times.append(
                (open_log(directory).read_columns("ticks")["woke_ns"][0] - started_ns) / 1e9
            )
        print(f"run {scenario} to its first tick: {min(times):.2f} s (must 3, target 1)")


PARTS = (
    measure_round_trip,
    measure_lockstep,
    measure_misses,
    measure_delay,
    measure_swaps,
    measure_standby,
    measure_startup,
)


def main() -> None:
    parts = {part.__name__.removeprefix("measure_"): part for part in (*PARTS, measure_endurance)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=3, help="of `misses` and `endurance`")
    parser.add_argument("--scenario", default="reentry")
    parser.add_argument("--controller", default="burst")
    parser.add_argument("--priority", type=int)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    if options.priority:
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(options.priority))
    for name in options.parts or [part.__name__.removeprefix("measure_") for part in PARTS]:
        with tempfile.TemporaryDirectory() as directory:
            parts[name](Path(directory), options)


if __name__ == "__main__":
    main()
