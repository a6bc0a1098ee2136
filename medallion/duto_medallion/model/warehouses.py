"""Defines a project's `warehouse`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Tag

from duto_i18n import tr
from duto_nodes.connections.snowflake.settings import SnowflakeSettings
from duto_runtime import Settings, setting


class PostgresWarehouse(Settings):
    type: Literal["postgres"]
    dsn: str = setting(
        description=tr("A connection string, like postgresql://user:password@host/database."), secret=True
    )


class SnowflakeWarehouse(SnowflakeSettings):
    type: Literal["snowflake"]


def _expand_shorthand(value: Any) -> Any:
    if value in ("duckdb", {"type": "duckdb"}):
        return None
    if value in ("postgres", "snowflake"):
        snowflake_settings = "account, username, private_key, database"  # verbatim
        example = "dsn: {secret: NAME}" if value == "postgres" else snowflake_settings
        raise ValueError(
            tr(
                "the {type} warehouse is not configured. Write it as {{type: {type}, {example}}}",
                type=value,
                example=example,
            )
        )
    if isinstance(value, str):
        raise ValueError(tr("choose duckdb, or give a `type` of postgres or snowflake with its connection"))
    if value is not None and _type_of(value) not in ("postgres", "snowflake"):
        raise ValueError(tr("`type` is duckdb, postgres or snowflake"))
    return value


def _type_of(value: Any) -> str:
    return str(value.get("type") if isinstance(value, dict) else getattr(value, "type", None))


_Server = Annotated[
    Annotated[PostgresWarehouse, Tag("postgres")] | Annotated[SnowflakeWarehouse, Tag("snowflake")],
    Discriminator(_type_of),
]
WarehouseSetting = Annotated[_Server | None, BeforeValidator(_expand_shorthand)]
"""A server's connection settings, or None for embedded DuckDB."""
