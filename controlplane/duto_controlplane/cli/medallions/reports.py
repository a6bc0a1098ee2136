"""Printing what the catalog says, as the API gives it."""

from collections.abc import Iterable, Sequence
from typing import Any

from duto_controlplane.cli.output import console, moment, say, show_list, table
from duto_i18n import tr

Reply = dict[str, Any]
_TILE_ROWS = 30


def show_rows(columns: Sequence[str], items: Sequence[Reply]) -> None:
    """As they are: a number here may be a year or an id."""
    rows = ([None if item.get(name) is None else str(item[name]) for name in columns] for item in items)
    _show(items, columns, rows, tr("No rows."))


def show_tables(found: Reply) -> None:
    rows = (
        (t["name"], t["sql_name"], t["rows"], t["rejected_rows"], moment(t["built_at"]), _marks(t))
        for t in found["items"]
    )
    _show(
        found["items"], ["table", tr("in sql"), "rows", "rejected", "built", "marks"], rows, tr("Nothing is built yet.")
    )


def show_sources(found: Reply) -> None:
    rows = ((t["name"], t["rows"], t["synced_at"] and moment(t["synced_at"]), _marks(t)) for t in found["items"])
    _show(found["items"], ["source", "rows", tr("last sync"), "marks"], rows, tr("Nothing is ingested yet."))


def show_profile(found: Reply) -> None:
    rows = (
        (
            *(each["name"], each["declared_type"], each["inferred_type"]),
            None if each["null_share"] is None else f"{each['null_share']:.1%}",
            *(each["distinct"], each["min"], each["max"], each["mean_length"], ", ".join(each["examples"])),
        )
        for each in found["columns"]
    )
    columns = ["column", "declared", "inferred", "nulls", "distinct", "min", "max", "length", "examples"]
    _show(found["columns"], columns, rows, tr("No columns to show."))
    say(f"From {found['sampled_rows']:,} of {found['rows']:,} rows.", "dim")
    _warn(found)


def show_rejected(found: Reply) -> None:
    rows = ((each["row"], each["reason"], _pairs(each["values"])) for each in found["items"])
    _show(found["items"], ["row", "reason", "values"], rows, tr("No rejected rows."))
    if found["total"]:
        console().print("", table(["rows", "reason"], ((each["rows"], each["reason"]) for each in found["reasons"])))
        say(f"{len(found['items']):,} of {found['total']:,} rejected rows are shown.", "dim")


def show_drift(found: Reply) -> None:
    def changes(item: Reply) -> Iterable[str]:
        for each in item["changes"]:
            types = f" from {each['before']} to {each['after']}" if each["before"] and each["after"] else ""
            yield f"{each['column'] or 'a hidden column'} {each['change']}{types}"
        yield from (tr("built from {cause}", cause=cause) for cause in item["causes"])

    rows = ((item["table"], item["severity"], "; ".join(changes(item))) for item in found["items"])
    _show(found["items"], ["table", "severity", "why"], rows, tr("Nothing has drifted."))


def show_dashboard(found: Reply) -> None:
    if not found["published"]:
        say(f"{found['project']} has no dashboard yet. A run publishes it.")
        return
    say(f"{found['project']}, as of {moment(found['published_at'])}", "dim")
    for tile in found["tiles"]:
        names = [column["name"] for column in tile["columns"]]
        if tile["kind"] == "kpi" and tile["y"] and tile["rows"]:
            say(f"{tile['title']}: {tile['rows'][0].get(tile['y'])}", "bold")
        else:
            say(f"\n{tile['title']}", "bold")
            show_rows(names, tile["rows"][:_TILE_ROWS])
            if tile["total_rows"] > _TILE_ROWS:
                say(f"and {tile['total_rows'] - _TILE_ROWS:,} more rows", "dim")
        for note in filter(None, [tile["reason"], _marks(tile)]):
            say(f"  {note}", "yellow")


def show_comparison(found: Reply) -> None:
    for each in found["tables"]:
        say(f"{each['name']}: {each['state']}", "dim" if each["state"] == "same" else "bold")
        for side in ("published", "draft"):
            if each["state"] != "same" and (outcome := each[side]):
                counts = {"rows": outcome["rows"], "rejected": outcome["rejected_rows"]}
                told = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count is not None)
                say(f"  {side}: {outcome['reason'] or told}")
        if each["state"] == "different":
            _show_differences(each["differences"])
    _warn(found)
    say(
        tr("The draft gives the same rows.") if found["same"] else tr("The draft differs. Nothing was published."),
        "bold",
    )


def _show_differences(found: Reply) -> None:
    for column in found["columns"]:
        say(f"  column {column['name']}: {column['published'] or 'absent'} → {column['draft'] or 'absent'}")
    say(f"  {found['added_rows']:,} rows added, {found['removed_rows']:,} removed, {found['changed_rows']:,} changed")
    for row in found["sample"]:
        for sign, side, style in (("-", "published", "red"), ("+", "draft", "green")):
            if row[side] is not None:
                say(f"  {sign} {_pairs(row[side])}", style)


def _marks(item: Reply) -> str | None:
    stale = item["stale"] and f"stale since {moment(item['stale']['since'])}: {item['stale']['reason']}"
    drift = item["drift"]["severity"]
    return "; ".join(filter(None, [drift != "ok" and drift, stale])) or None


def _pairs(values: Reply) -> str:
    return " ".join(f"{name}={'' if value is None else value}" for name, value in values.items())


def _show(items: Sequence[Any], columns: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    show_list(list(items), False, columns, rows, empty)


def _warn(found: Reply) -> None:
    for warning in found["warnings"]:
        say(f"warning: {warning}", "yellow")
