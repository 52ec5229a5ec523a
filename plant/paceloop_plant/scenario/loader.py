"""Loading scenarios from names, files and dictionaries, and saving them."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from paceloop_plant.scenario.cell_schema import discard_luo_rudy_keys
from paceloop_plant.scenario.chamber_schema import get_header_path
from paceloop_plant.scenario.population import extract_ranges
from paceloop_plant.scenario.schema import Scenario
from paceloop_plant.scenario.tissue_schema import resolve_tissue_paths
from paceloop_plant.scenario.toml_validation import normalize_case, read_document, validate_document
from paceloop_protocol.errors import InputError, Parameter

BUILTIN_DIRECTORY = Path(__file__).parent / "builtin"
_BUILTIN_MAP_PREFIX = "builtin:"  # so that a printed built-in works in any directory
_MAX_EXTENDS = 8
_PLANT_CLASS = re.compile(r"(.+)\.py:(\w+)")


def list_builtin_scenarios() -> dict[str, Path]:
    """Return the file of each built-in scenario, by name."""
    return {path.stem: path for path in sorted(BUILTIN_DIRECTORY.glob("*.toml"))}


def find_scenario(name: str | Path, directory: Path = Path()) -> Path:
    """Return the path of the scenario `name`, relative to `directory`, or raise InputError.

    For `file.py:Class`, the path keeps the suffix `:Class`.
    """
    builtins = list_builtin_scenarios()
    if isinstance(name, str) and name.lower() in builtins:
        return builtins[name.lower()]
    path = directory / name
    may_be_record = path.suffix.lower() in (".dat", ".atr") or not path.is_file()
    if may_be_record and path.name and (header := get_header_path(path)).is_file():
        return header
    if path.suffix == ".py":
        raise InputError(f"{name} names no class; write {name}:Class")
    if not (path.exists() or _PLANT_CLASS.fullmatch(path.name)):
        raise InputError(f"{name} is neither a file nor a built-in scenario: {', '.join(builtins)}")
    return path


def load_scenario(
    name: str | Path | Mapping[str, Any], settings: Mapping[str, Any] | None = None
) -> Scenario:
    """Load a built-in, a TOML file, a WFDB record, a `file.py:Class` or a dictionary of tables.

    `settings` overrides values by dotted key, such as `loop.rate_hz`. A user's plant class is
    imported. Raises InputError, naming the key, if the scenario is invalid.
    """
    files: set[Path] = set()
    if isinstance(name, Mapping):
        source = "scenario"
        document = {"name": source} | _resolve_bases(name, source, Path(), _MAX_EXTENDS, files)
    else:
        source, path = str(name), find_scenario(name)
        document = {"name": path.stem} | _load_document(path, _MAX_EXTENDS, files)
    return _apply_settings(document, settings or {}, source, files)


def load_logged_scenario(path: Path) -> Scenario:
    """Load the scenario file of a run log. It imports nothing, and clears `plant.source`."""
    files: set[Path] = set()
    document = _load_document(path, _MAX_EXTENDS, files)
    return _apply_settings(document, {}, str(path), files, is_logged=True)


def change_scenario(scenario: Scenario, settings: Mapping[str, Any]) -> Scenario:
    """Return a copy of `scenario` with `settings`, by dotted key, or raise InputError."""
    return _apply_settings(_to_document(scenario), settings, scenario.name, scenario.source_files)


def save_scenario(scenario: Scenario, path: Path) -> None:
    """Write `scenario` to `path` with its bases resolved, and its maps as .npy files beside it."""

    def extract_maps(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {name: extract_maps(item, f"{key}.{name}") for name, item in value.items()}
        if isinstance(value, np.ndarray):
            np.save(path.with_name(f"{key}.npy"), value)
            return f"{key}.npy"
        return value

    path.write_text(
        tomli_w.dumps(extract_maps(_to_document(scenario), path.stem)), encoding="utf-8"
    )


def _to_document(scenario: Scenario) -> dict[str, Any]:
    document = scenario.model_dump(exclude_none=True)
    document["leads"].setdefault("sensors", "all")
    for key, ends in scenario.tissue_ranges.items():
        document["tissue"][key] = ends
    plain: dict[str, Any] = normalize_case(document, scenario.name)
    return plain


def _apply_settings(
    document: dict[str, Any],
    settings: Mapping[str, Any],
    source: str,
    files: set[Path],
    is_logged: bool = False,
) -> Scenario:
    discard_luo_rudy_keys(document, settings.get("tissue.cell"))
    for key, value in settings.items():
        _set_dotted_key(document, key, copy.deepcopy(value))
    document = _resolve_paths(normalize_case(document, source), Path())
    ranges = extract_ranges(document, source)
    scenario = validate_document(Scenario, document, source, is_logged=is_logged)
    scenario.tissue_ranges.update(ranges)
    maps = map(Path.absolute, resolve_tissue_paths(document.get("tissue") or {}, Path))
    scenario.source_files.update(files, maps, scenario.list_external_files())
    return scenario


def _load_document(path: Path, depth: int, files: set[Path]) -> dict[str, Any]:
    """Return the document at `path` merged over its bases, and add each file read to `files`."""
    if _PLANT_CLASS.fullmatch(path.name):
        return {"plant": {"source": str(path.absolute())}}
    files.add(path.absolute())
    if path.suffix == ".hea":
        return {"recording": {"record": str(path.absolute())}}
    return _resolve_bases(read_document(path), str(path), path.parent, depth, files)


def _resolve_bases(
    tables: Mapping[str, Any], source: str, directory: Path, depth: int, files: set[Path]
) -> dict[str, Any]:
    document = _resolve_paths(normalize_case(tables, source), directory)
    if (base := document.pop("extends", None)) is None:
        return document
    if not depth:
        detail = f"inheritance is cyclic or exceeds the maximum depth of {_MAX_EXTENDS}"
        raise InputError(f"{source}: extends = {base!r}: {detail}")
    try:
        base_path = find_scenario(str(base), directory)
    except InputError as error:
        raise InputError(f"{source}: extends = ", *error.parts) from None
    inherited = _load_document(base_path, depth - 1, files)
    inherited.pop("name", None)
    if isinstance(tissue := document.get("tissue"), dict):
        discard_luo_rudy_keys(inherited, tissue.get("cell"))
    return _merge_documents(inherited, document)


def _merge_documents(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = base | changes
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merge_documents(base[key], value)
    return merged


def _resolve_paths(document: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Make the paths of maps, cell models, recordings and plant classes relative to `directory`."""

    def resolve_file_name(name: str) -> Path:
        root = BUILTIN_DIRECTORY if name.startswith(_BUILTIN_MAP_PREFIX) else directory
        return root / name.replace("\\", "/").removeprefix(_BUILTIN_MAP_PREFIX)

    if isinstance(document.get("tissue"), dict):
        resolve_tissue_paths(document["tissue"], resolve_file_name)
    for name, table in document.items():
        for key, value in table.items() if isinstance(table, dict) else ():
            text = str(value).replace("\\", "/") if isinstance(value, str | Path) else ""
            if text and f"{name}.{key}" in ("recording.record", "plant.source"):
                table[key] = str((directory / text).absolute())
    return document


def _set_dotted_key(document: dict[str, Any], key: str, value: Any) -> None:
    """Set `key` in `document`. A list index is written `stimulus.0` or `stimulus[0]`."""
    parts = re.sub(r"\[(\d+)]", r".\1", key).split(".")
    lowered = [part.lower() for part in parts]
    parts = lowered[:2] + parts[2:] if lowered[1:2] == ["params"] else lowered
    container: Any = document
    for depth, part in enumerate(parts, 1):
        index: int | str = part
        if isinstance(container, list) and part.isdecimal() and int(part) < len(container):
            index = int(part)
        elif not isinstance(container, dict):
            detail = f": {'.'.join(parts[: depth - 1])} has no entry {part}"
            raise InputError(Parameter("settings", key), detail)
        if depth == len(parts):
            container[index] = value
        else:
            container = (
                container.setdefault(index, {}) if isinstance(container, dict) else container[index]
            )
