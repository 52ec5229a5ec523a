"""The built-in cell models by name, and loading of a model from a name or a file's text."""

from functools import lru_cache
from importlib import import_module

from paceloop_plant.cells.cache import load_or_compute
from paceloop_plant.cells.model import CellModel

# By module of `cells.builtin`: the names that its `create_model(name)` accepts.
_MODULES = {
    "luo_rudy_1991": ["lr91-short", "lr91"],
    "minimal": ["minimal-epi", "minimal-endo", "minimal-mid"],
    "fenton_karma": [f"fenton-karma-{number}" for number in (3, 4, 5, 6, 9)],
    "mitchell_schaeffer": ["mitchell-schaeffer"],
    "aliev_panfilov": ["aliev-panfilov"],
}
BUILTIN_CELLS = {name: module for module, names in _MODULES.items() for name in names}


@lru_cache
def load_builtin_model(name: str) -> CellModel:
    """Return the model `name`, a key of `BUILTIN_CELLS`."""
    module = import_module(f"paceloop_plant.cells.builtin.{BUILTIN_CELLS[name]}")
    model: CellModel = module.create_model(name)
    return model


@lru_cache(maxsize=8)
def import_model(text: str) -> CellModel:
    """Return the model in `text`, which is CellML or mmt, or raise ValueError with the reason."""

    def parse_text() -> bytes:
        from paceloop_plant.cells.importer import parse_model  # Myokit is slow to import

        return parse_model(text).to_json().encode()

    return CellModel.from_json(load_or_compute(("model", text), parse_text))
