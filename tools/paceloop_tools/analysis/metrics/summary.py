"""The summary of a run, assembled from the scorers in the registry."""

import math
from pkgutil import resolve_name
from typing import Any, cast

from paceloop_plant.log.reader import RunLog
from paceloop_tools.analysis.metrics.registry import METRICS, Summary, list_scorers
from paceloop_tools.analysis.metrics.run_data import RunData
from paceloop_tools.analysis.metrics.verdict import evaluate_run


def summarise_run(log: RunLog) -> Summary:
    """Return the scores and the verdict of `log`. Raises InputError if the log is damaged."""
    run, ending = RunData(log), log.end["ending"]
    values: dict[str, Any] = {
        "run": str(log.directory),
        **{key: log.header[key] for key in ("scenario", "controller", "seed", "clock")},
        **{k: v for k in ("draws", "lattice_velocity_error") if (v := log.header.get(k))},
        "completed": ending == "completed",
        **({} if ending == "completed" else {"ending": ending, "problem": log.end["problem"]}),
        "ticks": run.tick_count,
    }
    has_state = run.tick_count > 0 and ending != "not_finite"
    for scorer in list_scorers(log.capabilities):
        if has_state or not scorer.needs_state:
            values |= resolve_name(f"{__package__}.{scorer.function}")(run)
    values |= evaluate_run(run, values)
    # A run of one or two ticks has zero variance, and so a non-finite error.
    keys = [k for k, v in values.items() if not isinstance(v, float) or math.isfinite(v)]
    return cast(Summary, {key: values[key] for key in sorted(keys, key=list(METRICS).index)})
