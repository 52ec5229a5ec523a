"""Finds the actuator delay at which a controller loses control."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from paceloop_controller.registry import parse_controller
from paceloop_controller.spec import ControllerSpec
from paceloop_plant.scenario.loader import change_scenario
from paceloop_protocol.errors import InputError, Parameter, RunError
from paceloop_tools.analysis.metrics.registry import Trait, list_metric_keys
from paceloop_tools.analysis.metrics.verdict import (
    combine_verdicts,
    format_reasons,
    get_reasons_with_hazards,
)
from paceloop_tools.execution.job import RunJob, run_job_or_fail
from paceloop_tools.execution.request import RunRequest
from paceloop_tools.infrastructure.worker_pool import map_jobs, open_worker_pool

DELAYS_MS = (0, 1, 2, 3, 4, 5, 7.5, 10, 15, 20, 30, 50)
MAX_DELAY_COUNT, MAX_DELAY_MS = 1000, 5000
_ERROR_KEYS = list_metric_keys(Trait.ERROR)
_MIN_GAIN = 0.05  # of the error without control
_MAX_AV_SPREAD_MS = 150.0  # AV delays that vary by more show that the atrium is not tracked
_AV_BLOCK_MS = 300.0  # beyond this, the atrium contracts too early to fill the ventricle
_AV_MARGIN_MS, _MAX_AV_DELAY_MS = 50.0, 400.0  # for a delay that is programmed longer than that


class LatencyResult(TypedDict):
    """The scores at each delay. The verdict is the worst of the controller's runs."""

    scenario: str
    controller: str
    budget_ms: float
    verdict: str
    uncontrolled: dict[str, Any]
    delays: list[dict[str, Any]]  # `delay_ms`, the scores, `controls` and `reason`
    stops_at_ms: float | None  # the first delay without control


def sweep_latency(
    request: RunRequest,
    controller: ControllerSpec,
    delays_ms: Iterable[float] | None = None,
    workers: int | None = None,
) -> LatencyResult:
    """Run `request` in lockstep without control, and with `controller` at 0 and each delay.

    `delays_ms` (default: `DELAYS_MS`) add to the actuator's delay, since a link delay beyond the
    budget would be a miss. Raise `InputError` if they are out of range or the scenario has no goal.
    """
    request.validate()
    delays_ms = DELAYS_MS if delays_ms is None else sorted({0.0, *delays_ms})
    if len(delays_ms) > MAX_DELAY_COUNT or not all(0 <= ms <= MAX_DELAY_MS for ms in delays_ms):
        limits = f"at most {MAX_DELAY_COUNT} numbers from 0 to {MAX_DELAY_MS} ms"
        raise InputError(Parameter("delays"), f" should be {limits}")
    scenario, capabilities = request.scenario, request.scenario.capabilities
    if scenario.goal == "none" and not (capabilities.has_chambers and capabilities.is_responsive):
        raise InputError(f"{scenario.name} has no goal, so nothing shows whether it is controlled")
    jobs, job = [RunJob(request, parse_controller("none"))], RunJob(request, controller)
    for delay_ms in delays_ms:
        delay = {"loop.actuator_delay_ms": scenario.loop.actuator_delay_ms + delay_ms}
        jobs.append(job.with_request(scenario=change_scenario(scenario, delay)))
    with open_worker_pool(workers) as pool:
        uncontrolled, *summaries = map_jobs(pool, run_job_or_fail, jobs, "sweeping")
    if not uncontrolled["completed"]:
        reason = format_reasons(uncontrolled["verdict_reasons"])
        raise RunError(f"the run without control failed: {reason}")
    if not uncontrolled.keys() & {*_ERROR_KEYS, "terminated"}:
        raise InputError(f"{scenario.name} has no arrhythmia to end with seed {request.seed}")
    rows: list[dict[str, Any]] = []
    for delay_ms, summary in zip(delays_ms, summaries, strict=True):
        reason = find_loss_of_control(summary, summaries[0], uncontrolled)
        scores = {"delay_ms": delay_ms} | _select_scores(summary)
        rows.append(scores | {"controls": not reason, "reason": reason})
    return {
        "scenario": scenario.name,
        "controller": controller.name,
        "budget_ms": scenario.loop.budget_ms,
        "verdict": combine_verdicts(summary["verdict"] for summary in summaries).value,
        "uncontrolled": _select_scores(uncontrolled),
        "delays": rows,
        "stops_at_ms": next((row["delay_ms"] for row in rows if not row["controls"]), None),
    }


def _select_scores(summary: Mapping[str, Any]) -> dict[str, Any]:
    return {key: summary[key] for key in list_metric_keys(Trait.IN_LATENCY) if key in summary}


def find_loss_of_control(
    delayed: Mapping[str, Any], undelayed: Mapping[str, Any], uncontrolled: Mapping[str, Any]
) -> str:
    """Return why the summary `delayed` shows a loss of control, or "" if it shows none.

    `undelayed` and `uncontrolled` are the summaries at a delay of 0 and without control.
    """
    if reasons := get_reasons_with_hazards(delayed):
        return format_reasons(reasons)
    if not undelayed["completed"]:
        return "the run without a delay failed"
    if "terminated" in uncontrolled:
        if uncontrolled["terminated"]:
            return "the arrhythmia also ends without control"
        return "" if delayed.get("terminated") else "the arrhythmia is not terminated"
    if undelayed.get("restored") and not delayed.get("restored"):
        return "the rhythm is no longer restored"
    if delayed.get("t_wave_paces", 0) > undelayed.get("t_wave_paces", 0):
        return f"t_wave_paces rose to {delayed['t_wave_paces']}"
    baseline = undelayed.get("av_delay_ms")
    if baseline and baseline["max"] - baseline["min"] <= _MAX_AV_SPREAD_MS:
        limit_ms = min(max(_AV_BLOCK_MS, baseline["p50"] + _AV_MARGIN_MS), _MAX_AV_DELAY_MS)
        if (av_delay_ms := delayed.get("av_delay_ms", {}).get("p50", 0)) > limit_ms:
            return f"the AV delay of {av_delay_ms:.0f} ms exceeds {limit_ms:.0f} ms"
    key = next(key for key in _ERROR_KEYS if key in uncontrolled)
    gain = uncontrolled[key] - undelayed.get(key, math.inf)
    if gain <= _MIN_GAIN * uncontrolled[key]:
        return f"{key} is no better than without control"
    is_retained = delayed.get(key, math.inf) < uncontrolled[key] - gain / 2
    return "" if is_retained else f"half of the gain in {key} is gone"
