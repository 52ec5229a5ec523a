"""`paceloop controller`. It uses argparse to keep this process's memory and imports small."""

import argparse
import os
from pathlib import Path
from typing import NoReturn

from paceloop_controller.client.runner import run_controller
from paceloop_controller.registry import CONTROLLER_SYNTAX, parse_controller
from paceloop_controller.spec import ControllerSpec
from paceloop_protocol.errors import InputError, Parameter
from paceloop_protocol.messages import Hello, Role
from paceloop_protocol.runtime.environment import (
    ENDPOINT_VARIABLE,
    PARAMS_FILE_VARIABLE,
    ROLE_VARIABLE,
    TOKEN_VARIABLE,
)
from paceloop_protocol.runtime.parameters import deserialize_params, parse_assignments
from paceloop_protocol.runtime.scheduler import SchedulingOptions
from paceloop_protocol.session.successor_token import SuccessorToken


def main(arguments: list[str]) -> None:
    """Parse the command-line `arguments`, and run the controller that they name."""
    options = _build_parser().parse_args(arguments)
    if not options.connect:
        raise InputError(f"name the plant with --connect ENDPOINT, or in {ENDPOINT_VARIABLE}")
    options.params = parse_assignments("params", options.params)
    if params_file := os.environ.pop(PARAMS_FILE_VARIABLE, None):
        options.params = deserialize_params(Path(params_file).read_bytes())
    if (spec := parse_controller(options.controller, options.params)).is_program:
        _exec_program(spec, options)
    run_controller(**vars(options))


def build_arguments(
    controller: str,
    endpoint: str,
    role: Role = Role.ACTIVE,
    warmup_ticks: int = Hello.warmup_ticks,
    scheduling: SchedulingOptions = SchedulingOptions(),  # noqa: B008
    key: Path | None = None,
    plant_key: Path | None = None,
) -> list[str]:
    """Return the arguments of `main` that run `controller` against the plant at `endpoint`."""
    values = {"connect": endpoint, "role": role, "warmup-ticks": warmup_ticks}
    items = (values | scheduling._asdict() | {"key": key, "plant-key": plant_key}).items()
    return [*(f"--{name}={value}" for name, value in items if value is not None), "--", controller]


def format_option(parameter: Parameter) -> str:
    """Render `parameter` as an option of this command."""
    option = "--param" if parameter.name == "params" else f"--{parameter.name.replace('_', '-')}"
    return option if parameter.value is None else f"{option} {parameter.value}"


def _exec_program(spec: ControllerSpec, options: argparse.Namespace) -> NoReturn:
    """Replace this process with the program of `spec`. No shell is involved."""
    if options.key:
        raise InputError(f"{spec}: give a program its settings in its own command")
    if options.warmup_ticks != Hello.warmup_ticks and TOKEN_VARIABLE in os.environ:
        token = SuccessorToken.from_text(os.environ[TOKEN_VARIABLE])
        token = token._replace(warmup_ticks=max(options.warmup_ticks, 1))
        os.environ[TOKEN_VARIABLE] = token.to_text()
    SchedulingOptions(options.priority, options.cpu).apply_to_process()
    os.environ.update({ENDPOINT_VARIABLE: options.connect, ROLE_VARIABLE: options.role})
    command = spec.build_command()
    try:
        os.execvp(command[0], command)
    except (OSError, ValueError) as error:
        detail = getattr(error, "strerror", None) or error
        raise InputError(f"{spec} cannot be started: {detail}") from None


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "paceloop controller", description="Run a controller against a plant, until the run ends."
    )
    add = parser.add_argument
    add("controller", metavar="CONTROLLER", help=CONTROLLER_SYNTAX)
    add(
        "--connect",
        metavar="ENDPOINT",
        default=os.environ.get(ENDPOINT_VARIABLE),
        help="ipc://PATH or tcp://HOST:PORT",
    )
    add(
        "--param",
        dest="params",
        metavar="KEY=VALUE",
        action="append",
        help="set a parameter; repeatable",
    )
    add(
        "--role",
        choices=[role.value for role in Role],
        default=os.environ.get(ROLE_VARIABLE, "active"),
        help=f"any but active needs the owner's token in {TOKEN_VARIABLE}",
    )
    add(
        "--warmup-ticks",
        type=int,
        metavar="N",
        default=Hello.warmup_ticks,
        help="consecutive valid answers before a successor takes over",
    )
    add("--priority", type=int, metavar="N", help="real-time priority (SCHED_FIFO), 1 to 99")
    add("--cpu", type=int, metavar="N", help="pin this process to a CPU")
    add("--key", type=Path, metavar="FILE", help="this controller's .key_secret file")
    add("--plant-key", type=Path, metavar="FILE", help="the plant's .key file")
    return parser
