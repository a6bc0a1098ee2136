"""Prints a project's tables, profiles, drift, dashboard and comparisons, from the API's JSON."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from duto_controlplane.cli.output import console, format_time, indented, say, show_list, show_warning, table
from duto_i18n import join, tr, trn

Json = dict[str, Any]
_MAX_TILE_ROWS = 30


def show_rows(columns: Sequence[str], items: Sequence[Json]) -> None:
    """Prints rows of data. Numbers get no thousands separator, since one may be a year or an id."""
    rows = ([None if item.get(name) is None else str(item[name]) for name in columns] for item in items)
    _show_table(items, columns, rows, tr("No rows."))


def show_tables(listing: Json) -> None:
    rows = (
        (
            item["name"],
            item["sql_name"],
            item["rows"],
            item["rejected_rows"],
            format_time(item["built_at"]),
            _marks(item),
        )
        for item in listing["items"]
    )
    columns = [tr("table"), tr("in sql"), tr("rows"), tr("rejected"), tr("built"), tr("marks")]
    _show_table(listing["items"], columns, rows, tr("Nothing is built yet."))


def show_sources(listing: Json) -> None:
    rows = (
        (item["name"], item["rows"], item["synced_at"] and format_time(item["synced_at"]), _marks(item))
        for item in listing["items"]
    )
    columns = [tr("source"), tr("rows"), tr("last sync"), tr("marks")]
    _show_table(listing["items"], columns, rows, tr("Nothing is ingested yet."))


def show_profile(profile: Json) -> None:
    rows = (
        (
            column["name"],
            column["declared_type"],
            column["inferred_type"],
            None if column["null_share"] is None else f"{column['null_share']:.1%}",
            column["distinct"],
            column["min"],
            column["max"],
            column["mean_length"],
            ", ".join(column["examples"]),
        )
        for column in profile["columns"]
    )
    columns = [tr("column"), tr("declared"), tr("inferred"), tr("nulls"), tr("distinct")]
    columns += [tr("min"), tr("max"), tr("length"), tr("examples")]
    _show_table(profile["columns"], columns, rows, tr("No columns to show."))
    sampled, count = profile["sampled_rows"], profile["rows"]
    say(trn("From {sampled:,} of {count:,} row.", "From {sampled:,} of {count:,} rows.", count, sampled=sampled), "dim")
    for warning in profile["warnings"]:
        show_warning(warning)


def show_rejected(page: Json) -> None:
    rows = ((item["row"], item["reason"], _format_values(item["values"])) for item in page["items"])
    _show_table(page["items"], [tr("row"), tr("reason"), tr("values")], rows, tr("No rejected rows."))
    if page["total"]:
        counts = ((each["rows"], each["reason"]) for each in page["reasons"])
        console().print("", table([tr("rows"), tr("reason")], counts))
        summary = trn(
            "{shown:,} of {count:,} rejected row is shown.",
            "{shown:,} of {count:,} rejected rows are shown.",
            page["total"],
            shown=len(page["items"]),
        )
        say(summary, "dim")


def show_drift(listing: Json) -> None:
    rows = ((item["table"], item["severity"], join("; ", _describe_drift(item))) for item in listing["items"])
    _show_table(listing["items"], [tr("table"), tr("severity"), tr("why")], rows, tr("Nothing has drifted."))


def show_dashboard(dashboard: Json) -> None:
    project = dashboard["project"]
    if not dashboard["published"]:
        say(tr("{project} has no dashboard yet. A run publishes it.", project=project))
        return
    say(tr("{project}, as of {time}", project=project, time=format_time(dashboard["published_at"])), "dim")
    for tile in dashboard["tiles"]:
        if tile["kind"] == "kpi" and tile["y"] and tile["rows"]:
            say(f"{tile['title']}: {tile['rows'][0].get(tile['y'])}", "bold")
        else:
            say(f"\n{tile['title']}", "bold")
            show_rows([column["name"] for column in tile["columns"]], tile["rows"][:_MAX_TILE_ROWS])
            if (omitted := tile["total_rows"] - _MAX_TILE_ROWS) > 0:
                say(trn("and {count:,} more row", "and {count:,} more rows", omitted), "dim")
        for note in filter(None, [tile["reason"], _marks(tile)]):
            say(indented(note), "yellow")


def show_comparison(comparison: Json) -> None:
    for compared in comparison["tables"]:
        is_same = compared["state"] == "same"
        say(f"{compared['name']}: {compared['state']}", "dim" if is_same else "bold")
        for side, label in (("published", tr("published")), ("draft", tr("draft"))):
            if not is_same and (build := compared[side]):
                say(indented(join(": ", [label, build["reason"] or _describe_counts(build)])))
        if compared["state"] == "different":
            _show_differences(compared["differences"])
    for warning in comparison["warnings"]:
        show_warning(warning)
    if comparison["same"]:
        say(tr("The draft gives the same rows."), "bold")
    else:
        say(tr("The draft differs. Nothing was published."), "bold")


def _describe_drift(item: Json) -> Iterator[str]:
    for change in item["changes"]:
        summary = join(" ", [change["column"] or tr("a hidden column"), change["change"]])
        if change["before"] and change["after"]:
            # Translators: {change} is like "preco retyped", and the others are SQL types.
            yield tr("{change} from {old} to {new}", change=summary, old=change["before"], new=change["after"])
        else:
            yield summary
    for cause in item["causes"]:
        yield tr("built from {table}", table=cause)


def _describe_counts(build: Json) -> str:
    counts = []
    if build["rows"] is not None:
        counts.append(trn("{count:,} row", "{count:,} rows", build["rows"]))
    if build["rejected_rows"] is not None:
        counts.append(tr("{count:,} rejected", count=build["rejected_rows"]))
    return join(", ", counts)


def _show_differences(differences: Json) -> None:
    for column in differences["columns"]:
        old, new = column["published"] or tr("absent"), column["draft"] or tr("absent")
        say(indented(tr("column {name}: {old} → {new}", name=column["name"], old=old, new=new)))
    counts = trn(
        "{count:,} row added, {removed:,} removed, {changed:,} changed",
        "{count:,} rows added, {removed:,} removed, {changed:,} changed",
        differences["added_rows"],
        removed=differences["removed_rows"],
        changed=differences["changed_rows"],
    )
    say(indented(counts))
    for row in differences["sample"]:
        for sign, side, style in (("-", "published", "red"), ("+", "draft", "green")):
            if row[side] is not None:
                say(f"  {sign} {_format_values(row[side])}", style)


def _marks(item: Json) -> str | None:
    """Describes the drift and staleness of a table or a tile. Returns None if it has neither."""
    marks = []
    if (severity := item["drift"]["severity"]) != "ok":
        marks.append(severity)
    if stale := item["stale"]:
        marks.append(tr("stale since {time}: {reason}", time=format_time(stale["since"]), reason=stale["reason"]))
    return join("; ", marks) or None


def _format_values(values: Json) -> str:
    return " ".join(f"{name}={'' if value is None else value}" for name, value in values.items())


def _show_table(items: Sequence[Any], columns: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    show_list(list(items), False, columns, rows, empty)
