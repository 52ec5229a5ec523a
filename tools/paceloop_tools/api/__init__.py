"""One function per command. Users import these names from `paceloop`; see `docs/api.md`.

Keywords have the names of the command's options. Invalid input raises `InputError`, and an
operation that cannot finish raises `RunError`. Importing this package loads only the standard
library, which keeps `--help` fast: each function imports its implementation when it is called.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from paceloop_protocol.errors import InputError, PaceloopError, RunError
from paceloop_tools.api.analysis import export, profile, report, score
from paceloop_tools.api.arguments import normalize_arguments
from paceloop_tools.api.experiments import compare, demo, latency, reproduce, sweep
from paceloop_tools.api.run import (
    list_scenarios,
    read_builtin_scenario,
    run,
    serve_plant,
    simulate,
    swap,
)
from paceloop_tools.api.run_result import Run, VerdictWarning
from paceloop_tools.api.training import learn, place, record, train
from paceloop_tools.api.verification import bridge, check, generate_keys, replay, test, verify

if TYPE_CHECKING:
    from paceloop_controller.client.runner import run_controller
    from paceloop_plant.scenario.loader import change_scenario, load_scenario
    from paceloop_plant.scenario.schema import Scenario
    from paceloop_plant.scenario.user_plant import Plant
    from paceloop_protocol.leads import LeadGroup
    from paceloop_protocol.reference import Reference
    from paceloop_tools.analysis.metrics.registry import Summary
    from paceloop_tools.experiments.tip_benchmark.runner import reproduce_tips
    from paceloop_tools.tips.detection.pipeline import find_tips
    from paceloop_tools.tips.training.pipeline import learn_tips
else:
    _LAZY_MODULES = {
        "run_controller": "paceloop_controller.client.runner",
        "change_scenario": "paceloop_plant.scenario.loader",
        "load_scenario": "paceloop_plant.scenario.loader",
        "Scenario": "paceloop_plant.scenario.schema",
        "Plant": "paceloop_plant.scenario.user_plant",
        "LeadGroup": "paceloop_protocol.leads",
        "Reference": "paceloop_protocol.reference",
        "Summary": "paceloop_tools.analysis.metrics.registry",
        "reproduce_tips": "paceloop_tools.experiments.tip_benchmark.runner",
        "find_tips": "paceloop_tools.tips.detection.pipeline",
        "learn_tips": "paceloop_tools.tips.training.pipeline",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        item = getattr(import_module(_LAZY_MODULES[name]), name)
        if not isinstance(item, type):
            item = normalize_arguments(item)
            item.__module__ = __name__  # where pickle finds the wrapper
        return globals().setdefault(name, item)


__all__ = [
    "InputError", "LeadGroup", "PaceloopError", "Plant", "Reference", "Run", "RunError", "Scenario",
    "Summary", "VerdictWarning", "bridge", "change_scenario", "check", "compare", "demo", "export",
    "find_tips", "generate_keys", "latency", "learn", "learn_tips", "list_scenarios",
    "load_scenario", "place", "profile", "read_builtin_scenario", "record", "replay", "report",
    "reproduce", "reproduce_tips", "run", "run_controller", "score", "serve_plant", "simulate",
    "swap", "sweep", "test", "train", "verify",
]  # fmt: skip
