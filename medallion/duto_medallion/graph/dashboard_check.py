"""Checks a project's dashboard tiles against its tasks, before any run."""

from collections.abc import Collection
from difflib import get_close_matches

from duto_i18n import tr
from duto_medallion.base.errors import ProjectProblem
from duto_medallion.base.tables import RUNS_TABLE, sanitised
from duto_medallion.model.project import Project


def check_tiles(project: Project) -> list[ProjectProblem]:
    """Finds tiles that show an unknown mart or a hidden column.

    A mart's columns are known only once it is built, so an unknown `x` or `y` is a warning of the run.
    """
    marts = {task.table.name: task for task in project.tasks if task.layer == "gold"}
    problems = []
    for index, tile in enumerate(project.dashboard):
        if task := marts.get(tile.mart):
            hidden = set(map(sanitised, task.hidden))
            message = tr('the tile "{title}" shows a hidden column', title=tile.title)
            problems += [
                ProjectProblem("hidden_column", f"dashboard.{index}.{axis}", message, tr("Choose another column"))
                for axis, name in (("x", tile.x), ("y", tile.y))
                if name in hidden
            ]
        elif tile.table != RUNS_TABLE:
            hint = _suggest_mart(tile.mart, marts)
            message = tr(
                'the tile "{title}" shows {mart}, which is not a Gold task of this project',
                title=tile.title,
                mart=tile.mart,
            )
            problems.append(ProjectProblem("unknown_mart", f"dashboard.{index}.mart", message, hint))
    return problems


def _suggest_mart(unknown: str, marts: Collection[str]) -> str:
    if close := get_close_matches(unknown, marts, n=1):
        return tr("Did you mean {name}?", name=close[0])
    return tr("Choose from: {choices}", choices=", ".join(marts)) if marts else tr("Add one")
