"""Controllers and the protocol client. This module exports what a user's class needs."""

from paceloop_controller.interface import Controller, load_reference
from paceloop_protocol.leads import Leads
from paceloop_protocol.messages import Beat, Currents, Marker, Pulse, Reading

__all__ = [
    "Beat",
    "Controller",
    "Currents",
    "Leads",
    "Marker",
    "Pulse",
    "Reading",
    "load_reference",
]
