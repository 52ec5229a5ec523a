"""The parameters that all runs share."""

import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.infrastructure import outputs

if TYPE_CHECKING:
    from paceloop_controller.spec import ControllerSpec
    from paceloop_plant.loop.recorder import RunConfig
    from paceloop_plant.rig import Rig


@dataclass(frozen=True)
class RunRequest:
    """The scenario, duration, seed and output of one run."""

    scenario: Scenario
    seconds: float = 10.0
    seed: int = 0
    out: Path | None = None  # None: a new directory under runs/
    force: bool = False
    frame_ms: float | None = None  # the interval between logged frames; None: from the budget
    frame_budget_bytes: int | None = None  # None: the log's default

    def validate(self) -> None:
        """Raise `InputError` for an invalid duration or output, before the slow start-up."""
        self.scenario.loop.count_ticks(self.seconds)
        if self.scenario.score.mode is not None or self.scenario.score.settings:
            from paceloop_tools.analysis.metrics.timing_rules.declaration import (
                resolve_declared_settings,
            )

            resolve_declared_settings(self.scenario)
        for index, fault in enumerate(self.scenario.fault):
            if fault.start_ms >= self.seconds * 1000:
                raise InputError(
                    f"fault[{index}].start_ms = {fault.start_ms:g} is not before the end of the "
                    f"run at {self.seconds * 1000:g} ms"
                )
        if self.out:
            outputs.check_output_directory(self.out, self.force)

    def lock_output(self, *controllers: "ControllerSpec | None") -> AbstractContextManager[None]:
        """Return the lock on `out`. One process holds it from before `prepare_rig` to the end.

        Raise `InputError` if `out` would replace a file of the scenario or of `controllers`.
        """
        if not self.out:
            return nullcontext()
        inputs = [path for spec in controllers if spec for path in spec.find_files()]
        inputs += self.scenario.source_files
        return outputs.lock_directory(self.out, self.force, inputs=inputs)

    def prepare_rig(
        self, clock: Literal["real_time", "lockstep", "none"]
    ) -> tuple["Rig", "RunConfig"]:
        """Build the rig and its log configuration. Raise `InputError` for an invalid request.

        If `clock` is "none", the run starts at the plant's time 0, without a free run.
        """
        from paceloop_plant.loop.recorder import FRAME_BUDGET_BYTES, RunConfig
        from paceloop_plant.rig import Rig
        from paceloop_plant.solver.threads import reserve_cores

        self.validate()
        ticks = self.scenario.loop.count_ticks(self.seconds)
        config = RunConfig(
            ticks, clock, self.frame_ms, self.frame_budget_bytes or FRAME_BUDGET_BYTES
        )
        with reserve_cores(0 if clock == "none" else 1):  # for the controller
            rig = Rig(self.scenario, self.seed, free_run=clock != "none")
        if ticks * rig.leads.tick_ms > rig.plant.duration_ms + rig.step_ms:
            length = f"the recording's {rig.plant.duration_ms / 1000:g} s"
            raise InputError(Parameter("seconds", self.seconds), f" is longer than {length}")
        config.get_frame_interval_ms(len(rig.plant.field), rig.leads.tick_ms)
        return rig, config

    def open_directory(self) -> Path:
        """Create the run directory, or remove earlier output from it, and return it."""
        label = re.sub(r"[^\w-]", "_", self.scenario.name)[:40]
        return outputs.prepare_output_directory(
            self.out or outputs.create_run_directory(label), self.force
        )
