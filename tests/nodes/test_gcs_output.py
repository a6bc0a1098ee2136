"""Tests the GCS Output against an emulator.

With DUTO_TEST_GCS_BUCKET and DUTO_TEST_GCS_CREDENTIALS (a key's JSON) set, the first tests also run at Google.
"""

import json
import os
import uuid
from contextlib import closing, contextmanager, suppress
from decimal import Decimal
from pathlib import PurePosixPath

import duckdb
import pytest
from google.cloud.storage import Client
from pydantic import ValidationError

from duto_deploy.host.ports import free_port
from duto_nodes.connections.gcs.folder import CHUNK_BYTES, GcsFolder
from duto_nodes.connections.gcs.settings import GcsSettings
from duto_runtime import Failure, Message, Misconfigured, Unavailable
from duto_runtime.testing import OutputConformance
from duto_runtime.testing.rig import Rig
from tests.support.gcs import GcsBucket, SecuredGcs, gcs_port, refusal  # noqa: F401

NAME = PurePosixPath("2025/preço #1?%41+.ndjson")
SIZES = pytest.mark.parametrize("size", [100, 2 * CHUNK_BYTES + 1], ids=["small", "resumable"])


@contextmanager
def opened(**settings):
    """Opens a folder, and classifies its errors as the runtime does."""
    with closing(GcsFolder(GcsSettings(**settings))) as folder:
        try:
            folder.open()
            yield folder
        except Exception as error:
            raise (error if isinstance(error, Failure) else folder.classify(error) or error) from None


@pytest.fixture
def bucket(gcs_port):  # noqa: F811
    with GcsBucket(gcs_port) as made:
        yield made


@pytest.fixture
def emulated(bucket):
    return {"url": bucket.proxy.url, "bucket": bucket.name, "folder": "/base/", "credentials": bucket.proxy.key}


@pytest.fixture
def real():
    name, key = os.environ.get("DUTO_TEST_GCS_BUCKET"), os.environ.get("DUTO_TEST_GCS_CREDENTIALS")
    if not (name and key):
        pytest.skip("Set DUTO_TEST_GCS_BUCKET and DUTO_TEST_GCS_CREDENTIALS to test against Google Cloud Storage")
    folder = f"duto-test-{uuid.uuid4().hex}"
    yield {"bucket": name, "folder": folder, "credentials": key}
    with closing(Client.from_service_account_info(json.loads(key))) as client:
        for blob in client.list_blobs(name, prefix=f"{folder}/"):
            blob.delete()


@pytest.fixture(params=["emulated", "real"])
def service(request):
    return request.getfixturevalue(request.param)


class TestGcs(OutputConformance):
    @pytest.fixture
    def destination(self, bucket):
        return bucket


@SIZES
def test_a_file_arrives_whole_and_is_never_replaced(service, file_of, tmp_path, size):
    with opened(**service) as folder:
        assert folder.size(NAME) is None
        assert folder.put(file_of(size), NAME, "application/x-ndjson")
        assert not folder.put(file_of(size + 1), NAME, "application/x-ndjson")
        assert folder.size(NAME) == size
        folder.get(NAME, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == file_of(size).read_bytes()


def test_an_empty_file_has_size_zero(service, file_of):
    with opened(**service) as folder:
        assert folder.put(file_of(0), NAME, "text/csv")
        assert folder.size(NAME) == 0


def test_check_names_the_place(service):
    with opened(**service) as folder:
        assert f"gs://{service['bucket']}/" in folder.check()


def test_check_leaves_nothing_and_names_a_missing_permission(bucket, emulated):
    with opened(**emulated) as folder:
        folder.check()
    assert bucket.names() == []
    bucket.proxy.intercept = lambda request: refusal(403, "Denied.") if request.method == "POST" else None
    with pytest.raises(Misconfigured, match=r"Denied.*storage\.objects\.create"), opened(**emulated) as folder:
        folder.check()


def test_an_account_that_may_not_list_can_write(bucket, emulated, file_of):
    bucket.proxy.intercept = lambda request: refusal(403, "no list") if "maxResults" in request.path else None
    with opened(**emulated) as folder:
        folder.put(file_of(1), NAME, "text/csv")
    assert bucket.names() == [f"base/{NAME}"]


def test_a_large_file_is_uploaded_in_chunks_and_shows_only_when_whole(bucket, emulated, file_of):
    seen = []
    bucket.proxy.intercept = lambda request: seen.append((len(request.body), bucket.names()))
    with opened(**emulated) as folder:
        folder.put(file_of(2 * CHUNK_BYTES + 1), NAME, "text/csv")
    assert seen[-3:] == [(CHUNK_BYTES, []), (CHUNK_BYTES, []), (1, [])]


@SIZES
def test_a_damaged_upload_is_tried_again_and_leaves_nothing(bucket, emulated, file_of, size):
    start = file_of(size).read_bytes()[:16]
    proxy = bucket.proxy
    proxy.intercept = lambda request: proxy.forward(request._replace(body=request.body.replace(start, bytes(16))))
    with pytest.raises(Unavailable, match=r"damaged|CRC32C"), opened(**emulated) as folder:
        folder.put(file_of(size), NAME, "text/csv")
    assert bucket.names() == []


@SIZES
def test_a_taken_name_may_be_refused_as_an_overwrite(bucket, emulated, file_of, size):
    with opened(**emulated) as folder:
        assert folder.put(file_of(5), NAME, "text/csv")
        denial = refusal(403, "duto does not have storage.objects.delete access to the Google Cloud Storage object.")
        bucket.proxy.intercept = lambda request: denial if request.method == "POST" else None
        assert not folder.put(file_of(size), NAME, "text/csv")
    with pytest.raises(Misconfigured, match="403"), opened(**emulated) as folder:
        folder.put(file_of(size), NAME.with_name("free"), "text/csv")


def test_a_lost_answer_does_not_write_twice(bucket, emulated, file_of):
    def lose_the_first(request):
        if request.method == "POST" and not bucket.names():
            bucket.proxy.forward(request)
            return refusal(503, "lost")
        return None

    bucket.proxy.intercept = lose_the_first
    with suppress(Unavailable), opened(**emulated) as folder:  # The client tries again only if that was quick.
        folder.put(file_of(5), NAME, "text/csv")
    with opened(**emulated) as folder:
        assert not folder.put(file_of(6), NAME, "text/csv")
    assert bucket.read(f"base/{NAME}") == file_of(5).read_bytes()


@pytest.mark.parametrize(
    ("status", "failure"), [(429, Unavailable), (503, Unavailable), (403, Misconfigured), (412, Misconfigured)]
)
def test_errors_are_classified_and_hide_the_upload_id(bucket, emulated, file_of, status, failure):
    bucket.proxy.intercept = lambda request: refusal(status, request.path) if request.method == "PUT" else None
    with pytest.raises(failure, match=rf"{status}.*upload_id=\*\*\*"), opened(**emulated) as folder:
        folder.put(file_of(CHUNK_BYTES + 1), NAME, "text/csv")


def test_a_new_process_writes_parquet_with_the_schema_of_the_last(bucket, broker, tmp_path):
    with closing(Rig(tmp_path, broker.client_settings, bucket.type)) as rig:
        rig.change(config=bucket.config(bucket.port) | {"format": "parquet"})
        for values in ([b'{"total":10,"desconto":null}'], [b'{"desconto":2,"total":10.5}', b'{"total":"007"}']):
            copy = rig.start(bucket.secrets(bucket.port))
            rig.send(Message(b"k", value) for value in values)
            rig.wait_committed()
            assert copy.stop() == 0
        assert [dead_letter.value for dead_letter in rig.dead_letters()] == [b'{"total":"007"}']
    for number, name in enumerate(bucket.names()):
        (tmp_path / f"{number}.parquet").write_bytes(bucket.read(name))
    assert duckdb.read_parquet(f"{tmp_path}/*.parquet").fetchall() == [(10, None), (Decimal("10.5"), "2")]


def test_a_missing_bucket_is_misconfigured_and_a_missing_server_is_unavailable(emulated):
    with pytest.raises(Misconfigured, match="bucket absent exists"), opened(**emulated | {"bucket": "absent"}):
        pass
    nowhere = f"http://127.0.0.1:{free_port()}"
    key = json.dumps(json.loads(emulated["credentials"]) | {"token_uri": nowhere})
    for change in ({"url": nowhere}, {"credentials": key}):
        with pytest.raises(Unavailable, match="cannot reach"), opened(**emulated | change):
            pass


def test_ambient_credentials_go_only_over_tls(bucket, tmp_path, monkeypatch):
    with SecuredGcs(bucket.proxy.upstream, tmp_path) as secure:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(secure.ca_file))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
        with pytest.raises(Misconfigured, match="no usable Google"), opened(url=secure.url, bucket=bucket.name):
            pass
        (tmp_path / "key.json").write_text(secure.key)
        with opened(url=secure.url, bucket=bucket.name) as folder:
            assert folder.check()
    (tmp_path / "key.json").write_text(bucket.proxy.key)
    with pytest.raises(Misconfigured, match="401"), opened(url=bucket.proxy.url, bucket=bucket.name):
        pass


def test_only_a_service_account_key_is_taken_and_never_shown(emulated):
    key = json.loads(emulated["credentials"])
    with opened(**emulated | {"credentials": "\ufeff" + emulated["credentials"].replace("\n", "\r\n")}):
        pass
    changes = [
        {"type": "external_account"},
        {"type": "authorized_user"},
        {"private_key": "hunter22"},
        {"private_key": 1},
    ]
    for text in ["hunter22", "[]", '{"type": "service_account"}', *(json.dumps(key | each) for each in changes)]:
        with (
            pytest.raises(Misconfigured, match="whole JSON file") as raised,
            opened(**emulated | {"credentials": text}),
        ):
            pass
        assert "hunter22" not in str(raised.value)


@pytest.mark.parametrize("settings", [{"bucket": "gs://dados"}, {"folder": "a/../b"}, {"folder": "a\nb"}, {"url": "x"}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValidationError, match=next(iter(settings))):
        GcsSettings(**{"bucket": "dados"} | settings)
