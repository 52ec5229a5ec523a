"""What the command line needs from the lower layers in order to present a result. Not public."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from paceloop_tools.experiments.tip_benchmark.runner import TipBenchmarkReport

Table: TypeAlias = tuple[list[str], list[list[Any]]]  # the column names and the rows


def raise_for_verdict(verdict: str, message: str) -> None:
    """Unless `verdict` is "passed", raise the error that has its exit status."""
    from paceloop_tools.analysis.metrics import verdict as verdicts

    verdicts.raise_for_verdict(verdict, message)


def tabulate_estimates(estimates: Mapping[str, Mapping[str, Any]]) -> Table:
    """Return a row of means and confidence intervals for each controller of a comparison."""
    from paceloop_tools.analysis.metrics.registry import Trait, list_metric_keys
    from paceloop_tools.experiments.comparison.confidence_intervals import format_estimate
    from paceloop_tools.experiments.comparison.runner import PROPORTION_KEYS

    present = {key for scores in estimates.values() for key in scores}
    keys = [key for key in ("failed", *list_metric_keys(Trait.IN_COMPARISON)) if key in present]
    return ["controller", *keys], [
        [name, *(format_estimate(scores.get(key), key in PROPORTION_KEYS) for key in keys)]
        for name, scores in estimates.items()
    ]


def tabulate_tip_benchmark(report: TipBenchmarkReport) -> dict[str, Table]:
    """Return the tables of `report`, by title."""
    from paceloop_tools.experiments.tip_benchmark.runner import build_tables

    return build_tables(report)
