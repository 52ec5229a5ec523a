"""One experiment: every method under the published protocol, and on independent runs."""

from dataclasses import dataclass, replace
from typing import TypeAlias, TypedDict

import numpy as np

from paceloop_controller.tips.detections import Tips
from paceloop_controller.tips.local.finder import LocalFinder
from paceloop_tools.tips.datasets.augmentation import add_noise
from paceloop_tools.tips.datasets.factory import open_source
from paceloop_tools.tips.datasets.reaction_diffusion_source import Labeller
from paceloop_tools.tips.datasets.sequence import LabelledSequence, RandomStream, Scene, create_rng
from paceloop_tools.tips.evaluation.evaluator import (
    DetectionMethod,
    Evaluator,
    create_jacobian_method,
    wrap_single_frame_finder,
)
from paceloop_tools.tips.training.whole_frame import TEST_FRAMES, TRAINING_FRAMES, fit_whole_frame

FalseTipCounts: TypeAlias = dict[str, str | int]  # the experiment, frames, and a count per method
_SMOOTHINGS_PX = (0.7, 1.0, 1.5, 2.0, 3.0)


@dataclass(frozen=True)
class Experiment:
    """A system, the method that labels it, and the noise levels to score."""

    name: str
    system: str
    labeller: Labeller | None = None
    scene: Scene = "single"  # of the run that is split into training and test frames
    noises: tuple[float, ...] = (0.0,)

    @property
    def model_name(self) -> str:
        """The name of the local model, which experiments on the same labels share."""
        return f"{self.system}-{self.labeller}" if self.labeller else self.system


class MethodScores(TypedDict, total=False):
    """The scores of one method at one noise level. The manual's page on tips defines them."""

    experiment: str
    noise: float
    method: str
    repeats: int
    ac_percent: float
    worst_ac_percent: float
    de_px: float | None
    f1_same_run: float
    f1_new_runs: float | None
    de_new_runs_px: float | None
    labels_new_runs: int
    chirality_given: int
    chirality_wrong: int
    smoothing_px: float  # only for the smoothed Jacobian


def compare_methods(
    quick: bool, seed: int, job: tuple[Experiment, LocalFinder]
) -> tuple[list[MethodScores], FalseTipCounts]:
    """Return the scores for each noise level and method of `job`, and the false tip counts.

    The whole-frame reservoir trains on the start of one run and is tested on consecutive slices
    of the remainder. The local finder was trained on other runs. `quick` uses less data.
    """
    experiment, local = job
    source = open_source(experiment.system, labeller=experiment.labeller)
    train_count, test_count = (200, 10) if quick else (TRAINING_FRAMES, TEST_FRAMES)
    repeats, runs = (2, 2) if quick else (10, 40)
    rng = create_rng(seed, RandomStream.SLIDES)
    run = source.generate_sequence(experiment.scene, rng, train_count + repeats * test_count, 1)
    starts = range(train_count, len(run.frames), test_count)
    slices = [run[start : start + test_count] for start in starts]
    test = Evaluator(source, seed, RandomStream.TEST)
    validation = Evaluator(source, seed, RandomStream.VALIDATION)
    new_runs = test.generate_sequences("spirals", runs)
    same_shape = [each for each in new_runs if each.frames.shape[1:] == run.frames.shape[1:]]
    held_out = validation.generate_sequences("spirals", 1 if quick else 3)
    rows: list[MethodScores] = []
    for noise in experiment.noises[:: 4 if quick else 1]:
        noisy = add_noise(run.frames[:train_count], noise * source.noise_unit, rng)
        whole = fit_whole_frame(noisy, run.labels[:train_count], source.name, rng)
        smoothing_px = _select_smoothing_px(validation, held_out, noise)
        methods = {
            "whole-frame": wrap_single_frame_finder(whole.find),
            "local": wrap_single_frame_finder(local.find),
            "jacobian": create_jacobian_method(0),
            "jacobian-smoothed": create_jacobian_method(smoothing_px),
        }
        for name, method in methods.items():
            test.reset_noise()
            row = MethodScores(experiment=experiment.name, noise=noise, method=name)
            row |= _score_slices(test, method, slices[: 2 if noise else None], noise)
            metrics = test.score_method(
                method, same_shape if name == "whole-frame" else new_runs, noise
            )
            row |= {
                "f1_new_runs": metrics.f1,
                "de_new_runs_px": metrics.distance_error_px,
                "labels_new_runs": metrics.true_positives + metrics.false_negatives,
                "chirality_given": metrics.chirality_given,
                "chirality_wrong": metrics.chirality_wrong,
            }
            if name == "jacobian-smoothed":
                row["smoothing_px"] = smoothing_px
            rows.append(row)
    compared = {"local": methods["local"], "jacobian-smoothed": create_jacobian_method(2.0)}
    counts = test.count_false_tips(compared, 3 if quick else 30)
    return rows, {"experiment": experiment.name, **counts}


def _select_smoothing_px(evaluator: Evaluator, runs: list[LabelledSequence], noise: float) -> float:
    def compute_f1(smoothing_px: float) -> float:
        evaluator.reset_noise()
        return evaluator.score_method(create_jacobian_method(smoothing_px), runs, noise).f1 or 0

    return max(_SMOOTHINGS_PX, key=compute_f1)


def _score_slices(
    evaluator: Evaluator, method: DetectionMethod, slices: list[LabelledSequence], noise: float
) -> MethodScores:
    """The published protocol compares pixels, so both detections and labels are rounded."""
    rounded = [replace(each, labels=list(map(_round_positions, each.labels))) for each in slices]
    slice_metrics = [
        evaluator.score_method(lambda *pair: _round_positions(method(*pair)), [sequence], noise)
        for sequence in rounded
    ]
    errors = [each.distance_error_px or 0 for each in slice_metrics if each.true_positives]
    return {
        "repeats": len(slice_metrics),
        "ac_percent": float(np.mean([metrics.accuracy_percent for metrics in slice_metrics])),
        "worst_ac_percent": min(metrics.accuracy_percent for metrics in slice_metrics),
        "de_px": float(np.mean(errors)) if errors else None,
        "f1_same_run": float(np.mean([metrics.f1 or 0 for metrics in slice_metrics])),
    }


def _round_positions(tips: Tips) -> Tips:
    return replace(tips, positions=np.rint(tips.positions))
