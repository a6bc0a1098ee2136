"""Runs a standalone Kafka Connect worker, and gives the settings of Debezium's sources."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
from psycopg.conninfo import conninfo_to_dict

from duto_deploy.broker.config import properties_text
from duto_deploy.host.ports import LOOPBACK, free_port
from tests.support.web_process import WebProcess

MAIN_CLASS = "org.apache.kafka.connect.cli.ConnectStandalone"
_JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"


class ConnectError(Exception):
    """The worker refused a request, or one of its tasks has failed."""


class ConnectWorker:
    """Manages a worker's connectors through its REST API."""

    def __init__(self, http: httpx.Client, process: WebProcess) -> None:
        self._http = http
        self.pid = process.pid
        self.folder = process.folder

    @contextmanager
    def connector(self, name: str, settings: Mapping[str, str]) -> Iterator[None]:
        self._call("PUT", f"{name}/config", settings)
        try:
            yield
        finally:
            self._call("DELETE", name)

    def stop(self, name: str) -> None:
        """Ends a connector's tasks, and keeps its offsets."""
        self._call("PUT", f"{name}/stop")

    def resume(self, name: str) -> None:
        self._call("PUT", f"{name}/resume")

    def require_healthy(self) -> None:
        for name, connector in self._call("GET", "?expand=status").items():
            for part in (connector["status"]["connector"], *connector["status"]["tasks"]):
                if part["state"] == "FAILED":
                    raise ConnectError(f"the connector {name} failed: {part['trace'][:6000]}")

    def _call(self, method: str, path: str, body: object = None) -> Any:
        response = self._http.request(method, path, json=body)
        if not response.is_success:
            raise ConnectError(f"Kafka Connect answered {response.status_code} to {method} {path}: {response.text}")
        return response.json() if response.content else None


@contextmanager
def running_connect(java: Sequence[str | Path], client: Mapping[str, str]) -> Iterator[ConnectWorker]:
    """Starts a worker with no connector. `java` is the command, with its class path. `client` reaches the broker."""
    with WebProcess.prepared("connect") as process:
        settings = worker_settings(client, process.folder / "offsets")
        (process.folder / "worker.properties").write_text(properties_text(settings))
        url = f"{settings['listeners']}/connectors"
        process.start([*java, MAIN_CLASS, "worker.properties"], url, {})
        with httpx.Client(base_url=url, timeout=120, trust_env=False) as http:
            yield ConnectWorker(http, process)


def worker_settings(client: Mapping[str, str], offsets_file: Path) -> dict[str, str]:
    return {
        **client,
        **{f"{part}.{name}": value for part in ("consumer", "producer", "admin") for name, value in client.items()},
        "listeners": f"http://{LOOPBACK}:{free_port()}",
        "plugin.discovery": "service_load",
        "offset.storage.file.filename": str(offsets_file),
        "offset.flush.interval.ms": "1000",
        "key.converter": _JSON_CONVERTER,
        "value.converter": _JSON_CONVERTER,
    }


def json_converter(part: str, settings: Mapping[str, str]) -> dict[str, str]:
    """Returns a connector's settings for JSON in each `key` or `value`."""
    return {f"{part}.converter": _JSON_CONVERTER} | {f"{part}.converter.{name}": v for name, v in settings.items()}


def postgres_source(name: str, dsn: str) -> dict[str, str]:
    """Returns the settings that capture the schema `public`, into topics like `NAME.public.TABLE`."""
    address = {key: str(value) for key, value in conninfo_to_dict(dsn).items()}
    return {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        **_source(name, address["host"], address["port"], address["user"], address["password"]),
        "database.dbname": address["dbname"],
        "schema.include.list": "public",
        "plugin.name": "pgoutput",
        "slot.name": name.replace("-", "_"),
        "publication.autocreate.mode": "filtered",
    }


def mysql_source(name: str, server: Mapping[str, Any], folder: Path) -> dict[str, str]:
    """Returns the settings that capture a database, into topics like `NAME.DATABASE.TABLE`.

    `server` has the connection settings of `input.mysql_cdc`. The history of the tables' columns is kept in `folder`.
    """
    return {
        "connector.class": "io.debezium.connector.mysql.MySqlConnector",
        **_source(name, server["host"], str(server["port"]), server["username"], server["password"]),
        "database.include.list": server["database"],
        "database.server.id": "5400",
        "include.schema.changes": "false",
        "schema.history.internal": "io.debezium.storage.file.history.FileSchemaHistory",
        "schema.history.internal.file.filename": str(folder / f"{name}.history"),
        "schema.history.internal.store.only.captured.databases.ddl": "true",
    }


def _source(name: str, host: str, port: str, user: str, password: str) -> dict[str, str]:
    return {
        "topic.prefix": name,
        "topic.creation.default.partitions": "1",
        "topic.creation.default.replication.factor": "1",
        "database.hostname": host,
        "database.port": port,
        "database.user": user,
        "database.password": password,
    }
