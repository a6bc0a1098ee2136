from collections.abc import Iterator
from typing import Any

from bench.files import FileJob
from tests.support.minio_server import REGION, running_minio


class S3Files(FileJob):
    title = "Kafka → MinIO, NDJSON files"
    rival = "a bare loop over boto3, with the same checksum"
    node_type = "output.s3"
    bare_module = "bench.bare.s3_uploader"

    def start(self) -> None:
        self._minio = self.resources.enter_context(running_minio(self.testbed.programs))
        self._client = self._minio.client()

    def node_settings(self, place: str) -> dict[str, Any]:
        return self.bare_settings(place) | {"password": self.testbed.secret(self._minio.password)}

    def bare_settings(self, place: str) -> dict[str, Any]:
        self._client.create_bucket(Bucket=place)
        minio = self._minio
        return {
            "url": minio.url,
            "region": REGION,
            "bucket": place,
            "username": minio.username,
            "password": minio.password,
        }

    def contents(self, place: str) -> Iterator[bytes]:
        for item in self._client.list_objects_v2(Bucket=place).get("Contents", ()):
            yield self._client.get_object(Bucket=place, Key=item["Key"])["Body"].read()


JOB = S3Files
