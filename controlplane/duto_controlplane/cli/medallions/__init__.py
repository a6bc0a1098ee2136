"""Defines `duto medallion …`. Only the commands that work without a server import the medallion engine."""

from duto_controlplane.cli.help import App
from duto_controlplane.cli.medallions import projects, results, runs
from duto_i18n import tr

_commands = App(
    help=tr(
        "Build and query Bronze, Silver and Gold tables from files, APIs and topics.\n\n"
        "Most commands take either a project's file, and then work on this machine without a server, or a project's "
        "name, and then call the server."
    )
)
for _module in (runs, results, projects):
    _commands.add_typer(_module.app)

app = App()
app.add_typer(_commands, name="medallion")
