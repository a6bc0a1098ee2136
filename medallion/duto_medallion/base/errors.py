"""Defines the errors of a run and the problems of a project document, and lists names in their messages."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from duto_i18n import tr


class MedallionError(Exception):
    """Reports a cause and its fix to the user. Raised within a task, it fails only that task."""


class ProjectProblem(NamedTuple):
    """Describes a problem or a warning in a project document. `path` is dotted, like `tasks.2.depends_on`."""

    code: str
    path: str
    message: str
    hint: str = ""


def any_of(choices: Iterable[object]) -> str:
    """Lists alternatives in a message, like `a or b or c`."""
    return _pair_up(list(map(str, choices)), lambda left, right: tr("{left} or {right}", left=left, right=right))


def all_of(items: Iterable[object]) -> str:
    """Lists items in a message, like `a and b and c`."""
    return _pair_up(list(map(str, items)), lambda left, right: tr("{left} and {right}", left=left, right=right))


def _pair_up(items: list[str], pair: Callable[[str, str], str]) -> str:
    """Combines one or more items in halves, so that the texts of a long list are not deeply nested."""
    half = len(items) // 2
    return pair(_pair_up(items[:half], pair), _pair_up(items[half:], pair)) if half else items[0]
