"""The subcommands of `tips`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from paceloop_protocol.errors import InputError
from paceloop_tools import api
from paceloop_tools.api.presentation import tabulate_tip_benchmark
from paceloop_tools.cli import options
from paceloop_tools.cli.options import call_api, declare_file, declare_repeatable
from paceloop_tools.cli.output import print_result, print_table

app = Typer(help="Find the tips of spiral waves, from one frame.", no_args_is_help=True)

_SYSTEM_HELP = "cgle, cgle-turbulent, bar, bar-breakup, fhn, chimera, or a heart scenario."
_FRAMES_HELP = "A run, or a .npy, .npz, .tif, .mat or .h5 movie."


@app.command()
def learn(
    system: Annotated[str, Argument(metavar="SYSTEM", help=_SYSTEM_HELP)],
    out: options.OutputModel,
    design: Annotated[
        Literal["local", "local-random", "whole-frame"],
        Option(help="local-random leaves the units untuned; whole-frame learns one run."),
    ] = "local",
    labels: Annotated[
        Literal["jacobian", "phase"] | None,
        Option(help="What defines a tip. [default: jacobian for cgle and fhn, else phase]"),
    ] = None,
    quick: options.Quick = False,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    workers: options.Workers = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Simulate a system, train a tip detector, and score it on new runs."""
    print_result(call_api(api.learn_tips, locals()), as_json)


@app.command()
def find(
    frames: Annotated[Path, Argument(metavar="FRAMES", help=_FRAMES_HELP)],
    model: Annotated[Path | None, declare_file("From `tips learn`.")] = None,
    method: Annotated[
        Literal["reservoir", "jacobian", "phase"],
        Option(help="jacobian and phase compare two frames, and need no model."),
    ] = "reservoir",
    out: Annotated[Path | None, declare_file("Write .json or .csv.")] = None,
    draw: Annotated[
        Path | None, declare_file("Draw tips over the field: .png, .svg, .pdf.")
    ] = None,
    dataset: Annotated[
        str | None, Option(metavar="NAME", help="The array to read, if the file has several.")
    ] = None,
    time_axis: Annotated[
        Literal["first", "last"] | None, Option(help="Of the array. [default: detect]")
    ] = None,
    raw: Annotated[
        bool, Option("--raw", help="Do not correct background, bleaching or staining.")
    ] = False,
    zoom: Annotated[
        float | None, Option(help="Resample for the model. [default: to match its scale]")
    ] = None,
    inverted: Annotated[
        bool | None,
        Option("--inverted/--upright", help="Excitation lowers the values. [default: detect]"),
    ] = None,
    lag: Annotated[
        int | None, Option(help="Frames between the two. [default: 2; 10 ms in a run]")
    ] = None,
    smooth: Annotated[float, Option(metavar="PX", help="Blur for jacobian and phase.")] = 1.0,
    level: Annotated[
        float | None, Option(help="The origin of the phase plane. [default: the mean]")
    ] = None,
    max_jump: Annotated[float, Option(metavar="PX", help="The longest step within a track.")] = 8.0,
    force: options.Force = False,
    as_csv: Annotated[bool, Option("--csv", help="Print one row per tip on stdout.")] = False,
    as_json: options.Json = False,
) -> None:
    """Find the tips in every frame, and link them into tracks."""
    if as_csv and as_json:
        raise InputError("--csv and --json both print on stdout; give one, and --out for the other")
    listing = call_api(api.find_tips, locals())
    if as_json:
        listing.write_json(sys.stdout)
    elif as_csv:
        listing.write_csv(sys.stdout)
    else:
        print_result({**listing.summary, "warnings": []})  # they are on stderr already


@app.command()
def reproduce(
    only: Annotated[
        options.Strings, declare_repeatable("--only", "Run only this experiment.", "EXPERIMENT")
    ] = None,
    models: Annotated[
        Path | None, Option(metavar="DIR", help="Cache the local models in this directory.")
    ] = None,
    quick: options.Quick = False,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Score both reservoirs and the Jacobian method, on the slides' protocol and on new runs."""
    result = call_api(api.reproduce_tips, locals())
    if as_json:
        print_result(result, as_json)
    else:
        for title, table in tabulate_tip_benchmark(result).items():
            print_table(*table, title)
