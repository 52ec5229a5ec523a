"""The signals and beats of a WFDB record, by chamber."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from paceloop_plant.scenario.chamber_schema import RecordingTable, get_header_path
from paceloop_protocol.array_types import Bools, Floats
from paceloop_protocol.errors import InputError
from paceloop_protocol.leads import ATRIUM, CHAMBERS, VENTRICLE
from paceloop_protocol.runtime.file_errors import translate_read_errors

MAX_SAMPLES = 50_000_000  # of each signal: over a day at 500 Hz
RATE_RANGE_HZ = (10, 10_000)
_MV_PER_UNIT = {"v": 1e3, "mv": 1.0, "uv": 1e-3, "\N{GREEK SMALL LETTER MU}v": 1e-3}
_BEAT_SYMBOLS = {ATRIUM: list("px"), VENTRICLE: list("NLRBAaJSVrFejnE/fQ?!")}
_SAME_BEAT_MS = 400.0  # maximum interval between the labels of one beat on two channels
_MIN_DUPLICATE_FRACTION = 0.1
_ZERO_LENGTH = re.compile(
    r"\A((?:[ \t]*(?:#.*)?\n)*[ \t]*[-\w]+[ \t]+\d+[ \t]+\S+)[ \t]+0+(?!\S).*"
)


class Channel(NamedTuple):
    """The played part of one chamber's signal, at the signal's own sampling rate."""

    sample_ms: float
    signal_mv: Floats  # NaN marks a missing sample
    beats_ms: Floats | None = None  # ascending; None if a sense amplifier detects the beats

    def count_samples(self, time_ms: float) -> int:
        """Return the number of samples at or before `time_ms`."""
        return int(min(max(time_ms / self.sample_ms + 1 + 1e-6, 0), len(self.signal_mv)))


def import_wfdb(required_by: str) -> Any:
    """Return the wfdb module, or raise an InputError that names the feature `required_by`."""
    try:
        import wfdb
    except ImportError:
        raise InputError(f"{required_by} needs wfdb: pip install 'paceloop[ecg]'") from None
    return wfdb


def read_record(table: RecordingTable) -> dict[str, Channel]:
    """Return the channel of each chamber that the record provides."""
    wfdb, header_path = import_wfdb("[recording]"), get_header_path(Path(table.record).absolute())
    with (
        translate_read_errors(header_path, "cannot be played"),
        _open_header(wfdb, header_path) as readable_path,
    ):
        # Only the samples' reader names the signals of a record in several segments.
        first_frame = wfdb.read_record(readable_path, layout="expanded", stop=1)
        signals, frame_hz = first_frame.metadata.signals, first_frame.metadata.fs
        rates_hz = [frame_hz * len(samples) for samples in first_frame.signals.values]
        listing = "; its signals are " + ", ".join(
            f"{index} = {signal.name!r} ({signal.units or 'mV'}, {rates_hz[index]:g} Hz)"
            for index, signal in enumerate(signals)
        )
        try:
            indices = _select_signals(table, signals, rates_hz)
        except ValueError as error:
            raise ValueError(f"{error}{listing}") from None
        selected = sorted(set(indices.values()))
        start, stop = _get_sample_range(table, frame_hz, _count_frames(wfdb, readable_path))
        if (stop - start) / frame_hz * max(rates_hz[index] for index in selected) > MAX_SAMPLES:
            raise ValueError(f"it has over {MAX_SAMPLES:,} samples; set recording.duration_s")
        options = {"start": start, "stop": stop, "channels": selected}
        values = wfdb.read_record(readable_path, layout="expanded", **options).signals.values
    channels = {}
    for chamber, index in indices.items():
        signal_mv = values[selected.index(index)] * _get_mv_per_unit(signals[index])
        channels[chamber] = Channel(1000 / rates_hz[index], signal_mv.astype(np.float32))
    if not (annotated := [chamber for chamber in indices if not table.get_threshold_mv(chamber)]):
        return channels

    remedy = f"name other recording.annotations, or set recording.threshold_mv to sense{listing}"
    if not (path := header_path.with_suffix(f".{table.annotations}")).exists():
        raise InputError(f"{path} does not exist; {remedy}")
    with (
        translate_read_errors(path, "cannot be played"),
        _open_header(wfdb, header_path, path.name) as readable_path,
    ):
        marks = wfdb.read_annotations(readable_path.with_suffix(""), annotator=table.annotations)
        times_ms = marks.sample * 1000 / (marks.fs or frame_hz) - start * 1000 / frame_hz
    is_played = (times_ms >= 0) & (times_ms <= (stop - start) * 1000 / frame_hz)
    beat_count = 0
    for chamber in annotated:
        is_beat = _select_beats(marks, times_ms, chamber, indices)
        # An export labels both chambers, so a chamber without labels did not beat.
        if not is_beat.any() and signals[indices[chamber]].name != f"sensor_{chamber}":
            labels = sorted({*zip(marks.chan.tolist(), map(str, marks.symbol), strict=True)})
            detail = f"has no beat of the {chamber}, only the (channel, label) pairs {labels[:20]}"
            raise InputError(f"{path} {detail}; {remedy}")
        beats_ms = np.unique(times_ms[is_beat & is_played])
        channels[chamber] = channels[chamber]._replace(beats_ms=beats_ms)
        beat_count += len(beats_ms)
    if not beat_count:
        span = f"from {start / frame_hz:g} to {stop / frame_hz:g} s"
        raise InputError(f"{path} has no beat {span}; {remedy}")
    return channels


@contextmanager
def _open_header(wfdb: Any, path: Path, *linked_names: str) -> Iterator[Path]:
    """Yield `path`, or a temporary copy that the library can read, beside links to the signal
    files and `linked_names`.

    The library refuses a byte-order mark, and reads a length of 0 as an empty record, although
    the format defines it as unspecified.
    """
    if not (text := path.read_text("utf-8", "surrogateescape")):
        raise ValueError("it is empty")
    if (normalized := _ZERO_LENGTH.sub(r"\1", text.removeprefix("\ufeff"), count=1)) == text:
        yield path
        return
    with TemporaryDirectory() as directory:
        (copy := Path(directory, path.name)).write_text(normalized, "utf-8", "surrogateescape")
        if not isinstance(header := wfdb.read_header(copy), wfdb.SingleSegmentHeader):
            raise ValueError("save a multi-segment header without a byte-order mark")
        for name in {*linked_names, *(Path(each.file_name).parts[0] for each in header.signals)}:
            Path(directory, name).symlink_to((path.parent / name).resolve(strict=True))
        yield copy


def _count_frames(wfdb: Any, header_path: Path) -> int:
    """Return the header's length, or else bisect for it: the library infers a missing length
    from the signal file, but reports it only after reading every sample."""

    def is_past_end(frame: int) -> bool:
        try:
            wfdb.read_record(header_path, layout="expanded", start=frame, stop=frame + 1)
        except ValueError:
            return True
        return False

    frame_count: int | None = wfdb.read_header(header_path).n_frames
    return frame_count or bisect_left(range(2**40), True, key=is_past_end)


def _get_sample_range(table: RecordingTable, frame_hz: float, frame_count: int) -> tuple[int, int]:
    if (start := round(table.start_s * frame_hz)) >= frame_count:
        detail = f"is past its end, at {frame_count / frame_hz:g} s"
        raise ValueError(f"recording.start_s = {table.start_s:g} {detail}")
    return start, min(frame_count, start + math.ceil(table.duration_s * frame_hz - 1e-6))


def _select_signals(
    table: RecordingTable, signals: Sequence[Any], rates_hz: list[float]
) -> dict[str, int]:
    """Return the index of each chamber's signal."""
    names = [(signal.name or "").casefold() for signal in signals]
    keys = {chamber: key for chamber in CHAMBERS if (key := getattr(table, chamber)) or key == 0}
    exported = {chamber: f"sensor_{chamber}" for chamber in CHAMBERS}
    keys = keys or {chamber: name for chamber, name in exported.items() if name in names}
    first_voltage = next((index for index, each in enumerate(signals) if _get_mv_per_unit(each)), 0)
    indices = {}
    for chamber, key in (keys or {VENTRICLE: first_voltage}).items():
        folded = key.strip().casefold() if isinstance(key, str) else key
        matches = [index for index, name in enumerate(names) if folded in (index, name)]
        if len(matches) != 1:
            detail = "names several signals, so give an index" if matches else "names no signal"
            raise ValueError(f"recording.{chamber} = {key!r} {detail}")
        index = indices[chamber] = matches[0]
        signal, (low_hz, high_hz) = signals[index], RATE_RANGE_HZ
        if not _get_mv_per_unit(signal):
            remedy = f"name a voltage in recording.{chamber}"
            raise ValueError(f"signal {signal.name!r} is in {signal.units}; {remedy}")
        if not low_hz <= rates_hz[index] <= high_hz:
            raise ValueError(f"signal {signal.name!r} is outside {low_hz} to {high_hz} Hz")
    for chamber in CHAMBERS:
        if chamber not in indices and getattr(table, f"{chamber}_threshold_mv"):
            raise ValueError(f"recording.{chamber}_threshold_mv requires recording.{chamber}")
    return indices


def _select_beats(marks: Any, times_ms: Floats, chamber: str, indices: dict[str, int]) -> Bools:
    """Return a mask of the annotations that are beats of `chamber`.

    Most files label each beat once, on an arbitrary channel, and the label applies to every
    signal. If the channels are labelled separately, only the chamber's own channel counts.
    """
    is_beat, is_qrs = (np.isin(marks.symbol, _BEAT_SYMBOLS[key]) for key in (chamber, VENTRICLE))
    on_channel: Bools = marks.chan == indices[chamber]
    # Intracardiac leads may carry QRS labels in both chambers.
    is_shared = len(set(indices.values()) & set(marks.chan[is_qrs].tolist())) == 2
    if is_shared and not np.isin(marks.symbol, _BEAT_SYMBOLS[ATRIUM]).any():
        return is_qrs & on_channel
    is_duplicate = (np.diff(marks.chan[is_beat]) != 0) & (
        np.diff(times_ms[is_beat]) < _SAME_BEAT_MS
    )
    if is_duplicate.sum() > _MIN_DUPLICATE_FRACTION * is_beat.sum():
        return is_beat & on_channel
    return is_beat


def _get_mv_per_unit(signal: Any) -> float | None:
    """Return None if the signal is not a voltage."""
    return _MV_PER_UNIT.get((signal.units or "mV").casefold())
