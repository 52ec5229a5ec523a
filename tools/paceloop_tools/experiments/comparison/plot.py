"""The plot of a comparison: success against charge, or else control error against current."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from paceloop_tools.analysis.metrics.registry import METRICS, Trait, list_metric_keys
from paceloop_tools.experiments.comparison.confidence_intervals import Estimate


class DoseResponse(NamedTuple):
    """The fraction of a controller's runs that succeeded with at most each of `charges`."""

    charges: list[float]
    rates: list[float]


def compute_dose_response(summaries: Sequence[Mapping[str, Any]], goal_key: str) -> DoseResponse:
    """Return the curve of `goal_key` over the `summaries` that had an arrhythmia, from charge 0."""
    induced = [summary for summary in summaries if summary.get("induced")]
    charges = sorted(summary["charge"] for summary in induced if summary.get(goal_key))
    rates = [(index + 1) / len(induced) for index in range(len(charges))]
    return DoseResponse([0.0, *charges], [0.0, *rates])


def plot_comparison(
    result: Mapping[str, Any],
    runs: Mapping[str, Sequence[Mapping[str, Any]]],
    current_unit: str,
    path: Path,
) -> None:
    """Plot the comparison `result`, whose summaries by controller are `runs`, into `path`."""
    controllers = result["controllers"]
    keys = [key for key in METRICS if any(key in scores for scores in controllers.values())]
    goal_keys = [key for key in list_metric_keys(Trait.GOAL) if key in keys]
    is_dose_response = bool(goal_keys) and {"induced", "charge"} <= set(keys)
    if is_dose_response:
        x_key, y_key, x_metric = "charge", goal_keys[0], METRICS["charge"]
    else:
        x_key, x_metric = "mean_current", METRICS["mean_current"]._replace(unit=current_unit)
        y_key = max(["missed", *keys], key=lambda key: METRICS[key].plot_priority)
    y_metric = METRICS[y_key]
    with rc_context({"text.parse_math": False}):  # a name may hold dollar signs
        figure = Figure(figsize=(7, 4), layout="constrained")
        axes = figure.subplots()
        handles: dict[str, Any] = {}
        for index, (name, scores) in enumerate(controllers.items()):
            causes = ", ".join(failure["cause"] for failure in result["failures"][name])
            label = f"{name}\nFAILED {scores['failed']['mean']:.0%}: {causes}" if causes else name
            color = f"C{index}"
            style: dict[str, Any] = {"marker": "osD^v<>"[index % 7], "capsize": 3, "color": color}
            if causes:
                style |= {"marker": "X", "markersize": 11, "markeredgecolor": "red"}
            if y_key in scores and x_key in scores:
                x, y = scores[x_key], scores[y_key]
                bars = _get_error_bar(y), _get_error_bar(x)
                handles[label] = axes.errorbar(x["mean"], y["mean"], *bars, **style)
            elif causes:
                handles[label] = axes.errorbar([], [], **style)
            if is_dose_response:
                curve = compute_dose_response(runs[name], y_key)
                axes.step(*curve, where="post", color=color, alpha=0.5)
        title = f"{result['scenario']}: {len(result['seeds'])} seeds, 95% intervals"
        if is_dose_response:
            title += "\nPoints: means. Curves: runs that succeeded within that charge"
            axes.set(ylim=(-0.03, 1.03), xlim=(-0.02 * axes.get_xlim()[1], None))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_title(title, fontsize="medium")
        axes.set(xlabel=x_metric.format_label())
        axes.set(ylabel=f"{y_metric.format_label()} ({y_metric.direction} is better)")
        axes.grid(alpha=0.3)
        figure.legend([*handles.values()], [*handles], loc="outside right upper", frameon=False)
        figure.savefig(path, dpi=110)


def _get_error_bar(estimate: Estimate) -> list[list[float]] | None:
    mean, low, high = estimate["mean"], estimate["low"], estimate["high"]
    return None if low is None or high is None else [[max(mean - low, 0)], [max(high - mean, 0)]]
