"""Means with 95% confidence intervals."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from scipy import stats


class Estimate(TypedDict):
    """A mean over `runs` runs, with the bounds of its 95% confidence interval."""

    mean: float
    low: float | None  # None for a single run
    high: float | None
    runs: int


def estimate_mean(values: Sequence[float]) -> Estimate:
    """Estimate the mean of `values`, with Wilson's interval for booleans and else Student's."""
    run_count, mean = len(values), float(np.mean(values))
    if all(isinstance(value, bool) for value in values):
        low, high = stats.binomtest(sum(values), run_count).proportion_ci(method="wilson")
    elif run_count > 1:
        half_width = stats.t.ppf(0.975, run_count - 1) * stats.sem(values)
        low, high = mean - half_width, mean + half_width
    else:
        return Estimate(mean=mean, low=None, high=None, runs=run_count)
    return Estimate(mean=mean, low=float(low), high=float(high), runs=run_count)


def estimate_paired_proportion(differences: Sequence[int]) -> Estimate:
    """Estimate a difference of proportions from paired `differences` (-1, 0 or 1).

    The interval is Agresti and Min's: Student's has no width when all pairs agree, however few.
    """
    run_count = len(differences)
    wins, losses, total = differences.count(1) + 0.5, differences.count(-1) + 0.5, run_count + 2
    centre = (wins - losses) / total
    half_width = stats.norm.ppf(0.975) * np.sqrt(wins + losses - (wins - losses) * centre) / total
    low, high = np.clip([centre - half_width, centre + half_width], -1, 1).tolist()
    return Estimate(mean=sum(differences) / run_count, low=low, high=high, runs=run_count)


def format_estimate(estimate: Estimate | None, as_percent: bool = False) -> str:
    """Return "mean [low, high]", in percent if `as_percent`, or "-" for None."""
    if estimate is None:
        return "-"
    mean, low, high = estimate["mean"], estimate["low"], estimate["high"]
    style = ".0%" if as_percent else ".3g" if abs(mean) < 999 else ",.0f"
    bounds = f" [{low:{style}}, {high:{style}}]" if low is not None else ""
    return f"{mean:{style}}{bounds}"
