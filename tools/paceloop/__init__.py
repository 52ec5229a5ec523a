"""The public namespace: the controller interface, the errors, and one function per command.

Each name is imported on first use, so a controller file that uses only the interface needs nothing
but numpy, msgpack and pyzmq. `docs/api.md` lists the names.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from paceloop_controller import *  # noqa: F403
    from paceloop_tools.api import *  # noqa: F403
else:
    _MODULE_NAMES = ("paceloop_controller", "paceloop_tools.api")

    def __getattr__(name: str) -> object:
        modules = map(import_module, _MODULE_NAMES)
        if name == "__all__":
            return sorted(key for module in modules for key in module.__all__)
        for module in modules:
            if name in module.__all__:
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
