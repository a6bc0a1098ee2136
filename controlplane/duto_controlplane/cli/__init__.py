"""The `duto` command. What only a server needs is imported when it is needed, so other commands start quickly."""

import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from duto_controlplane.cli import (
    access,
    dead_letters,
    links,
    medallions,
    observe,
    pipelines,
    replays,
    serve,
    trials,
)
from duto_controlplane.cli.output import show_refusal
from duto_controlplane.errors import ApiError
from duto_deploy.errors import DeployError
from duto_i18n import tr

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _commands in (serve, links, pipelines, replays, trials, observe, dead_letters, medallions, access):
    app.add_typer(_commands.app)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"duto {version('duto')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help=tr("Show the version."))] = False,
) -> None:
    """Duto moves data between systems through Kafka, and never loses a message."""


def main() -> None:
    try:
        app()
    except (ApiError, DeployError) as error:
        try:
            show_refusal(error if isinstance(error, ApiError) else ApiError(str(error)), as_json="--json" in sys.argv)
        except BrokenPipeError:  # the reader has left, as head does, and the flush at exit would fail again
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
