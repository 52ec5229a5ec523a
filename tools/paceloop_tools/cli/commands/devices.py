"""The commands that connect a device."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from paceloop_protocol.errors import RunError
from paceloop_protocol.runtime.environment import ENDPOINT_VARIABLE
from paceloop_tools import api
from paceloop_tools.cli import options
from paceloop_tools.cli.options import call_api
from paceloop_tools.cli.output import print_result, print_table

app = Typer()

_LEADS_HELP = "The source of the leads. [default: a model's own, or the first built-in that fits]"
_PORT_HELP = "A serial port, or tcp://127.0.0.1:PORT where an emulator listens."


@app.command()
def check(
    controller: options.ControllerArgument,
    scenario: Annotated[
        str | None, Option("--scenario", metavar="SCENARIO", help=_LEADS_HELP)
    ] = None,
    settings: options.Settings = None,
    params: options.Params = None,
    timeout: Annotated[float, Option(metavar="SECONDS", help="The limit for each step.")] = 10.0,
    as_json: options.Json = False,
) -> None:
    """Test a controller process against the wire protocol, and give a reason for each failure."""
    report = call_api(api.check, locals())
    rules = report["rules"]
    if as_json:
        print_result(report, as_json)
    else:
        rows = [(rule["rule"], rule["result"], rule["reason"] or rule["demand"]) for rule in rules]
        print_table(["rule", "result", "detail"], rows, f"With the leads of {report['leads']}")
    if failed := [rule["rule"] for rule in rules if rule["result"] == "fail"]:
        raise RunError(f"{controller} does not conform: {', '.join(failed)}")


@app.command()
def bridge(
    port: Annotated[str, Argument(metavar="PORT", help=_PORT_HELP)],
    connect: Annotated[
        str, Option(metavar="ENDPOINT", envvar=ENDPOINT_VARIABLE, help="The plant's endpoint.")
    ],
    baud: Annotated[int | None, Option(help="8N1. [default: 921600; over TCP, no limit]")] = None,
    allow_slow: Annotated[
        bool, Option("--allow-slow", help="Accept any baud rate: for lockstep, or native USB.")
    ] = False,
    wait: Annotated[float, Option(metavar="SECONDS", help="The timeout for the hello.")] = 30.0,
    key: options.Key = None,
    plant_key: options.PlantKey = None,
    as_json: options.Json = False,
) -> None:
    """Connect a microcontroller on a serial line to a plant, for one run."""
    print_result(call_api(api.bridge, locals()), as_json)


@app.command()
def keys(
    names: Annotated[
        options.Strings,
        Argument(metavar="[NAME]...", help="One pair each. [default: plant controller]"),
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="The directory to add them to.")] = Path(
        "keys"
    ),
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Generate the CURVE keys that a plant and a controller on two hosts need.

    NAME.key_secret stays on its host. Copy NAME.key to the other one. Then:

    \b
    paceloop plant SCENARIO --bind tcp://0.0.0.0:5555 \\
        --key plant.key_secret --allow controller.key
    paceloop controller CONTROLLER --connect tcp://HOST:5555 \\
        --key controller.key_secret --plant-key plant.key
    """
    key_files = call_api(api.generate_keys, locals())
    if as_json:
        print_result({"keys": key_files}, as_json)
    else:
        rows = [(name, files["secret"], files["public"]) for name, files in key_files.items()]
        print_table(["name", "keep secret", "copy to the other host"], rows)
