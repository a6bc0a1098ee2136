"""Opens embedded DuckDB connections, with bounded memory and with access only to the given folders."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
from pydantic import ByteSize
from pydantic_settings import BaseSettings, SettingsConfigDict

from duto_i18n import join, tr
from duto_medallion.base.errors import MedallionError


class _Limits(BaseSettings):
    """Reads DuckDB's memory limit from the environment."""

    model_config = SettingsConfigDict(env_prefix="DUTO_MEDALLION_")

    memory: ByteSize = ByteSize(1_000_000_000)


def connect(spill: Path, folders: Sequence[Path]) -> duckdb.DuckDBPyConnection:
    """Opens a connection that can read and write `folders`. Data that does not fit in memory goes to `spill`."""
    connection = duckdb.connect(
        config={
            "memory_limit": f"{int(_Limits().memory)}B",
            "temp_directory": str(spill),
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
        }
    )
    connection.execute("SET allowed_directories = ?", [[f"{folder}/" for folder in folders]])
    connection.execute("SET enable_external_access = false; SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


@contextmanager
def converting_errors() -> Iterator[None]:
    """Raises DuckDB's errors as `MedallionError`."""
    try:
        yield
    except duckdb.OutOfMemoryException:
        raise MedallionError(tr("DuckDB ran out of memory. Raise DUTO_MEDALLION_MEMORY, like 4GB")) from None
    except duckdb.Error as error:
        cause = str(error).partition("\n\n")[0][:600]
        raise MedallionError(join(": ", ["DuckDB", cause])) from None
