"""Test suites, timing verification, replays, and the checking and connection of devices."""

# ruff: noqa: PT028  (`test` is not a pytest test)
from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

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
)
from paceloop_tools.api.run_result import attach_result, warn_unless_passed

if TYPE_CHECKING:
    from paceloop_tools.devices.key_generator import KeyFiles
    from paceloop_tools.verification.conformance.checker import ConformanceReport
    from paceloop_tools.verification.replay.controller import ControllerReplay
    from paceloop_tools.verification.replay.plant import PlantReplay
    from paceloop_tools.verification.suite.runner import SuiteReport
    from paceloop_tools.verification.timing.report import VerifyReport


@normalize_arguments
def test(
    suite: AnyPath,
    *,
    junit: AnyPath | None = None,
    out: AnyPath | None = None,
    baseline: AnyPath | None = None,
    workers: int | None = None,
    force: bool = False,
) -> SuiteReport:
    """Run the cases of the TOML file `suite` against their limits, and return each one's status.

    `junit` is a JUnit XML file to write, and `out` a directory in which to keep the logs.
    `baseline` is an earlier `out`: a run that differs from it, or is on one side only, fails.
    A verdict other than "passed" issues a `VerdictWarning`.
    """
    from paceloop_tools.verification.suite.runner import run_suite

    junit, out, baseline = map(to_optional_path, (junit, out, baseline))
    result = run_suite(Path(suite), junit, out, workers, force, baseline)
    warn_unless_passed(result["verdict"], f"see the result's cases for {suite}")
    return result


vars(test)["__test__"] = False  # or pytest collects it from a module that imports it


@normalize_arguments
def verify(
    controller: AnyController,
    mode: str,
    *,
    settings: Values = None,
    params: Values = None,
    seed: int = 0,
    cases: int = 100,
    rate_hz: float = 100.0,
    tolerance_ms: float = 8.0,
    tissue: bool = True,
    junit: AnyPath | None = None,
    out: AnyPath | None = None,
    force: bool = False,
) -> VerifyReport:
    """Search for rhythms on which `controller` breaks the timing rules of the pacing `mode`.

    `settings` declares what is programmed, and `params` goes to the controller. Directed cases
    run first, then `cases` random ones from `seed`, then the `tissue` hearts, at `rate_hz`. Each
    failure is shrunk and saved as a scenario in the directory `out`. `junit` is a JUnit XML file
    to write. If `controller` is a run directory, only its log is checked. A verdict other than
    "passed" issues a `VerdictWarning`.
    """
    from paceloop_controller.pacemakers.settings import resolve_settings
    from paceloop_controller.registry import BUILT_INS
    from paceloop_plant.log.reader import RunLog
    from paceloop_tools.verification.timing import report
    from paceloop_tools.verification.timing.campaign import Plan

    declared, junit, out = resolve_settings(mode, settings), *map(to_optional_path, (junit, out))
    for key, value, low, high in (
        ("cases", cases, 0, 100_000),
        ("rate_hz", rate_hz, 20, 100),
        ("tolerance_ms", tolerance_ms, 0, 8),
    ):
        if not low <= value <= high:
            raise InputError(Parameter(key, value), f" must be from {low} to {high}")
    name = "" if callable(controller) else os.fspath(controller)
    if name.lower() not in BUILT_INS and os.path.isdir(name):  # noqa: PTH112 (any length of name)
        if params or out:
            names = Parameter("params"), " and ", Parameter("out")
            raise InputError(*names, f" need a controller, and {controller} is a run")
        result = report.verify_run(RunLog(name), declared, tolerance_ms, junit, force)
    else:
        spec = resolve_controller(controller, params)
        plan = Plan(spec, declared, seed, int(cases), rate_hz, tissue, tolerance_ms)
        result = report.verify_controller(plan, not callable(controller), out, junit, force)
    warn_unless_passed(result["verdict"], report.describe_failures(result))
    return result


@normalize_arguments
def replay(
    run: AnyPath,
    controller: AnyController | None = None,
    *,
    params: Values = None,
    tolerance: float = 0.0,
    plant: str | None = None,
) -> PlantReplay | ControllerReplay:
    """Replay the plant of `run` from the logged currents, or `controller` from the logged readings.

    `params` is added to the logged parameters, if `controller` has the logged one's class name.
    `tolerance` is the accepted difference in a controller's output, as a fraction of full scale.
    `plant` names a user's plant as `file.py:Class`, since loading a log never imports code.
    The result's `first_difference` is None if the replay equals the log.
    """
    from paceloop_plant.log.reader import RunLog

    log = RunLog(Path(run))
    if controller:
        from paceloop_tools.verification.replay.controller import replay_controller
        from paceloop_tools.verification.replay.logged_params import add_logged_params

        if plant:
            raise InputError("give ", Parameter("plant"), " or ", Parameter("controller"))
        spec = add_logged_params(resolve_controller(controller, params), log)
        return replay_controller(log, spec, tolerance)
    if params or tolerance:
        names = Parameter("params"), " and ", Parameter("tolerance")
        raise InputError(*names, " need ", Parameter("controller"))
    from paceloop_tools.verification.replay.plant import replay_plant

    return replay_plant(log, plant)


@normalize_arguments
def check(
    controller: AnyController,
    scenario: AnyScenario | None = None,
    *,
    params: Values = None,
    settings: Values = None,
    timeout: float = 10.0,
) -> ConformanceReport:
    """Test `controller`, in a process of its own, against each rule of the wire protocol.

    The leads are those of `scenario`; by default, a model's own or the first built-in's that fit.
    `timeout` limits each step, in seconds. A failed rule issues a `VerdictWarning`.
    """
    from paceloop_tools.verification.conformance.checker import check_conformance

    if settings and scenario is None:
        raise InputError(Parameter("settings"), " needs ", Parameter("scenario"))
    loaded = None if scenario is None else resolve_scenario(scenario, settings)
    result = check_conformance(resolve_controller(controller, params), loaded, timeout)
    if failed := [rule["rule"] for rule in result["rules"] if rule["result"] == "fail"]:
        warn_unless_passed("failed", f"the controller does not conform: {', '.join(failed)}")
    return result


@normalize_arguments
def bridge(
    port: str,
    connect: str,
    *,
    baud: int | None = None,
    allow_slow: bool = False,
    wait: float = 30.0,
    key: AnyPath | None = None,
    plant_key: AnyPath | None = None,
) -> dict[str, int | str | None]:
    """Relay one run between the device at the serial `port` and the plant's endpoint `connect`.

    `wait` is the timeout in seconds for the device's hello. `allow_slow` accepts a `baud` rate
    too low for the budget. `key` and `plant_key` are as in `swap`. Return the message counts;
    raise `RunError` if the device or the plant is lost.
    """
    from paceloop_tools.devices.serial_bridge.event_loop import bridge_device

    key, plant_key = to_optional_path(key), to_optional_path(plant_key)
    counts, failure = bridge_device(
        port, connect, baud=baud, allow_slow=allow_slow, wait=wait, key=key, plant_key=plant_key
    )
    if failure:
        raise attach_result(failure, counts)
    return counts


def generate_keys(
    names: Sequence[str] | None = None, *, out: AnyPath = "keys", force: bool = False
) -> dict[str, KeyFiles]:
    """Write the CURVE key files NAME.key and NAME.key_secret in the directory `out`.

    The default `names` are "plant" and "controller".
    """
    from paceloop_tools.devices import key_generator

    return key_generator.generate_keys(
        [names] if isinstance(names, str) else names, Path(out), force
    )
