"""Detection of spiral wave tips in frames of a scalar field."""

from paceloop_controller.tips.detections import Tips
from paceloop_controller.tips.loader import load_finder

__all__ = ["Tips", "load_finder"]
