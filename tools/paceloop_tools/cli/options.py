"""The options that several commands share, and their conversion to API keywords."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools.cli.output import print_result

_T = TypeVar("_T")

Strings = list[str] | None
Scenario = Annotated[
    str, Argument(metavar="SCENARIO", help="A built-in name, a TOML file or file.py:Class.")
]
RunDirectory = Annotated[Path, Argument(metavar="RUN", help="A run directory.")]
CONTROLLER_HELP = (
    "A built-in name, a model file, file.py:Class, module:Class, exec:COMMAND or qemu:FILE.elf."
)
Controller = Annotated[str, Option("--controller", metavar="CONTROLLER", help=CONTROLLER_HELP)]
ControllerArgument = Annotated[str, Argument(metavar="CONTROLLER", help=CONTROLLER_HELP)]


def declare_repeatable(flag: str, description: str, metavar: str = "KEY=VALUE") -> Any:
    """Return the declaration of an option `flag` that may be given several times."""
    return Option(flag, metavar=metavar, help=f"{description} Repeatable.")


def declare_file(description: str) -> Any:
    """Return the declaration of an option whose value is a file."""
    return Option(metavar="FILE", help=description)


Settings = Annotated[Strings, declare_repeatable("--set", "Set a dotted scenario key.")]
Params = Annotated[Strings, declare_repeatable("--param", "Set a controller parameter.")]
Seed = Annotated[int, Option(help="The seed of every random number generator.")]
Seconds = Annotated[float, Option(help="Simulated seconds.")]
Rate = Annotated[
    float | None, Option(metavar="HZ", help="Ticks per second, 20 to 100: loop.rate_hz.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]
Force = Annotated[bool, Option("--force", help="Replace earlier output of paceloop.")]
Quick = Annotated[bool, Option("--quick", help="A smaller, faster version.")]
OutputDirectory = Annotated[
    Path | None, Option(metavar="DIR", help="The directory to write. [default: new, in runs/]")
]
OutputModel = Annotated[Path, Option(metavar="MODEL", help="The model file to write.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Send the work to this Dask scheduler.")
]
Workers = Annotated[int | None, Option(help="Worker processes. [default: one per core]")]
Key = Annotated[Path | None, declare_file("This side's CURVE .key_secret file.")]
PlantKey = Annotated[Path | None, declare_file("The plant's CURVE .key file.")]


def call_api(
    function: Callable[..., _T], options: Mapping[str, Any], *args: object, **parsed: object
) -> _T:
    """Call the API `function` with those of `options`, a command's `locals()`, that it declares.

    KEY=VALUE lists become dictionaries, and `rate` becomes a setting. `args` and `parsed` are the
    arguments that the command has converted itself; `parsed` takes precedence over `options`.
    If the call fails after producing a partial result, print that result.
    """
    from paceloop_protocol.runtime.parameters import parse_assignments

    declared = inspect.signature(function).parameters.values()
    names = {p.name for p in declared if p.kind != p.VAR_POSITIONAL} - parsed.keys()
    keywords = {name: value for name, value in options.items() if name in names}
    for name in keywords.keys() & {"settings", "params", "standby_params"}:
        keywords[name] = parse_assignments(name, keywords[name])
    if (rate_hz := options.get("rate")) is not None:
        keywords["settings"]["loop.rate_hz"] = rate_hz
    try:
        return function(*args, **keywords, **parsed)
    except BaseException as error:
        if result := getattr(error, "partial_result", None):
            print_result(result, options["as_json"])
        raise


def parse_swaps(swaps: Strings, swap_params: Strings) -> list[dict[str, Any]]:
    """Parse each `TICK=CONTROLLER` and `TICK:KEY=VALUE` into the API's `swaps`.

    With a single swap, a parameter needs no `TICK:`.
    """
    from paceloop_protocol.runtime.parameters import parse_assignments

    tables: list[dict[str, Any]] = []
    for text in swaps or ():
        if not (match := re.fullmatch(r"\s*([0-9]{1,18})\s*=\s*(.+)", text, re.DOTALL)):
            raise InputError(Parameter("swaps", text), ": write it as TICK=CONTROLLER")
        tables.append({"tick": int(match[1]), "controller": match[2], "params": {}})
    for text in swap_params or ():
        prefix = re.match(r"\s*([0-9]{1,18})\s*:", text)
        targets = [table for table in tables if not prefix or table["tick"] == int(prefix[1])]
        if len(targets) != 1:
            hint = ": write it as TICK:KEY=VALUE, with the tick of one ", Parameter("swaps")
            raise InputError(Parameter("swap_params", text), *hint)
        targets[0]["params"] |= parse_assignments(
            "swap_params", [text[prefix.end() if prefix else 0 :]]
        )
    return tables


def parse_axes(name: str, texts: Iterable[str] | None) -> dict[str, list[Any]]:
    """Parse `KEY=1,2,3` or `KEY=[1,2,3]` for the parameter `name`. Values are TOML, or strings."""
    from paceloop_protocol.runtime.parameters import parse_assignments

    axes = {}
    for text in texts or ():
        [key], values = parse_assignments(name, [text]), text.partition("=")[2]
        if key in axes:
            raise InputError(Parameter(name, key), " is given twice; list its values in one")
        items = parse_assignments(name, [f"v=[{values}]"])["v"]
        if isinstance(items, str):
            words = values.strip("[] ").split(",")
            items = [parse_assignments(name, [f"v={word}"])["v"] for word in words]
        axes[key] = items[0] if len(items) == 1 and isinstance(items[0], list) else items
    return axes
