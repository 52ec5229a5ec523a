"""Export to `.npz` and CSV. Large arrays are streamed, so that memory use stays bounded."""

import csv
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from paceloop_plant.log.reader import RunLog
from paceloop_protocol.leads import LeadGroup
from paceloop_tools.analysis.metrics.marker_channel import read_markers


def collect_small_arrays(log: RunLog) -> dict[str, NDArray[Any]]:
    """Return the `.npz` arrays except `sensors`, `currents`, `field` and `reference`."""
    ticks = log.read_columns("ticks", ["tick", "status", "delay_ms"])
    beats, pulses = log.read_columns("beats"), log.read_columns("pulses")
    arrays = {
        "time_ms": ticks["tick"] * log.leads.tick_ms,
        "status": ticks["status"].astype(str),
        "delay_ms": ticks["delay_ms"],
        "field_time_ms": log.read_columns("frames", ["time_ms"])["time_ms"],
        "sensor_positions": np.array(log.leads.sensors.positions, int).reshape(-1, 2),
        "injector_positions": np.array(log.leads.injectors.positions, int).reshape(-1, 2),
        "beat_sensor": beats["sensor"],
        "beat_time_ms": beats["time_ms"],
        **{f"pulse_{key}": pulses[key] for key in ("injector", "amplitude", "time_ms", "width_ms")},
        "pulse_fate": pulses["fate"].astype(str),
    }
    if log.capabilities.has_chambers:
        arrays["marker_time_ms"], arrays["marker"] = read_markers(log)
    return arrays | (log.reference.to_arrays() if log.reference else {})


def write_npz(log: RunLog, path: Path) -> None:
    """Write `log` to `path` as an `.npz` archive that loads without pickle."""
    arrays = collect_small_arrays(log)
    tick_count, frame_count = len(arrays["time_ms"]), len(arrays["field_time_ms"])
    with zipfile.ZipFile(path, "w") as archive:

        def open_entry(name: str) -> IO[bytes]:
            return archive.open(f"{name}.npy", "w", force_zip64=True)

        def stream_array(name: str, shape: tuple[int, ...], parts: Any) -> None:
            with open_entry(name) as file:
                header = {"descr": "<f4", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
                remaining = shape[0]  # a live log may have grown since it was counted
                for part in parts:
                    file.write(part[:remaining].astype("<f4", copy=False).tobytes())
                    remaining = max(remaining - len(part), 0)

        for name, array in arrays.items():
            with open_entry(name) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)
        for name, source, shape in (
            ("sensors", "ticks", (tick_count, len(log.leads.sensors))),
            ("currents", "ticks", (tick_count, len(log.leads.injectors))),
            ("field", "frames", (frame_count, *log.shape)),
        ):
            stream_array(name, shape, (chunk[name] for chunk in log.chunks(source, [name])))
        if log.reference:
            reference = log.reference.select_sensors(log.leads)
            blocks = np.array_split(
                arrays["time_ms"], tick_count * len(log.leads.sensors) // 2**20 + 1
            )
            shape = tick_count, reference.cycle.shape[1]
            stream_array("reference", shape, map(reference.at, blocks))


def write_csv(log: RunLog, path: Path) -> None:
    """Write `log` to `path` as CSV, with one row per tick."""
    leads = log.leads
    reference = log.reference.select_sensors(leads) if log.reference else None
    header = ["time_ms", *get_column_names("sensor", leads.sensors)]
    header += get_column_names("current", leads.injectors)
    if reference:
        header += get_column_names("reference", leads.sensors)[: reference.cycle.shape[1]]
    labels_by_tick = _group_markers_by_tick(log) if log.capabilities.has_chambers else None
    header += ["status"] if labels_by_tick is None else ["status", "marker"]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for chunk in log.chunks("ticks", ["tick", "sensors", "currents", "status"]):
            time_ms = chunk["tick"] * leads.tick_ms
            parts = [time_ms[:, None].round(6), chunk["sensors"], chunk["currents"]]
            parts += [reference.at(time_ms)] if reference else []
            # As text, float32 takes the fewest digits that read back to the same value.
            cells = [part.astype(str) for part in (*parts, chunk["status"][:, None])]
            if labels_by_tick is not None:
                cells.append(
                    np.array([[labels_by_tick.get(tick, "")] for tick in chunk["tick"].tolist()])
                )
            writer.writerows(np.hstack(cells).tolist())


def _group_markers_by_tick(log: RunLog) -> dict[int, str]:
    """Return the marker labels by tick. A marker on a boundary belongs to the later tick."""
    texts: dict[int, str] = {}
    last_tick = len(log.read_columns("ticks", ["tick"])["tick"]) - 1
    for time_ms, label in zip(*read_markers(log), strict=True):
        tick = min(int(time_ms / log.leads.tick_ms + 1e-6), last_tick)
        texts[tick] = f"{texts.get(tick, '')} {label}".lstrip()
    return texts


def get_column_names(prefix: str, group: LeadGroup) -> list[str]:
    """Return `<prefix>_<name or index>` for each lead of `group`.

    The prefix also prevents a spreadsheet from evaluating a lead's name as a formula.
    """
    return [f"{prefix}_{name}" for name in group.names or range(len(group))]
