"""The commands that read a run log."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from paceloop_tools import api
from paceloop_tools.api.analysis import Format
from paceloop_tools.cli import options
from paceloop_tools.cli.options import call_api, declare_file
from paceloop_tools.cli.output import print_result, print_table
from paceloop_tools.infrastructure.preload import preload_arrow

app = Typer()

_BAR_WIDTH = 40
_PROFILE_DETAILS = ("worst_tick", "histogram", "controllers")


@app.command()
def summary(run: options.RunDirectory, as_json: options.Json = False) -> None:
    """Print the scores of a run, complete or truncated."""
    preload_arrow()
    print_result(api.score(run), as_json)


@app.command()
def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="One run, or several to compare.")],
    out: Annotated[Path, Option(metavar="FILE.html", help="The page to write.")],
    maps: Annotated[
        bool, Option("--maps", help="Replay the tissue, for activation, APD and velocity maps.")
    ] = False,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Write a page with the scores, the animated tissue, the traces and the latency."""
    preload_arrow()
    api.report(*runs, out=out, maps=maps, force=force)
    print_result({"out": str(out), "bytes": out.stat().st_size}, as_json)


@app.command()
def profile(
    run: options.RunDirectory,
    other: Annotated[
        Path | None, Argument(metavar="[OTHER]", help="A run to compare with.")
    ] = None,
    trace: Annotated[Path | None, declare_file("Write RUN as a JSON trace for Perfetto.")] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Show the duration of each phase of a tick, or compare two runs."""
    result: Mapping[str, Any] = call_api(api.profile, locals())
    if as_json:
        print_result(result, as_json)
        return
    for run_profile in result["runs"] if other else [result]:
        _print_profile(run_profile)
    if other:
        print(f"{other} less {run}")
        _print_profile(result["difference"])


@app.command()
def export(
    source: Annotated[Path, Argument(metavar="RUN|MODEL", help="A run; for --to c, a model file.")],
    to: Annotated[Format, Option(case_sensitive=False)],
    out: Annotated[Path, Option(metavar="PATH")],
    small: Annotated[
        bool, Option("--small", help="With --to c: round the reservoir's weights to 8 bits.")
    ] = False,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Write a run, or a model, in a format that other programs read."""
    print_result(call_api(api.export, locals()), as_json)


def _print_profile(run_profile: Mapping[str, Any]) -> None:
    phases = {key: levels for key, levels in run_profile.items() if key.endswith("_us")}
    print_result({k: v for k, v in run_profile.items() if k not in (*phases, *_PROFILE_DETAILS)})
    rows = [
        [name.removesuffix("_us").replace("_", " "), *(f"{us:,.1f}" for us in levels.values())]
        for name, levels in phases.items()
    ]
    print_table(["µs", "p50", "p99", "p99.9", "max"], rows)
    if worst_tick := run_profile.get("worst_tick"):
        print_result({"worst_tick": worst_tick})
    if bins := run_profile.get("histogram"):
        max_count = max(entry["ticks"] for entry in bins)
        rows = [
            [f"{low:,.0f} to {high:,.0f}", count, "#" * -(-count * _BAR_WIDTH // max_count)]
            for low, high, count in (entry.values() for entry in bins)
        ]
        print_table(["round trip, µs", "ticks", ""], rows)
    for controller_profile in run_profile.get("controllers", ()):
        _print_profile(controller_profile)
