"""Runs a controller in this process, against a plant in another."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from paceloop_controller.client.protocol_client import ProtocolClient
from paceloop_controller.client.socket_loop import run_client
from paceloop_controller.registry import AnyController, parse_controller
from paceloop_protocol.errors import InputError, Parameter
from paceloop_protocol.logged_params import LoggedParams
from paceloop_protocol.messages import VERSION, Hello, Role
from paceloop_protocol.runtime.environment import TOKEN_VARIABLE
from paceloop_protocol.runtime.scheduler import SchedulingOptions
from paceloop_protocol.transport.controller_socket import ControllerSocket
from paceloop_protocol.transport.curve_keys import load_key_pair, load_public_key


def run_controller(
    controller: AnyController,
    connect: str,
    *,
    params: Mapping[str, Any] | None = None,
    role: str = Role.ACTIVE,
    warmup_ticks: int = Hello.warmup_ticks,
    priority: int | None = None,
    cpu: int | None = None,
    key: str | Path | None = None,
    plant_key: str | Path | None = None,
) -> None:
    """Run `controller` with `params` against the plant at the endpoint `connect`, until its bye.

    Any `role` but `active` requires the owner's token in `PACELOOP_TOKEN`. A successor takes over
    after `warmup_ticks` consecutive valid answers. `priority` (SCHED_FIFO, 1 to 99) and `cpu` apply
    to this whole process. For CURVE, `key` is this controller's `.key_secret` file and `plant_key`
    the plant's `.key` file.

    Raises `InputError` for an invalid argument, an `exec:` program or a refusal by the plant, and
    `RunError` if the controller, the plant or the connection fails.
    """
    if role not in list(Role):
        raise InputError(Parameter("role", role), f" is not one of {', '.join(Role)}")
    spec = parse_controller(controller, params)
    token = os.environ.get(TOKEN_VARIABLE, "")
    logged_params = LoggedParams.from_params(spec.params).to_json()
    hello = Hello(VERSION, spec.name, Role(role), token, warmup_ticks, logged_params)
    client = ProtocolClient(spec.load(), hello)
    key_pair = load_key_pair(Path(key)) if key else None
    public_key = load_public_key(Path(plant_key)) if plant_key else None
    SchedulingOptions(priority, cpu).apply_to_process()
    run_client(client, ControllerSocket(connect, key_pair, public_key))
