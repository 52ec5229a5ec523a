"""One run that yields a summary: the unit of work of `compare`, `sweep`, `latency` and `test`."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from paceloop_controller.spec import ControllerSpec
from paceloop_plant.log.reader import RunLog
from paceloop_protocol.errors import RunError
from paceloop_tools.analysis.metrics.registry import Summary
from paceloop_tools.analysis.metrics.summary import summarise_run
from paceloop_tools.analysis.metrics.verdict import create_error_summary
from paceloop_tools.execution.in_process import run_with_link
from paceloop_tools.execution.launcher import ProcessOptions, launch_run
from paceloop_tools.execution.links import open_link
from paceloop_tools.execution.request import RunRequest


@dataclass(frozen=True)
class RunJob:
    """A picklable description of one closed-loop run."""

    request: RunRequest
    controller: ControllerSpec
    lockstep: bool = True
    process_options: ProcessOptions = ProcessOptions()  # noqa: RUF009
    isolated: bool = True  # a user's class runs in a child process, even in lockstep

    @property
    def is_timed(self) -> bool:
        """Whether wall time affects the run, so that it does not repeat bit for bit."""
        return not self.lockstep or self.request.scenario.loop.count_compute

    def list_controllers(self) -> list[ControllerSpec]:
        """Return every controller that the run starts."""
        return [self.controller, *self.process_options.list_controllers()]

    def with_request(self, **changes: object) -> Self:
        """Return a copy in which `changes` replaces those fields of `request`."""
        return replace(self, request=replace(self.request, **changes))  # type: ignore[arg-type]


def run_job(job: RunJob) -> Summary:
    """Run `job` and return its summary. The log is discarded unless `job.request.out` is set.

    Raise `RunError` if the controller raises, exits, aborts or hangs, and `InputError` if it
    rejects the plant or its parameters.
    """
    if job.request.out:
        return summarise_run(RunLog(run_for_log(job)))
    with tempfile.TemporaryDirectory(prefix="paceloop-") as directory:
        summary = run_job(job.with_request(out=Path(directory), frame_budget_bytes=1))
    del summary["run"]
    return summary


def run_job_or_fail(job: RunJob) -> Summary:
    """Like `run_job`, but return a summary with the verdict `failed` instead of a `RunError`."""
    try:
        return run_job(job)
    except RunError as error:
        return {"seed": job.request.seed, **create_error_summary(str(error))}


def run_for_log(job: RunJob) -> Path:
    """Run `job` and return its run directory. Errors are those of `run_job`.

    The plant of a lockstep job with one controller runs in this process.
    """
    request, controller = job.request, job.controller
    if job.lockstep and not job.process_options.list_controllers():
        with open_link(controller.with_scenario(request.scenario.name), job.isolated) as link:
            return run_with_link(request, link, controller)
    result = launch_run(request, controller, job.lockstep, process_options=job.process_options)
    if result.interrupted:
        raise KeyboardInterrupt
    if result.failure:
        raise result.failure
    return result.directory
