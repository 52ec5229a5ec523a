"""The commands that train controllers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from paceloop_tools import api
from paceloop_tools.cli import options
from paceloop_tools.cli.options import Strings, call_api, declare_repeatable
from paceloop_tools.cli.output import print_result, print_table

app = Typer()

Price = Annotated[
    float | None,
    Option(help="The cost of a unit of mean current, as error. [default: 0.002; spirals, 0.03]"),
]
LeadCount = Annotated[int | None, Option(metavar="N", help="A count. [default: the scenario's]")]
_DESIGN_HELP = "pacer, linear, blind, or a design of `train`. [default: depends on the scenario]"
CheckRuns = Annotated[
    int, Option(metavar="N", help="Closed-loop runs that check the model; 0 for no check.")
]


def _print_with_check(result: Mapping[str, Any], as_json: bool) -> None:
    """Print `result`, ending with the scores and the message of its closed-loop check."""
    if as_json or "check" not in result:
        print_result(result, as_json)
        return
    print_result({key: value for key, value in result.items() if key != "check"})
    if scores := (check := result["check"]).get("scores"):
        keys = list(scores["none"])
        rows = [[name, *map(values.get, keys)] for name, values in scores.items()]
        print_table(["", *keys], rows, f"Closed loop, {len(check['seeds'])} unseen seeds")
    print(check["message"])


@app.command()
def learn(
    scenario: options.Scenario,
    out: options.OutputModel,
    design: Annotated[str | None, Option(metavar="NAME", help=_DESIGN_HELP)] = None,
    teacher: Annotated[
        str | None, Option(metavar="CONTROLLER", help=f"Imitate it. {options.CONTROLLER_HELP}")
    ] = None,
    params: Annotated[Strings, declare_repeatable("--param", "Set a teacher's parameter.")] = None,
    flash_kb: Annotated[
        float | None, Option(metavar="KB", help="Limit the constants of the model's C export.")
    ] = None,
    check_runs: CheckRuns = 10,
    price: Price = None,
    quick: options.Quick = False,
    rate: options.Rate = None,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    workers: options.Workers = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Make a controller for a scenario: record, train, check in closed loop."""
    _print_with_check(call_api(api.learn, locals()), as_json)


@app.command()
def record(
    scenario: options.Scenario,
    out: options.OutputDirectory = None,
    controller: Annotated[
        str | None,
        Option(
            "--controller",
            metavar="CONTROLLER",
            help=f"{options.CONTROLLER_HELP} [default: random currents]",
        ),
    ] = None,
    params: options.Params = None,
    noise: Annotated[float, Option(help="Perturb the controller's currents, from 0 to 1.")] = 0.0,
    seconds: Annotated[float, Option(help="Simulated seconds, over all the runs.")] = 600.0,
    runs: Annotated[int | None, Option(help="The number of runs. [default: by --seconds]")] = None,
    rate: options.Rate = None,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Make training logs: runs under a controller or random currents, on all cores."""
    print_result(call_api(api.record, locals()), as_json)


@app.command()
def train(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Runs, or directories of runs.")],
    out: options.OutputModel,
    objective: Annotated[
        str | None,
        Option(metavar="NAME", help="inverse, or imitation of a controller. [default: inverse]"),
    ] = None,
    design: Annotated[
        str, Option(metavar="NAME", help="plain, pca, local, full-state or file.py:Class.")
    ] = "plain",
    squared: Annotated[bool, Option("--squared", help="Also read out the squared states.")] = False,
    difference: Annotated[
        bool, Option("--difference", help="Add the target minus the reading as an input.")
    ] = False,
    params: Annotated[Strings, declare_repeatable("--param", "Set a hyper-parameter.")] = None,
    search: Annotated[
        bool, Option("--search", help="Optimise the hyper-parameters that --param does not set.")
    ] = False,
    scenario: Annotated[
        str | None,
        Option(
            "--scenario", metavar="SCENARIO", help="To check the model on. [default: the logs']"
        ),
    ] = None,
    check_runs: CheckRuns = 10,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Fit a network's readout to run logs, and check it in closed loop."""
    params = [*(params or ()), *["squared=true"] * squared, *["difference=true"] * difference]
    result = call_api(api.train, locals(), *runs)
    if not as_json and (trials := result.pop("search", None)):
        print_table(list(trials[0]), [list(trial.values()) for trial in trials])
    _print_with_check(result, as_json)


@app.command()
def place(
    scenario: options.Scenario,
    out: Annotated[Path, options.declare_file("The scenario file to write.")],
    sensors: LeadCount = None,
    injectors: LeadCount = None,
    price: Price = None,
    quick: options.Quick = False,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    workers: options.Workers = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Optimise the positions of a scenario's leads."""
    result = call_api(api.place, locals())
    positions = {"sensors": str(result["sensors"]), "injectors": str(result["injectors"])}
    print_result(result if as_json else {**result, **positions}, as_json)
