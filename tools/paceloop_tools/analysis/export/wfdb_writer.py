"""A run as a WFDB record: a signal for each lead, and its beats as annotations."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from paceloop_plant.log.reader import RunLog
from paceloop_plant.models.playback.wfdb_reader import import_wfdb
from paceloop_protocol.array_types import Floats, Ints
from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.analysis.export.tables import get_column_names
from paceloop_tools.analysis.metrics.chamber_events import read_chamber_events
from paceloop_tools.analysis.metrics.marker_channel import read_markers
from paceloop_tools.infrastructure.outputs import stage_output_file

MAX_SAMPLES = 50_000_000  # over all signals: the library takes them as one array
FINE_HZ = 20_000  # the default solver step
_SUFFIXES = (".hea", ".dat", ".atr", ".fine")
_MAX_CHANNELS = 256  # an annotation's channel is one byte


class _Annotations(NamedTuple):
    time_ms: Floats  # ascending
    symbols: NDArray[np.str_]
    channels: Ints
    notes: list[str] | None = None


def export_wfdb(log: RunLog, out: Path, force: bool) -> list[Path]:
    """Write `log` as the record `out` (with or without `.hea`), and return the files written.

    Raises InputError if a file exists and `force` is false, or above `MAX_SAMPLES` samples.
    """
    wfdb, stem = import_wfdb("WFDB export"), out.with_suffix("") if out.suffix == ".hea" else out
    if stem.is_dir():
        raise InputError(f"{stem} is a directory; name the record, as in {stem / 'record'}")
    paths = [stem.with_name(stem.name + suffix) for suffix in _SUFFIXES]
    inputs = log.scenario.source_files  # includes the record that the run played
    with ExitStack() as stack:
        staged = [
            stack.enter_context(stage_output_file(path, force, inputs=inputs)) for path in paths
        ]
        record = staged[0].with_name(stem.name).resolve()
        try:
            _write_record(wfdb, log, record)
        except ValueError as error:
            raise InputError(Parameter("out", out), f": {error}") from None
        for path in staged[1:]:
            record.with_name(path.name).replace(path)
    return paths


def _write_record(wfdb: Any, log: RunLog, record: Path) -> None:
    leads, values = log.leads, _read_signals(log)
    groups = {"sensor": leads.sensors, "current": leads.injectors}
    has_chambers = log.capabilities.has_chambers
    annotations = (_build_chamber_annotations if has_chambers else _build_sensor_annotations)(log)

    def build_annotation(rate_hz: float, last_sample: int | None) -> Any:
        samples = (
            np.rint(annotations.time_ms * rate_hz / 1000).astype(np.int64).clip(0, last_sample)
        )
        fields = {
            "symbol": annotations.symbols.tolist(),
            "chan": annotations.channels,
            "aux_note": annotations.notes,
        }
        return wfdb.Annotation(record.name, "atr", samples, fs=rate_hz, **fields)

    # A power of two, so that 32-bit samples hold a float32 of the signal's size exactly.
    gains = 2 ** np.floor(30 - np.log2(np.abs(values).max(axis=0, initial=1), dtype=float))
    wfdb.write_signals(
        record,
        np.rint(values * gains).astype(np.int32),
        fs=leads.rate_hz,
        kind="digital",
        formats="32",
        channel_names=[name for key in groups for name in get_column_names(key, groups[key])],
        # An empty unit would be read as mV.
        units=[group.unit or "NU" for group in groups.values() for _ in range(len(group))],
        adc_gain=gains.tolist(),
        baseline=[0] * len(gains),
        missing="none",
    )
    wfdb.write_annotations(f"{record}.atr", build_annotation(leads.rate_hz, len(values) - 1))
    wfdb.write_annotations(f"{record}.fine", build_annotation(FINE_HZ, None))


def _read_signals(log: RunLog) -> Floats:
    signal_count = len(log.leads.sensors) + len(log.leads.injectors)
    sample_count = signal_count * len(log.read_columns("ticks", ["tick"])["tick"])
    if not 0 < sample_count <= MAX_SAMPLES:
        detail = f"has {sample_count:,} samples, and WFDB export takes 1 to {MAX_SAMPLES:,}"
        raise InputError(f"{log.directory} {detail}; use ", Parameter("to", "npz"))
    return np.hstack(list(log.read_columns("ticks", ["sensors", "currents"]).values()))


def _build_sensor_annotations(log: RunLog) -> _Annotations:
    beats = log.read_columns("beats")
    order = np.argsort(beats["time_ms"], kind="stable")
    order = order[beats["sensor"][order] < _MAX_CHANNELS]
    return _Annotations(beats["time_ms"][order], np.full(len(order), "N"), beats["sensor"][order])


def _build_chamber_annotations(log: RunLog) -> _Annotations:
    markers = read_markers(log)
    labels, symbols = markers.labels, np.where(markers.labels == "VS", "N", "p")
    for label, symbol, chamber in zip(
        ("AP", "VP"), "p/", read_chamber_events(log, markers), strict=True
    ):
        symbols[labels == label] = np.where(chamber.has_captured(), symbol, "^")
    initials = [name[0].upper() for name in log.leads.sensors.names]
    channels = np.array([initials.index(label[0]) for label in labels], np.int64)
    return _Annotations(markers.time_ms, symbols, channels, labels.tolist())
