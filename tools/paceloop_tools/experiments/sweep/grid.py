"""The axes of a sweep, and their expansion into runs."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from paceloop_controller.dependencies import filter_files
from paceloop_controller.registry import AnyController, parse_controller
from paceloop_controller.spec import ControllerSpec
from paceloop_plant.scenario.loader import change_scenario
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.errors import InputError
from paceloop_protocol.runtime.parameters import serialize_params, to_json_value
from paceloop_tools.execution.inspection import inspect_controller
from paceloop_tools.execution.request import RunRequest
from paceloop_tools.experiments.sweep.fingerprints import hash_files, hash_paceloop

MAX_RUNS = 100_000

Axes = Mapping[str, Sequence[Any]]


class GridPoint(NamedTuple):
    """One run of a grid."""

    key: str  # a digest of everything that determines the result
    labels: dict[str, Any]  # the first columns of its row
    request: RunRequest
    controller: ControllerSpec  # with an absolute path, which a cluster's workers need
    controller_files: set[Path]  # its code, and the files that its parameters name


@dataclass(frozen=True)
class Grid:
    """The Cartesian product of scenario settings, controllers, their parameters, and seeds."""

    scenario: Scenario
    controllers: Sequence[AnyController]
    seeds: Sequence[int]
    seconds: float
    settings: Axes = field(default_factory=dict)  # the values of dotted scenario keys
    params: Axes = field(default_factory=dict)  # each applies to the controllers that declare it

    def list_points(self) -> list[GridPoint]:
        """Return the runs in table order. Raise `InputError` if any of them is invalid."""
        self._check_size()
        controllers, points = list(self._iter_controllers()), []
        for settings in map(_to_json_values, _iter_combinations(self.settings)):
            scenario = change_scenario(self.scenario, settings)
            RunRequest(scenario, self.seconds).validate()
            tick_count = scenario.loop.count_ticks(self.seconds)
            plant = [scenario.model_dump(), hash_files(scenario.list_external_files()), tick_count]
            plant_digest = _compute_digest([plant, scenario.tissue_ranges, hash_paceloop()])
            for name, spec, files, digest in controllers:
                labels = {"scenario": scenario.name, **settings, "controller": name}
                labels |= _to_json_values({f"param.{k}": spec.params.get(k) for k in self.params})
                for seed in self.seeds:
                    key = _compute_digest([plant_digest, digest, seed])
                    request = RunRequest(scenario, self.seconds, seed)
                    points.append(GridPoint(key, labels | {"seed": seed}, request, spec, files))
        return points

    def _check_size(self) -> None:
        axes = {"controllers": self.controllers, "seeds": self.seeds}
        for key, values in (*axes.items(), *self.settings.items(), *self.params.items()):
            if isinstance(values, str) or not len(values):
                raise InputError(f"{key} = {values!r} should be a list of one value or more")
        run_count = math.prod(
            map(len, [*axes.values(), *self.settings.values(), *self.params.values()])
        )
        if run_count > MAX_RUNS:
            raise InputError(f"the grid has {run_count:,} runs or more; the limit is {MAX_RUNS:,}")

    def _iter_controllers(self) -> Iterator[tuple[str, ControllerSpec, set[Path], str]]:
        """Yield each controller's name, spec, files and digest, per combination of parameters."""
        specs = {spec.get_process_name(): spec for spec in map(parse_controller, self.controllers)}
        signatures = list(map(inspect_controller, specs.values()))
        for key in self.params:
            if not any(signature.has_parameter(key) for signature in signatures):
                raise InputError(f"parameter {key}: none of {', '.join(specs)} takes it")
        for spec, signature in zip(specs.values(), signatures, strict=True):
            code_files = spec.find_dependencies()
            code = hash_files(code_files.union(map(Path, signature.source_files)))
            axes = {key: axis for key, axis in self.params.items() if signature.has_parameter(key)}
            for params in _iter_combinations(axes):
                variant = parse_controller(spec, params).with_absolute_path()
                signature.validate_params(spec.name, variant.params)
                serialized = serialize_params(variant.params).hex()
                data_files = set(_find_parameter_files(variant.params))
                digest = _compute_digest([spec.name, code, hash_files(data_files), serialized])
                yield spec.name, variant, code_files | data_files, digest


def _find_parameter_files(value: object) -> Iterator[Path]:
    """Yield the existing files that `value`, or any item in it, names."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _find_parameter_files(item)
    elif isinstance(value, str | Path):
        yield from filter_files([str(value)])


def _iter_combinations(axes: Axes) -> Iterator[dict[str, Any]]:
    return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


def _to_json_values(values: dict[str, Any]) -> dict[str, Any]:
    """Convert numpy values and paths to their JSON equivalents."""
    return dict(json.loads(json.dumps(values, default=to_json_value)))


def _compute_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=to_json_value).encode()).hexdigest()[:32]
