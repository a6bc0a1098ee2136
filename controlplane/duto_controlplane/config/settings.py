"""Reads the settings of `duto` from the environment.

Each field comes from the variable `DUTO_` + its name. A command-line flag overrides the variable.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from platformdirs import user_data_path
from pydantic import BeforeValidator, ByteSize, Field, HttpUrl, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from duto_controlplane.errors import CannotStart
from duto_i18n import join, tr

DEFAULT_PORT = 8420

_JsonObject = Annotated[dict[str, Any], NoDecode, BeforeValidator(lambda v: json.loads(v) if isinstance(v, str) else v)]


def _parse_paths(value: str | list[str]) -> list[Path]:
    names = [name.strip() for name in value.split(",")] if isinstance(value, str) else value
    return [Path(name).expanduser().absolute() for name in names if name]


_Paths = Annotated[list[Path], NoDecode, BeforeValidator(_parse_paths)]


class ClientSettings(BaseSettings):
    """The settings that every command needs to find the server."""

    model_config = SettingsConfigDict(env_prefix="DUTO_", env_ignore_empty=True, hide_input_in_errors=True)

    home: Path = Field(default_factory=lambda: user_data_path("duto"))
    url: str | None = None
    token: SecretStr | None = None


class NodeSettings(ClientSettings):
    """The settings for what the operator gives to nodes. `duto test` reads these too."""

    node_env: str = ""
    """The names of further variables that nodes inherit, separated by commas."""
    sandbox_read: _Paths = []
    """Further paths that functions may read, separated by commas."""
    sandbox_write: _Paths = []
    """Further paths that functions may read and change, separated by commas."""


class ServerSettings(NodeSettings):
    """The settings of `duto up`."""

    host: str = "127.0.0.1"
    api_port: int = Field(DEFAULT_PORT, ge=0, le=65535)
    """The API's port. It is not named `DUTO_PORT`, because Kubernetes sets that for a Service named duto."""
    advertise_url: HttpUrl | None = None
    """The URL at which the other replicas of the control plane reach this one. Setting it makes this a replica."""
    lease_seconds: float = Field(10, ge=2, le=600)
    """How long a leader may be silent before another server can take over a PostgreSQL store."""
    database: SecretStr | None = None
    master_key: SecretStr | None = Field(None, min_length=32)
    fsync: bool = True
    """Whether the bundled broker flushes every write to disk."""
    new_cluster: bool = False
    """Whether to accept another Kafka cluster than the store's topics are in, and recreate them empty."""

    medallion_ingest: bool = True
    medallion_refresh_dashboard: bool = True
    medallion_max_bytes: Annotated[ByteSize, Field(ge=1)] | None = None
    medallion_runs: int = Field(2, ge=1, le=64)
    """The most medallion runs at one time."""
    medallion_retry_seconds: float = Field(10, gt=0, le=3600)
    """The pause before a scheduled run's first retry."""
    medallion_timeout_seconds: float = Field(6 * 3600, gt=0)

    runner: Literal["local", "kubernetes"] = "local"
    kubernetes_namespace: str | None = Field(None, pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")
    kubernetes_image: str | None = None
    kubernetes_scaling: Literal["auto", "duto", "keda", "hpa"] = "auto"
    kubernetes_lag_per_copy: int = Field(1000, ge=1)
    kubernetes_pod: _JsonObject = {}
    kubernetes_container: _JsonObject = {}
    kubernetes_service: _JsonObject = {}

    kafka: str | None = None
    """The bootstrap servers of your own cluster. Without them, Duto runs its bundled broker."""
    kafka_replication_factor: int | None = Field(None, ge=1, le=32)
    kafka_sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    kafka_tls: bool = False
    kafka_ca_file: Path | None = None
    kafka_cert_file: Path | None = None
    kafka_key_file: Path | None = None
    kafka_key_password: SecretStr | None = None

    @classmethod
    def read(cls, **flags: Any) -> "ServerSettings":
        """Reads the environment, with the flags that are not None on top. Raises `CannotStart` for invalid settings."""
        try:
            settings = cls(**{name: value for name, value in flags.items() if value is not None})
        except ValidationError as error:
            causes = (f"DUTO_{str(each['loc'][0]).upper()}: {each['msg']}" for each in error.errors())
            raise CannotStart("; ".join(causes)) from None
        if problems := list(settings._problems()):
            raise CannotStart(join("; ", problems))
        return settings

    def _problems(self) -> Iterator[str]:
        for path in (*self.sandbox_read, *self.sandbox_write) if self.runner == "local" else ():
            if not os.path.exists(path):  # noqa: PTH110 (`Path.exists` raises if a parent folder is closed)
                yield tr(
                    "{path} cannot be opened to functions: create it, or take it out of the sandbox's paths", path=path
                )
        if self.runner == "kubernetes" and not self.kafka:
            yield tr("pods cannot reach the bundled broker: give --kafka")
        if self.runner == "kubernetes" and not self.kubernetes_image:
            yield tr("pods need an image with this version of Duto: build one from deploy/Dockerfile, and give --image")
        shared = {"DUTO_DATABASE": self.database, "DUTO_KAFKA": self.kafka, "DUTO_MASTER_KEY": self.master_key}
        if self.advertise_url and (unset := [name for name, value in shared.items() if not value]):
            yield tr("replicas must share {names}: set that, or unset DUTO_ADVERTISE_URL", names=", ".join(unset))

    def kafka_client_settings(self) -> dict[str, str]:
        """Returns librdkafka's settings for `kafka`. Certificates are given as text, so nodes need no local file."""
        if (self.kafka_username is None) != (self.kafka_password is None):
            raise CannotStart(tr("SASL needs both --kafka-username and the variable DUTO_KAFKA_PASSWORD"))
        files = {"ca": self.kafka_ca_file, "certificate": self.kafka_cert_file, "key": self.kafka_key_file}
        try:
            settings = {f"ssl.{name}.pem": path.read_text() for name, path in files.items() if path}
        except (OSError, UnicodeDecodeError) as error:
            raise CannotStart(tr("a PEM file for Kafka cannot be read: {error}", error=error)) from None
        transport = "SSL" if self.kafka_tls or settings else "PLAINTEXT"
        if self.kafka_key_password:
            settings["ssl.key.password"] = self.kafka_key_password.get_secret_value()
        if self.kafka_username and self.kafka_password:
            transport = f"SASL_{transport}"
            settings["sasl.mechanism"] = self.kafka_sasl_mechanism
            settings["sasl.username"] = self.kafka_username
            settings["sasl.password"] = self.kafka_password.get_secret_value()
        return settings | {"bootstrap.servers": self.kafka or "", "security.protocol": transport}
