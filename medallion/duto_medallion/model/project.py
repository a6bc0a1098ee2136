"""Defines the project document and its three kinds of task."""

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
from duto_medallion.base.tables import LAYERS, RUNS_TABLE, Layer, Table, sanitised
from duto_medallion.model.silver import ColumnSpec, MaxRejected, Rule
from duto_medallion.model.sources import Source
from duto_medallion.model.steps import Format, Step
from duto_medallion.model.tiles import Tile
from duto_medallion.model.warehouses import WarehouseSetting
from duto_nodes.connections.http.settings import Url
from duto_nodes.formats.locales import Locale
from duto_runtime import Duration, Settings, setting
from duto_runtime.sdk.cron import Cron, zone
from duto_runtime.sdk.settings import checked_by

MAX_TASKS = 200
MAX_TABLE_NAME_LENGTH = 53
"""The longest table name that PostgreSQL still accepts with `_rejected_` before it."""

_REFERENCE = re.compile(r"(bronze|silver|gold)\s*:\s*(\S.*)", re.IGNORECASE)


def _table_name(text: str) -> str:
    name = sanitised(text)
    if not text.strip() or name.startswith("_") or len(name) > MAX_TABLE_NAME_LENGTH or name == RUNS_TABLE.name:
        raise ValueError(
            tr(
                "a table's name has up to {limit} characters, does not begin with _, and is not {reserved}",
                limit=MAX_TABLE_NAME_LENGTH,
                reserved=RUNS_TABLE.name,
            )
        )
    return name


def _reference(text: str) -> str:
    if (match := _REFERENCE.fullmatch(text.strip())) is None:
        raise ValueError(tr("name a task with its layer, like bronze:tb_vendas, silver:vendas or gold:receita"))
    return f"{match[1].lower()}:{match[2]}"


def _mapping_as_reference(value: Any) -> Any:
    """Restores a reference like `bronze: vendas`, which YAML reads as a mapping because of its space."""
    return "{}:{}".format(*next(iter(value.items()))) if isinstance(value, dict) and len(value) == 1 else value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


TableName = Annotated[str, AfterValidator(_table_name)]
Reference = Annotated[str, BeforeValidator(_mapping_as_reference), AfterValidator(_reference)]
Names = Annotated[list[str], BeforeValidator(_as_list)]
WorkspaceName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_-]{0,39}$")]


def prefix_of(workspace: str) -> str:
    """Returns the start of the names of a workspace's datasets."""
    return workspace.replace("-", "_")


class _Task(Settings):
    """Holds the settings that every task has."""

    layer: ClassVar[Layer]

    description: str | None = setting(
        None, description=tr("A note for the people who read the project."), max_length=2000
    )
    pii: Names = setting([], description=tr("The columns whose values are masked in profiles and rejected rows."))
    hidden: Names = setting([], description=tr("The columns that profiles and rejected rows never name."))

    @property
    def table(self) -> Table:
        return Table(self.layer, getattr(self, self.layer))


class Bronze(_Task):
    """Loads a source's rows into a table, unchanged."""

    layer = "bronze"

    bronze: TableName = setting(description=tr("The name of the table."), example="tb_vendas", plain=True)
    source: Source = setting(description=tr("The source that the rows come from."), example={"file": "vendas.csv"})
    load: Literal["full", "incremental"] | None = setting(
        None,
        description=tr(
            "Whether a load replaces the table or adds to it. The default is `incremental` for a topic or with a "
            "`cursor`, and otherwise `full`."
        ),
    )
    cursor: str | None = setting(
        None, description=tr("A column whose values rise, such as an id or a time. Only later rows are loaded.")
    )
    max_age: Duration | None = setting(
        None, description=tr("The task fails if the newest file is older than this."), example="26h"
    )

    @property
    def incremental(self) -> bool:
        return self.load == "incremental" or (self.load is None and bool(self.source.topic or self.cursor))

    @model_validator(mode="after")
    def _check_source_settings(self) -> Self:
        source = self.source
        if self.max_age and not source.path:
            raise ValueError(tr("max_age is for files. Remove it"))
        if self.cursor and source.topic:
            raise ValueError(tr("a topic continues from its offsets, and takes no cursor. Remove it"))
        if source.api and not self.cursor and (self.incremental or source.api.since_param):
            raise ValueError(
                tr("an API is loaded incrementally by a column that rises. Name it, like cursor: updated_at")
            )
        return self


class _DerivedTask(_Task):
    """Holds the settings that Silver and Gold tasks share."""

    depends_on: Annotated[list[Reference], BeforeValidator(_as_list)] = setting(
        [], description=tr("The tasks that must succeed first."), example=["bronze:tb_vendas"]
    )
    reads: Reference | None = setting(
        None, alias="from", description=tr("The table to read. The default is the task's one resolved dependency.")
    )
    sql: str | None = setting(
        None, description=tr("A SELECT to read, in place of `from`."), plain=True, max_length=100_000
    )
    steps: list[Step] = setting([], description=tr("The transformations to apply, in order."), max_length=100)
    key: Names = setting([], description=tr("The columns that identify a row, which are the table's grain."))

    @model_validator(mode="after")
    def _check_one_input(self) -> Self:
        if self.sql is not None and self.reads is not None:
            raise ValueError(tr("give `from` or `sql`, and not both"))
        return self


class Silver(_DerivedTask):
    """Types, checks and deduplicates rows. Each row that it reads is either kept or rejected with a reason."""

    layer = "silver"

    silver: TableName = setting(description=tr("The name of the table."), example="vendas", plain=True)
    locale: Locale | None = setting(
        None, description=tr("The locale in which numbers, dates and booleans are written."), example="pt-BR"
    )
    columns: dict[str, ColumnSpec] = setting(
        {}, description=tr("The type of each column."), example={"pedido_id": "integer"}
    )
    rules: list[Rule] = setting(
        [], description=tr("The rules that rows must pass. A row that fails one is rejected."), max_length=200
    )
    max_rejected: MaxRejected | None = setting(
        None, description=tr("The task fails if more rows are invalid than this: a number, or a share like 5%.")
    )


class Gold(_DerivedTask):
    """Builds a mart from other tables."""

    layer = "gold"

    gold: TableName = setting(description=tr("The name of the mart."), example="gold_receita_uf", plain=True)


TASK_MODELS: dict[Layer, type[Bronze | Silver | Gold]] = {"bronze": Bronze, "silver": Silver, "gold": Gold}


def layer_of(task: Any) -> Layer | None:
    """Returns the layer of a task, which may be parsed or still a mapping."""
    if isinstance(task, dict):
        return next((layer for layer in LAYERS if layer in task), None)
    return task.layer if isinstance(task, _Task) else None


Task = Annotated[
    Annotated[Bronze, Tag("bronze")] | Annotated[Silver, Tag("silver")] | Annotated[Gold, Tag("gold")],
    Discriminator(
        layer_of,
        custom_error_type="no_layer",
        custom_error_message="{error}",
        custom_error_context={"error": tr("a task begins with bronze:, silver: or gold:")},
    ),
]


class Guards(Settings):
    """Limits what a run may do."""

    ingest: bool = setting(True, description=tr("When false, no source is read, and each Bronze is `blocked`."))
    refresh_dashboard: bool = setting(True, description=tr("When false, the dashboard keeps its last figures."))
    max_bytes: Annotated[ByteSize, Field(ge=1)] | None = setting(
        None, description=tr("A run is refused if it is estimated to read more than this."), example="20GB"
    )

    def __and__(self, other: "Guards") -> "Guards":
        """Returns the stricter value of each guard."""
        return Guards(
            ingest=self.ingest and other.ingest,
            refresh_dashboard=self.refresh_dashboard and other.refresh_dashboard,
            max_bytes=min(filter(None, [self.max_bytes, other.max_bytes]), default=None),
        )


class Project(Settings):
    """Describes a set of Bronze, Silver and Gold tasks that run together, and their dashboard."""

    name: str = setting(
        description=tr("The name of the project, which never changes."),
        pattern=r"^[a-z0-9][a-z0-9_-]{0,49}$",
        plain=True,
    )
    workspace: WorkspaceName = setting(
        description=tr("The workspace, whose datasets are `<workspace>_bronze` and so on."), plain=True
    )
    description: str | None = setting(
        None, description=tr("A note for the people who read the project."), max_length=2000
    )
    schedule: Annotated[str, checked_by(Cron)] | None = setting(
        None, description=tr("When the server runs the project, as a cron expression."), example="0 6 * * *", plain=True
    )
    timezone: Annotated[str, AfterValidator(lambda name: zone(name).key)] = setting(
        "UTC", description=tr("The time zone of `schedule`."), example="America/Sao_Paulo", plain=True
    )
    retries: int = setting(0, description=tr("How many times a failed scheduled run is retried."), ge=0, le=10)
    warehouse: WarehouseSetting = setting(
        None, description=tr("The warehouse that runs the SQL. The default is embedded DuckDB.")
    )
    on_failure: Url | None = setting(
        None, description=tr("The URL of a webhook that is called for each failed run."), secret=True
    )
    guards: Guards = setting(Guards(), description=tr("The switches and the size limit of a run."))
    format: Format = setting(1, description=tr("The version of the language that the steps are written in."))
    tasks: list[Task] = setting(description=tr("The tasks, in any order."), min_length=1, max_length=MAX_TASKS)
    dashboard: list[Tile] = setting(
        [], description=tr("The tiles of the dashboard, each of which shows a mart."), max_length=100
    )

    @property
    def prefix(self) -> str:
        return prefix_of(self.workspace)

    def task(self, table: Table) -> Bronze | Silver | Gold | None:
        return next((task for task in self.tasks if task.table == table), None)
