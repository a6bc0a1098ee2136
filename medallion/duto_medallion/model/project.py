"""The project document."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Discriminator,
    Field,
    StringConstraints,
    Tag,
    model_validator,
)

from duto_i18n import tr
from duto_medallion.base.tables import LAYERS, RUNS, Layer, Table, sanitised
from duto_medallion.model.silver import ColumnSpec, Locale, MaxRejected, Rule
from duto_medallion.model.sources import Source
from duto_medallion.model.steps import Format, Step
from duto_medallion.model.tiles import Tile
from duto_medallion.model.warehouses import WarehouseSetting
from duto_nodes.connections.http.settings import Url
from duto_runtime import Duration, Settings, setting
from duto_runtime.sdk.cron import Cron, zone
from duto_runtime.sdk.settings import checked_by

MAX_TASKS = 200
LONGEST_TABLE = 53
"""With `_rejected_` before it, PostgreSQL still takes it."""

_REFERENCE = re.compile(r"(bronze|silver|gold)\s*:\s*(\S.*)", re.IGNORECASE)


def _table_name(text: str) -> str:
    name = sanitised(text)
    if not text.strip() or name.startswith("_") or len(name) > LONGEST_TABLE or name == RUNS.name:
        raise ValueError(
            tr(
                "a table's name has up to {longest_table} characters, begins with no _, and is not {runs}",
                longest_table=LONGEST_TABLE,
                runs=RUNS.name,
            )
        )
    return name


def _reference(text: str) -> str:
    if (match := _REFERENCE.fullmatch(text.strip())) is None:
        raise ValueError(tr("name a task with its layer, like bronze:tb_vendas, silver:vendas or gold:receita"))
    return f"{match[1].lower()}:{match[2]}"


def _unsplit(value: Any) -> Any:
    """YAML reads `bronze: vendas`, with its space, as a mapping."""
    return "{}:{}".format(*next(iter(value.items()))) if isinstance(value, dict) and len(value) == 1 else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


TableName = Annotated[str, AfterValidator(_table_name)]
Reference = Annotated[str, BeforeValidator(_unsplit), AfterValidator(_reference)]
Names = Annotated[list[str], BeforeValidator(_listed)]
WorkspaceName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_-]{0,39}$")]


def prefix_of(workspace: str) -> str:
    return workspace.replace("-", "_")


class _Task(Settings):
    layer: ClassVar[Layer]

    description: str | None = setting(None, description=tr("For people."), max_length=2000)
    pii: Names = setting([], description=tr("Columns whose values profiles and rejected rows never show."))
    hidden: Names = setting([], description=tr("Columns that profiles and rejected rows never name."))

    @property
    def table(self) -> Table:
        return Table(self.layer, getattr(self, self.layer))


class Bronze(_Task):
    layer = "bronze"

    bronze: TableName = setting(description=tr("The table."), example="tb_vendas", plain=True)
    source: Source = setting(description=tr("Where the rows come from."), example={"file": "vendas.csv"})
    load: Literal["full", "incremental"] | None = setting(
        None, description=tr("By default `incremental` for a topic or with a `cursor`, and otherwise `full`.")
    )
    cursor: str | None = setting(None, description=tr("A column that rises, so that only later rows are loaded."))
    max_age: Duration | None = setting(None, description=tr("A file that is older fails the task."), example="26h")

    @property
    def incremental(self) -> bool:
        return self.load == "incremental" or (self.load is None and bool(self.source.topic or self.cursor))

    @model_validator(mode="after")
    def _fits_the_source(self) -> Self:
        source = self.source
        if self.max_age and not source.path:
            raise ValueError(tr("max_age is for files. Remove it"))
        if self.cursor and source.topic:
            raise ValueError(tr("a topic goes on from its offsets, and takes no cursor. Remove it"))
        if source.api and not self.cursor and (self.incremental or source.api.since_param):
            raise ValueError(
                tr("an API is loaded incrementally by a column that rises. Name it, like cursor: updated_at")
            )
        return self


class _Derived(_Task):
    depends_on: Annotated[list[Reference], BeforeValidator(_listed)] = setting(
        [], description=tr("The tasks that must succeed first."), example=["bronze:tb_vendas"]
    )
    reads: Reference | None = setting(None, alias="from", description=tr("By default its one resolved dependency."))
    sql: str | None = setting(None, description="A SELECT, in place of `from`.", plain=True, max_length=100_000)
    steps: list[Step] = setting([], description=tr("Transformations, in order."), max_length=100)
    key: Names = setting([], description=tr("The grain: the columns that identify a row."))

    @model_validator(mode="after")
    def _one_input(self) -> Self:
        if self.sql is not None and self.reads is not None:
            raise ValueError(tr("give `from` or `sql`, and not both"))
        return self


class Silver(_Derived):
    layer = "silver"

    silver: TableName = setting(description=tr("The table."), example="vendas", plain=True)
    locale: Locale | None = setting(
        None, description=tr("How numbers, dates and booleans are written."), example="pt-BR"
    )
    columns: dict[str, ColumnSpec] = setting(
        {}, description=tr("Each column's type."), example={"pedido_id": "integer"}
    )
    rules: list[Rule] = setting([], description=tr("A row that fails one is rejected."), max_length=200)
    max_rejected: MaxRejected | None = setting(None, description=tr("A number of rows, or a share like 5%."))


class Gold(_Derived):
    layer = "gold"

    gold: TableName = setting(description=tr("The mart."), example="gold_receita_uf", plain=True)


TASK_MODELS: dict[Layer, type[Bronze | Silver | Gold]] = {"bronze": Bronze, "silver": Silver, "gold": Gold}


def layer_of(task: Any) -> Layer | None:
    """Of a task, parsed or not."""
    if isinstance(task, dict):
        return next((layer for layer in LAYERS if layer in task), None)
    return task.layer if isinstance(task, _Task) else None


Task = Annotated[
    Annotated[Bronze, Tag("bronze")] | Annotated[Silver, Tag("silver")] | Annotated[Gold, Tag("gold")],
    Discriminator(
        layer_of, custom_error_type="no_layer", custom_error_message=tr("a task begins with bronze:, silver: or gold:")
    ),
]


class Guards(Settings):
    ingest: bool = setting(True, description=tr("When false, no source is read, and each Bronze is `blocked`."))
    refresh_dashboard: bool = setting(True, description=tr("When false, the dashboard keeps its last figures."))
    max_bytes: Annotated[ByteSize, Field(ge=1)] | None = setting(
        None, description=tr("A run that is estimated to read more is refused."), example="20GB"
    )

    def __and__(self, other: "Guards") -> "Guards":
        """The stricter of each."""
        return Guards(
            ingest=self.ingest and other.ingest,
            refresh_dashboard=self.refresh_dashboard and other.refresh_dashboard,
            max_bytes=min(filter(None, [self.max_bytes, other.max_bytes]), default=None),
        )


class Project(Settings):
    name: str = setting(description=tr("Never changes."), pattern=r"^[a-z0-9][a-z0-9_-]{0,49}$", plain=True)
    workspace: WorkspaceName = setting(description=tr("Its datasets are `<workspace>_bronze` and so on."), plain=True)
    description: str | None = setting(None, description=tr("For people."), max_length=2000)
    schedule: Annotated[str, checked_by(Cron)] | None = setting(
        None, description=tr("When the server runs it, as cron."), example="0 6 * * *", plain=True
    )
    timezone: Annotated[str, AfterValidator(lambda name: zone(name).key)] = setting(
        "UTC", description="Of `schedule`.", example="America/Sao_Paulo", plain=True
    )
    retries: int = setting(0, description=tr("How often a scheduled run that failed is tried again."), ge=0, le=10)
    warehouse: WarehouseSetting = setting(None, description=tr("Where its SQL runs; by default embedded DuckDB."))
    on_failure: Url | None = setting(None, description=tr("A webhook that is told of each failed run."), secret=True)
    guards: Guards = setting(Guards(), description=tr("Switches, and a cap on a run's size."))
    format: Format = setting(1, description=tr("The version of the language that its steps are written in."))
    tasks: list[Task] = setting(description=tr("In any order."), min_length=1, max_length=MAX_TASKS)
    dashboard: list[Tile] = setting([], description=tr("What the dashboard shows of the marts."), max_length=100)

    @property
    def prefix(self) -> str:
        return prefix_of(self.workspace)

    def task(self, table: Table) -> Bronze | Silver | Gold | None:
        return next((task for task in self.tasks if task.table == table), None)
