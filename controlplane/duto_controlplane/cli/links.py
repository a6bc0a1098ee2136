"""Prints links that sign a browser in to the console."""

import os
import stat
import sys
from pathlib import Path

from duto_controlplane.cli.arguments import AsJson
from duto_controlplane.cli.client import Client
from duto_controlplane.cli.help import App
from duto_controlplane.cli.output import say, show_json
from duto_i18n import tr, trn

app = App()


@app.command(help=tr("Print a one-time link that opens the web console, signed in with your token."))
def console(as_json: AsJson = False) -> None:
    show_link(Client.configured(), as_json=as_json)


def output_is_private() -> bool:
    """Returns False if standard output is a pod's log, the system's journal, or a file that other users may read."""
    if sys.stdout.isatty():
        return True
    if os.environ.get("KUBERNETES_SERVICE_HOST"):
        return False
    output = os.fstat(1)
    if os.environ.get("JOURNAL_STREAM") == f"{output.st_dev}:{output.st_ino}":
        return False
    if not stat.S_ISREG(output.st_mode) or not output.st_mode & (stat.S_IRGRP | stat.S_IROTH):
        return True
    # Others may read the file, so it is private only inside a folder that they cannot enter.
    folders = Path("/dev/fd/1").resolve().parents
    return any(folder.exists() and not folder.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH) for folder in folders)


def show_link(client: Client, *, as_json: bool = False) -> None:
    issued = client.call("POST", "/sign-in/codes")
    # A browser does not send a URL's fragment, so the code reaches no proxy's log.
    link = f"{client.url}/sign-in#code={issued['code']}"
    if as_json:
        show_json({"url": link, "expires_in": issued["expires_in"]})
    else:
        say(tr("Open the console: {link}", link=link), "bold")
        say(
            trn(
                "The link signs you in once, within {count} minute. `duto console` prints another.",
                "The link signs you in once, within {count} minutes. `duto console` prints another.",
                issued["expires_in"] // 60,
            )
        )
