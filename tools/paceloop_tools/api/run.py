"""Built-in scenarios, starting runs, and replacing the controller of a live run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.api.arguments import (
    AnyController,
    AnyPath,
    AnyScenario,
    Values,
    normalize_arguments,
    resolve_controller,
    resolve_scenario,
    to_optional_path,
    validate_choice,
)
from paceloop_tools.api.run_result import Run, open_finished_run, warn_unless_passed

if TYPE_CHECKING:
    from paceloop_tools.execution.hot_swap import SwapResult

Mode: TypeAlias = Literal["in_process", "lockstep", "real_time"]


@normalize_arguments
def run(
    scenario: AnyScenario,
    controller: AnyController,
    seconds: float = 10.0,
    *,
    params: Values = None,
    settings: Values = None,
    seed: int = 0,
    mode: Mode = "in_process",
    out: AnyPath | None = None,
    force: bool = False,
    frame_ms: float | None = None,
    standby: AnyController | None = None,
    standby_params: Values = None,
    swaps: Iterable[Mapping[str, Any]] | None = None,
    priority: int | None = None,
    plant_cpu: int | None = None,
    controller_cpu: int | None = None,
    standalone: bool = False,
) -> Run:
    """Run `controller` against `scenario` for `seconds` of simulated time.

    `controller` is a name, a model file, or a class or function that is called as
    `controller(leads, **params)`. The log goes to `out`, or to a new directory under `runs/`, with
    a frame of the field every `frame_ms`.

    The modes "lockstep" and "real_time" start a plant and a controller process, so a class must be
    importable; "in_process" gives the same bits as "lockstep". Only separate processes accept a
    `standby` controller, a real-time `priority`, and pinning to `plant_cpu` and `controller_cpu`.
    The same holds for `swaps`, a list of dictionaries with `tick`, `controller` and optionally
    `params`: each controller follows the readings from the start, and is active from its tick.
    `standalone` is for a process that makes only this call: it shows the live view on stderr, and
    starts faster by disabling pyarrow's detection of pandas objects.

    Raise `RunError` if a process fails. A verdict other than "passed" issues a `VerdictWarning`.
    """
    from paceloop_tools.execution.subprocesses import start_plant

    validate_choice("mode", mode, get_args(Mode))
    if standby_params and not standby:
        raise InputError(Parameter("standby_params"), " needs ", Parameter("standby"))
    with ExitStack() as stack:
        # Started first, so that its imports overlap those of this process.
        plant = None if mode == "in_process" else stack.enter_context(start_plant())
        from paceloop_tools.execution.launcher import ProcessOptions, launch_run
        from paceloop_tools.execution.request import RunRequest
        from paceloop_tools.execution.scheduled_swaps import resolve_swaps

        loaded, directory = resolve_scenario(scenario, settings), to_optional_path(out)
        request = RunRequest(loaded, seconds, seed, directory, force, frame_ms)
        spec, watch = resolve_controller(controller, params), None
        standby_spec = resolve_controller(standby, standby_params) if standby else None
        schedule = resolve_swaps(swaps or (), loaded.loop.count_ticks(seconds), resolve_controller)
        options = ProcessOptions(
            standby_spec, priority, plant_cpu, controller_cpu, schedule or None
        )
        if standalone:
            from paceloop_tools.infrastructure.preload import preload_arrow
            from paceloop_tools.visualization.terminal.live_view import open_live_view

            preload_arrow()
            watch = stack.enter_context(open_live_view())
        if plant:
            outcome = launch_run(request, spec, mode == "lockstep", watch, options, plant)
            directory, failure = outcome.directory, outcome.failure
            error = KeyboardInterrupt() if outcome.interrupted else failure
        elif names := [name for name, value in options._asdict().items() if value is not None]:
            raise InputError(Parameter(names[0]), " needs mode 'lockstep' or 'real_time'")
        else:
            from paceloop_tools.execution.job import RunJob, run_for_log

            directory, error = run_for_log(RunJob(request, spec, isolated=False)), None
    result = open_finished_run(directory, error)
    warn_unless_passed(result.summary["verdict"], f"{directory}: {result.verdict_message}")
    return result


@normalize_arguments
def simulate(
    scenario: AnyScenario,
    seconds: float = 10.0,
    *,
    settings: Values = None,
    seed: int = 0,
    out: AnyPath | None = None,
    force: bool = False,
    frame_ms: float | None = None,
    standalone: bool = False,
) -> Run:
    """Run the plant of `scenario` alone and unclocked, from its own time 0, for `seconds`.

    `out`, `frame_ms` and `standalone` are as in `run`; `standalone` shows a progress bar.
    """
    from paceloop_tools.execution.request import RunRequest
    from paceloop_tools.infrastructure import preload, progress

    loaded = resolve_scenario(scenario, settings)
    request = RunRequest(loaded, seconds, seed, to_optional_path(out), force, frame_ms)
    request.validate()  # before the slow imports
    from paceloop_tools.execution import in_process

    with ExitStack() as stack:
        advance = None
        if standalone:
            preload.preload_numba()
            preload.preload_arrow()
            tick_count = loaded.loop.count_ticks(seconds)
            advance = stack.enter_context(progress.track_progress("simulating", tick_count))
        directory = in_process.simulate(request, advance)
    is_interrupted = Run(directory).log.end["ending"] == "interrupted"
    return open_finished_run(directory, KeyboardInterrupt() if is_interrupted else None)


@normalize_arguments
def serve_plant(
    scenario: AnyScenario,
    bind: str,
    seconds: float = 10.0,
    *,
    settings: Values = None,
    seed: int = 0,
    lockstep: bool = False,
    out: AnyPath | None = None,
    force: bool = False,
    frame_ms: float | None = None,
    key: AnyPath | None = None,
    allow: Iterable[AnyPath] | None = None,
    priority: int | None = None,
    cpu: int | None = None,
) -> Run:
    """Serve one run of `scenario` at the endpoint `bind`. Tick 0 starts once a controller is ready.

    `key` is the plant's CURVE secret key file, and `allow` the public key files of the controllers
    to admit. `priority` and `cpu` apply to the calling process. The rest is as in `run`.
    """
    from paceloop_protocol.runtime.scheduler import SchedulingOptions
    from paceloop_tools.execution.request import RunRequest
    from paceloop_tools.execution.service import serve_endpoint

    loaded = resolve_scenario(scenario, settings)
    request = RunRequest(loaded, seconds, seed, to_optional_path(out), force, frame_ms)
    keys = to_optional_path(key), [Path(path) for path in allow or ()]
    outcome = serve_endpoint(request, bind, lockstep, SchedulingOptions(priority, cpu), *keys)
    error = KeyboardInterrupt() if outcome.interrupted else None
    result = open_finished_run(outcome.directory, error)
    warn_unless_passed(result.summary["verdict"], f"{result.directory}: {result.verdict_message}")
    return result


@normalize_arguments
def swap(
    run: AnyPath,
    controller: AnyController,
    *,
    params: Values = None,
    warmup_ticks: int = 100,
    timeout: float = 60.0,
    key: AnyPath | None = None,
    plant_key: AnyPath | None = None,
    priority: int | None = None,
    cpu: int | None = None,
) -> SwapResult:
    """Replace the controller of the live run in the directory `run`, without losing a tick.

    `controller` gets a process of its own, which continues until the run ends. It takes over after
    `warmup_ticks` consecutive valid answers; raise `RunError` if that takes over `timeout` seconds.
    `key` and `plant_key` are its secret and the plant's public CURVE key file.
    """
    from paceloop_protocol.runtime.scheduler import SchedulingOptions
    from paceloop_tools.execution.hot_swap import swap_controller

    if not timeout >= 0:
        raise InputError(Parameter("timeout", timeout), " must be at least 0")
    spec, scheduling = resolve_controller(controller, params), SchedulingOptions(priority, cpu)
    keys = to_optional_path(key), to_optional_path(plant_key)
    return swap_controller(Path(run), spec, warmup_ticks, timeout, scheduling, *keys)


def list_scenarios() -> dict[str, str]:
    """Return the description of each built-in scenario, by name."""
    import tomllib

    from paceloop_plant.scenario.loader import list_builtin_scenarios

    names = list_builtin_scenarios()
    return {name: tomllib.loads(read_builtin_scenario(name))["description"] for name in names}


def read_builtin_scenario(name: str) -> str:
    """Return the TOML text of the built-in scenario `name`. Raise `InputError` if there is none."""
    from paceloop_plant.scenario.loader import list_builtin_scenarios

    files = list_builtin_scenarios()
    if name.lower() not in files:
        raise InputError(f"{name} is not a built-in scenario: {', '.join(files)}")
    return files[name.lower()].read_text("utf-8")
