"""The commands that start runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from paceloop_tools import api
from paceloop_tools.api.experiments import FIRST_TEST_SEED
from paceloop_tools.api.presentation import raise_for_verdict
from paceloop_tools.cli import options
from paceloop_tools.cli.options import Strings, call_api, declare_repeatable
from paceloop_tools.cli.output import print_result, print_table
from paceloop_tools.infrastructure.formatting import format_value

app = Typer()

Priority = Annotated[
    int | None, Option(metavar="N", help="Real-time priority (SCHED_FIFO), 1 to 99.")
]
Cpu = Annotated[int | None, Option(metavar="N", help="Pin that process to a CPU.")]
Lockstep = Annotated[
    bool, Option("--lockstep", help="Wait for every answer: deterministic, and unclocked.")
]
FrameMs = Annotated[
    float | None,
    Option(metavar="MS", help="Time between logged frames. [default: what fits in 32 MiB]"),
]


@app.command()
def demo(
    out: options.OutputDirectory = None,
    seed: options.Seed = FIRST_TEST_SEED,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Train a network on a re-entry and end that live at 100 Hz, then end a fibrillation."""
    result = call_api(api.demo, locals())
    if as_json:
        print_result(result, as_json)
    else:
        keys = ("nrmse", "restored", "mean_current", "missed", "overruns", "verdict")
        rows = [
            [name, *map(run.get, keys), *map(run.get("round_trip_us", {}).get, ("p50", "p99"))]
            for name, run in result["runs"].items()
        ]
        title = f"reentry, seed {seed}, live at 100 Hz; p50 and p99 are of the round trip"
        columns = ["controller", *(key.removeprefix("mean_") for key in keys), "p50 µs", "p99 µs"]
        print_table(columns, rows, title)
        scores = "clock", "terminated", "terminated_ms", "charge", "missed", "overruns", "verdict"
        rows = [[name, *map(run.get, scores)] for name, run in result["fibrillation_runs"].items()]
        print_table(["controller", *scores], rows, "fibrillation-array, with the shipped network")
        print_result({key: result.get(key) for key in ("model", "picture", "animation")})
    verdict = result["verdict"]
    raise_for_verdict(verdict, f"verdict {verdict}: {format_value(result['verdict_reasons'])}")


@app.command()
def scenarios(
    name: Annotated[str | None, Argument(metavar="[NAME]")] = None, as_json: options.Json = False
) -> None:
    """List the built-in scenarios, or print one as a file to edit."""
    import tomllib

    if name is None and as_json:
        print_result({"scenarios": api.list_scenarios()}, as_json)
    elif name is None:
        print_table(["scenario", "description"], api.list_scenarios().items())
    elif as_json:
        print_result(tomllib.loads(api.read_builtin_scenario(name)), as_json)
    else:
        print(api.read_builtin_scenario(name), end="")


@app.command()
def simulate(
    scenario: options.Scenario,
    seconds: options.Seconds = 10.0,
    frame_ms: FrameMs = None,
    out: options.OutputDirectory = None,
    rate: options.Rate = None,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Run the plant alone, unclocked."""
    print_result(call_api(api.simulate, locals(), standalone=True).summary, as_json)


@app.command()
def run(
    scenario: options.Scenario,
    controller: options.Controller,
    params: options.Params = None,
    seconds: options.Seconds = 10.0,
    rate: options.Rate = None,
    lockstep: Lockstep = False,
    out: options.OutputDirectory = None,
    frame_ms: FrameMs = None,
    standby: Annotated[
        str | None,
        Option(metavar="CONTROLLER", help="Takes over if the active controller is lost."),
    ] = None,
    standby_params: Annotated[Strings, declare_repeatable("--standby-param", "As --param.")] = None,
    swaps: Annotated[
        Strings, declare_repeatable("--swap", "Takes over at TICK.", "TICK=CONTROLLER")
    ] = None,
    swap_params: Annotated[
        Strings, declare_repeatable("--swap-param", "As --param.", "[TICK:]KEY=VALUE")
    ] = None,
    priority: Priority = None,
    plant_cpu: Cpu = None,
    controller_cpu: Cpu = None,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Start a plant and a controller, supervise them, and print the summary."""
    mode = "lockstep" if lockstep else "real_time"
    schedule = options.parse_swaps(swaps, swap_params)
    _report_run(call_api(api.run, locals(), mode=mode, swaps=schedule, standalone=True), as_json)


@app.command()
def plant(
    scenario: options.Scenario,
    bind: Annotated[str, Option(metavar="ENDPOINT", help="ipc://PATH or tcp://HOST:PORT.")],
    seconds: options.Seconds = 10.0,
    rate: options.Rate = None,
    lockstep: Lockstep = False,
    out: options.OutputDirectory = None,
    frame_ms: FrameMs = None,
    key: options.Key = None,
    allow: Annotated[
        list[Path] | None, declare_repeatable("--allow", "A controller's .key to admit.", "FILE")
    ] = None,
    priority: Priority = None,
    cpu: Cpu = None,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Serve a plant at an endpoint. Tick 0 starts once a controller is ready."""
    _report_run(call_api(api.serve_plant, locals()), as_json)


@app.command()
def controller() -> None:
    """Run a controller against a plant at an endpoint."""
    # Only for the help: the entry point dispatches this command before it imports typer.


@app.command()
def swap(
    run: options.RunDirectory,
    controller: options.ControllerArgument,
    params: options.Params = None,
    warmup_ticks: Annotated[int, Option(help="Consecutive valid answers before takeover.")] = 100,
    timeout: Annotated[float, Option(metavar="SECONDS", help="The limit for the warm-up.")] = 60.0,
    key: options.Key = None,
    plant_key: options.PlantKey = None,
    priority: Priority = None,
    cpu: Cpu = None,
    as_json: options.Json = False,
) -> None:
    """Replace the controller of a live run, without losing a tick."""
    print_result(call_api(api.swap, locals()), as_json)


def _report_run(run: api.Run, as_json: bool) -> None:
    print_result(run.summary, as_json)
    verdict = run.summary["verdict"]
    raise_for_verdict(verdict, f"verdict {verdict}: {run.verdict_message}")
