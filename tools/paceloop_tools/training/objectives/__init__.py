"""Training objectives: how run logs become the inputs and targets of a regression."""

from paceloop_tools.training.objectives.base import Objective
from paceloop_tools.training.objectives.imitation import ImitationObjective
from paceloop_tools.training.objectives.inverse import InverseObjective

__all__ = ["OBJECTIVES", "Objective"]

OBJECTIVES: dict[str, type[Objective]] = {
    "inverse": InverseObjective,
    "imitation": ImitationObjective,
}
