"""Defines tables, their names and their columns."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal, NamedTuple, cast

import msgspec
from sqlglot import exp

from duto_nodes.formats.column_types import ColumnType as ColumnType

Layer = Literal["bronze", "silver", "gold"]
LAYERS: tuple[Layer, ...] = ("bronze", "silver", "gold")

AMBIGUOUS_NUMBER = "-?[1-9][0-9]{0,2}[.][0-9]{3}"
"""Matches text like 1.234, the only form that is one number in JSON and a different number in pt-BR."""

MAX_NAME_LENGTH = 63
"""The longest name that PostgreSQL allows."""


def sanitised(name: str) -> str:
    """Returns a name that every warehouse accepts. Different names may give the same result, and it may be too long."""
    unaccented = "".join(char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char))
    safe = re.sub(r"[^a-z0-9_]", "_", unaccented.strip().lower()) or "coluna"
    return f"col_{safe}" if safe[0].isdigit() else safe


class Table(NamedTuple):
    """Names a table within one workspace. Its text, like `silver:vendas`, also names the task that builds it."""

    layer: Layer
    name: str

    def __str__(self) -> str:
        return f"{self.layer}:{self.name}"

    @classmethod
    def parse(cls, text: str) -> "Table":
        layer, _, name = text.partition(":")
        return cls(cast(Layer, layer), name)

    @property
    def rejected(self) -> "Table":
        """The table in which a Silver keeps its rejected rows."""
        return Table(self.layer, f"_rejected_{self.name}")

    def qualified(self, prefix: str) -> exp.Table:
        """Returns the table's name in SQL, like `acme_silver.vendas`."""
        return exp.table_(self.name, db=f"{prefix}_{self.layer}", quoted=True)


RUNS_TABLE = Table("gold", "pipeline_runs")
"""The table that has a row for each run."""


class Repeat(msgspec.Struct, frozen=True):
    """Records that a join has put one value on several rows, so that a sum over the rows would be inflated."""

    join: str
    """The join's description for messages, like `the join with silver:itens`."""
    key: tuple[str, ...] | None = None
    """The columns that identify the rows that share one value. It is None when the table no longer has them."""
    fanned: bool = False
    """Whether the join fanned out (multiplied) the value's own rows. If not, the join only looked the value up."""


class Column(msgspec.Struct, frozen=True, omit_defaults=True):
    """Describes a column: its type, whether it is masked, and where its values came from."""

    name: str
    type: ColumnType = "text"
    scale: int = 0
    """The number of a decimal's digits after the point."""
    precision: int = 38
    pii: bool = False
    hidden: bool = False
    original: str | None = None
    """In a Bronze, the column's name in the source. It is None for the columns that Duto adds."""
    repeat: Repeat | None = None
    json_numbers: bool = False
    """In a Bronze, whether some values were JSON numbers with a point or an exponent, to which no locale applies."""
    dotted_text: bool = False
    """In a Bronze, whether some values may be text that matches `AMBIGUOUS_NUMBER`."""

    def sql_type(self) -> exp.DataType:
        decimal = f"decimal({self.precision}, {self.scale})"
        names = {"integer": "bigint", "decimal": decimal, "float": "double"}
        return exp.DataType.build(names.get(self.type, self.type), dialect="postgres")


class Shape(msgspec.Struct, frozen=True):
    """Describes a table's schema: its columns and its grain."""

    columns: tuple[Column, ...]
    grain: tuple[str, ...] | None = None
    """The columns that identify a row. It is empty for a table of one row, and None when it is not known."""

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def find(self, name: str) -> Column | None:
        return next((column for column in self.columns if column.name == name), None)


INGEST_COLUMNS = (Column("_ingest_at", "timestamp"), Column("_source"), Column("_row", "integer"))
"""The last columns of every Bronze. `_row` is unique in the table, and rises in the order of arrival."""

TOPIC_COLUMNS = (Column("_key"), Column("_op"))
"""The extra columns of a topic's Bronze: the message's key, and `delete` if its value is null."""


@dataclass(frozen=True)
class Relation:
    """Points to a stored or staged table that a query can read. Copy `table` before putting it in a syntax tree."""

    table: exp.Table
    shape: Shape
    rows: int
