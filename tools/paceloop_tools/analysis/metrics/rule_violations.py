"""The summary keys of a run whose scenario declares a pacing mode."""

from paceloop_tools.analysis.metrics.registry import Summary
from paceloop_tools.analysis.metrics.run_data import RunData

MAX_LISTED_VIOLATIONS = 100


def score_rules(run: RunData) -> Summary:
    """Return `violation_count`, `violations` and `rules_exercised`, if `score.mode` is set."""
    if run.log.scenario.score.mode is None:
        return {}
    from paceloop_tools.analysis.metrics.timing_rules.coverage import list_rules
    from paceloop_tools.analysis.metrics.timing_rules.declaration import resolve_declared_settings
    from paceloop_tools.analysis.metrics.timing_rules.run_log import check_run_log

    settings = resolve_declared_settings(run.log.scenario)
    assert settings
    report = check_run_log(run.log, settings)
    return {
        "violation_count": len(report.violations),
        "violations": [v.to_dict() for v in report.violations[:MAX_LISTED_VIOLATIONS]],
        "rules_exercised": [rule.value for rule in list_rules(settings) if report.exercised[rule]],
    }
