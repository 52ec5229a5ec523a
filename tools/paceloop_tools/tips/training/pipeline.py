"""Train a tip finder, and score it on held-out runs."""

from collections.abc import Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Literal, TypedDict, get_args

from paceloop_controller.tips.local.finder import LocalFinder
from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.infrastructure.outputs import stage_output_file
from paceloop_tools.infrastructure.worker_pool import map_jobs, open_worker_pool
from paceloop_tools.tips.datasets.factory import open_source
from paceloop_tools.tips.datasets.heart_source import HeartSource
from paceloop_tools.tips.datasets.reaction_diffusion_source import Labeller
from paceloop_tools.tips.datasets.sequence import RandomStream, create_rng
from paceloop_tools.tips.evaluation.evaluator import Evaluator, wrap_single_frame_finder
from paceloop_tools.tips.training.local import Hyperparameters, train_local_finder
from paceloop_tools.tips.training.whole_frame import TEST_FRAMES, TRAINING_FRAMES, fit_whole_frame

TipDesign = Literal["local", "local-random", "whole-frame"]
# A whole-frame model has `f1` and `f1_same_run`; a local one has all scores but `f1_same_run`.
TipTrainingReport = TypedDict(
    "TipTrainingReport",
    {
        "model": str,
        "system": str,
        "design": TipDesign,
        "f1": float | None,
        "f1_same_run": float | None,
        "f1_noise_0.1": float | None,
        "f1_noise_0.3": float | None,
        "distance_error_px": float | None,
        "false_tips": dict[str, int],
    },
    total=False,
)


def learn_tips(
    system: str,
    *,
    out: str | PathLike[str],
    design: TipDesign = "local",
    labels: Labeller | None = None,
    quick: bool = False,
    seed: int = 0,
    settings: Mapping[str, object] | None = None,
    workers: int | None = None,
    force: bool = False,
) -> TipTrainingReport:
    """Train a finder of `design` on `workers` processes, save it to `out`, and return its scores.

    `system` is a reaction-diffusion system, or a heart scenario with `settings`. `labels` is the
    classical method that defines the true tips. `quick` uses less data and fewer steps. Raises
    InputError if the system has no spirals, or if `out` exists without `force`.
    """
    if design not in (designs := get_args(TipDesign)):
        raise InputError(Parameter("design", design), f" must be one of {', '.join(designs)}")
    out = Path(out)
    source, run_count = open_source(system, settings, labels), 2 if quick else 9
    evaluator = Evaluator(source, seed, RandomStream.VALIDATION)
    inputs = source.scenario.source_files if isinstance(source, HeartSource) else ()
    report = TipTrainingReport(model=str(out), system=source.name, design=design)
    with stage_output_file(out, force, inputs=inputs) as staged, open_worker_pool(workers) as pool:
        if design == "whole-frame":
            frame_count = TRAINING_FRAMES // (5 if quick else 1)
            rng = create_rng(seed, RandomStream.TRAINING)
            run = source.generate_sequence("single", rng, frame_count + TEST_FRAMES, 1)
            whole = fit_whole_frame(
                run.frames[:frame_count], run.labels[:frame_count], source.name, rng
            )
            whole.to_file().save(staged)
            score = partial(evaluator.score_method, wrap_single_frame_finder(whole.find))
            same_run = score([run[frame_count:]])  # first: it continues from the training state
            new_runs = score(evaluator.generate_sequences("single", run_count))
            return report | {"f1": new_runs.f1, "f1_same_run": same_run.f1}
        hyperparameters = Hyperparameters.from_options(quick, tuned=design == "local")
        local = train_local_finder(source, hyperparameters, seed, pool)
        local.to_file().save(staged)
        validate = partial(_validate_finder, local, evaluator, run_count)
        scores, false_tips = map_jobs(pool, validate, [True, False], "validating")
        return report | scores | false_tips


def _validate_finder(
    finder: LocalFinder, evaluator: Evaluator, run_count: int, with_tips: bool
) -> TipTrainingReport:
    method = wrap_single_frame_finder(finder.find)
    if not with_tips:
        return {"false_tips": evaluator.count_false_tips({"found": method}, run_count)}
    runs = evaluator.generate_sequences("spirals", run_count)
    clean, noisy, noisier = (evaluator.score_method(method, runs, noise) for noise in (0, 0.1, 0.3))
    return {
        "f1": clean.f1,
        "f1_noise_0.1": noisy.f1,
        "f1_noise_0.3": noisier.f1,
        "distance_error_px": clean.distance_error_px,
    }
