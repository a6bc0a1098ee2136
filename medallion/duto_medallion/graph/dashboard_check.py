"""What can be known of a project's tiles before it runs."""

from difflib import get_close_matches

from duto_i18n import tr
from duto_medallion.base.errors import Flaw
from duto_medallion.base.tables import RUNS, sanitised
from duto_medallion.model.project import Project


def check_tiles(project: Project) -> list[Flaw]:
    """A mart's columns are known only once it is built, so a wrong `x` or `y` is a warning of the run."""
    marts = {task.table.name: task for task in project.tasks if task.layer == "gold"}
    flaws = []
    for index, tile in enumerate(project.dashboard):
        if task := marts.get(tile.mart):
            hidden = set(map(sanitised, task.hidden))
            message = tr('the tile "{title}" shows a hidden column', title=tile.title)
            flaws += [
                Flaw("hidden_column", f"dashboard.{index}.{axis}", message, tr("Choose another column"))
                for axis, name in (("x", tile.x), ("y", tile.y))
                if name in hidden
            ]
        elif tile.table != RUNS:
            close = get_close_matches(tile.mart, marts, n=1)
            hint = (
                f"Did you mean {close[0]}?"
                if close
                else tr("Choose from: {marts}", marts=", ".join(marts))
                if marts
                else tr("Add one")
            )
            message = tr(
                'the tile "{title}" shows {mart}, which is not a Gold task of this project',
                title=tile.title,
                mart=tile.mart,
            )
            flaws.append(Flaw("unknown_mart", f"dashboard.{index}.mart", message, hint))
    return flaws
