"""MinIO, a real S3 server, on loopback."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import boto3
from botocore.config import Config

from duto_deploy.host.ports import LOOPBACK, free_port
from duto_deploy.programs import Programs
from tests.support.web_process import WebProcess

REGION = "sa-east-1"
"""It is not boto3's default, so a client that names no region has to learn it from the server."""


class Minio(NamedTuple):
    port: int
    username: str
    password: str

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    def client(self, service: Any = "s3") -> Any:
        config = Config(s3={"addressing_style": "path"}, proxies={}, request_checksum_calculation="when_required")
        keys: Any = {"aws_access_key_id": self.username, "aws_secret_access_key": self.password}
        return boto3.client(service, REGION, endpoint_url=self.url, config=config, **keys)


@contextmanager
def running_minio(programs: Programs) -> Iterator[Minio]:
    minio = Minio(free_port(), "duto-root", secrets.token_hex(16))
    variables = {"MINIO_ROOT_USER": minio.username, "MINIO_ROOT_PASSWORD": minio.password, "MINIO_SITE_REGION": REGION}
    variables |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    with WebProcess.prepared("minio") as server:
        options = ["--address", f"{LOOPBACK}:{minio.port}", "--certs-dir", f"{server.folder}/certs", "--quiet"]
        command = [str(programs.find("minio")), "server", f"{server.folder}/data", *options]
        server.start(command, f"{minio.url}/minio/health/cluster", variables)
        yield minio
