"""Exports read back through the library, and records play to a controller."""

import csv
import re

import numpy as np
import pytest
import wfdb

from paceloop_plant.models.playback.wfdb_reader import read_record
from paceloop_plant.scenario.chamber_schema import RecordingTable
from paceloop_protocol.errors import InputError
from paceloop_tools.analysis.export.tables import write_csv, write_npz
from paceloop_tools.analysis.export.wfdb_writer import export_wfdb

from support.cli import run_cli, run_cli_json

BEATS_S = [0.5, 1.25, 2.0, 4.5, 5.25]


@pytest.fixture
def ecg(tmp_path):
    """A surface recording at 360 Hz with a pause, whose second signal is no voltage."""
    time_s = np.arange(6 * 360) / 360
    spikes_uv = sum(1500 * np.exp(-(((time_s - at_s) / 0.008) ** 2)) for at_s in BEATS_S)
    values = np.c_[spikes_uv - 300, 80 + time_s]
    values[100, 0] = np.nan
    names = {"channel_names": ["II", "ABP"], "units": ["uV", "mmHg"]}
    wfdb.write_signals(tmp_path / "ecg", values, fs=360, kind="physical", formats="16", **names)
    samples = np.array([180, 450, 720, 1100, 1620, 1890])
    marks = wfdb.Annotation("ecg", "atr", samples, symbol=list("NNV~NN"))
    wfdb.write_annotations(tmp_path / "ecg.atr", marks)
    return tmp_path / "ecg.hea"


@pytest.mark.parametrize(
    ("scenario", "controller", "units"),
    [
        ("av-block", "ddd", ["mV"] * 2 + ["uA/cm2"] * 2),
        ("healthy", "threshold", ["mV"] * 8 + ["uA/cm2"] * 4),
        ("vdp", "none", ["NU"] * 4),
    ],
)
def test_signals_read_back(run, tmp_path, scenario, controller, units):
    log = run(scenario, controller, 2, settings={"loop.rate_hz": 62.5}).log
    export_wfdb(log, tmp_path / "out", force=False)
    record = wfdb.read_record(tmp_path / "out", layout="uniform")
    logged = np.hstack(list(log.read_columns("ticks", ["sensors", "currents"]).values()))
    assert record.signals.values == pytest.approx(logged, abs=1e-7, rel=0)
    assert record.metadata.fs == 62.5
    assert [signal.units for signal in record.metadata.signals] == units
    if scenario != "av-block":
        fine, beats = wfdb.read_annotations(tmp_path / "out.fine"), log.read_columns("beats")
        assert fine.sample * 1000 / fine.fs == pytest.approx(beats["time_ms"], abs=0.026)
        assert fine.chan.tolist() == beats["sensor"].tolist()


def test_exports_include_marker_channel(run, tmp_path):
    faults = [{"kind": "dead", "injectors": [1], "start_ms": 5000}]
    settings = {"av_node.forward": False, "fault": faults, "escape.rate_bpm": 50}
    result = run("sinus-arrest", "ddd", 7, settings=settings)
    time_ms, labels = result.markers.time_ms, result.markers.labels.tolist()
    assert set(labels) == {"AS", "AP", "VS", "VP"}

    export_wfdb(result.log, tmp_path / "out.hea", force=False)
    for suffix, tolerance_ms in (("atr", 5.001), ("fine", 1e-6)):
        marks = wfdb.read_annotations(tmp_path / f"out.{suffix}")
        assert marks.sample * 1000 / marks.fs == pytest.approx(time_ms, abs=tolerance_ms)
        assert marks.aux_note == labels
        assert marks.chan.tolist() == [label[0] == "V" for label in labels]
    pairs = set(zip(labels, marks.symbol, strict=True))
    assert pairs == {("AS", "p"), ("AP", "p"), ("VS", "N"), ("VP", "/"), ("VP", "^")}

    write_npz(result.log, tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as arrays:
        assert arrays["marker"].tolist() == labels
        assert arrays["marker_time_ms"].tolist() == time_ms.tolist()

    write_csv(result.log, tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    actual = [(float(row["time_ms"]), label) for row in rows for label in row["marker"].split()]
    assert [label for _, label in actual] == labels
    assert [row_ms + 5 for row_ms, _ in actual] == pytest.approx(time_ms, abs=5.001)


def test_export_is_atomic_and_does_not_overwrite(run, tmp_path):
    log, directory = run("sinus", seconds=1).log, tmp_path / "records"
    directory.mkdir()
    (directory / "old.atr").write_text("mine")
    for name, message in (("old", "old.atr exists"), ("two words", "two words")):
        with pytest.raises(InputError, match=message):
            export_wfdb(log, directory / name, force=False)
    assert [(path.name, path.read_text()) for path in directory.iterdir()] == [("old.atr", "mine")]
    assert set(export_wfdb(log, directory / "old", force=True)) == set(directory.iterdir())


def test_exported_run_round_trips_through_playback(run, tmp_path):
    live = run("av-block", seconds=5)
    run_cli("export", live.log.directory, "--to", "wfdb", "--out", tmp_path / "block")
    played = run(tmp_path / "block.hea", "ddd", 5, settings={"recording.annotations": "fine"})
    assert played.markers.get_times_ms("AS", "VS") == pytest.approx(live.markers.time_ms)
    before, after = (
        result.log.read_columns("ticks", ["sensors"])["sensors"] for result in (live, played)
    )
    assert after == pytest.approx(before, abs=1e-6)
    assert played.scores["av_delay_ms"]["p50"] == pytest.approx(150)


def test_vvi_paces_into_the_pause_of_a_recording(run, ecg):
    result = run(ecg, "vvi")
    assert result.markers.get_times_ms("VS") == pytest.approx(1000 * np.array(BEATS_S))
    assert result.markers.get_times_ms("VP") == pytest.approx([3000, 4000])
    values_mv = result.log.read_columns("ticks", ["sensors"])["sensors"]
    assert (values_mv.min(), values_mv.max()) == pytest.approx((-0.3, 1.2), abs=0.001)


def test_scenario_file_selects_segment_and_senses_beats(ecg, tmp_path):
    ecg.with_suffix(".atr").unlink()
    scenario = tmp_path / "part.toml"
    scenario.write_text('[recording]\nrecord = "ecg"\nstart_s = 1\nthreshold_mv = 0.2\n')
    options = "--lockstep", "--seconds", 5, "--out", tmp_path / "run"
    scores = run_cli_json("run", scenario, "--controller", "vvi", *options)
    assert (scores["paces"], scores["completed"]) == (2, True)
    assert scores["cycle_ms"] == pytest.approx((2500 + 750) / 2, abs=3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"recording.ventricle": "V5"},
            "'V5' names no signal; its signals are 0 = 'II' (uV, 360 Hz), 1 = 'ABP'",
        ),
        ({"recording.atrium": "II", "recording.ventricle": 0}, "has no beat of the atrium"),
        ({"recording.start_s": 2.5, "recording.duration_s": 1}, "no beat from 2.5 to 3.5 s"),
        ({"recording.atrium_threshold_mv": 1}, "requires recording.atrium"),
        ({"recording.ventricle": "abp"}, "signal 'ABP' is in mmHg"),
        ({"recording.annotations": "qrs"}, "ecg.qrs does not exist"),
        ({"recording.start_s": 7}, "recording.start_s = 7 is past its end, at 6 s"),
        ({"recording.duration_s": 2}, "seconds = 6 is longer than the recording's 2 s"),
        ({"fault": [{"kind": "stuck", "sensors": [1]}]}, "fault[0].sensors names 1"),
    ],
)
def test_invalid_recording_settings_are_refused(run, ecg, settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        run(ecg, settings=settings)


@pytest.mark.parametrize("suffix", [".hea", ".dat", ".atr"])
def test_damaged_record_is_refused(run, ecg, suffix):
    damaged = ecg.with_suffix(suffix)
    damaged.write_bytes(damaged.read_bytes()[:7])
    with pytest.raises(InputError, match=r"ecg\.(hea|atr): cannot be played"):
        run(ecg)


def write_two_rate_record(directory, frame_hz=10, length="30"):
    """Write 3 s of A at 200 Hz and V at 500 Hz, with 0.3 and 2 mV spikes on a 5 mV offset."""
    atrium, ventricle = np.full(600, 5000), np.full(1500, 5000)
    atrium[100::200] += 300
    ventricle[325::500] += 2000
    ventricle[[0, 600, 601]] = -32768  # missing samples
    frames = np.hstack([each.reshape(3 * frame_hz, -1) for each in (atrium, ventricle)])
    frames.astype("<i2").tofile(directory / "egm.dat")
    lines = [
        f"egm.dat 16x{rate_hz // frame_hz} 1000/mV 16 0 0 0 0 {name}\n"
        for name, rate_hz in (("A", 200), ("V", 500))
    ]
    (directory / "egm.hea").write_text(f"# comment\negm 2 {frame_hz} {length}\n{''.join(lines)}")
    return directory / "egm.hea"


def read_beats(header, labels, **keys):
    """Annotate with (time_ms, symbol, channel) `labels`, and return the beats by chamber."""
    times_ms, symbols, channels = map(np.array, zip(*sorted(labels), strict=True))
    marks = wfdb.Annotation("egm", "atr", times_ms, symbol=symbols.tolist(), chan=channels, fs=1000)
    wfdb.write_annotations(header.with_suffix(".atr"), marks)
    record = read_record(RecordingTable(record=str(header), **keys))
    return {chamber: channel.beats_ms.tolist() for chamber, channel in record.items()}


@pytest.mark.parametrize(("frame_hz", "length"), [(100, "300"), (1, "3"), (10, ""), (10, "0")])
def test_signals_use_separate_rates_and_thresholds(run, tmp_path, frame_hz, length):
    keys = {"atrium": "A", "ventricle": "V", "threshold_mv": 1, "atrium_threshold_mv": 0.2}
    settings = {f"recording.{key}": value for key, value in keys.items()}
    result = run(write_two_rate_record(tmp_path, frame_hz, length), seconds=3, settings=settings)
    assert result.markers.get_times_ms("AS") == pytest.approx([500, 1500, 2500])
    assert result.markers.get_times_ms("VS") == pytest.approx([650, 1650, 2650])
    assert result.log.read_columns("ticks")["sensors"].max(axis=0) == pytest.approx([5.3, 7])


def test_annotations_follow_their_channel_only_if_labelled_separately(tmp_path):
    header = write_two_rate_record(tmp_path)
    separate = [(500, "N", 0), (650, "N", 1), (1500, "N", 0), (1650, "N", 1)]
    assert read_beats(header, separate, ventricle="V") == {"ventricle": [650, 1650]}
    expected = {"atrium": [500, 1500], "ventricle": [650, 1650]}
    assert read_beats(header, separate, atrium="A", ventricle="V") == expected
    shared = [(500, "p", 0), (650, "N", 0), (1500, "p", 0), (1650, "N", 1)]
    assert read_beats(header, shared, atrium="A", ventricle="V") == expected


def test_annotations_without_beats_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"no beat of the ventricle.*1 = 'V' \(mV, 500 Hz\)"):
        read_beats(write_two_rate_record(tmp_path), [(500, "+", 0), (900, "~", 0)])


@pytest.mark.parametrize("name", ["ecg", "ecg.hea", "ecg.dat", "ecg.atr"])
def test_record_is_named_by_its_stem_or_any_file(ecg, name):
    [channel] = read_record(RecordingTable(record=str(ecg.with_name(name)))).values()
    assert channel.beats_ms == pytest.approx(1000 * np.array(BEATS_S))


def test_multi_segment_record_plays_whole(tmp_path):
    write_two_rate_record(tmp_path)
    (tmp_path / "joined.hea").write_text("joined/2 2 10 60\negm 30\negm 30\n")
    table = RecordingTable(record=str(tmp_path / "joined"), ventricle="V", threshold_mv=1)
    [channel] = read_record(table).values()
    assert (channel.sample_ms, len(channel.signal_mv)) == (2, 3000)


def test_header_saved_on_windows_gives_same_beats(ecg):
    ecg.write_text(ecg.read_text(), "utf-8-sig", newline="\r\n")
    [channel] = read_record(RecordingTable(record=str(ecg))).values()
    assert channel.beats_ms == pytest.approx(1000 * np.array(BEATS_S))
