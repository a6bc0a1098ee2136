"""Tests the S3 Output and its connection, against MinIO."""

from contextlib import closing
from pathlib import PurePosixPath as P

from duto_nodes.connections.s3.folder import S3Folder
from duto_nodes.connections.s3.settings import S3Settings


def test_a_file_goes_in_once_and_is_listed_and_read(s3_bucket, tmp_path):
    (local := tmp_path / "local").write_bytes(b"abc")
    with closing(S3Folder(S3Settings(**s3_bucket.settings() | {"folder": "x", "region": None}))) as folder:
        folder.open()
        assert "honours" in folder.check()
        assert [folder.put(local, P("a/b.csv"), "text/csv") for _ in range(2)] == [True, False]
        assert folder.entries(P("a")) == {"b.csv": folder.find(P("a/b.csv"))}
        assert folder.entries(P())["a"].is_folder
        folder.get(P("a/b.csv"), tmp_path / "copy")
    assert (s3_bucket.names(), (tmp_path / "copy").read_bytes()) == (["x/a/b.csv"], b"abc")
