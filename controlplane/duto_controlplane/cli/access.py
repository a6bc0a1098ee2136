"""Defines the commands for secrets, tokens, Kafka's credentials and the audit log."""

import sys
from enum import StrEnum
from itertools import islice
from typing import Annotated, Any

import typer
from typer import Argument, Option

from duto_controlplane.cli.arguments import AsJson, Limit
from duto_controlplane.cli.client import Client, route
from duto_controlplane.cli.help import App
from duto_controlplane.cli.output import format_time, say, show_json, show_list
from duto_controlplane.errors import ApiError
from duto_i18n import tr

app = App()
secrets = App(help=tr("Set, list or delete secrets."))
tokens = App(help=tr("Create, list or revoke API tokens."))
app.add_typer(secrets, name="secret")
app.add_typer(tokens, name="token")

SecretName = Annotated[
    str, Argument(metavar="NAME", help=tr("The secret's name, which a document refers to as `{{secret: NAME}}`."))
]


class Role(StrEnum):
    monitor = "monitor"
    viewer = "viewer"
    editor = "editor"
    admin = "admin"


@secrets.command(
    "set",
    context_settings={"allow_extra_args": True},
    help=tr(
        "Store a secret, or replace its value.\n\n"
        "The command asks for the value, or reads it from standard input. The value is never an argument, since "
        "other users could read it there. A new value restarts the nodes that use the secret."
    ),
)
def set_secret(name: SecretName, context: typer.Context) -> None:
    if context.args:
        raise ApiError(
            tr(
                "a value on a command line can be read by others. Run `duto secret set {name}`, or pipe it in",
                name=name,
            )
        )
    try:
        if sys.stdin.isatty():
            value = typer.prompt(tr("Value"), hide_input=True)
        else:
            value = sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ApiError(tr("a secret is UTF-8 text. Encode a binary one, as base64 for instance")) from None
    if not (value := value.removesuffix("\n").removesuffix("\r")):
        raise ApiError(tr("no value came on standard input. Run `duto secret set {name} < FILE`", name=name))
    Client.configured().call("PUT", route("secrets", name), {"value": value})
    say(tr("Stored the secret {name}.", name=name))


@secrets.command("list", help=tr("List the secrets' names, with the pipelines and projects that use each."))
def list_secrets(as_json: AsJson = False) -> None:
    items = list(Client.configured().items("/secrets"))
    rows = (
        (secret["name"], format_time(secret["updated_at"]), secret["updated_by"], ", ".join(secret["used_by"]) or None)
        for secret in items
    )
    show_list(items, as_json, [tr("secret"), tr("updated"), tr("by"), tr("used by")], rows, tr("No secrets."))


@secrets.command("delete", help=tr("Delete a secret that no published pipeline or project uses."))
def delete_secret(name: SecretName) -> None:
    Client.configured().call("DELETE", route("secrets", name))
    say(tr("Deleted the secret {name}.", name=name))


@tokens.command("create", help=tr("Create a token and print it. It cannot be shown again."))
def create_token(
    name: Annotated[
        str, Argument(metavar="NAME", help=tr("The name of its holder, as versions and the audit log will show it."))
    ],
    role: Annotated[
        Role,
        Option(
            metavar="ROLE",
            help=tr(
                "One of monitor (reads status and metrics), viewer (also reads data), editor (also publishes) "
                "and admin (also manages tokens)."
            ),
        ),
    ] = Role.viewer,
    workspace: Annotated[
        list[str] | None,
        Option(metavar="NAME", help=tr("Limit the token to this workspace's medallion projects, data and secrets.")),
    ] = None,
    as_json: AsJson = False,
) -> None:
    created = Client.configured().call("POST", "/tokens", {"name": name, "role": role, "workspaces": workspace or None})
    if as_json:
        show_json(created)
    else:
        print(created["token"])


@tokens.command("list", help=tr("List the tokens' names, roles and workspaces."))
def list_tokens(as_json: AsJson = False) -> None:
    items = list(Client.configured().items("/tokens"))
    rows = (
        (
            token["name"],
            token["role"],
            ", ".join(token["workspaces"] or ()) or tr("all"),
            format_time(token["created_at"]),
        )
        for token in items
    )
    show_list(items, as_json, [tr("token"), tr("role"), tr("workspaces"), tr("created")], rows, tr("No tokens."))


@tokens.command("revoke", help=tr("Revoke a token, so that it stops working."))
def revoke_token(
    name: Annotated[str, Argument(metavar="NAME", help=tr("The token's name, as `duto token list` shows it."))],
) -> None:
    Client.configured().call("DELETE", route("tokens", name))
    say(tr("Revoked the token {name}.", name=name))


@app.command(
    help=tr(
        "Print the settings with which your own tools can connect to Duto's Kafka.\n\n"
        "They are librdkafka's settings, in the form that `kcat -F` reads. They include the bundled broker's "
        "password, and never that of your own cluster."
    )
)
def kafka_client(as_json: AsJson = False) -> None:
    settings = Client.configured().call("GET", "/platform/kafka-client")
    if as_json:
        show_json(settings)
        return
    for name, value in settings["config"].items():
        if "\n" in value:
            say(tr("{name} does not fit on a line, and is left out. --json gives it.", name=name), error=True)
        else:
            print(f"{name}={value}")


@app.command(help=tr("Show the audit log: who did what, newest first."))
def audit(limit: Limit = 50, as_json: AsJson = False) -> None:
    items = list(islice(Client.configured().items("/audit"), limit))
    columns = [tr("time"), tr("actor"), tr("action"), tr("target"), tr("detail")]
    show_list(items, as_json, columns, map(_audit_row, items), tr("Nothing yet."))


def _audit_row(entry: dict[str, Any]) -> list[object]:
    detail = " ".join(f"{name}={value}" for name, value in entry["detail"].items())
    return [format_time(entry["time"]), entry["actor"], entry["action"], entry["target"], detail]
