"""Create the source of labelled sequences for a system or a scenario."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from paceloop_plant.reaction_diffusion.systems import SYSTEMS
from paceloop_plant.scenario.loader import list_builtin_scenarios, load_scenario
from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.tips.datasets.heart_source import HeartSource
from paceloop_tools.tips.datasets.reaction_diffusion_source import Labeller, SystemSource
from paceloop_tools.tips.datasets.sequence import SequenceSource

HEART_SIDE_RANGE = (16, 192)


def open_source(
    name: str, settings: Mapping[str, Any] | None = None, labeller: Labeller | None = None
) -> SequenceSource:
    """Return the source `name`: a reaction-diffusion system, or a heart scenario with `settings`.

    `labeller` overrides the default labelling method. Raises InputError for an unknown name, an
    argument that does not apply, or a scenario without a sheet of 16 to 192 cells per side.
    """
    if labeller not in (None, "jacobian", "phase"):
        raise InputError(Parameter("labels", labeller), " must be jacobian or phase")
    if name.lower() in SYSTEMS:
        if settings:
            raise InputError(
                Parameter("settings", next(iter(settings))), f": {name} is not a scenario"
            )
        return SystemSource(name.lower(), labeller)
    if name.lower() not in list_builtin_scenarios() and not Path(name).exists():
        raise InputError(
            f"{name} is not a system ({', '.join(SYSTEMS)}), a scenario file, "
            "or a built-in scenario such as spiral or fibrillation"
        )
    if labeller == "jacobian":
        raise InputError(Parameter("labels", labeller), f": a heart such as {name} needs phase")
    scenario, (min_side, max_side) = load_scenario(name, settings), HEART_SIDE_RANGE
    if not scenario.capabilities.has_tissue:
        raise InputError(f"{name} has no [tissue], and so no spirals")
    for key in ("rows", "cols"):
        if not min_side <= (side := getattr(scenario.tissue, key)) <= max_side:
            raise InputError(
                f"{name}: tissue.{key} = {side} must be {min_side} to {max_side} "
                "for training; the model then works on sheets of any size"
            )
    return HeartSource(scenario)
