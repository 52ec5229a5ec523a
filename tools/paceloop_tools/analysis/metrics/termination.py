"""Whether an arrhythmia on a sheet was induced, and whether it was terminated."""

from paceloop_plant.log.reader import RunLog
from paceloop_plant.statistics.window import RESTING_MV, TERMINATED_S
from paceloop_tools.analysis.metrics.registry import Summary
from paceloop_tools.analysis.metrics.run_data import RunData


def score_termination(run: RunData) -> Summary:
    """Return `induced`, `terminated` and `terminated_ms`, if the goal of the run is `quiet`."""
    log = run.log
    if log.header["goal"] != "quiet" or not run.windows:
        return {}
    if not _is_induced(log):
        return {"induced": False}
    final, tick_ms = run.windows.final, log.leads.tick_ms
    quiet_from_ms = float(max(final.last_beat_ms.max(), run.last_current_ms))
    deadline_ms = final.end_tick * tick_ms - TERMINATED_S * 1000
    if quiet_from_ms > deadline_ms or not _is_at_rest_from(log, deadline_ms):
        return {"induced": True, "terminated": False}
    return {"induced": True, "terminated": True, "terminated_ms": quiet_from_ms}


def _is_induced(log: RunLog) -> bool:
    if "induced" in log.header:
        return bool(log.header["induced"])
    # Version 1 does not record it, but the scenario and the seed determine it.
    from paceloop_plant.rig import Rig

    return bool(Rig(log.scenario, log.seed, log.header["free_run"]).induced)


def _is_at_rest_from(log: RunLog, start_ms: float) -> bool:
    if "last_active_ms" in log.end:
        return bool(log.end["last_active_ms"] < start_ms)
    # For version 1 or a killed run, check every frame from `start_ms` on, or else the last frame.
    is_at_rest = False
    for time_ms, field in log.frames():
        is_at_rest = bool(field.max() < RESTING_MV)
        if time_ms >= start_ms and not is_at_rest:
            break
    return is_at_rest
