"""Provides a bucket on the MinIO of the fixture `minio`, as a destination and as a source of files."""

import json
import uuid

from duto_deploy.host.ports import LOOPBACK
from duto_runtime.testing import Destination
from tests.support.minio_server import REGION


class S3Bucket(Destination):
    """A new bucket. Use it in a `with` block. As a destination, it gets NDJSON files in the folder `exports`."""

    type = "output.s3"
    carries = frozenset({"null"})
    most_connections = 1

    def __init__(self, minio):
        self.name = f"test-{uuid.uuid4().hex[:12]}"
        self.minio = minio
        self.port = minio.port
        self.client = minio.client()
        self.client.create_bucket(Bucket=self.name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.clear()
        self.client.close()

    def settings(self):
        """Returns the `S3Settings` of the whole bucket, with the password in plain text."""
        place = {"url": self.minio.url, "bucket": self.name, "region": REGION}
        return place | {"username": self.minio.username, "password": self.minio.password}

    def temporary_key(self, *actions):
        """Returns the settings of a temporary key that may do only these, such as `s3:GetObject`."""
        statement = {"Effect": "Allow", "Action": actions, "Resource": [f"arn:aws:s3:::{self.name}*"]}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        role = {"RoleArn": "arn:minio:iam:::role/test", "RoleSessionName": "test"}
        key = self.minio.client("sts").assume_role(**role, Policy=policy)["Credentials"]
        return {
            "username": key["AccessKeyId"],
            "password": key["SecretAccessKey"],
            "session_token": key["SessionToken"],
        }

    def names(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return sorted(item["Key"] for page in pages for item in page.get("Contents", ()))

    def read(self, name):
        return self.client.get_object(Bucket=self.name, Key=name)["Body"].read()

    def write(self, name, content):
        self.client.put_object(Bucket=self.name, Key=name, Body=content)

    def config(self, port):
        place = {"url": f"http://{LOOPBACK}:{port}", "folder": "exports", "password": {"secret": "s3"}}
        return self.settings() | place | {"path": "orders", "roll_age": "200ms"}

    def secrets(self, port):
        return {"s3": self.minio.password}

    def wrong_secrets(self, port):
        return {"s3": "not-the-secret-key"}

    def refused_value(self):
        return b"no JSON"

    def received(self):
        files = [name for name in self.names() if name.endswith(".ndjson")]
        lines = (line for name in files for line in self.read(name).splitlines())
        return [None if line.endswith(b'"_deleted":true}') else line for line in lines]

    def clear(self):
        for name in self.names():
            self.client.delete_object(Bucket=self.name, Key=name)
