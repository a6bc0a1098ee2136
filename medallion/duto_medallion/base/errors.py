"""Defines the errors of a run and the problems of a project document."""

from typing import NamedTuple


class MedallionError(Exception):
    """Reports a cause and its fix to the user. Raised within a task, it fails only that task."""


class ProjectProblem(NamedTuple):
    """Describes a problem or a warning in a project document. `path` is dotted, like `tasks.2.depends_on`."""

    code: str
    path: str
    message: str
    hint: str = ""
