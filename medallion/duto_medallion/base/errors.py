"""What goes wrong in a project or a run."""

from typing import NamedTuple


class MedallionError(Exception):
    """Its text names the cause and the fix. Within a task, it fails that task alone."""


class Flaw(NamedTuple):
    """Something wrong with a project. `path` is dotted, like `tasks.2.depends_on`."""

    code: str
    path: str
    message: str
    hint: str = ""
