"""How the command line maps options to API keywords, and library messages to options."""

import inspect
import logging
import warnings

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from paceloop_protocol.errors import InputError, Parameter
from paceloop_tools import api
from paceloop_tools.cli.app import build_app
from paceloop_tools.cli.messages import report_messages
from paceloop_tools.cli.options import parse_axes

from support.cli import run_cli

GROUP = get_command(build_app())
COMMANDS = {name: c for name, c in GROUP.commands.items() if name != "tips"}
COMMANDS |= {f"{name}_tips": c for name, c in GROUP.commands["tips"].commands.items()}
FUNCTION_NAMES = {
    "controller": "run_controller",
    "keys": "generate_keys",
    "plant": "serve_plant",
    "scenarios": "read_builtin_scenario",
    "summary": "score",
}
CONVERTED_OPTIONS = {
    "compare": {"seed"},
    "find_tips": {"as_csv"},
    "run": {"lockstep", "swap_params"},
    "sweep": {"seed"},
    "train": {"squared", "difference"},
}


@pytest.mark.parametrize("name", COMMANDS)
def test_options_match_api_keywords_and_defaults(name):
    # `call_api` passes only declared keywords, so a misnamed option would be ignored.
    keywords = inspect.signature(getattr(api, FUNCTION_NAMES.get(name, name))).parameters
    options = inspect.signature(COMMANDS[name].callback).parameters
    assert options.keys() - keywords.keys() - {"as_json", "rate"} == CONVERTED_OPTIONS.get(
        name, set()
    )
    for key in options.keys() & keywords.keys() - {"seeds", "controllers", "name"}:
        assert str(options[key].default) == str(keywords[key].default), key


def test_help_lists_every_command():
    lines = CliRunner().invoke(build_app(), ["--help"]).output.splitlines()
    assert GROUP.commands.keys() <= {line.split()[0] for line in lines if line.strip()}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("simulate vdp --seconds 0", "--seconds 0"),
        ("simulate vdp --seed -1", "--seed -1 must be an integer from 0"),
        ("simulate vdp --set rate", "--set rate"),
        ("run vdp --controller none --standby-param a=1", "--standby-param needs --standby"),
        ("run vdp --controller none --priority 100", "--priority 100 must be"),
        ("check none --set loop.rate_hz=50", "--set needs --scenario"),
        ("record vdp --workers 0", "--workers 0 must be"),
        ("latency vdp --controller none --delays a", "--delays a must be"),
        ("sweep vdp --out t.csv --vary a=1 --vary a=2", "--vary a is given twice"),
    ],
)
def test_error_names_option(command, expected, tmp_path):
    assert expected in run_cli(*command.split(), status=2, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


def test_library_messages_go_to_stderr_with_options(capsys):
    class OptionWarning(InputError, UserWarning):
        pass

    with report_messages({"params": "--param", "raw": "--raw"}):
        logging.getLogger("paceloop_tools.example").info("resuming")
        parts = Parameter("params", "a"), " ", Parameter("raw", True), " ", Parameter("other", 1)
        warnings.warn(OptionWarning(*parts), stacklevel=1)
        warnings.warn("reported as an error", api.VerdictWarning, stacklevel=1)
    assert capsys.readouterr() == ("", "resuming\nwarning: --param a --raw other = 1\n")
    assert not logging.getLogger("paceloop_tools").handlers


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("k=1,2.5", [1, 2.5]),
        ("k=[1, 2]", [1, 2]),
        ("k=lr91, lr91-short", ["lr91", "lr91-short"]),
        ("k=3,map.csv", [3, "map.csv"]),
        ("k=[[0,1]],[[2,3]]", [[[0, 1]], [[2, 3]]]),
    ],
)
def test_parse_axes_reads_toml_or_strings(text, expected):
    assert parse_axes("vary", [text]) == {"k": expected}
