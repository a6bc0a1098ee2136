"""The commands for secrets, tokens, Kafka's credentials and the audit log."""

import sys
from enum import StrEnum
from itertools import islice
from typing import Annotated

import typer
from typer import Argument, Option

from duto_controlplane.cli.arguments import Limit
from duto_controlplane.cli.client import Client, route
from duto_controlplane.cli.output import AsJson, moment, say, show_json, show_list
from duto_controlplane.errors import ApiError
from duto_i18n import tr

_PANEL = "Access"
app = typer.Typer()
secrets = typer.Typer(help=tr("Set, list or delete secrets."), no_args_is_help=True)
tokens = typer.Typer(help=tr("Create, list or revoke API tokens."), no_args_is_help=True)
app.add_typer(secrets, name="secret", rich_help_panel=_PANEL)
app.add_typer(tokens, name="token", rich_help_panel=_PANEL)

SecretName = Annotated[str, Argument(help=tr("What pipelines call it, in {{secret: NAME}}."))]


class Role(StrEnum):
    monitor = "monitor"
    viewer = "viewer"
    editor = "editor"
    admin = "admin"


@secrets.command("set", context_settings={"allow_extra_args": True})
def set_secret(name: SecretName, context: typer.Context) -> None:
    """Store a secret. Its value is asked for, or read from standard input, and is never an argument."""
    if context.args:
        raise ApiError(
            tr(
                "a value on a command line can be read by others. Run `duto secret set {name}`, or pipe it in",
                name=name,
            )
        )
    try:
        value = (
            typer.prompt("Value", hide_input=True)
            if sys.stdin.isatty()
            else sys.stdin.buffer.read().decode("utf-8-sig")
        )
    except UnicodeDecodeError:
        raise ApiError(tr("a secret is UTF-8 text. Encode a binary one, as base64 for instance")) from None
    if not (value := value.removesuffix("\n").removesuffix("\r")):
        raise ApiError(tr("no value came on standard input. Run `duto secret set {name} < FILE`", name=name))
    Client.configured().call("PUT", route("secrets", name), {"value": value})
    say(tr("Stored the secret {name}.", name=name))


@secrets.command("list")
def list_secrets(as_json: AsJson = False) -> None:
    """List the secrets' names, and the pipelines and projects that use each."""
    items = list(Client.configured().items("/secrets"))
    rows = ((s["name"], moment(s["updated_at"]), s["updated_by"], ", ".join(s["used_by"]) or None) for s in items)
    show_list(items, as_json, ["secret", "updated", "by", tr("used by")], rows, tr("No secrets."))


@secrets.command("delete")
def delete_secret(name: SecretName) -> None:
    """Delete a secret that no published pipeline or project uses."""
    Client.configured().call("DELETE", route("secrets", name))
    say(tr("Deleted the secret {name}.", name=name))


@tokens.command("create")
def create_token(
    name: Annotated[str, Argument(help=tr("Who or what holds it."))],
    role: Annotated[
        Role,
        Option(
            help=tr("Monitors read status and metrics, viewers also data, editors also publish, admins manage tokens.")
        ),
    ] = Role.viewer,
    workspace: Annotated[
        list[str] | None, Option(help=tr("Limit it to this workspace's medallion projects and data. May be repeated."))
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Create a token and print it, this once."""
    created = Client.configured().call("POST", "/tokens", {"name": name, "role": role, "workspaces": workspace or None})
    if as_json:
        show_json(created)
    else:
        print(created["token"])


@tokens.command("list")
def list_tokens(as_json: AsJson = False) -> None:
    """List the tokens' names and roles."""
    items = list(Client.configured().items("/tokens"))
    rows = ((t["name"], t["role"], ", ".join(t["workspaces"] or ["all"]), moment(t["created_at"])) for t in items)
    show_list(items, as_json, ["token", "role", "workspaces", "created"], rows, tr("No tokens."))


@tokens.command("revoke")
def revoke_token(name: Annotated[str, Argument(help=tr("The token's name, as `duto token list` shows it."))]) -> None:
    """Make a token stop working."""
    Client.configured().call("DELETE", route("tokens", name))
    say(tr("Revoked the token {name}.", name=name))


@app.command(rich_help_panel=_PANEL)
def kafka_client(as_json: AsJson = False) -> None:
    """Print librdkafka's settings for Duto's Kafka, as `kcat -F` reads them, with the bundled broker's password."""
    answer = Client.configured().call("GET", "/platform/kafka-client")
    if as_json:
        return show_json(answer)
    for name, value in answer["config"].items():
        if "\n" in value:
            say(tr("{name} does not fit on a line, and is left out. --json gives it.", name=name), error=True)
        else:
            print(f"{name}={value}")
    return None


@app.command(rich_help_panel=_PANEL)
def audit(limit: Limit = 50, as_json: AsJson = False) -> None:
    """Show who did what, newest first."""
    items = list(islice(Client.configured().items("/audit"), limit))
    rows = (
        (moment(e["time"]), e["actor"], e["action"], e["target"], " ".join(f"{k}={v}" for k, v in e["detail"].items()))
        for e in items
    )
    show_list(items, as_json, ["time", "actor", "action", "target", "detail"], rows, tr("Nothing yet."))
