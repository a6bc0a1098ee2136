"""A Snowflake account for tests and benchmarks: a fake one, or a real one."""

import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from duto_deploy.host.ports import LOOPBACK, free_port
from duto_nodes.connections.snowflake.session import Session
from duto_nodes.connections.snowflake.settings import SnowflakeSettings
from tests.support.web_process import WebProcess


def key_pair() -> tuple[str, bytes]:
    """Returns the private and the public half, as PEM."""
    key, pem = rsa.generate_private_key(65537, 2048), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private.decode(), key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)


@contextmanager
def running_snowflake() -> Iterator[dict[str, Any]]:
    """Starts the fake server, and yields the settings that reach it."""
    with WebProcess.prepared("snowflake") as process:
        port, (private, public) = free_port(), key_pair()
        (registered := process.folder / "key.pub").write_bytes(public)
        url = f"http://{LOOPBACK}:{port}"
        program = Path(__file__).with_name("fake_snowflake.py")
        # -P, or this folder's modules would hide the libraries of the same names.
        command = [sys.executable, "-P", str(program), str(port), str(registered)]
        environment = {"TMPDIR": str(process.folder), "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true"}
        process.start(command, f"{url}/statements/PUBLIC", environment)
        account = {"account": "standin", "username": "duto", "database": "duto", "warehouse": "loading"}
        yield account | {"private_key": private, "url": url}


class Warehouse:
    """A new schema in an account, for the length of a `with` block."""

    def __init__(self, account: dict[str, Any]) -> None:
        self.schema = f"TEST_{uuid.uuid4().hex[:12].upper()}"
        self.settings = account | {"schema": self.schema}
        self._session = Session(SnowflakeSettings(**account))
        self.sql(f"CREATE SCHEMA {self.schema}")

    def __enter__(self) -> "Warehouse":
        return self

    def __exit__(self, *_: object) -> None:
        self.sql(f"DROP SCHEMA {self.schema}")
        self._session.close()

    def sql(self, statement: str) -> list[tuple[Any, ...]]:
        rows = self._session.run(statement)
        if statement.startswith(("INSERT", "UPDATE", "DELETE", "TRUNCATE")):
            self._session.run("COMMIT")
        return [tuple(row.values()) for row in rows]

    def column(self, statement: str) -> list[Any]:
        return [row[0] for row in self.sql(statement)]

    def types(self, table: str = "t") -> dict[str, str]:
        return {row[0]: row[1] for row in self.sql(f"DESCRIBE TABLE {table}")}

    def primary_key(self, table: str = "t") -> list[str]:
        return [row["name"] for row in self._session.run(f"DESCRIBE TABLE {table}") if row["primary key"] == "Y"]
