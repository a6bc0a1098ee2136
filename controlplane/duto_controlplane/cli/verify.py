"""Defines the command that compares a mirror with its source."""

import time
from typing import Annotated, Any

from typer import Exit, Option

from duto_controlplane.cli.arguments import AsJson, OptionalNode, PipelineName
from duto_controlplane.cli.client import Client, route
from duto_controlplane.cli.help import App
from duto_controlplane.cli.output import SUCCESS, console, format_time, indented, say, show_json, table
from duto_controlplane.errors import ApiError
from duto_i18n import join, tr, trn

_POLL_SECONDS = 0.25
_PRINT_SECONDS = 2.0
"""The least time between two lines of progress."""
_PRINTED_EXAMPLES = 10
_KINDS = {"missing": tr("missing"), "extra": tr("extra"), "different": tr("different")}
_COLUMNS = [tr("node"), tr("table"), tr("destination"), tr("rows"), *_KINDS.values()]
app = App()


@app.command(
    help=tr(
        "Compare a mirror's tables with its source, while both are live.\n\n"
        "It names the rows that are missing, extra or different, and exits with status 1 unless there are none. It "
        "covers each PostgreSQL or Snowflake Output that reads only CDC Inputs, with no Transform between."
    )
)
def verify(
    name: PipelineName,
    node: OptionalNode = None,
    repair: Annotated[
        bool, Option("--repair", help=tr("Send the keys that differ through the Input again, and check them again."))
    ] = False,
    examples: Annotated[
        int | None,
        Option(
            metavar="COUNT",
            min=0,
            max=100_000,
            help=tr("Name up to this many rows of each table."),
            show_default=tr("10, or 1,000 with --json"),
        ),
    ] = None,
    rows_per_second: Annotated[
        int | None,
        Option(
            metavar="COUNT",
            min=1,
            help=tr("Make the source read at most this many rows a second."),
            show_default=tr("the Output's `verify.rows_per_second`, or no limit"),
        ),
    ] = None,
    timeout: Annotated[
        str | None,
        Option(
            metavar="DURATION",
            help=tr("Wait at most this long each time for the nodes to catch up, like 30s or 10m."),
            show_default=tr("the Output's `verify.timeout`, or 2m"),
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    options = {"node": node, "examples": examples, "rows_per_second": rows_per_second, "timeout": timeout}
    request = {"repair": repair} | {key: value for key, value in options.items() if value is not None}
    client, path = Client.configured(), route("pipelines", name, "verifications")
    started = _start(client, path, request)
    try:
        result = _follow(client, path + route(started["id"]))
    except KeyboardInterrupt:
        client.call("POST", path + route(started["id"], "cancel"))
        raise
    if as_json:
        show_json(result)
    else:
        _show_result(name, result, _PRINTED_EXAMPLES if examples is None else examples)
    if not result["ok"]:
        raise Exit(1)


def last_result_line(node: dict[str, Any]) -> str:
    """Describes the last verification in a node's status."""
    last = node["verification"]
    if last["ok"]:
        outcome = trn("{count:,} row equals the source", "{count:,} rows equal the source", last["rows"])
    elif differences := _count_differences(last):
        outcome = trn("{count:,} row differs from the source", "{count:,} rows differ from the source", differences)
    else:
        outcome = tr("it could not finish")
    return tr(
        "n{node} was verified at {time}: {outcome}", node=node["id"], time=format_time(last["time"]), outcome=outcome
    )


def _start(client: Client, path: str, request: dict[str, Any]) -> dict[str, Any]:
    """Starts a verification, after any other of the same pipeline has ended."""
    while True:
        try:
            return dict(client.call("POST", path, request, wait=False))
        except ApiError as error:
            if error.code != "verification_running":
                raise
            say(tr("waiting for verification {id}, which is running", id=error.details["id"]), error=True)
            _follow(client, path + route(error.details["id"]))


def _follow(client: Client, path: str) -> dict[str, Any]:
    """Prints the progress to standard error, and returns the result."""
    last_line, next_print_at = "", time.monotonic() + _POLL_SECONDS
    while not (verification := client.call("GET", path))["finished_at"]:
        if verification["progress"] != last_line and time.monotonic() >= next_print_at:
            last_line, next_print_at = verification["progress"], time.monotonic() + _PRINT_SECONDS
            say(last_line, "dim", error=True)
        time.sleep(_POLL_SECONDS)
    return dict(verification)


def _show_result(name: str, result: dict[str, Any], examples: int) -> None:
    if compared := [each for each in result["tables"] if not each["error"]]:
        fields = ("table", "destination", "rows", *_KINDS)
        console().print(table(_COLUMNS, ([f"n{each['node']}", *map(each.get, fields)] for each in compared)))
    for each in result["tables"]:
        _show_table(each, examples)
    for output in result["outputs"]:
        if output["state"] != "compared":
            line = tr("n{node} was not verified: {reason}", node=output["node"], reason=output["reason"])
            say(line, "red" if output["state"] == "failed" else "yellow")
    if result["ok"]:
        rows = sum(each["rows"] for each in compared)
        say(trn("ok: {count:,} row equals the source", "ok: {count:,} rows equal the source", rows), SUCCESS)
    elif differences := sum(map(_count_differences, compared)):
        summary = trn("{count:,} row differs from the source", "{count:,} rows differ from the source", differences)
        advice = None if result["repair"] else tr("Send them again with: duto verify {name} --repair", name=name)
        say(join(". ", filter(None, [summary, advice])), "red")


def _show_table(result: dict[str, Any], limit: int) -> None:
    lines = [result["error"] and tr("not compared: {reason}", reason=result["error"])]
    if result["resent"]:
        lines.append(trn("{count:,} key was sent again", "{count:,} keys were sent again", result["resent"]))
    examples = sorted(result["examples"][:limit], key=lambda example: list(_KINDS).index(example["kind"]))
    lines += map(_example_line, examples)
    if more := _count_differences(result) - len(examples):
        lines.append(
            trn("and {count:,} more. See it with --examples", "and {count:,} more. See them with --examples", more)
        )
    if lines := list(filter(None, [*lines, result["note"]])):
        say(tr("n{node}, {table}:", node=result["node"], table=result["table"]), "bold")
        for line in lines:
            say(indented(line))


def _example_line(example: dict[str, Any]) -> str:
    letter = example["dead_letter"]
    parts = [
        _KINDS[example["kind"]],
        example["key"],
        example["columns"] and tr("in {columns}", columns=", ".join(example["columns"])),
        letter is not None and tr("(a dead letter of n{node})", node=letter),
    ]
    return join(" ", filter(None, parts))


def _count_differences(counts: dict[str, Any]) -> int:
    return sum(counts[kind] for kind in _KINDS)
