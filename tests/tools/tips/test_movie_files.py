"""Every file format, layout and camera artefact gives the tips of the clean movie."""

import numpy as np
import pytest
import tifffile
from scipy import ndimage
from scipy.io import savemat
from scipy.spatial.distance import cdist

from paceloop_protocol.errors import InputError
from paceloop_tools.tips.detection.detectors import detect_with_frame_pairs, detect_with_model
from paceloop_tools.tips.detection.frame_reader import open_movie


@pytest.fixture(scope="module")
def spiral():
    """Return 50 frames of one Aliev-Panfilov spiral, whose crests are broader than its troughs."""
    voltage, recovery = np.zeros((2, 80, 72))
    voltage[:40], recovery[:, :36] = 1, 2
    frames = []
    for step in range(2500):
        excitation = 8 * voltage * (voltage - 0.1) * (1 - voltage) - voltage * recovery
        rate = 0.01 + 0.2 * recovery / (voltage + 0.3)
        recovery = recovery + 0.04 * rate * (8 * voltage * (1.1 - voltage) - recovery)
        voltage = voltage + 0.04 * (3 * ndimage.laplace(voltage) + excitation)
        if step >= 1500 and step % 20 == 0:
            frames.append(voltage)
    return np.array(frames)


def save_movie(directory, frames):
    np.save(directory / "movie.npy", frames)
    return directory / "movie.npy"


def find_tips(movie):
    return [
        tips.positions
        for *_, tips in detect_with_frame_pairs(movie, "phase", None, 1.0, None).results
    ]


def write_mat73(path, frames):
    with pytest.importorskip("h5py").File(path, "w", userblock_size=512) as file:
        file["frames"] = frames.transpose(1, 2, 0).T  # MATLAB's arrays are column-major
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def write_hdf5(path, frames):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file["camera/frames"], file["rate_hz"] = frames[:, None], 500


def write_tiff_pages(path, frames):
    for frame in frames:
        tifffile.imwrite(path, frame, append=True)


WRITERS = {
    "last.npy": lambda path, frames: np.save(path, frames.transpose(1, 2, 0)),
    "movie.npz": lambda path, frames: np.savez_compressed(path, frames=frames, info={"hz": 1}),
    "imagej.TIF": lambda path, frames: tifffile.imwrite(path, frames, imagej=True),
    "plain.tif": lambda path, frames: tifffile.imwrite(path, frames, metadata=None),
    "pages.tiff": write_tiff_pages,
    "v5.mat": lambda path, frames: savemat(path, {"s": {"v": frames.transpose(1, 2, 0)}, "hz": 1}),
    "v73.mat": write_mat73,
    "movie.h5": write_hdf5,
}


@pytest.mark.parametrize("name", WRITERS)
def test_format_gives_same_frames_and_truncation_is_refused(spiral, tmp_path, name):
    expected, path = (spiral[:16].clip(0, 1) * 4000).astype(np.uint16), tmp_path / name
    WRITERS[name](path, expected)
    np.testing.assert_array_equal([frame for _, frame in open_movie(path).frames()], expected)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=name):
        open_movie(path)


def test_several_arrays_need_dataset(spiral, tmp_path):
    np.savez(path := tmp_path / "two.npz", voltage=spiral[:4], calcium=spiral[:3])
    with pytest.raises(InputError, match=r"dataset to one of: voltage \(4, 80, 72\), calcium"):
        open_movie(path)
    assert open_movie(path, "calcium").frame_count == 3


def test_ambiguous_layout_needs_time_axis(tmp_path):
    path = save_movie(tmp_path, np.random.default_rng(0).normal(size=(16, 16, 20)))
    with pytest.raises(InputError, match="time_axis"):
        open_movie(path)
    assert [open_movie(path, time_axis=axis).frame_count for axis in ("first", "last")] == [16, 20]


def add_artefacts(spiral, artefacts):
    rng, (rows, cols) = np.random.default_rng(1), np.indices(spiral.shape[1:])
    frames = 2000 - 200 * spiral
    if "staining" in artefacts:
        frames *= 0.5 + rows / 160 + rng.normal(0, 0.02, rows.shape)
    if "bleaching" in artefacts:
        frames *= np.geomspace(1, 0.85, len(frames))[:, None, None]
    if "background" in artefacts:
        frames[:, rows + cols < 25] = 80
    frames += rng.normal(0, 5, frames.shape)
    if "border" in artefacts:
        frames[:, :2] = frames[:, :, -2:] = 0
    return frames.astype(np.uint16)


@pytest.mark.parametrize(
    "artefacts", ["border", "background", "bleaching", "staining", "background bleaching staining"]
)
def test_camera_artefacts_give_tips_of_clean_movie(spiral, tmp_path, artefacts):
    expected = find_tips(open_movie(save_movie(tmp_path, spiral)))
    path = save_movie(tmp_path, add_artefacts(spiral, artefacts))

    def compute_f1(movie):
        pairs = list(zip(expected, find_tips(movie), strict=True))
        match_count = sum((cdist(*pair) < 4).any(axis=1).sum() for pair in pairs)
        return 2 * match_count / sum(len(tips) for pair in pairs for tips in pair)

    movie = open_movie(path, time_axis="first")
    assert len(movie.warnings) == len(artefacts.split())
    assert compute_f1(movie) >= 0.9
    assert compute_f1(open_movie(path, raw=True)) < 0.9


def test_staining_without_full_cycle_is_refused(spiral, tmp_path):
    with pytest.raises(InputError, match=r"uneven staining.*set raw"):
        open_movie(save_movie(tmp_path, add_artefacts(spiral[:10], "staining")))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.slow
def test_polarity_of_broad_crests_is_read_from_upstroke(spiral, learned, tmp_path, sign):
    movie = open_movie(save_movie(tmp_path, sign * spiral))
    assert movie.warnings == []
    assert detect_with_model(movie, learned["model"], 1, None).settings["inverted"] == (sign < 0)
