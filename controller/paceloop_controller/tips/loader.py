"""Load a tip finder from a model file."""

from pathlib import Path

from paceloop_controller.model_file import ModelFile, translate_model_errors
from paceloop_controller.tips.local.finder import LocalFinder
from paceloop_controller.tips.whole_frame import WholeFrameFinder


def load_finder(path: Path | str) -> LocalFinder | WholeFrameFinder:
    """Return the finder stored at `path`. Raises InputError if it is not a valid tip model."""
    path = Path(path)
    file = ModelFile.load(path)
    with translate_model_errors(path):
        if file.kind == LocalFinder.kind:
            return LocalFinder.from_file(file)
        if file.kind == WholeFrameFinder.kind:
            return WholeFrameFinder.from_file(file)
        raise ValueError(f"kind = {file.kind!r} is not a tip model; train one with `tips learn`")
