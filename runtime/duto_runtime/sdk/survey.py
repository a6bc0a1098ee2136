"""Defines what an Input reports about its source, for plans and statuses."""

from collections.abc import Callable

import msgspec


class SourceTable(msgspec.Struct, frozen=True):
    """A table that matches one of an Input's patterns, and so needs a topic."""

    route: str
    schema: str
    name: str
    pattern: str
    """The one of `Traits.patterns` that selects it. Its topic stays for as long as that pattern does."""


class Survey(msgspec.Struct, frozen=True, kw_only=True):
    """The state of an Input's source."""

    tables: list[SourceTable] = []
    """The tables that match a pattern now and can be read, apart from those in `Traits.tables`."""
    warnings: list[str] = []
    """What a person should know for as long as it is true, each with its fix."""
    retained_bytes: int | None = None
    """The bytes of its log that the source keeps because of this node, such as the WAL of a replication slot."""
    resource: str | None = None
    """Identifies what `Node.remove` would remove with these settings, whether or not it has been made yet.

    It stays the same when only the address or the credentials change, and it holds no secret.
    """

    def redacted(self, redact: Callable[[str], str]) -> "Survey":
        """Redacts the warnings. The other fields are identifiers, which must not change with a password."""
        return msgspec.structs.replace(self, warnings=list(map(redact, self.warnings)))
