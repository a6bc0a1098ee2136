"""A project's `warehouse`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Tag

from duto_i18n import tr
from duto_nodes.connections.snowflake.settings import SnowflakeSettings
from duto_runtime import Settings, setting


class PostgresWarehouse(Settings):
    type: Literal["postgres"]
    dsn: str = setting(description=tr("Like postgresql://user:password@host/database."), secret=True)


class SnowflakeWarehouse(SnowflakeSettings):
    type: Literal["snowflake"]


def _in_full(value: Any) -> Any:
    if value in ("duckdb", {"type": "duckdb"}):
        return None
    if value in ("postgres", "snowflake"):
        example = "dsn: {secret: NAME}" if value == "postgres" else tr("account, username, private_key, database")
        raise ValueError(
            tr(
                "the {value} warehouse is not configured. Write it as {{type: {value}, {example}}}",
                value=value,
                example=example,
            )
        )
    if isinstance(value, str):
        raise ValueError(tr("choose duckdb, or give a `type` of postgres or snowflake with its connection"))
    return value


def _type(value: Any) -> str:
    return str(value.get("type") if isinstance(value, dict) else getattr(value, "type", None))


_Server = Annotated[
    Annotated[PostgresWarehouse, Tag("postgres")] | Annotated[SnowflakeWarehouse, Tag("snowflake")],
    Discriminator(
        _type, custom_error_type="warehouse", custom_error_message=tr("`type` is duckdb, postgres or snowflake")
    ),
]
WarehouseSetting = Annotated[_Server | None, BeforeValidator(_in_full)]
"""None is embedded DuckDB."""
