"""Printing. What users wrote is shown as text: never as markup, and never as terminal controls."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Annotated, Any

import typer
from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.table import Table

from duto_controlplane.errors import ApiError, Problem
from duto_i18n import tr

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def console(*, errors: bool = False) -> Console:
    """Output that is not for a terminal is never wrapped."""
    terminal = (sys.stderr if errors else sys.stdout).isatty()
    return Console(stderr=errors, markup=False, highlight=False, emoji=False, width=None if terminal else 10_000)


def visible(text: str) -> str:
    return _CONTROLS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def say(text: str, style: str | None = None, *, error: bool = False) -> None:
    console(errors=error).print(visible(text), style=style, soft_wrap=True)


def show_json(data: Any, *, one_line: bool = False) -> None:
    print(json.dumps(data, ensure_ascii=False, indent=None if one_line else 2), flush=True)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    rows = list(rows)
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for index, column in enumerate(columns):
        numeric = any(isinstance(row[index], int) or str(row[index]).startswith("≤") for row in rows)
        grid.add_column(column.upper(), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        grid.add_row(
            *("-" if cell is None else f"{cell:,}" if isinstance(cell, int) else visible(str(cell)) for cell in row)
        )
    return grid


def show_list(
    items: list[Any], as_json: bool, columns: Sequence[str], rows: Iterable[Sequence[object]], empty: str
) -> None:
    if as_json:
        show_json({"items": items})
    elif items:
        console().print(table(columns, rows))
    else:
        say(empty)


def count_cell(count: int | None, exact: bool) -> int | str | None:
    return count if exact or count is None else f"≤{count:,}"


def moment(time: str | float) -> str:
    """In this machine's time zone."""
    when = datetime.fromisoformat(time) if isinstance(time, str) else datetime.fromtimestamp(time).astimezone()
    return f"{when.astimezone():%Y-%m-%d %H:%M:%S}"


def show_problems(problems: Iterable[Any], label: str, style: str, *, error: bool = False) -> None:
    for problem in problems:
        say(f"{label}{Problem.model_validate(problem)}", style, error=error)


def show_refusal(refusal: ApiError, *, as_json: bool) -> None:
    if as_json:
        show_json(to_jsonable_python({"detail": str(refusal), "code": refusal.code, **refusal.details}))
        return
    show_problems(refusal.details.get("problems", ()), "", "red", error=True)
    show_problems(refusal.details.get("data_loss", ()), tr("data loss: "), "red", error=True)
    say(f"error: {str(refusal).replace('set allow_data_loss', 'add --allow-data-loss')}", tr("bold red"), error=True)
