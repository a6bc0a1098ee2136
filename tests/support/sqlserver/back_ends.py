"""Starts a real or a fake SQL Server, and creates a test database on either. Tests use only T-SQL with them."""

import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from duto_deploy.host.ports import LOOPBACK, free_port
from duto_nodes.inputs.sqlserver_cdc.names import parse_table

DRIVER_PATH = Path(__file__).with_name("driver")
"""The folder that, on PYTHONPATH, makes `mssql_python` connect to the fake server."""
IMAGE = "mcr.microsoft.com/mssql/server:2022-latest"


@dataclass(frozen=True)
class Server:
    host: str
    port: int
    username: str
    password: str
    real: bool

    @classmethod
    def at(cls, dsn: str) -> "Server":
        """Parses a DSN like `mssql://sa:PASSWORD@127.0.0.1:1433`."""
        url = urlsplit(dsn)
        return cls(url.hostname or "", url.port or 1433, unquote(url.username or ""), unquote(url.password or ""), True)

    @property
    def driver(self) -> Any:
        return import_module("mssql_python" if self.real else f"{__package__}.driver.mssql_python")

    def connect(self, database: str) -> Any:
        login = {"uid": self.username, "pwd": self.password, "trustservercertificate": "yes"}
        return self.driver.connect(server=f"tcp:{self.host},{self.port}", database=database, autocommit=True, **login)


@contextmanager
def running_fake_server() -> Iterator[Server]:
    port, password = free_port(), secrets.token_hex(12)
    command, root = [sys.executable, "-m", f"{__package__}.server", str(port)], Path(__file__).parents[3]
    with subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdin is not None
        assert process.stdout is not None
        print(password, file=process.stdin, flush=True)
        assert process.stdout.readline() == "ready\n"
        yield Server(LOOPBACK, port, "sa", password, real=False)


@contextmanager
def running_container() -> Iterator[Server]:
    password = f"Aa1-{secrets.token_hex(12)}"
    container = import_module("testcontainers.mssql").SqlServerContainer(IMAGE, password=password)
    with container.with_bind_ports(1433, (LOOPBACK, port := free_port())):
        yield Server(LOOPBACK, port, "sa", password, real=True)


class Source:
    """A new database, and a login that has only the permissions that the manual asks for.

    No capture job runs in it: `capture` scans the log, so that a test decides how far capture lags.
    """

    type = "input.sqlserver_cdc"

    def __init__(self, server: Server, *, cdc: bool = True) -> None:
        self.server = server
        self.name = f"duto_test_{secrets.token_hex(6)}"
        self.password = f"Aa1;}}={{ '{secrets.token_hex(8)}"
        self._has_job = server.real
        self._on_master(
            f"CREATE DATABASE {self.name}",
            f"CREATE LOGIN {self.name} WITH PASSWORD = '{self.password.replace(chr(39), chr(39) * 2)}'",
        )
        self._connection = server.connect(self.name)
        self.sql(f"CREATE USER {self.name} FOR LOGIN {self.name}")
        if cdc:
            self.sql("EXEC sys.sp_cdc_enable_db")
            self.sql(f"GRANT SELECT ON SCHEMA::cdc TO {self.name}")

    def close(self) -> None:
        self._connection.close()
        if self.server.real:
            self._on_master(f"ALTER DATABASE {self.name} SET SINGLE_USER WITH ROLLBACK IMMEDIATE")
            self._on_master(f"DROP LOGIN {self.name}")
        self._on_master(f"DROP DATABASE {self.name}")

    @property
    def settings(self) -> dict[str, Any]:
        address = {"host": self.server.host, "port": self.server.port, "database": self.name, "tls": "trust"}
        return address | {"username": self.name, "password": self.password}

    def sql(self, statement: str, *parameters: Any) -> list[tuple[Any, ...]]:
        with closing(self._connection.cursor()) as cursor:
            cursor.execute(statement, *parameters, use_prepare=bool(parameters))
            return [tuple(row) for row in cursor.fetchall()] if cursor.description else []

    @contextmanager
    def transaction(self, *, commit: bool = True) -> Iterator[None]:
        self._connection.autocommit = False
        yield
        (self._connection.commit if commit else self._connection.rollback)()
        self._connection.autocommit = True

    def create(self, table: str, columns: str, **capture: str) -> None:
        """Creates a table that is captured, and that the login may read."""
        self.sql(f"CREATE TABLE {table} ({columns})")
        self.sql(f"GRANT SELECT ON {table} TO {self.name}")
        self.enable(table, **capture)

    def enable(self, table: str, **options: str) -> None:
        name = parse_table(table)
        self.call("enable_table", source_schema=name.schema, source_name=name.table, **{"role_name": None, **options})

    def disable(self, table: str, instance: str) -> None:
        name = parse_table(table)
        self.call("disable_table", source_schema=name.schema, source_name=name.table, capture_instance=instance)

    def call(self, procedure: str, **arguments: Any) -> None:
        non_null = {name: value for name, value in arguments.items() if value is not None}
        listed = ", ".join(f"@{name} = {'?' if name in non_null else 'NULL'}" for name in arguments)
        self.sql(f"EXEC sys.sp_cdc_{procedure} {listed}", *non_null.values())
        if procedure == "enable_table" and self._has_job:
            self._has_job = False
            with suppress(self.server.driver.Error):  # It is not running where there is no Agent.
                self.call("stop_job", job_type="capture")
            self.call("drop_job", job_type="capture")

    def insert(self, table: str, *rows: dict[str, Any]) -> None:
        names = ", ".join(f"[{name.replace(']', ']]')}]" for name in rows[0])
        for start in range(0, len(rows), 50):
            chunk = rows[start : start + 50]
            placeholders = ", ".join([f"({', '.join('?' * len(rows[0]))})"] * len(chunk))
            self.sql(
                f"INSERT INTO {table} ({names}) VALUES {placeholders}", *(v for row in chunk for v in row.values())
            )

    def capture(self) -> None:
        self.call("scan")

    def clean_up(self, instance: str) -> None:
        """Removes all but the newest commit's changes."""
        [(newest,)] = self.sql("SELECT sys.fn_cdc_get_max_lsn()")
        self.call("cleanup_change_table", capture_instance=instance, low_water_mark=newest)

    def _on_master(self, *statements: str) -> None:
        with closing(self.server.connect("master")) as connection:
            for statement in statements:
                connection.cursor().execute(statement, use_prepare=False)
