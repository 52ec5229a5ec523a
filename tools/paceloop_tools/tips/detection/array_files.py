"""Open the array of a movie file: NumPy, TIFF, MATLAB or HDF5."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from paceloop_protocol.errors import InputError, Parameter
from paceloop_protocol.runtime.file_errors import translate_read_errors

MAX_LOADED_BYTES = 2**31  # for arrays that cannot be read in parts


class StoredArray(NamedTuple):
    """An array in a file, of which `read` returns a slice."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[tuple[Any, ...]], NDArray[Any]]  # takes one slice or integer per axis
    is_time_first: bool = False  # True if the format specifies it

    @classmethod
    def from_array(cls, array: NDArray[Any], is_time_first: bool = False) -> "StoredArray":
        """Wrap an `array` that is in memory."""
        return cls(array.shape, array.dtype, array.__getitem__, is_time_first)


@contextmanager
def translate_errors(path: Path) -> Iterator[None]:
    """Raise InputError if the file `path` is corrupt, or its reader is not installed."""
    with translate_read_errors(path, f"not a complete {path.suffix} file of numbers"):
        try:
            yield
        except ModuleNotFoundError as error:
            raise InputError(f"{path} needs {error.name}: pip install 'paceloop[movies]'") from None


def open_array(path: Path, dataset: str | None) -> StoredArray:
    """Open `dataset` in `path`, or else its only array with three dimensions.

    Raises InputError if the file is missing, corrupt or too large, or the choice is ambiguous.
    """
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
    if not (opener := _OPENERS.get(path.suffix.lower())):
        raise InputError(f"{path} should be a run directory, or end in {', '.join(_OPENERS)}")
    with translate_errors(path):
        return opener(path, dataset)


def _open_npy(path: Path, dataset: str | None) -> StoredArray:
    if dataset:
        raise InputError(Parameter("dataset", dataset), f": {path} holds one unnamed array")
    array = np.lib.format.open_memmap(path, mode="r")
    # A new map for each read, because pages once read stay resident until it is closed.
    return StoredArray(array.shape, array.dtype, lambda key: np.load(path, mmap_mode="r")[key])


def _open_npz(path: Path, dataset: str | None) -> StoredArray:
    with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
        assert archive.zip is not None
        _check_size(path, sum(member.file_size for member in archive.zip.infolist()))
        shapes = {}
        for member in archive.zip.namelist():
            with archive.zip.open(member) as file:  # the header alone: metadata may be pickled
                is_v1 = np.lib.format.read_magic(file) == (1, 0)
                read_header = getattr(np.lib.format, f"read_array_header_{2 - is_v1}_0")
                shapes[member.removesuffix(".npy")] = read_header(file)[0]
        return StoredArray.from_array(archive[_select_dataset(path, shapes, dataset)])


def _open_mat(path: Path, dataset: str | None) -> StoredArray:
    from scipy.io import matlab

    if matlab.matfile_version(path)[0] == 2:  # v7.3 is HDF5, with the axes in reverse order
        stored = _open_hdf5(path, dataset)
        return StoredArray(stored.shape[::-1], stored.dtype, lambda key: stored.read(key[::-1]).T)
    variables = matlab.whosmat(path)
    _check_size(path, sum(math.prod(shape) * _get_item_size(kind) for _, shape, kind in variables))
    arrays = dict(_flatten_structs(matlab.loadmat(path, simplify_cells=True)))
    array = arrays[_select_dataset(path, {key: arrays[key].shape for key in arrays}, dataset)]
    return StoredArray.from_array(array)


def _get_item_size(matlab_class: str) -> int:
    is_numeric = "int" in matlab_class or matlab_class == "single"
    return np.dtype(matlab_class).itemsize if is_numeric else 8


def _flatten_structs(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flatten_structs(value, f"{prefix}{name}/")
        elif isinstance(value, np.ndarray):
            yield prefix + name, value


def _open_hdf5(path: Path, dataset: str | None) -> StoredArray:
    import h5py

    with h5py.File(path) as file:
        names: list[str] = []
        file.visit(names.append)
        shapes = {key: file[key].shape or () for key in names if hasattr(file[key], "shape")}
        name = _select_dataset(path, shapes, dataset)
        dtype = file[name].dtype

    def read(key: tuple[Any, ...]) -> NDArray[Any]:
        with h5py.File(path) as file:
            return np.asarray(file[name][key])

    return StoredArray(shapes[name], dtype, read)


def _open_tiff(path: Path, dataset: str | None) -> StoredArray:
    import tifffile

    with tifffile.TiffFile(path) as file:
        series = file.series
        is_paged = len(series[0].shape) == 2 and len({each.shape for each in series}) == 1
        if is_paged:  # written frame by frame, with a series for each page
            shape, dtype, axes = (len(series), *series[0].shape), series[0].dtype, "IYX"
        else:
            shapes = {str(index): each.shape for index, each in enumerate(series)}
            selected = series[int(_select_dataset(path, shapes, dataset))]
            shape, dtype, axes = selected.shape, selected.dtype, selected.axes
        _check_size(path, math.prod(shape) * dtype.itemsize)
        # The library only logs a broken chain of pages, and returns those before the break.
        assert file.pages.next_page_offset is not None
        file.filehandle.seek(file.pages.next_page_offset)
        if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
            raise ValueError(f"it is truncated after page {len(file.pages)}")
        array = np.stack([each.asarray() for each in series]) if is_paged else selected.asarray()
    if axes.endswith("S") and array.shape[-1] in (3, 4):
        if (array[..., :3] != array[..., :1]).any():
            raise InputError(f"{path} has colour frames; save the channel that holds the signal")
        array = array[..., 0]
    # The writer's own shape metadata (axis Q) records an array, whose time axis may be last.
    return StoredArray.from_array(array, axes[0] != "Q")


def _select_dataset(path: Path, shapes: dict[str, tuple[int, ...]], dataset: str | None) -> str:
    if dataset:
        names = [name for name in shapes if name == dataset.lstrip("/")]
    else:
        names = [name for name, shape in shapes.items() if sum(size > 1 for size in shape) == 3]
    if len(names) == 1 or (len(shapes) == 1 and not dataset):
        return next(iter(names or shapes))
    detail = f"no array {dataset!r}" if dataset else f"{len(names)} arrays with three dimensions"
    listing = ", ".join(f"{name} {shapes[name]}" for name in (names or list(shapes))[:20])
    raise InputError(
        f"{path} has {detail}; set ",
        Parameter("dataset"),
        f" to one of: {listing or 'it is empty'}",
    )


def _check_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_LOADED_BYTES:
        detail = f"unpacks to {byte_count / 2**30:.1f} GiB, over {MAX_LOADED_BYTES >> 30} GiB"
        raise InputError(f"{path} {detail}; save it as .npy or HDF5, which are streamed")


_OPENERS = {
    ".npy": _open_npy,
    ".npz": _open_npz,
    ".mat": _open_mat,
    **dict.fromkeys((".tif", ".tiff"), _open_tiff),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), _open_hdf5),
}
