"""Selection, labels and scales of the leads that are plotted."""

import math

import numpy as np

from paceloop_protocol.array_types import Floats
from paceloop_protocol.leads import LeadGroup

MAX_TRACES = 8  # of the sensors, and of the injectors


def select_displayed_leads(group: LeadGroup, max_count: int = MAX_TRACES) -> list[int]:
    """Return the indices of at most `max_count` evenly spaced leads of `group`."""
    return [round(i) for i in np.linspace(0, len(group) - 1, min(len(group), max_count)).tolist()]


def format_lead_label(group: LeadGroup, index: int) -> str:
    """Return the name of lead `index` of `group`, or else its position, or else the index."""
    if group.names:
        return group.names[index]
    return "[{}, {}]".format(*group.positions[index]) if group.positions else str(index)


def compute_plot_range(values: Floats) -> tuple[int, int]:
    """Return the narrowest integer range that contains 0, 1 and the finite `values`."""
    finite = values[np.isfinite(values)]
    return math.floor(finite.min(initial=0)), math.ceil(finite.max(initial=1))
