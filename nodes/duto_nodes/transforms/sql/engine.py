"""Opens the DuckDB in which queries run. It has no access to files, the network or extensions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from threading import Timer

import duckdb

from duto_i18n import tr
from duto_nodes.transforms.sql import exact_decimals, exact_json
from duto_nodes.transforms.sql.config import MESSAGES
from duto_nodes.transforms.sql.messages import Schema
from duto_nodes.transforms.sql.row_wise import POSITION, Functions
from duto_nodes.transforms.sql.subqueries import RANDOM
from duto_nodes.transforms.sql.syntax import Parser, QueryError, identifier

TIMEOUT_SECONDS = 10
_SETTINGS = """
SET enable_external_access = false; SET TimeZone = 'UTC'; SET enable_progress_bar = false;
SET ieee_floating_point_ops = false; SET errors_as_json = true;
SET allowed_configs = ['TimeZone']; SET lock_configuration = true;
"""  # verbatim
_HARMLESS = {"error", *RANDOM}
_REVEALING = {"current_setting", "getvariable", "getenv", "json_serialize_plan"}


class Engine:
    def __init__(self, memory: int) -> None:
        self.connection = duckdb.connect(
            config={
                "threads": 1,
                "memory_limit": f"{memory}B",
                "temp_directory": "",
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
            }
        )
        self.connection.execute(_SETTINGS + exact_json.MACROS + exact_decimals.MACROS)
        self.parser = Parser(self.connection)
        self._zone = "UTC"

    def close(self) -> None:
        self.connection.close()

    def declare(self, table: str, columns: Sequence[tuple[str, str]]) -> None:
        """Makes an empty table, with the name and the type of each column."""
        definitions = ", ".join(f"{identifier(name)} {sql_type}" for name, sql_type in columns)
        self.connection.execute(f"CREATE OR REPLACE TABLE {identifier(table)} ({definitions})")

    def declare_messages(self, schema: Schema) -> None:
        """Makes a view to bind queries to. A table would have a `rowid`, which the real messages lack."""
        columns = (
            f"NULL::{sql_type} AS {identifier(name)}" for name, sql_type in [*schema.types, (POSITION, "BIGINT[]")]
        )
        self.connection.execute(f"CREATE OR REPLACE VIEW {MESSAGES} AS SELECT {', '.join(columns)}")

    def use_zone(self, zone: str) -> None:
        if zone != self._zone:
            self.connection.execute("SET TimeZone = ?", [zone])
            self._zone = zone

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Limits the time of what runs within it, and turns DuckDB's errors into `QueryError`."""
        timer = Timer(TIMEOUT_SECONDS, self.connection.interrupt)
        timer.start()
        try:
            yield
        except duckdb.InterruptException:
            raise QueryError(tr("it took more than {seconds} s", seconds=TIMEOUT_SECONDS)) from None
        except (duckdb.FatalException, duckdb.ConnectionException):
            raise  # The database itself is broken, and the runtime opens another.
        except duckdb.Error as error:
            raise QueryError.of(error) from None
        except RecursionError:
            raise QueryError(tr("the query is nested too deeply. Split its longest expression"), 0) from None
        finally:
            timer.cancel()


@cache
def functions() -> Functions:
    """Finds the aggregates, and the functions that read or change the database's state."""
    with duckdb.connect(config={"threads": 1}) as connection:
        rows = connection.execute(
            """
            SELECT function_name, function_type = 'aggregate' FROM duckdb_functions()
            WHERE function_type = 'aggregate' OR stability = 'VOLATILE' OR has_side_effects
                OR regexp_matches(macro_definition, 'duckdb_|pragma_|current_setting|sleep')
            """
        ).fetchall()
    stateful = {name for name, is_aggregate in rows if not is_aggregate}
    return Functions({name for name, is_aggregate in rows if is_aggregate}, stateful - _HARMLESS | _REVEALING)
