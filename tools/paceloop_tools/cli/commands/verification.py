"""The commands that test and compare controllers."""

import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from paceloop_protocol.errors import InputError, RunError
from paceloop_tools import api
from paceloop_tools.api.experiments import FIRST_TEST_SEED
from paceloop_tools.api.presentation import raise_for_verdict, tabulate_estimates
from paceloop_tools.cli import options
from paceloop_tools.cli.options import Strings, call_api, declare_repeatable, parse_axes
from paceloop_tools.cli.output import print_result, print_table
from paceloop_tools.infrastructure.preload import preload_arrow

app = Typer()

_AXIS = "KEY=A,B,..."
ParamAxes = Annotated[
    Strings, declare_repeatable("--param", "Values, for the controllers that take KEY.", _AXIS)
]
SeedCount = Annotated[int, Option(min=1, max=10**9, help="The number of seeds, from --seed up.")]
_CONTROLLER_FAILURE = "controller crashed, answered invalidly or missed most ticks"
_REPRODUCE_HELP = "The same directory resumes. [default: runs/reproduce, or runs/reproduce-quick]"


@app.command("test")
def run_suite(
    suite: Annotated[Path, Argument(metavar="SUITE", help="A TOML file of cases.")],
    junit: Annotated[Path | None, options.declare_file("Write JUnit XML.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Keep the runs' logs.")] = None,
    baseline: Annotated[
        Path | None, Option(metavar="DIR", help="An earlier --out, to compare with tick by tick.")
    ] = None,
    workers: options.Workers = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Run a suite of cases against their limits. Exits 1 if any fails, 3 if any is inconclusive."""
    result = call_api(api.test, locals())
    cases = result["cases"]
    if as_json:
        print_result(result, as_json)
    else:
        keys = ("scenario", "controller", "seed", "status", "reason")
        print_table(["case", *keys], [[case["name"], *map(case.get, keys)] for case in cases])
        print(", ".join(f"{result.get(key)} {key}" for key in ("passed", "failed", "inconclusive")))
    outcome = "failed" if result["failed"] else "stayed inconclusive"
    count = result["failed"] or result["inconclusive"]
    raise_for_verdict(result["verdict"], f"{count} of {len(cases)} runs {outcome}")


@app.command()
def verify(
    controller: Annotated[
        str, Argument(metavar="CONTROLLER", help=f"{options.CONTROLLER_HELP} Or a run, to check.")
    ],
    mode: Annotated[str, Option("--mode", metavar="MODE", help="The pacing mode, such as ddd.")],
    settings: Annotated[
        Strings, declare_repeatable("--setting", "Declare a programmed setting of the mode.")
    ] = None,
    params: options.Params = None,
    seed: options.Seed = 0,
    cases: Annotated[int, Option(help="Random cases, after the directed ones.")] = 100,
    rate_hz: Annotated[float, Option("--rate", metavar="HZ", help="Ticks per second.")] = 100.0,
    tolerance_ms: Annotated[float, Option(help="The tolerance of every interval.")] = 8.0,
    tissue: Annotated[bool, Option(help="End with the tissue hearts.")] = True,
    junit: Annotated[Path | None, options.declare_file("Write JUnit XML.")] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="For failing scenarios. [default: new, in runs/]")
    ] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Find the shortest rhythms on which a pacemaker breaks the timing rules of its mode."""
    result = call_api(api.verify, locals())
    if as_json:
        print_result(result, as_json)
    else:
        _print_verification(result)
    status = result["verdict"]
    rules = ", ".join(rule["rule"] for rule in result["rules"] if rule["status"] == status)
    raise_for_verdict(
        status, f"rules {'violated' if status == 'failed' else 'not tested'}: {rules}"
    )


def _print_verification(result: Mapping[str, Any]) -> None:
    rows = [
        [r["rule"], r["exercised"], r["reason"] if r["status"] == "inconclusive" else r["status"]]
        for r in result["rules"]
    ]
    print_table(["rule", "exercised", "result"], rows)
    print_table(["edge", "exercised"], result["edges"].items())
    for violation in result["violations"]:
        print("{rule} at {time_ms:.1f} ms: {message}".format_map(violation))
        if violation.get("clock_start_ms"):
            print(f"  only with the clock at {violation['clock_start_ms']:.0f} ms on tick 0")
        if "command" in violation:
            count = violation["heart_events"]
            heart = "on a tissue heart" if count is None else f"heart events: {count}"
            print(f"  {heart}; repeat it with:\n  {violation['command']}")
    if "cases" in result:
        extent = "{cases} cases, {simulated_s:,.0f} simulated seconds".format_map(result)
    else:
        extent = f"deviations that missed ticks explain: {result['excused']}"
    print(f"{result['verdict']}: {extent}")


@app.command()
def replay(
    run: options.RunDirectory,
    controller: Annotated[
        str | None,
        Option("--controller", metavar="CONTROLLER", help="Replay it from the logged readings."),
    ] = None,
    params: options.Params = None,
    tolerance: Annotated[float, Option(help="The accepted difference, of full scale.")] = 0.0,
    plant: Annotated[
        str | None, Option(metavar="file.py:Class", help="The class of a user's plant.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Run the plant again from the logged currents, and check it against the log."""
    result = call_api(api.replay, locals())
    print_result(result if as_json else {**result, "first_difference": ""}, as_json)
    if first := result["first_difference"]:
        values = f"{first['what']} is {first['replayed']}, and the log has {first['logged']}"
        raise RunError(f"the replay first differs at tick {first['tick']}: {values}")


@app.command()
def latency(
    scenario: options.Scenario,
    controller: options.Controller,
    params: options.Params = None,
    delays: Annotated[
        str | None, Option(metavar="MS,MS,...", help="[default: twelve, from 0 to 50]")
    ] = None,
    seconds: options.Seconds = 10.0,
    rate: options.Rate = None,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Find the delay at which a controller loses control."""
    result = call_api(api.latency, locals(), delays=_parse_delays(delays))
    if as_json:
        print_result(result, as_json)
    else:
        rows = [{"delay_ms": "no control", **result["uncontrolled"]}, *result["delays"]]
        columns = list(dict.fromkeys(key for row in rows for key in row))
        print_table(columns, ([row.get(key) for key in columns] for row in rows))
        match result["stops_at_ms"]:
            case None:
                print(f"{controller} still controls at {rows[-1]['delay_ms']:g} ms")
            case 0:
                print(f"{controller} does not control {scenario}, even without a delay")
            case delay_ms:
                print(f"{controller} stops controlling at {delay_ms:g} ms")
    raise_for_verdict(result["verdict"], f"the {_CONTROLLER_FAILURE}")


@app.command()
def compare(
    scenario: options.Scenario,
    controllers: Annotated[list[str], Argument(metavar="CONTROLLER...")],
    params: ParamAxes = None,
    seeds: SeedCount = 20,
    seed: options.Seed = FIRST_TEST_SEED,
    seconds: options.Seconds = 10.0,
    rate: options.Rate = None,
    out: options.OutputDirectory = None,
    settings: options.Settings = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Score controllers on the same unseen seeds, and plot error against current."""
    axes = parse_axes("params", params)
    result = call_api(api.compare, locals(), seeds=range(seed, seed + seeds), params=axes)
    if as_json:
        print_result(result, as_json)
    else:
        title = f"{result['scenario']}, seeds {seed} to {seed + seeds - 1}: means and 95% intervals"
        print_table(*tabulate_estimates(result["controllers"]), title)
        if differences := result["differences"]:
            print_table(
                *tabulate_estimates(differences), f"Less {result['baseline']}, seed by seed"
            )
        failures = result["failures"].items()
        if rows := [[name, *failure.values()] for name, own in failures for failure in own]:
            print_table(["controller", "cause", "runs", "first seed", "reason"], rows, "Failures")
        estimates = result["controllers"].values()
        induced = next(
            (scores["induced"]["mean"] for scores in estimates if "induced" in scores), 1
        )
        if induced < 1:
            print(f"{1 - induced:.0%} of the seeds had no arrhythmia; success rates exclude them")
        print(f"plot: {Path(result['out'], 'comparison.png')}")
    raise_for_verdict(result["verdict"], f"a {_CONTROLLER_FAILURE}")


@app.command()
def sweep(
    scenario: options.Scenario,
    out: Annotated[Path, Option(metavar="TABLE", help="A .parquet or .csv file.")],
    controllers: Annotated[
        Strings, declare_repeatable("--controller", "[default: none]", "CONTROLLER")
    ] = None,
    vary: Annotated[
        Strings, declare_repeatable("--vary", "Values of a scenario key.", _AXIS)
    ] = None,
    params: ParamAxes = None,
    seeds: SeedCount = 1,
    seed: options.Seed = 0,
    seconds: options.Seconds = 10.0,
    settings: options.Settings = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Score a grid of scenario keys, controllers and seeds, into one table.

    The same command resumes an interrupted sweep.
    """
    controllers = controllers or ["none"]
    axes = {"vary": parse_axes("vary", vary), "params": parse_axes("params", params)}
    preload_arrow()
    rows = call_api(api.sweep, locals(), seeds=range(seed, seed + seeds), **axes)
    counts = Counter(row["verdict"] for row in rows)
    result = {"out": str(out), "runs": len(rows), "resumed": rows.resumed}
    print_result(result | {key: counts[key] for key in ("failed", "inconclusive")}, as_json)
    reason = next(row["verdict_reasons"] for row in rows if row["verdict"] == rows.verdict)
    outcome = "failed" if counts["failed"] else "were inconclusive"
    message = f"{counts[rows.verdict]} of {len(rows)} runs {outcome}, the first with: {reason}"
    raise_for_verdict(rows.verdict, message)


@app.command()
def reproduce(
    out: Annotated[Path | None, Option(metavar="DIR", help=_REPRODUCE_HELP)] = None,
    quick: options.Quick = False,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    force: Annotated[bool, Option("--force", help="Start again; do not resume.")] = False,
    as_json: options.Json = False,
) -> None:
    """Measure the thesis's results again: its table, its rates and its curve of sizes."""
    result = call_api(api.reproduce, locals())
    if as_json:
        print_result(result, as_json)
    else:
        print(Path(result["out"], "results.md").read_text("utf-8"), end="")
    if quick:
        print("--quick has smaller reservoirs and less data than the thesis", file=sys.stderr)
    print(f"results.md, results.json and sizes.png are in {result['out']}", file=sys.stderr)


def _parse_delays(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"--delays {text} must be numbers, such as 0,2,5,10") from None
