"""Provides a new, empty folder on each kind of server that files are read from."""

from pathlib import Path

import pytest

from tests.support.gcs import GcsBucket


class DaemonFolder:
    """A folder on OpenSSH or Samba."""

    def __init__(self, daemon):
        self.kind = daemon.type.removeprefix("output.")
        self.base = daemon.new_folder()
        self.settings = daemon.settings(self.base)
        self.credentials, self.wrong_credentials = daemon.credentials(), daemon.wrong_credentials()

    def write(self, name, content):
        path = self.base / name
        path.parent.mkdir(parents=True, exist_ok=True)
        for folder in Path(name).parents:  # The server runs as another user.
            (self.base / folder).chmod(0o777)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        path.chmod(0o666)

    def files(self):
        return {str(path.relative_to(self.base)): path.read_bytes() for path in self.base.rglob("*") if path.is_file()}


class BucketFolder:
    """The folder `in` of a bucket."""

    def __init__(self, kind, bucket, settings, credential, right, wrong):
        self.kind, self.bucket = kind, bucket
        self.settings = settings | {"folder": "in"}
        self.credentials, self.wrong_credentials = {credential: right}, {credential: wrong}

    def write(self, name, content):
        self.bucket.write(f"in/{name}", content)

    def files(self):
        return {name.removeprefix("in/"): self.bucket.read(name) for name in self.bucket.names()}


@pytest.fixture(params=["sftp", "smb", "gcs", "s3"])
def server(request):
    """Gives a folder of each kind. The module must import the fixtures `openssh`, `samba` and `gcs_port`."""
    if request.param == "gcs":
        with GcsBucket(request.getfixturevalue("gcs_port")) as bucket:
            settings = {"url": bucket.proxy.url, "bucket": bucket.name}
            yield BucketFolder("gcs", bucket, settings, "credentials", bucket.proxy.key, bucket.proxy.wrong_key)
    elif request.param == "s3":
        bucket = request.getfixturevalue("s3_bucket")
        yield BucketFolder("s3", bucket, bucket.settings(), "password", bucket.minio.password, "not-the-secret-key")
    else:
        yield DaemonFolder(request.getfixturevalue({"sftp": "openssh", "smb": "samba"}[request.param]))
