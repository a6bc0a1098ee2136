"""Defines the settings of `transform.sql`."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, TypeVar, get_args

from pydantic import AfterValidator, Field, StringConstraints

from duto_i18n import tr
from duto_nodes.formats.column_types import ColumnType, DeclaredType, parse_type
from duto_nodes.formats.locales import Locale
from duto_runtime.sdk.duration import Duration
from duto_runtime.sdk.settings import NodeConfig, Settings, Suffix, Traits, checked_by, setting

T = TypeVar("T")

MESSAGES = "messages"
RESERVED_PREFIX = "_duto"
MAX_COLUMNS = 1000
MAX_QUERY_CHARACTERS = 50_000


def declared_type(text: str) -> DeclaredType:
    declared = DeclaredType("json") if text.strip().lower() == "json" else parse_type(text)
    if declared is None:
        raise ValueError(tr("choose text, integer, decimal, decimal(p,s), float, boolean, date, timestamp or json"))
    return declared


def _check_names(named: Mapping[str, T]) -> Mapping[str, T]:
    for name, count in Counter(map(str.lower, named)).items():
        if count > 1:
            raise ValueError(tr('SQL ignores letter case, so list "{name}" once', name=name))
        if name.startswith(RESERVED_PREFIX):
            raise ValueError(tr("names that start with _duto are Duto's own: rename {name}", name=name))
    return named


def _check_lookup_name(name: str) -> None:
    if name.lower() == MESSAGES:
        raise ValueError(tr("`messages` is the table of the messages. Give the lookup another name"))


ColumnName = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f]+$", max_length=255)]
LookupName = Annotated[str, StringConstraints(pattern=r"^\w+$", max_length=63), checked_by(_check_lookup_name)]
QueryText = Annotated[
    str,
    StringConstraints(pattern=r"^[^\x00]*$", max_length=MAX_QUERY_CHARACTERS),
    Field(json_schema_extra={"contentMediaType": "application/sql"}),
]
TypeName = Annotated[
    str, checked_by(declared_type), Field(json_schema_extra={"x-suggestions": [*get_args(ColumnType), "json"]})
]


class Lookup(Settings):
    """A table that is loaded from PostgreSQL."""

    dsn: str = setting(
        description=tr("The database's connection string."),
        example="postgresql://duto@db.example.com/erp",
        secret=True,
        repr=False,
    )
    query: QueryText = setting(
        description=tr("The query that gives the table's rows, in PostgreSQL's SQL."),
        example="select sku, nome from produtos",  # verbatim
        plain=True,
    )
    refresh: Duration = setting("5m", description=tr("The age at which the table is loaded again."))


class SqlConfig(NodeConfig):
    """Filters, reshapes, masks, splits, routes and enriches JSON messages with a query. [SQL](../sql.md) has examples.

    The query is in DuckDB's SQL. It reads the table `messages`, which has a row for each message and the declared
    `columns`. Each row of its result becomes a JSON message, with the key and headers of the message that it came from.
    `*` also passes on the fields that `columns` leaves out.

    A message that does not fit its columns, or on which the query fails, is one dead letter. Delivery is exactly-once.
    """

    columns: Annotated[dict[ColumnName, TypeName], AfterValidator(_check_names)] = setting(
        {},
        description=tr(
            "The fields that the queries use, each with its type: text, integer, decimal, decimal(p,s), float, "
            "boolean, date, timestamp or json."
        ),
        example={"id": "integer", "total": "decimal", "cliente": "json"},
        plain=True,
        max_length=MAX_COLUMNS,
    )
    query: QueryText = setting(
        description=tr("The query whose rows go to the node's main topic."),
        example="select * from messages",  # verbatim
        plain=True,
    )
    routes: dict[Suffix, QueryText] = setting(
        {},
        description=tr("Extra topics, each named by its suffix, with a query of its own on the same messages."),
        example={"grandes": "select * from messages where total > 1000"},  # verbatim
        plain=True,
        max_length=50,
    )
    lookups: Annotated[dict[LookupName, Lookup], AfterValidator(_check_names)] = setting(
        {}, description=tr("Tables from PostgreSQL that the queries can join, by name."), max_length=20
    )
    key: ColumnName | None = setting(
        None,
        description=tr("The result's column that gives each message its key. By default a message keeps its key."),
        example="id",
        plain=True,
    )
    locale: Locale | None = setting(
        None,
        description=tr("How numbers, dates and booleans are written where they arrive as text, as from a CSV file."),
        example="pt-BR",
    )

    def types(self) -> dict[str, DeclaredType]:
        return {name: declared_type(text) for name, text in self.columns.items()}

    def queries(self) -> dict[str, str]:
        """Returns each query by its route. The main topic's route is the empty name."""
        return {"": self.query} | self.routes

    def traits(self) -> Traits:
        return Traits(routes=tuple(self.routes), key_fields=(self.key,) if self.key else ())
