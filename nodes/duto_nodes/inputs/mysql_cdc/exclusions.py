"""Follows excluded columns through the log's renames, since MySQL identifies a column only by its name."""

from collections.abc import Collection, Mapping

from duto_nodes.inputs.cdc.config import renamed_exclusion
from duto_nodes.inputs.mysql_cdc.layout import MySqlLayout


class Exclusions:
    """Holds names in lower case, by route. They are part of the stored position."""

    def __init__(self, hidden: dict[str, list[str]], renamed: dict[str, dict[str, str]]) -> None:
        self.hidden = hidden
        """The columns that are excluded, or were when rows that are still to be read were logged."""
        self.renamed = renamed
        """The names that the log gave to excluded columns and that are not excluded yet, each with the former one."""

    def follow(self, layouts: Mapping[str, MySqlLayout]) -> None:
        """Raises `Misconfigured` if a table's events would hold an excluded column under a new name."""
        self.renamed = {route: names for route, names in self.renamed.items() if names and route in layouts}
        self.hidden = {
            route: sorted(names)
            for route, layout in layouts.items()
            if (names := {*self.hidden.get(route, ()), *map(str.lower, layout.excluded)})
        }
        for route in self.renamed:
            self._require_excluded(layouts[route])

    def rename(self, layout: MySqlLayout, renames: Mapping[str, str]) -> None:
        """Takes one statement's new names, by old name. It raises like `follow`."""
        route = layout.entry.route
        known = {*self.hidden.get(route, ()), *self.renamed.get(route, ())}
        if found := {new: old for old, new in renames.items() if old in known or layout.entry.excludes(old)}:
            self.renamed[route] = self.renamed.get(route, {}) | found
            self._require_excluded(layout)

    def lifted(self, layout: MySqlLayout) -> Collection[str]:
        """Returns the names that have left `exclude`. In a backlog, they may still belong to an excluded column."""
        return set(self.hidden.get(layout.entry.route, ())) - set(map(str.lower, layout.excluded))

    def forget_lifted(self, layouts: Mapping[str, MySqlLayout]) -> None:
        """Is called when the log has been read up to the time of these layouts."""
        self.hidden = {}
        self.follow(layouts)

    def _require_excluded(self, layout: MySqlLayout) -> None:
        names = self.renamed[layout.entry.route]
        for name in layout.excluded:
            names.pop(name.lower(), None)
        for new, old in names.items():
            if each := layout.column(new):
                raise renamed_exclusion(layout.name, old, each.column.name)
