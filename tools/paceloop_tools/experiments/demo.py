"""The demo: train a network, run it live beside two baselines, then end a fibrillation live."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

from paceloop_controller.registry import parse_controller
from paceloop_plant.log.reader import RunLog
from paceloop_plant.scenario.loader import load_scenario
from paceloop_tools.analysis.metrics.registry import Reason, Summary
from paceloop_tools.analysis.metrics.verdict import Verdict, get_verdict
from paceloop_tools.execution.job import RunJob, run_job
from paceloop_tools.execution.request import RunRequest
from paceloop_tools.infrastructure import output_files, outputs
from paceloop_tools.training.dispatch import train_controller
from paceloop_tools.verification.suite.limits import Limits
from paceloop_tools.visualization.animation import write_animation
from paceloop_tools.visualization.figures import draw_run_comparison

LIVE_S = 5.0
_FRAME_MS, _ANIMATION_FRAME_MS = 4.0, 15.0
_logger = logging.getLogger(__name__)


class DemoResult(TypedDict):
    """The demo's files and scores. The verdict is that of the two networks' runs."""

    out: str
    model: str
    picture: str
    animation: str
    learning: Mapping[str, Any]
    runs: dict[str, Summary]  # on `reentry`, by controller
    fibrillation_runs: dict[str, Summary]  # on `fibrillation-array`, by controller
    verdict: str
    verdict_reasons: list[Reason]


def run_demo(out: Path | None, seed: int, force: bool) -> DemoResult:
    """Run the demo with `seed`, and write its files to the directory `out`.

    `out` defaults to a new directory under `runs/`; `force` replaces earlier output.
    """
    out, scenario = out or outputs.create_run_directory("demo"), load_scenario("reentry")
    model, picture, animation = (out / name for name in output_files.DEMO.files)
    with outputs.open_directory(out, force, output_files.DEMO):
        _logger.info("Recording an expert policy on `reentry`, and training a network on its logs")
        learning, runs = train_controller(scenario, model, quick=True), {}
        for name, controller in {"none": "none", "blind": "blind", "network": str(model)}.items():
            _logger.info("Live for %g s, in two processes: %s", LIVE_S, name)
            request = RunRequest(scenario, LIVE_S, seed, out / name, frame_ms=_FRAME_MS)
            runs[name] = run_job(RunJob(request, parse_controller(controller), lockstep=False))
        logs = {"no control": RunLog(out / "none"), "network": RunLog(out / "network")}
        draw_run_comparison(logs, picture)
        lockstep_job = RunJob(RunRequest(scenario, LIVE_S, seed), parse_controller(model))
        reasons = evaluate_controlled_run(runs["network"], lambda: run_job(lockstep_job))
        fibrillation_runs, fibrillation_reasons = _run_fibrillation(out, seed, animation)
        reasons = [*reasons, *fibrillation_reasons]
    return DemoResult(
        out=str(out),
        model=str(model),
        picture=str(picture),
        animation=str(animation),
        learning=learning,
        runs=runs,
        fibrillation_runs=fibrillation_runs,
        verdict=get_verdict(reasons).value,
        verdict_reasons=reasons,
    )


def evaluate_controlled_run(
    summary: Summary, run_lockstep: Callable[[], Summary], key: str = "restored"
) -> list[Reason]:
    """Return the reasons against a network's run: its own, and a score `key` that is not true.

    The latter is inconclusive if the plant overran and `key` is true in `run_lockstep()`.
    """
    if summary.get(key):
        return summary["verdict_reasons"]
    return Limits(equal={key: True}).evaluate_summary(summary, run_lockstep)


def _run_fibrillation(
    out: Path, seed: int, animation: Path
) -> tuple[dict[str, Summary], list[Reason]]:
    """Run `fibrillation-array` without and with the shipped network, and write `animation`.

    A live run that is inconclusive, because the host is too slow, is replaced by one in lockstep.
    """
    scenario, runs, logs = load_scenario("fibrillation-array"), {}, {}
    for name, caption in {"none": "no control", "esn": "network"}.items():
        _logger.info("Fibrillation, live for %g s: %s", LIVE_S, caption)
        directory = out / f"fibrillation-{name}"
        request = RunRequest(scenario, LIVE_S, seed, directory, frame_ms=_ANIMATION_FRAME_MS)
        runs[name] = run_job(RunJob(request, parse_controller(name), lockstep=False))
        if runs[name]["verdict"] == Verdict.INCONCLUSIVE:
            _logger.warning("This host cannot solve the tissue in real time; repeating in lockstep")
            runs[name] = run_job(RunJob(replace(request, force=True), parse_controller(name)))
        logs[caption] = RunLog(directory)
    write_animation(logs, animation)
    lockstep_job = RunJob(RunRequest(scenario, LIVE_S, seed), parse_controller("esn"))
    return runs, evaluate_controlled_run(runs["esn"], lambda: run_job(lockstep_job), "terminated")
