"""Defines the `duto` command. A command imports the server's modules only when it needs them, so it starts quickly."""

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
    removals,
    replays,
    serve,
    trials,
    verify,
)
from duto_controlplane.cli.help import App
from duto_controlplane.cli.output import show_error
from duto_controlplane.errors import ApiError
from duto_deploy.errors import DeployError
from duto_i18n import tr

app = App(
    help=tr(
        "Duto moves data between systems through Kafka, and never loses a message.\n\n"
        "Commands call the server at DUTO_URL with the token in DUTO_TOKEN. Without these variables, they call the "
        "server that `duto up` runs on this machine. DUTO_HOME names the folder in which that server keeps its data."
    )
)
for _module in (serve, links, pipelines, removals, replays, trials, observe, verify, dead_letters, medallions, access):
    app.add_typer(_module.app)


def _show_version(requested: bool) -> None:
    if requested:
        print(f"duto {version('duto')}")  # verbatim
        raise typer.Exit


@app.callback()
def _global_options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help=tr("Show Duto's version."))] = False,
) -> None:
    pass


def main() -> None:
    try:
        app()
    except (ApiError, DeployError) as error:
        try:
            show_error(error if isinstance(error, ApiError) else ApiError(str(error)), as_json="--json" in sys.argv)
        except BrokenPipeError:  # The reader has left, as `head` does, and the flush at exit would fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
