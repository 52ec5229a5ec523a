"""The bridge between the plant and a serial device.

Importing it raises InputError if the `serial` extra is not installed.
"""

from importlib.util import find_spec

from paceloop_protocol.errors import InputError

if not (find_spec("serial") and find_spec("cobs")):
    raise InputError("a serial device needs the serial extra: pip install 'paceloop[serial]'")
