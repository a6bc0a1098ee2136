"""The commands that read what runs have built: of a file from this machine's home, and of a name from the server."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer
from pydantic import BaseModel
from typer import Argument, Option

from duto_controlplane.cli.client import Client
from duto_controlplane.cli.medallions import reports
from duto_controlplane.cli.medallions.projects import PROJECTS, Target
from duto_controlplane.cli.medallions.runs import refusing
from duto_controlplane.cli.output import AsJson, say, show_json
from duto_controlplane.config.home import Home
from duto_controlplane.config.settings import ClientSettings
from duto_controlplane.errors import ApiError
from duto_i18n import tr

if TYPE_CHECKING:
    from duto_controlplane.medallions.results import Results

_PANEL = "Results"
_MOST_ROWS = 100_000
app = typer.Typer()

Table = Annotated[str, Argument(help=tr("Like silver:vendas."))]


@app.command(rich_help_panel=_PANEL)
def query(
    sql: Annotated[str, Argument(help="One SELECT, of tables like acme_gold.gold_kpis.")],
    workspace: Annotated[str | None, Option(show_default=tr("the one that its tables name"))] = None,
    limit: Annotated[
        int | None, Option("--limit", "-n", min=1, max=_MOST_ROWS, show_default="1,000; with --json, 100,000")
    ] = None,
    local: Annotated[bool, Option("--local", help=tr("Read this machine's home, even if there is a server."))] = False,
    as_json: AsJson = False,
) -> None:
    """Run a SELECT: on the server if there is one, and otherwise on this machine's home."""
    question = {"sql": sql, "workspace": workspace, "limit": limit or (_MOST_ROWS if as_json else 1000)}
    settings = ClientSettings()
    if not local and (settings.url or Home(settings.home).is_served()):
        answer = Client.configured().send("POST", PROJECTS.route("query"), json=question).content
    else:
        answer = _answer_here(question)
    # A number stays the digits that it came as.
    result = json.loads(answer, parse_float=msgspec.Raw if as_json else str)
    if as_json:
        shown = {"items": result["items"], **({"truncated": True} if result["truncated"] else {})}
        print(msgspec.json.format(msgspec.json.encode(shown)).decode())
    else:
        reports.show_rows(result["columns"], result["items"])
    if result["truncated"]:
        say(f"warning: only the first {result['limit']:,} rows are shown. See --limit", "yellow", error=True)


@app.command(rich_help_panel=_PANEL)
def tables(target: Target, as_json: AsJson = False) -> None:
    """List the tables that have been built, with their rows, staleness and drift."""
    (show_json if as_json else reports.show_tables)(_read(target, lambda here: here.tables(), "tables"))


@app.command(rich_help_panel=_PANEL)
def sources(target: Target, as_json: AsJson = False) -> None:
    """List the sources that have been ingested, each with its last sync."""
    (show_json if as_json else reports.show_sources)(_read(target, lambda here: here.sources(), "sources"))


@app.command(rich_help_panel=_PANEL)
def profile(target: Target, table: Table, as_json: AsJson = False) -> None:
    """Describe each column of a table, from a sample."""
    found = _read(target, lambda here: here.profile(table), "tables", table, "profile")
    (show_json if as_json else reports.show_profile)(found)


@app.command(rich_help_panel=_PANEL)
def rejected(
    target: Target,
    table: Table,
    reason: Annotated[str | None, Option(help=tr("Any part of the reason."))] = None,
    row: Annotated[int | None, Option(help="A _row of Bronze.", min=0, max=2**63 - 1)] = None,
    offset: Annotated[int, Option(help=tr("How many to skip."), min=0, max=10**15)] = 0,
    limit: Annotated[int, Option("--limit", "-n", min=1, max=1000, help=tr("How many to print."))] = 50,
    as_json: AsJson = False,
) -> None:
    """Show the rows that a Silver rejected, each with its reason."""
    found = _read(
        target,
        lambda here: here.rejected(table, reason, row, offset, limit),
        *("tables", table, "rejected"),
        reason=reason,
        row=row,
        cursor=offset,
        limit=limit,
    )
    (show_json if as_json else reports.show_rejected)(found)


@app.command(rich_help_panel=_PANEL)
def drift(target: Target, as_json: AsJson = False) -> None:
    """Show how the sources' columns differ from their baselines, and the marts that this breaks."""
    (show_json if as_json else reports.show_drift)(_read(target, lambda here: here.drift(), "drift"))


@app.command(rich_help_panel=_PANEL)
def accept(
    target: Target,
    table: Annotated[str | None, Argument(help="A Bronze.", show_default="all")] = None,
    as_json: AsJson = False,
) -> None:
    """Accept today's columns as the baseline."""
    found = _read(target, lambda here: here.accept(table), "drift", "accept", body={"table": table})
    if as_json:
        show_json(found)
    else:
        say(
            tr("Accepted the baseline of {names}.", names=", ".join(found["accepted"]))
            if found["accepted"]
            else tr("Nothing has drifted.")
        )


@app.command(rich_help_panel=_PANEL)
def dashboard(target: Target, as_json: AsJson = False) -> None:
    """Show the dashboard as it was last published."""
    (show_json if as_json else reports.show_dashboard)(_read(target, lambda here: here.dashboard(), "dashboard"))


@app.command(rich_help_panel=_PANEL)
def compare(
    target: Target,
    rows: Annotated[int, Option(help=tr("How many differing rows of each table to show."), min=0)] = 20,
    as_json: AsJson = False,
) -> None:
    """Build a file, or the draft, beside the published version, and show the rows that differ. Nothing is kept."""
    name, document = PROJECTS.resolve(target)
    found = Client.configured().call("POST", PROJECTS.route(PROJECTS.named(name), "compare"), document, rows=rows)
    (show_json if as_json else reports.show_comparison)(found)


def _read(target: str, here: Callable[["Results"], BaseModel], *path: str, body: Any = None, **params: Any) -> Any:
    name, document = PROJECTS.resolve(target)
    if document is None:
        return Client.configured().call("POST" if body else "GET", PROJECTS.route(name, *path), body, **params)
    from duto_controlplane.cli.medallions.local import Local

    with refusing():
        return here(Local().results(document)).model_dump(mode="json")


def _answer_here(question: dict[str, Any]) -> bytes:
    from pydantic import ValidationError

    from duto_controlplane.cli.medallions.local import Local
    from duto_controlplane.medallions.queries import Question, answer
    from duto_controlplane.pipeline.validation_errors import explain

    try:
        asked = Question(**question)
    except ValidationError as error:
        raise ApiError("; ".join(map(str, explain(error, Question, None)))) from None
    with refusing():
        return answer(asked, (local := Local()).home.medallion, local.secret, masked=False)
