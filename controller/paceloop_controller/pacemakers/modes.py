"""The built-in controllers: a class for each mode, with its settings as keyword parameters."""

from collections.abc import Mapping
from inspect import Parameter, Signature
from typing import Any, ClassVar

from paceloop_controller.pacemakers.settings import MODES, get_nominal_values, resolve_settings
from paceloop_controller.pacemakers.state_machine import Pacemaker
from paceloop_protocol.leads import Leads

# Unlike the nominal values: without these, tracking can sustain a tachycardia.
_TRACKING_DEFAULTS = {"mode_switch": True, "pmt_termination": True}


def create_signature(defaults: Mapping[str, Any]) -> Signature:
    """Return the signature of a factory that takes `leads` and the keywords of `defaults`."""
    keywords = (Parameter(k, Parameter.KEYWORD_ONLY, default=v) for k, v in defaults.items())
    return Signature([Parameter("leads", Parameter.POSITIONAL_OR_KEYWORD), *keywords])


class _BuiltInMode(Pacemaker):
    """A subclass that is named for a mode paces in that mode."""

    mode: ClassVar[str]
    defaults: ClassVar[dict[str, Any]]  # those that differ from the nominal values
    __signature__: ClassVar[Signature]

    def __init_subclass__(cls) -> None:
        if (mode := cls.__name__.lower()) in MODES:
            nominal = get_nominal_values(mode)
            cls.mode = mode
            cls.defaults = {k: v for k, v in _TRACKING_DEFAULTS.items() if k in nominal}
            cls.__signature__ = create_signature(nominal | cls.defaults)

    def __init__(self, leads: Leads, **params: Any) -> None:
        super().__init__(leads, resolve_settings(self.mode, self.defaults | params))


class Aoo(_BuiltInMode):
    """Paces the atrium at a fixed rate."""


class Voo(_BuiltInMode):
    """Paces the ventricle at a fixed rate."""


class Doo(_BuiltInMode):
    """Paces both chambers at a fixed rate."""


class Aai(_BuiltInMode):
    """Paces the atrium on demand."""


class Vvi(_BuiltInMode):
    """Paces the ventricle on demand."""


class Aat(_BuiltInMode):
    """Paces the atrium on demand, and on each sensed beat."""


class Vvt(_BuiltInMode):
    """Paces the ventricle on demand, and on each sensed beat."""


class Vdd(_BuiltInMode):
    """Paces the ventricle on demand, and tracks the atrium."""


class Ddi(_BuiltInMode):
    """Paces both chambers on demand, without tracking."""


class Ddd(_BuiltInMode):
    """Paces both chambers on demand, and tracks the atrium."""


class Aoor(_BuiltInMode):
    """`Aoo` with rate response."""


class Voor(_BuiltInMode):
    """`Voo` with rate response."""


class Door(_BuiltInMode):
    """`Doo` with rate response."""


class Aair(_BuiltInMode):
    """`Aai` with rate response."""


class Vvir(_BuiltInMode):
    """`Vvi` with rate response."""


class Vddr(_BuiltInMode):
    """`Vdd` with rate response."""


class Ddir(_BuiltInMode):
    """`Ddi` with rate response."""


class Dddr(_BuiltInMode):
    """`Ddd` with rate response."""
