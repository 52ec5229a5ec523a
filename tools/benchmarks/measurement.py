"""Shared by the benchmarks: the resource usage of a process, and synthetic long run logs."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

PACELOOP = [sys.executable, "-m", "paceloop_tools"]
VERDICT_STATUSES = (0, 1, 3)  # passed, failed, inconclusive: each has a complete result
_BATCH_S = 0.4  # a real-time plant's flush interval; small batches are the slowest to read


class ProcessCost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float  # the maximum over the process and the children that it waited for
    output: str


def measure_process(
    command: Sequence[object], cwd: Path, accepted_statuses: Sequence[int] = (0,)
) -> ProcessCost:
    """Run `command` in `cwd`. Raise `RuntimeError` for a status not in `accepted_statuses`.

    A child inherits its parent's peak resident size, so the caller must use little memory.
    """
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started_s = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), cwd=cwd, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - started_s
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0), errors.seek(0)
        error_text = errors.read()
        if process.returncode not in accepted_statuses or "Traceback" in error_text:
            raise RuntimeError(f"status {process.returncode}: {error_text[-300:].strip()}")
        return ProcessCost(
            wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output.read()
        )


def write_repeated_log(run: Path, output_directory: Path, repeat_count: int) -> None:
    """Write `repeat_count` repetitions of the log `run`, in real-time batches."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from paceloop_plant.log.integrity import compute_checksum, write_end
    from paceloop_plant.log.reader import RunLog

    log = RunLog(run)
    shutil.copytree(run, output_directory)
    ticks, wall_s = log.end["ticks"], log.end["wall_s"]
    offsets = {"tick": ticks, "time_ms": ticks * log.leads.tick_ms, "ns": round(wall_s * 1e9)}
    batch_count = max(round(ticks / log.leads.rate_hz / _BATCH_S), 1)
    for path in run.glob("*.arrows"):
        table = pa.ipc.open_stream(path).read_all().combine_chunks()
        with pa.ipc.new_stream(output_directory / path.name, table.schema) as writer:
            for repetition in range(repeat_count):
                columns = table.columns
                for index, name in enumerate(table.column_names):
                    for suffix, offset in offsets.items():
                        if name == suffix or name.endswith(f"_{suffix}"):
                            columns[index] = pc.add(columns[index], repetition * offset)
                writer.write_table(
                    pa.table(columns, schema=table.schema), len(table) // batch_count or 1
                )
    end = log.end | {"ticks": ticks * repeat_count, "wall_s": wall_s * repeat_count}
    (output_directory / "run.json").write_text(
        json.dumps(log.header | {"planned_ticks": ticks * repeat_count})
    )
    for name, entry in end["files"].items():
        entry |= compute_checksum(output_directory / name)
        if "rows" in entry:
            entry["rows"] *= repeat_count
    write_end(output_directory, end)


if __name__ == "__main__":
    write_repeated_log(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
