"""Prints text, tables, JSON and errors. What users wrote is shown as text: never as markup or terminal controls."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.table import Table

from duto_controlplane.errors import ApiError, Problem
from duto_i18n import join, tr

SUCCESS = "bold green"  # verbatim
_FAILURE = "bold red"  # verbatim
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def console(*, errors: bool = False) -> Console:
    """Returns a console for standard output, or standard error. It wraps lines only on a terminal."""
    is_terminal = (sys.stderr if errors else sys.stdout).isatty()
    return Console(stderr=errors, markup=False, highlight=False, emoji=False, width=None if is_terminal else 10_000)


def say(text: str, style: str | None = None, *, error: bool = False) -> None:
    """Prints a line in one of Rich's styles, to standard error if `error` is set."""
    console(errors=error).print(_escape_controls(text), style=style, soft_wrap=True)


def indented(text: str) -> str:
    return join("", ["  ", text])


def show_json(data: Any, *, one_line: bool = False) -> None:
    print(json.dumps(data, ensure_ascii=False, indent=None if one_line else 2), flush=True)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Lays out a table. A column of counts is aligned to the right."""
    rows = list(rows)
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for index, column in enumerate(columns):
        is_numeric = any(isinstance(row[index], int) or str(row[index]).startswith("≤") for row in rows)
        grid.add_column(column.upper(), justify="right" if is_numeric else "left", overflow="fold")
    for row in rows:
        grid.add_row(*map(_format_cell, row))
    return grid


def show_list(
    items: list[Any], as_json: bool, columns: Sequence[str], rows: Iterable[Sequence[object]], empty: str
) -> None:
    """Prints the items as JSON, or else their rows as a table, or the text `empty` if there are none."""
    if as_json:
        show_json({"items": items})
    elif items:
        console().print(table(columns, rows))
    else:
        say(empty)


def count_cell(count: int | None, exact: bool) -> int | str | None:
    """Returns a table's cell for a count, which is marked with `≤` if it is only an upper bound."""
    return count if exact or count is None else f"≤{count:,}"


def format_time(time: str | float) -> str:
    """Formats an ISO 8601 time, or seconds since the epoch, in this machine's time zone."""
    parsed = datetime.fromisoformat(time) if isinstance(time, str) else datetime.fromtimestamp(time).astimezone()
    return f"{parsed.astimezone():%Y-%m-%d %H:%M:%S}"


def format_message(message: dict[str, Any]) -> str:
    """Formats the key and the value of a Kafka message, as the API returns it."""

    def format_part(part: str) -> str:
        if encoded := message.get(f"{part}_base64"):
            return f"base64:{encoded}"
        return "(null)" if message[part] is None else str(message[part])

    return f"{format_part('key')}  {format_part('value')}"


def show_warning(warning: object, *, error: bool = False) -> None:
    say(tr("warning: {warning}", warning=warning), "yellow", error=error)


def show_problems(problems: Iterable[Any], *, error: bool = False) -> None:
    for problem in problems:
        say(str(Problem.model_validate(problem)), "red", error=error)


def show_warnings(problems: Iterable[Any]) -> None:
    for problem in problems:
        show_warning(Problem.model_validate(problem))


def show_data_loss(problems: Iterable[Any], *, error: bool = False) -> None:
    for problem in problems:
        say(tr("data loss: {problem}", problem=Problem.model_validate(problem)), "red", error=error)


def show_error(error: ApiError, *, as_json: bool) -> None:
    if as_json:
        show_json(to_jsonable_python({"detail": str(error), "code": error.code, **error.details}))
        return
    show_problems(error.details.get("problems", ()), error=True)
    show_data_loss(error.details.get("data_loss", ()), error=True)
    if error.code == "data_loss":  # The server's text names the API's field, where this user needs the flag.
        message = tr("this would lose or repeat data. To go ahead all the same, add --allow-data-loss")
    else:
        message = str(error)
    say(tr("error: {message}", message=message), _FAILURE, error=True)


def _format_cell(cell: object) -> str:
    if cell is None:
        return "-"
    return f"{cell:,}" if isinstance(cell, int) else _escape_controls(str(cell))


def _escape_controls(text: str) -> str:
    return _CONTROL_CHARACTERS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
