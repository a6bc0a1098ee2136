"""Defines the commands that read what runs have built: in this machine's home for a file, on the server for a name."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from pydantic import BaseModel
from typer import Argument, Option

from duto_controlplane.cli.arguments import AsJson
from duto_controlplane.cli.client import Client
from duto_controlplane.cli.help import App
from duto_controlplane.cli.medallions import reports
from duto_controlplane.cli.medallions.projects import PROJECTS, Target
from duto_controlplane.cli.medallions.runs import as_api_errors
from duto_controlplane.cli.output import say, show_json, show_warning
from duto_controlplane.config.home import Home
from duto_controlplane.config.settings import ClientSettings
from duto_controlplane.errors import ApiError
from duto_i18n import join, tr, trn

if TYPE_CHECKING:
    from duto_controlplane.medallions.results import ProjectResults

_MAX_QUERY_ROWS = 100_000
app = App()

Table = Annotated[
    str,
    Argument(
        metavar="TABLE", help=tr("The table, like silver:vendas. The layer may be left out if only one has that name.")
    ),
]


@app.command(
    help=tr(
        "Run a SELECT on a workspace's tables.\n\n"
        "It runs on the server if there is one, and otherwise on the data in this machine's DUTO_HOME."
    )
)
def query(
    sql: Annotated[
        str,
        Argument(metavar="SQL", help=tr("One SELECT in DuckDB's dialect, of tables named like `acme_gold.gold_kpis`.")),
    ],
    workspace: Annotated[
        str | None,
        Option(
            metavar="NAME", help=tr("The workspace to read."), show_default=tr("the one that the query's tables name")
        ),
    ] = None,
    limit: Annotated[
        int | None,
        Option(
            "--limit",
            "-n",
            metavar="COUNT",
            min=1,
            max=_MAX_QUERY_ROWS,
            help=tr("Print at most this many rows."),
            show_default=tr("1,000, or 100,000 with --json"),
        ),
    ] = None,
    local: Annotated[bool, Option("--local", help=tr("Read this machine's data, even if there is a server."))] = False,
    as_json: AsJson = False,
) -> None:
    request = {"sql": sql, "workspace": workspace, "limit": limit or (_MAX_QUERY_ROWS if as_json else 1000)}
    settings = ClientSettings()
    if not local and (settings.url or Home(settings.home).is_served()):
        encoded = Client.configured().send("POST", PROJECTS.route("query"), json=request).content
    else:
        encoded = _query_locally(request)
    # A decimal is never parsed into a float, so that it keeps all its digits.
    result = json.loads(encoded, parse_float=msgspec.Raw if as_json else str)
    if as_json:
        shown = {"items": result["items"], **({"truncated": True} if result["truncated"] else {})}
        print(msgspec.json.format(msgspec.json.encode(shown)).decode())
    else:
        reports.show_rows(result["columns"], result["items"])
    if result["truncated"]:
        warning = trn(
            "only the first {count:,} row is shown. See --limit",
            "only the first {count:,} rows are shown. See --limit",
            result["limit"],
        )
        show_warning(warning, error=True)


@app.command(help=tr("List the tables that have been built, with their row counts, staleness and drift."))
def tables(target: Target, as_json: AsJson = False) -> None:
    (show_json if as_json else reports.show_tables)(_fetch(target, lambda results: results.tables(), "tables"))


@app.command(help=tr("List the sources that have been ingested, each with the time of its last sync."))
def sources(target: Target, as_json: AsJson = False) -> None:
    (show_json if as_json else reports.show_sources)(_fetch(target, lambda results: results.sources(), "sources"))


@app.command(help=tr("Describe each column of a table, from a sample of its rows."))
def profile(target: Target, table: Table, as_json: AsJson = False) -> None:
    columns = _fetch(target, lambda results: results.profile(table), "tables", table, "profile")
    (show_json if as_json else reports.show_profile)(columns)


@app.command(help=tr("Show the rows that a Silver table rejected, each with its reason."))
def rejected(
    target: Target,
    table: Table,
    reason: Annotated[
        str | None, Option(metavar="TEXT", help=tr("Show only the rows whose reason contains this text."))
    ] = None,
    row: Annotated[
        int | None,
        Option(metavar="NUMBER", help=tr("Show only the row with this `_row` in Bronze."), min=0, max=2**63 - 1),
    ] = None,
    offset: Annotated[int, Option(metavar="COUNT", help=tr("Skip this many rows."), min=0, max=10**15)] = 0,
    limit: Annotated[
        int, Option("--limit", "-n", metavar="COUNT", min=1, max=1000, help=tr("Print at most this many rows."))
    ] = 50,
    as_json: AsJson = False,
) -> None:
    page = _fetch(
        target,
        lambda results: results.rejected(table, reason, row, offset, limit),
        *("tables", table, "rejected"),
        reason=reason,
        row=row,
        cursor=offset,
        limit=limit,
    )
    (show_json if as_json else reports.show_rejected)(page)


@app.command(help=tr("Show how the sources' columns differ from their baselines, and which marts that affects."))
def drift(target: Target, as_json: AsJson = False) -> None:
    (show_json if as_json else reports.show_drift)(_fetch(target, lambda results: results.drift(), "drift"))


@app.command(help=tr("Accept the sources' current columns as their baseline, which clears the drift."))
def accept(
    target: Target,
    table: Annotated[
        str | None, Argument(metavar="TABLE", help=tr("One Bronze table."), show_default=tr("every Bronze table"))
    ] = None,
    as_json: AsJson = False,
) -> None:
    baselines = _fetch(target, lambda results: results.accept_baseline(table), "drift", "accept", body={"table": table})
    if as_json:
        show_json(baselines)
    elif baselines["accepted"]:
        say(tr("Accepted the baseline of {names}.", names=", ".join(baselines["accepted"])))
    else:
        say(tr("Nothing has drifted."))


@app.command(help=tr("Show the dashboard as a run last published it."))
def dashboard(target: Target, as_json: AsJson = False) -> None:
    tiles = _fetch(target, lambda results: results.dashboard(), "dashboard")
    (show_json if as_json else reports.show_dashboard)(tiles)


@app.command(
    help=tr(
        "Show the rows that would change if a file, or the draft, were published.\n\n"
        "The server builds both it and the published version from the stored Bronze tables, and keeps nothing."
    )
)
def compare(
    target: Target,
    rows: Annotated[
        int, Option(metavar="COUNT", help=tr("How many differing rows of each table to show."), min=0)
    ] = 20,
    as_json: AsJson = False,
) -> None:
    name, document = PROJECTS.resolve(target)
    comparison = Client.configured().call(
        "POST", PROJECTS.route(PROJECTS.valid_name(name), "compare"), document, rows=rows
    )
    (show_json if as_json else reports.show_comparison)(comparison)


def _fetch(
    target: str, read_locally: Callable[["ProjectResults"], BaseModel], *path: str, body: Any = None, **params: Any
) -> Any:
    """Returns the same JSON either way: from `read_locally` for a file, and from the project's `path` for a name."""
    name, document = PROJECTS.resolve(target)
    if document is None:
        return Client.configured().call("POST" if body else "GET", PROJECTS.route(name, *path), body, **params)
    from duto_controlplane.cli.medallions.local import LocalProjects

    with as_api_errors():
        return read_locally(LocalProjects().results(document)).model_dump(mode="json")


def _query_locally(fields: dict[str, Any]) -> bytes:
    from pydantic import ValidationError

    from duto_controlplane.cli.medallions.local import LocalProjects
    from duto_controlplane.medallions.queries import QueryRequest, run_query
    from duto_controlplane.pipeline.validation_errors import explain_errors

    try:
        request = QueryRequest(**fields)
    except ValidationError as error:
        raise ApiError(join("; ", explain_errors(error, QueryRequest, None))) from None
    with as_api_errors():
        local = LocalProjects()
        return run_query(request, local.home.medallion, local.secret, masked=False)
