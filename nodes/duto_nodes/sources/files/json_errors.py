"""Says why a JSON document cannot be read."""

from duto_i18n import tr
from duto_nodes.sources.files.json_objects import MAX_DEPTH
from duto_nodes.sources.files.text import MAX_LINE_LENGTH


def blank() -> str:
    return tr("it is blank")


def cut_short() -> str:
    return _with_fix(tr("it is cut short"))


def invalid(line: int, column: int, cause: str) -> str:
    return _with_fix(
        tr("it is not valid JSON at line {line}, column {column}: {cause}", line=line, column=column, cause=cause)
    )


def too_deep() -> str:
    return tr("it is nested deeper than the limit of {limit} levels", limit=MAX_DEPTH)


def too_large() -> str:
    return tr("a record is over the limit of {limit:,} characters. Set `records`", limit=MAX_LINE_LENGTH)


def no_records(path: str) -> str:
    return tr("it has no array or object at `{path}`. Set `records` to the path of its rows", path=path)


def _with_fix(problem: str) -> str:
    return tr("{problem}. Fix it, or set `format` if it is ndjson or csv", problem=problem)
