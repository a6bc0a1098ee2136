"""Links that sign a browser in to the console."""

import os
import stat
import sys
from pathlib import Path

import typer

from duto_controlplane.cli.client import Client
from duto_controlplane.cli.output import AsJson, say, show_json
from duto_i18n import tr

app = typer.Typer()


@app.command(rich_help_panel="Run")
def console(as_json: AsJson = False) -> None:
    """Print a link that opens the web console, signed in with your token. It works once."""
    show_link(Client.configured(), as_json=as_json)


def output_is_private() -> bool:
    """False for a pod's log, the system's journal, and a file that other users may open."""
    if sys.stdout.isatty():
        return True
    if os.environ.get("KUBERNETES_SERVICE_HOST"):
        return False
    output = os.fstat(1)
    if os.environ.get("JOURNAL_STREAM") == f"{output.st_dev}:{output.st_ino}":
        return False
    if not stat.S_ISREG(output.st_mode) or not output.st_mode & (stat.S_IRGRP | stat.S_IROTH):
        return True
    folders = Path("/dev/fd/1").resolve().parents
    return any(each.exists() and not each.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH) for each in folders)


def show_link(client: Client, *, as_json: bool = False) -> None:
    made = client.call("POST", "/sign-in/codes")
    # A browser sends no fragment, so the code reaches no proxy's log.
    link = f"{client.url}/sign-in#code={made['code']}"
    if as_json:
        show_json({"url": link, "expires_in": made["expires_in"]})
    else:
        say(tr("Open the console: {link}", link=link), "bold")
        say(f"The link signs you in once, within {made['expires_in'] // 60} minutes. `duto console` prints another.")
