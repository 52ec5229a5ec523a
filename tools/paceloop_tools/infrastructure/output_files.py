"""Identifies the files of an output directory that paceloop wrote."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from paceloop_plant.log import schema

MARKER = ".paceloop"  # in every output directory; its writer holds a lock on this file
# Names the run directories of a suite, one per line. Case names are free text, so no pattern can
# distinguish a run directory from a user's copy of one.
SUITE_INDEX = ".paceloop-cases"


class OutputLayout(NamedTuple):
    """Glob patterns, relative to the output directory."""

    signature: str  # matches only in a directory of this layout
    files: tuple[str, ...] = ()
    run_directories: tuple[str, ...] = ()


_TRANSIENT_FILES = ("end.new", schema.LIVE_FILE, "live.new", "successor-????????.txt")
_SCENARIO_FILES = (schema.REFERENCE_FILE, schema.SCENARIO_FILE, schema.MAP_FILE_PATTERN)
_LOG_FILES = (schema.END_FILE, *schema.STREAM_FILES.values(), *_SCENARIO_FILES)
# The signature is listed last, so that an interrupted removal can be repeated.
RUN = OutputLayout(schema.HEADER_FILE, (*_TRANSIENT_FILES, *_LOG_FILES, schema.HEADER_FILE))
DEMO = OutputLayout(
    f"none/{MARKER}",
    ("network.npz", "demo.png", "demo.gif"),
    ("blind", "network", "none", "fibrillation-none", "fibrillation-esn"),
)
_RECORDED_RUN = "run-" + "[0-9]" * 4
RECORDING = OutputLayout(f"{_RECORDED_RUN}/{MARKER}", (), (_RECORDED_RUN,))
COMPARISON = OutputLayout("comparison.json", ("comparison.png", "comparison.json"))
VIOLATIONS = OutputLayout("violation-[0-9]*.toml", ("violation-[0-9]*.toml",))
TRAINING_LOGS = OutputLayout(
    "", ("logs/*/recorded.json", "logs/*.npz"), (f"logs/*/{_RECORDED_RUN}",)
)
_RESULT_FILES = ("trials/*.json", "results.md", "results.json", "sizes.png", "plan.json")
REPRODUCTION = OutputLayout(
    "plan.json", TRAINING_LOGS.files + _RESULT_FILES, TRAINING_LOGS.run_directories
)


def create_suite_layout(run_directories: Iterable[str]) -> OutputLayout:
    """Return the layout of a suite whose runs are logged in the named `run_directories`."""
    return OutputLayout(SUITE_INDEX, (SUITE_INDEX,), tuple(run_directories))


def read_suite_index(directory: Path) -> list[str]:
    """Return the names of the run directories of the suite in `directory`, if it holds one."""
    index = directory / SUITE_INDEX
    names = index.read_text("utf-8", "replace") if index.is_file() else ""
    return re.findall(r"^\w[\w-]*$", names, re.MULTILINE)


def iter_matching_paths(directory: Path, layout: OutputLayout) -> Iterator[Path]:
    """Yield the existing paths under `directory` that a writer of `layout` could overwrite."""
    for pattern in layout.run_directories:
        for run_directory in directory.glob(pattern):
            yield from iter_matching_paths(run_directory, RUN)
    for pattern in layout.files:
        yield from directory.glob(pattern)


def list_written_files(directory: Path, layout: OutputLayout | None = None) -> list[Path]:
    """Return the regular files that paceloop wrote under `directory`, a resolved path.

    `layout` defaults to the first whose signature matches. Symbolic links are never followed.
    """
    suite = create_suite_layout(read_suite_index(directory))
    layouts = (RUN, DEMO, RECORDING, suite, COMPARISON, REPRODUCTION, VIOLATIONS)
    layout = layout or next((one for one in layouts if any(directory.glob(one.signature))), None)
    if not layout:
        return []
    paths = []
    for pattern in layout.run_directories:
        for marker in directory.glob(f"{pattern}/{MARKER}"):
            paths += list_written_files(marker.parent, RUN)
    paths += iter_matching_paths(directory, layout._replace(run_directories=()))
    return [path for path in paths if path.is_file() and path.resolve() == path]
