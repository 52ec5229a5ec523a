"""`tips find` and `find_tips`."""

import csv
import json
import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from paceloop_protocol.errors import InputError
from paceloop_tools.tips.detection.detectors import detect_with_frame_pairs, detect_with_model
from paceloop_tools.tips.detection.frame_reader import open_movie
from paceloop_tools.tips.detection.pipeline import find_tips

from support.cli import run_cli, run_cli_json, run_lockstep


def save_movie(directory, array):
    np.save(directory / "movie.npy", array)
    return directory / "movie.npy"


def detect_tips(path, method):
    return [
        tips
        for *_, tips in detect_with_frame_pairs(open_movie(path), method, None, 1.0, None).results
    ]


@pytest.mark.slow
def test_optical_map_gives_tracks_csv_and_image(learned, pair, tmp_path):
    counts = np.rint(pair.frames * 300 + 9000)
    movie = save_movie(tmp_path, np.pad(counts, ((0, 0), (7, 2), (7, 30)), constant_values=np.nan))
    table, image_path = tmp_path / "tips.csv", tmp_path / "tips.png"
    result = run_cli_json(
        "tips", "find", movie, "--model", learned["model"], "--out", table, "--draw", image_path
    )
    for positions, labels in zip(result["tips"], pair.labels, strict=True):
        assert cdist(labels.positions + 7, positions).min(axis=1).max() < 1
    assert [sorted(tracks) for tracks in result["track"]] == [[0, 1]] * 8
    assert result["warnings"] == []
    rows = list(csv.DictReader(table.read_text().splitlines()))
    positions = [position for frame in result["tips"] for position in frame]
    assert [[float(row["row"]), float(row["col"])] for row in rows] == positions
    assert image_path.read_bytes().startswith(b"\x89PNG")


def test_existing_output_is_not_replaced(pair, tmp_path):
    out = tmp_path / "tips.json"
    out.write_text("mine")
    movie = save_movie(tmp_path, pair.frames)
    done = run_cli("tips", "find", movie, "--method", "phase", "--out", out, status=2)
    assert "--force" in done.stderr
    assert out.read_text() == "mine"


@pytest.mark.parametrize("method", ["jacobian", "phase"])
def test_two_frame_methods_ignore_memory_layout(method, pair, tmp_path):
    counts = np.rint(pair.frames * 300 + 9000)
    plain = detect_tips(save_movie(tmp_path, counts), method)
    for tips, labels in zip(plain[2:], pair.labels[2:], strict=True):
        assert sorted(tips.chirality) == [-1, 1]
        assert cdist(labels.positions, tips.positions).min(axis=1).max() < 4
    big_endian = detect_tips(save_movie(tmp_path, np.asfortranarray(counts.astype(">u2"))), method)
    np.testing.assert_allclose(*([tips.positions for tips in each] for each in (plain, big_endian)))


def test_run_log_gives_frame_times(tmp_path):
    run_lockstep(tmp_path / "run", "spiral", "none", seconds=0.2, seed=101)
    movie, out = open_movie(tmp_path / "run"), tmp_path / "tips.json"
    find_tips(tmp_path / "run", method="phase", out=out)
    result = json.loads(out.read_text())
    assert np.diff(result["time_ms"]).tolist() == [movie.frame_ms] * (movie.frame_count - 1)
    assert all(result["tips"])


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((16, 16)), r"shape \(16, 16\), not \(frames, rows, cols\)"),
        (np.zeros((3, 16, 16, 3)), r"not \(frames, rows, cols\)"),
        (np.zeros((3, 16, 2)), "16 x 2"),
        (np.zeros((0, 16, 16)), "no frames"),
        (np.full((3, 16, 16), np.nan), "no finite values"),
        (np.full((3, 16, 16), np.inf), "no finite values"),
        (np.zeros((3, 16, 16), complex), "complex128"),
        (np.full((3, 16, 16), None), "objects"),
        (np.zeros((2, 16, 16)), "has 2 frames"),
    ],
)
def test_invalid_movie_error_names_file(array, message, tmp_path):
    with pytest.raises(InputError, match=f"movie.npy.*{message}"):
        detect_tips(save_movie(tmp_path, array), "phase")


@pytest.mark.parametrize("kept_bytes", [0, 5, 40, 1000])
def test_truncated_movie_is_refused(kept_bytes, tmp_path):
    path = save_movie(tmp_path, np.zeros((3, 16, 16)))
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(InputError, match=r"not a complete \.npy"):
        open_movie(path)


@pytest.mark.filterwarnings("ignore:.*raw option")  # a tiled movie has no full cycle
def test_memory_is_constant_in_frame_count(pair, tmp_path):
    def measure_peak_bytes(repeats):
        path = save_movie(tmp_path, np.tile(pair.frames, (repeats, 1, 1)))
        tracemalloc.start()
        assert find_tips(path, method="phase", smooth=0).summary["frames"] == 8 * repeats
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert measure_peak_bytes(24) < 1.2 * measure_peak_bytes(3)


@pytest.mark.slow
def test_rest_and_outlier_frames_do_not_affect_calibration(learned, pair, tmp_path):
    rest = np.tile(np.linspace(0, 1e-3, 128), (60, 128, 1))
    rest[30] *= 1e6
    movie = open_movie(save_movie(tmp_path, np.concatenate([pair.frames, rest])))
    detection = detect_with_model(movie, learned["model"], None, None)
    assert detection.warnings == []
    assert [len(tips) for *_, tips in detection.results] == [2] * 8 + [0] * 60


@pytest.mark.parametrize("method", ["jacobian", "phase"])
def test_noise_on_resting_tissue_has_no_tips(method, tmp_path):
    noise = np.random.default_rng(0).normal(-85, 1, (20, 32, 32))
    assert [len(tips) for tips in detect_tips(save_movie(tmp_path, noise), method)] == [0] * 20


def test_array_gives_same_tips_as_file(pair, tmp_path):
    listing = find_tips(pair.frames, method="phase")
    expected = list(find_tips(save_movie(tmp_path, pair.frames), method="phase"))
    assert [len(frame["tips"]) for frame in expected] == [2] * 8
    assert list(zip(listing, listing, strict=True)) == [(frame, frame) for frame in expected]


@pytest.mark.parametrize(
    "options",
    [
        {"lag": 0},
        {"smooth": np.nan},
        {"level": np.inf},
        {"max_jump": -1},
        {"time_axis": "x"},
        {"method": "x"},
        {"method": "reservoir"},
    ],
    ids=str,
)
def test_invalid_value_error_names_parameter(pair, options):
    [(name, value)] = options.items()
    with pytest.raises(InputError, match=f"^{name} = {value}"):
        find_tips(pair.frames, **{"method": "phase", **options})
