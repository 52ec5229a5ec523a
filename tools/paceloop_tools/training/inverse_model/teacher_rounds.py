"""`learn` with a teacher: imitation, then rounds in which the student is in control (DAgger)."""

import tempfile
from concurrent.futures import Executor
from pathlib import Path
from typing import cast

from paceloop_controller.spec import ControllerSpec
from paceloop_plant.scenario.schema import Scenario
from paceloop_tools.training.dataset import Dataset
from paceloop_tools.training.designs import Design
from paceloop_tools.training.imitation.fitting import train_imitation
from paceloop_tools.training.inverse_model.data_collection import record_runs
from paceloop_tools.training.inverse_model.exploration import Exploration
from paceloop_tools.training.results import LearnResult

_ROUND_S = (400.0, 150.0, 150.0)  # the teacher's round, then the student's
_QUICK_FRACTION = 0.4
_NOISE = 0.2


def train_from_teacher(
    scenario: Scenario,
    out: Path,
    teacher: ControllerSpec,
    design: Design,
    *,
    quick: bool,
    seed: int,
    pool: Executor,
    flash_bytes: int | None = None,
) -> LearnResult:
    """Fit `design` to `teacher`'s answers over all rounds, and write the model to `out`."""
    with tempfile.TemporaryDirectory(prefix="paceloop-") as scratch:
        rounds: list[Path] = []
        exploration, student = Exploration(_NOISE), Path(scratch, "student.npz")
        for index, seconds in enumerate(_ROUND_S):
            # The newest round goes first, because the last runs are held out.
            rounds.insert(0, Path(scratch, f"round-{index}"))
            record_runs(
                scenario,
                seconds * (_QUICK_FRACTION if quick else 1),
                rounds[0],
                seed=seed * len(_ROUND_S) + index,
                pool=pool,
                controller=teacher,
                exploration=exploration,
            )
            model, report = train_imitation(design, data := Dataset.open(rounds), seed, flash_bytes)
            model.to_file().save(out if index == len(_ROUND_S) - 1 else student)
            exploration = Exploration(student=student)
    result = {"teacher": str(teacher), "recorded_s": data.recorded_s, **report}
    del result["validation_runs"]  # they were temporary
    return cast(LearnResult, result)
