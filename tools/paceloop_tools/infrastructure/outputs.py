"""Output files and directories: one writer at a time, atomic replacement, no unforced overwrite.

All functions raise `InputError` if the output is refused or cannot be written, and share these
parameters. `force` allows earlier output to be replaced. `inputs` are the files that the command
reads, which are never replaced. `layout` lists the files that the command writes in a directory.
`parameter` is the API keyword that named the path, for error messages.
"""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from paceloop_plant.log.schema import HEADER_FILE, STREAM_FILES
from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.infrastructure.output_files import (
    MARKER,
    RUN,
    OutputLayout,
    iter_matching_paths,
    list_written_files,
)

_STAGING_PREFIX = ".paceloop-partial-"
_MARKER_FLAGS = os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)


@contextmanager
def stage_output_file(
    path: Path, force: bool, parameter: str = "out", *, inputs: Collection[Path] = ()
) -> Iterator[Path]:
    """Lock `path` and yield a staging path of the same name, which replaces it on success."""
    check_output_file(path, force, parameter, inputs=inputs)
    target = path.absolute()  # the block may change the working directory
    lock_path = target.with_name(f".{path.name[:60]}.lock")
    with (
        _lock_marker(lock_path, path, is_temporary=True),
        _create_staging_directory(lock_path, path) as staging_directory,
    ):
        check_output_file(path, force, parameter)
        yield (staged := staging_directory / path.name)
        check_output_file(target, force, parameter)  # another program may have created it
        with _translate_write_errors(path):
            with staged.open("r+b") as file:
                os.fsync(file.fileno())  # otherwise a power failure could lose both versions
            staged.replace(target)


def check_output_file(
    path: Path, force: bool, parameter: str = "out", *, inputs: Collection[Path] = ()
) -> None:
    """Raise `InputError` if `stage_output_file` must not write `path`."""
    with _translate_write_errors(path):
        if path.is_dir():
            raise InputError(f"{path} is a directory; name a file to write")
        if path.is_symlink() or (path.exists() and not path.is_file()):
            raise _create_refusal(f"{path} is not a regular file;", parameter)
        if (path.parent / HEADER_FILE).exists() and any(map(path.match, (*RUN.files, MARKER))):
            raise _create_refusal(f"{path} is part of a run log;", parameter)
        _check_replacement(path, [path] if path.exists() else [], force, inputs, parameter)


@contextmanager
def lock_directory(
    path: Path, force: bool, layout: OutputLayout = RUN, *, inputs: Collection[Path] = ()
) -> Iterator[None]:
    """Check `path`, and exclude other writers during the block. Nothing is removed yet."""
    check_output_directory(path, force, layout, inputs=inputs)
    with _lock_marker(path.absolute(), path):
        check_output_directory(path, force, layout)  # another writer may have finished meanwhile
        yield


@contextmanager
def open_directory(
    path: Path, force: bool, layout: OutputLayout, *, inputs: Collection[Path] = ()
) -> Iterator[Path]:
    """Lock `path`, remove earlier output, and yield it, for output that is read as it grows."""
    with lock_directory(path, force, layout, inputs=inputs):
        yield prepare_output_directory(path, force, layout)


@contextmanager
def stage_output_directory(
    path: Path, force: bool, layout: OutputLayout = RUN, *, inputs: Collection[Path] = ()
) -> Iterator[Path]:
    """Lock `path` and yield a staging directory, whose files replace earlier output on success."""
    with (
        lock_directory(path, force, layout, inputs=inputs),
        _create_staging_directory(path, path) as staged,
    ):
        yield staged
        prepare_output_directory(path, force, layout)
        for source in [entry for entry in staged.rglob("*") if entry.is_file()]:
            target = path / source.relative_to(staged)
            target.parent.mkdir(exist_ok=True)
            source.replace(target)


def check_output_directory(
    path: Path, force: bool, layout: OutputLayout = RUN, *, inputs: Collection[Path] = ()
) -> None:
    """Raise `InputError` if output of `layout` must not be written to the directory `path`."""
    with _translate_write_errors(path):
        if not os.path.lexists(path):
            return
        if not path.is_dir():
            raise _create_refusal(f"{path} exists and is not a directory;")
        directory = path.resolve()
        if any(directory.iterdir()) and not (directory / MARKER).exists():
            raise _create_refusal(f"{path} holds files that paceloop did not write;")
        written_files = list_written_files(directory)
        for file in written_files:
            if file.name == STREAM_FILES["ticks"] and _is_locked(file):
                raise _create_refusal(f"{file.parent} is a live run; stop it, or")
        if conflicts := set(iter_matching_paths(directory, layout)) - set(written_files):
            reason = "is not a regular file that paceloop wrote, and would be overwritten"
            raise _create_refusal(f"{min(conflicts)} {reason}; move it, or")
        _check_replacement(path, written_files, force, inputs)


def prepare_output_directory(path: Path, force: bool, layout: OutputLayout = RUN) -> Path:
    """Create `path`, or remove earlier output from it. The caller holds `lock_directory`."""
    check_output_directory(path, force, layout)
    with _translate_write_errors(path):
        path.mkdir(parents=True, exist_ok=True)
        remove_written_files(path)
        (path / MARKER).touch()
    return path


def remove_written_files(path: Path, layout: OutputLayout | None = None) -> None:
    """Remove the files that paceloop wrote under `path`, and the subdirectories left empty."""
    directory = path.resolve()
    files = list_written_files(directory, layout)
    for file in files:
        file.unlink()
    parents = {parent for file in files for parent in file.relative_to(directory).parents[:-1]}
    for parent in sorted(parents, reverse=True):
        _remove_if_empty(directory / parent)


def create_run_directory(label: str) -> Path:
    """Create and return a unique directory `runs/DATE-TIME-label-SUFFIX`."""
    with _translate_write_errors(Path("runs")):
        Path("runs").mkdir(exist_ok=True)
        prefix = f"{time.strftime('%Y%m%d-%H%M%S')}-{label}-"
        return Path("runs", Path(tempfile.mkdtemp(prefix=prefix, dir="runs")).name)


def lock_file(descriptor: int, is_shared: bool = False) -> bool:
    """Lock the open file `descriptor` with `flock`. Return False if a conflicting lock is held.

    The kernel releases the lock when the file is closed or the process dies.
    Windows has no advisory locks, so there nothing is locked and the result is True.
    """
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_NB | (fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX))
        except BlockingIOError:
            return False
    return True


def _check_replacement(
    output: Path, old_files: list[Path], force: bool, inputs: Iterable[Path], parameter: str = "out"
) -> None:
    # Inodes are compared so that links and letter case cannot hide an input.
    input_inodes = {_get_inode(path) for path in inputs} - {None}
    for file in old_files:
        if input_inodes and _get_inode(file) in input_inodes:
            raise _create_refusal(f"{file} is an input of this command;", parameter)
    if old_files and not force:
        hint = ", or add ", Parameter("force"), " to replace it"
        raise InputError(f"{output} exists; name another ", Parameter(parameter), *hint)


def _create_refusal(reason: str, parameter: str = "out") -> InputError:
    return InputError(f"{reason} name another ", Parameter(parameter))


def _get_inode(file: Path | int) -> tuple[int, int] | None:
    try:
        status = os.stat(file)  # noqa: PTH116
    except OSError:
        return None
    return status.st_dev, status.st_ino


@contextmanager
def _lock_marker(directory: Path, output: Path, is_temporary: bool = False) -> Iterator[None]:
    """Lock the marker of `directory`. If no output is written, remove what this created."""
    marker, is_temporary = directory / MARKER, is_temporary or not directory.exists()
    with ExitStack() as stack:
        with _translate_write_errors(output):
            while True:  # repeats only if the previous holder removed the marker meanwhile
                directory.mkdir(parents=True, exist_ok=True)
                try:
                    descriptor = os.open(marker, _MARKER_FLAGS, 0o666)
                except FileNotFoundError:
                    if directory.exists():
                        raise
                    continue
                stack.callback(os.close, descriptor)
                if not lock_file(descriptor):
                    raise InputError(f"{output} is being written by another command")
                if _get_inode(descriptor) == _get_inode(marker):
                    break
        stack.callback(_remove_if_empty, directory, keep_directory=not is_temporary)
        yield


def _is_locked(path: Path) -> bool:
    with path.open("rb") as file:
        return not lock_file(file.fileno(), is_shared=True)


def _remove_if_empty(directory: Path, keep_directory: bool = False) -> None:
    with suppress(OSError):
        if all(entry.name == MARKER for entry in directory.iterdir()):
            (directory / MARKER).unlink(missing_ok=True)
            if not keep_directory:
                directory.rmdir()


@contextmanager
def _create_staging_directory(locked_directory: Path, output: Path) -> Iterator[Path]:
    """Yield a private staging directory, after removing any that a killed writer left."""
    with _translate_write_errors(output):
        for stale_directory in locked_directory.glob(f"{_STAGING_PREFIX}*"):
            shutil.rmtree(stale_directory)
        staging = tempfile.TemporaryDirectory("", _STAGING_PREFIX, locked_directory.resolve())
    with staging as name:
        yield Path(name)


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
