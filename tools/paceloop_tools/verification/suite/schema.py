"""The suite file, and its expansion into runs. `docs/testing.md` describes every key."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from paceloop_controller.registry import parse_controller
from paceloop_controller.spec import ControllerSpec, ParameterSpec
from paceloop_plant.scenario.fault_schema import Fault
from paceloop_plant.scenario.loader import change_scenario, load_scenario
from paceloop_plant.scenario.schema import Scenario
from paceloop_plant.scenario.toml_validation import (
    Table,
    normalize_case,
    read_document,
    validate_document,
)
from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.execution.inspection import inspect_controller
from paceloop_tools.execution.job import RunJob
from paceloop_tools.execution.launcher import ProcessOptions
from paceloop_tools.execution.request import RunRequest
from paceloop_tools.execution.scheduled_swaps import resolve_swaps
from paceloop_tools.infrastructure.formatting import flatten_mapping
from paceloop_tools.verification.suite.limits import Limits
from paceloop_tools.verification.suite.log_names import compute_digest, create_slug

MAX_RUNS = 100_000
_NAMING_EXEMPT_KEYS = ("name", "scenario", "controller", "seeds", *Limits.model_fields)
Inspector = Callable[[str], ParameterSpec]
_PARAMS = ("params", "standby_params", "swap")  # these hold the names of parameters, in their case
_ONE_OR_MORE = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Names = Annotated[list[str], _ONE_OR_MORE, Field(min_length=1)]
Seeds = Annotated[list[Annotated[int, Field(ge=0, lt=2**63)]], _ONE_OR_MORE, Field(min_length=1)]


class SwapTable(Table):
    """One `[[case.swap]]` table."""

    tick: int
    controller: str
    params: dict[str, Any] = Field(default={})


class CaseTable(Limits):
    """One `[[case]]` table, merged with the defaults."""

    name: str = ""
    scenario: Names
    controller: Names
    seeds: Seeds = Field(default=[0])
    seconds: float = 10.0
    clock: Literal["lockstep", "real_time"] = "lockstep"
    params: dict[str, Any] = Field(default={})
    standby: str | None = None
    standby_params: dict[str, Any] = Field(default={})
    swap: list[SwapTable] = Field(default=[])
    set: dict[str, Any] = Field(default={})
    fault: list[Fault] = Field(default=[])
    mode: str | None = None
    settings: dict[str, Any] = Field(default={})


class SuiteFile(Table):
    """The top level of a suite file."""

    defaults: dict[str, Any] = Field(default={})
    case: list[dict[str, Any]] = Field(min_length=1)


class SuiteRun(NamedTuple):
    """One run of a case."""

    name: str
    job: RunJob
    limits: Limits
    log_name: str  # of its directory among the suite's logs
    baseline: Path | None = None  # the run directory to compare with


def load_suite(path: Path) -> list[SuiteRun]:
    """Return the runs of the suite file `path`. Raise `InputError` if any of them is invalid.

    Paths in the file are relative to the working directory.
    """
    document = {key.lower(): value for key, value in read_document(path).items()}
    suite, suite_runs = validate_document(SuiteFile, document, path.name), list[SuiteRun]()
    defaults = _normalise_keys(suite.defaults, f"{path.name}: defaults")
    inspect = cache(inspect_controller)  # each call on a user's class starts a process
    for index, case_keys in enumerate(suite.case):
        source = f"{path.name}: case[{index}]"
        keys = {"name": f"case {index}"} | defaults
        for key, value in (own_keys := _normalise_keys(case_keys, source)).items():
            merges = isinstance(value, dict) and isinstance(defaults.get(key), dict)
            keys[key] = defaults[key] | value if merges else value
        suite_runs += build_suite_runs(keys, source, MAX_RUNS - len(suite_runs), inspect, own_keys)
    return suite_runs


def build_suite_runs(
    keys: Mapping[str, Any],
    source: str,
    max_runs: int = MAX_RUNS,
    inspect: Inspector = inspect_controller,
    own_keys: Mapping[str, Any] | None = None,
) -> list[SuiteRun]:
    """Return the runs, at most `max_runs`, of the case with `keys`.

    Raise `InputError`, prefixed with `source`, if it is invalid. `inspect` returns the parameters
    of a controller. `own_keys` are those of `keys` that are not defaults, and name the logs.
    """
    table = validate_document(CaseTable, _normalise_keys(keys, source), source)
    if len(table.scenario) * len(table.controller) * len(table.seeds) > max_runs:
        raise InputError(f"{source}: a suite holds at most {MAX_RUNS:,} runs")
    try:
        return list(_expand_case(table, inspect, own_keys or {}))
    except InputError as error:
        raise InputError(f"{source}: {error.format_message(_format_key)}") from None


def _format_key(parameter: Parameter) -> str:
    """Render an API parameter as the key of a case."""
    if parameter.name == "swaps":
        return "swap"
    table = {"params": "params", "settings": "set"}.get(parameter.name)
    return f"{table}.{parameter.value}" if table and parameter.value else str(parameter)


def _normalise_keys(keys: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Return `keys` in lower case with dotted keys for nested tables, except in parameters."""
    params = {key.lower(): value for key, value in keys.items() if key.lower() in _PARAMS}
    rest = normalize_case({k: v for k, v in keys.items() if k.lower() not in _PARAMS}, source)
    if "swap" in params:
        rest["swap"] = _normalise_swaps(params.pop("swap"), source)
    if isinstance(clock := rest.get("clock"), str):
        rest["clock"] = clock.lower()
    return {k: flatten_mapping(v) if isinstance(v, dict) else v for k, v in rest.items()} | params


def _normalise_swaps(swaps: Any, source: str) -> list[Any]:
    tables = swaps if isinstance(swaps, list | tuple) else [swaps]
    return [_normalise_keys(one, source) if isinstance(one, dict) else one for one in tables]


def _create_log_name(job: RunJob, own_keys: Mapping[str, Any], has_one_controller: bool) -> str:
    """Return a name that depends on no other case, and on no limit.

    That of a named case with one controller omits the controller, which may thus be replaced.
    """
    parts = [own_keys.get("name", ""), job.request.scenario.name]
    if not (parts[0] and has_one_controller):
        parts.append(job.controller.name)
    inputs = {key: value for key, value in own_keys.items() if key not in _NAMING_EXEMPT_KEYS}
    if not parts[0] and inputs:
        parts.append(compute_digest(inputs))
    return "-".join([*map(create_slug, filter(None, parts)), f"seed-{job.request.seed}"])


def _expand_case(
    table: CaseTable, inspect: Inspector, own_keys: Mapping[str, Any]
) -> Iterator[SuiteRun]:
    table.check_counter_names()
    scenarios = [_load_case_scenario(name, table) for name in table.scenario]
    controllers = [_parse_controller(name, table.params, inspect) for name in table.controller]
    if table.standby_params and not table.standby:
        raise InputError("standby_params needs a standby")
    standby = table.standby and _parse_controller(table.standby, table.standby_params, inspect)
    parse = partial(_parse_controller, inspect=inspect)
    for scenario in scenarios:
        swaps = resolve_swaps(
            map(dict, table.swap), scenario.loop.count_ticks(table.seconds), parse
        )
        options = ProcessOptions(standby or None, swaps=swaps)
        for controller, seed in product(controllers, table.seeds):
            request = RunRequest(scenario, table.seconds, seed)
            job = RunJob(request, controller, table.clock == "lockstep", options)
            log_name = _create_log_name(job, own_keys, len(controllers) == 1)
            yield SuiteRun(table.name, job, table, log_name)


def _load_case_scenario(name: str, table: CaseTable) -> Scenario:
    declared = {"score.mode": table.mode, "score.settings": table.settings}
    scenario = load_scenario(name, {key: v for key, v in declared.items() if v} | table.set)
    if table.fault:
        faults = [fault.model_dump(exclude_none=True) for fault in (*scenario.fault, *table.fault)]
        scenario = change_scenario(scenario, {"fault": faults})
    RunRequest(scenario, table.seconds).validate()
    return scenario


def _parse_controller(name: str, params: dict[str, Any], inspect: Inspector) -> ControllerSpec:
    inspect(name).validate_params(name, params)
    return parse_controller(name, params)
