"""Tables, their names and their shapes."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal, NamedTuple, cast

import msgspec
from sqlglot import exp

Layer = Literal["bronze", "silver", "gold"]
LAYERS: tuple[Layer, ...] = ("bronze", "silver", "gold")
ColumnType = Literal["text", "integer", "decimal", "float", "boolean", "date", "timestamp"]

DOTTED = "-?[1-9][0-9]{0,2}[.][0-9]{3}"
"""As in 1.234: the one form that is a number in JSON, and another in pt-BR."""

LONGEST_NAME = 63
"""PostgreSQL's limit."""


def sanitised(name: str) -> str:
    """A name that every warehouse takes. Different names may give the same one, and it may be too long."""
    plain = "".join(char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char))
    safe = re.sub(r"[^a-z0-9_]", "_", plain.strip().lower()) or "coluna"
    return f"col_{safe}" if safe[0].isdigit() else safe


class Table(NamedTuple):
    """Within one workspace. Its text, like `silver:vendas`, is also the name of the task that builds it."""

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
        """Where a Silver keeps its rejected rows."""
        return Table(self.layer, f"_rejected_{self.name}")

    def qualified(self, prefix: str) -> exp.Table:
        return exp.table_(self.name, db=f"{prefix}_{self.layer}", quoted=True)


RUNS = Table("gold", "pipeline_runs")


class Repeat(msgspec.Struct, frozen=True):
    """A join has put one value on several rows, so adding up the rows would inflate it."""

    join: str
    """Like `the join with silver:itens`."""
    key: tuple[str, ...] | None = None
    """The columns that tell which rows share a value. None when the table no longer has them."""
    fanned: bool = False
    """The join multiplied the value's own rows, and did not merely look it up."""


class Column(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    type: ColumnType = "text"
    scale: int = 0
    """A decimal's digits after the point."""
    precision: int = 38
    pii: bool = False
    hidden: bool = False
    original: str | None = None
    """In Bronze, its name in the source. None for Duto's own columns."""
    repeat: Repeat | None = None
    json_numbers: bool = False
    """In Bronze, some of its values were JSON numbers with a point or an exponent, which no locale governs."""
    dotted_text: bool = False
    """In Bronze, some of its values may be text of the form `DOTTED`."""

    def sql_type(self) -> exp.DataType:
        decimal = f"decimal({self.precision}, {self.scale})"
        names = {"integer": "bigint", "decimal": decimal, "float": "double"}
        return exp.DataType.build(names.get(self.type, self.type), dialect="postgres")


class Shape(msgspec.Struct, frozen=True):
    columns: tuple[Column, ...]
    grain: tuple[str, ...] | None = None
    """The columns that identify a row. Empty for a table of one row, and None when it is not known."""

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def find(self, name: str) -> Column | None:
        return next((column for column in self.columns if column.name == name), None)


STAMPS = (Column("_ingest_at", "timestamp"), Column("_source"), Column("_row", "integer"))
"""The last columns of every Bronze. `_row` is unique in the table, and rises in the order of arrival."""

TOPIC_COLUMNS = (Column("_key"), Column("_op"))
"""A topic's Bronze also has each message's key, and `delete` for a null value."""


@dataclass(frozen=True)
class Relation:
    """Rows that a query can read, by `table`. Copy that before putting it in a tree."""

    table: exp.Table
    shape: Shape
    rows: int
