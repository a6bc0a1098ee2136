"""Provides a bucket on the MinIO of the fixture `minio`, as a destination and as a source of files, and a proxy."""

import json
import uuid

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from duto_deploy.host.ports import LOOPBACK
from duto_runtime.testing import Destination
from tests.support.checking_proxy import CheckingProxy, Reply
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

    def leftovers(self):
        """Returns the names of all versions, delete markers and unfinished uploads."""
        versions = self.client.list_object_versions(Bucket=self.name)
        uploads = self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])
        return sorted(
            each["Key"] for each in versions.get("Versions", []) + versions.get("DeleteMarkers", []) + uploads
        )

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


class S3Proxy(CheckingProxy):
    """Stands in front of MinIO, to behave as another store would."""

    def __init__(self, minio, tls_folder=None):
        super().__init__(minio.port, tls_folder)
        self._signer = S3SigV4Auth(Credentials(minio.username, minio.password), "s3", REGION)
        self.requests = []
        self.intercept = lambda request: None
        """Gives a reply in place of MinIO's, or None."""

    def answer(self, request):
        self.requests.append(request._replace(body=len(request.body)))
        return self.intercept(request) or self.forward(request)

    def forward_edited(self, request, *, without=None, body=None):
        """Signs a request again, without a header or with another body, and forwards it."""
        kept = {name: request.headers[name] for name in ("content-md5", "if-none-match") if name in request.headers}
        kept.pop(without, None)
        edited = AWSRequest(request.method, self.url + request.path, kept, body or request.body)
        edited.headers["host"] = request.headers["host"]
        self._signer.add_auth(edited)
        return self.forward(request._replace(headers=edited.headers, body=edited.data))


def s3_error(status, code):
    return Reply(status, f"<Error><Code>{code}</Code><Message>Simulated.</Message></Error>".encode(), {})
