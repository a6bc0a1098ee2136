"""`duto medallion …`. The engine is imported only by the commands that work without a server."""

import typer

from duto_controlplane.cli.medallions import projects, results, runs
from duto_i18n import tr

_commands = typer.Typer(help=tr("Turn landed data into Bronze, Silver and Gold tables."), no_args_is_help=True)
for _module in (runs, results, projects):
    _commands.add_typer(_module.app)

app = typer.Typer()
app.add_typer(_commands, name="medallion", rich_help_panel="Medallion")
