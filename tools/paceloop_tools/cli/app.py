"""The Typer application: its commands, its help, and the output of library messages."""

import io
import sys
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from paceloop_tools.cli.commands import analysis, devices, run, tips, training, verification

_SECTIONS = {
    "Run": run.app,
    "Analyse a run": analysis.app,
    "Train": training.app,
    "Test and compare": verification.app,
    "Connect a device": devices.app,
}
training.app.add_typer(tips.app, name="tips")
_MAX_HELP_LENGTH = 160
# Options that a message may suggest for another command.
_SUGGESTED_FLAGS = {"settings": "--set", "seconds": "--seconds"}


class _SectionedGroup(TyperGroup):
    """Lists the commands by section, each with its whole first sentence."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, section in _SECTIONS.items():
            infos: list[Any] = [*section.registered_commands, *section.registered_groups]
            names = [info.name or info.callback.__name__ for info in infos]
            with formatter.section(title):
                formatter.write_dl(
                    [
                        (f"{name:<10}", self.commands[name].get_short_help_str(_MAX_HELP_LENGTH))
                        for name in names
                    ]
                )


class _Command(TyperCommand):
    """Renders the parameters in library messages as this command's options."""

    def invoke(self, ctx: Any) -> Any:
        from paceloop_tools.cli.messages import report_messages  # the help does not need logging

        flags = {str(p.name): p.opts[0] for p in self.params if p.param_type_name == "option"}
        with report_messages(_SUGGESTED_FLAGS | flags):
            return super().invoke(ctx)


def build_app() -> typer.Typer:
    """Return the application with every command."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale cannot encode
    app = typer.Typer(
        help="A pacemaker test rig: a simulated heart and a controller in a real-time loop. "
        "A research tool, not a medical device.",
        cls=_SectionedGroup,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # rich's help takes longer to import than everything else
    )
    for section in (*_SECTIONS.values(), tips.app):
        for command in section.registered_commands:
            command.cls = _Command
    for section in _SECTIONS.values():
        app.add_typer(section)
    return app
