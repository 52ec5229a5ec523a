"""The parts that the tissue heart and the event-level heart share."""
