"""Queries on run logs, and in-process calls of the command line."""

import json
from pathlib import Path

from paceloop_plant.log.reader import RunLog
from paceloop_tools.cli.app import build_app

SAMPLE_CONTROLLERS = Path(__file__).with_name("controllers.py")
SLOW_PLANT = f"{Path(__file__).with_name('slow_plant.py')}:SlowPlant"


def read_column(log, name, stream="ticks"):
    return log.read_columns(stream, [name])[name]


def read_statuses(log):
    return read_column(log, "status").tolist()


def read_events(log, kind):
    return [event for event in log.iter_rows("events") if event["kind"] == kind]


def open_live_log(directory):
    """Return the log of a live run once it has a tick, or None."""
    if (directory / "live.json").exists() and read_statuses(log := RunLog(directory)):
        return log
    return None


def invoke_command(*arguments):
    """Run a command in this process. Its error propagates as an exception."""
    build_app()([str(argument) for argument in arguments], standalone_mode=False)


def invoke_command_json(capsys, *arguments):
    capsys.readouterr()
    invoke_command(*arguments, "--json")
    return json.loads(capsys.readouterr().out)
