"""Tests the S3 Output and its connection, against MinIO."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import PurePosixPath

import pytest
from pydantic import ValidationError

from duto_deploy.host.ports import free_port
from duto_nodes.connections.buckets import PROBE_PREFIX
from duto_nodes.connections.s3 import uploads
from duto_nodes.connections.s3.folder import S3Folder
from duto_nodes.connections.s3.settings import S3Settings
from duto_runtime import Message, Misconfigured, Unavailable
from duto_runtime.process.node_copy import managed_node
from duto_runtime.testing import OutputConformance
from duto_runtime.testing.rig import Rig
from tests.support.checking_proxy import Reply
from tests.support.s3 import S3Proxy, s3_error

NAME = PurePosixPath("2025/preço #1?%41+ &.ndjson")
KEY = f"base/{NAME}"
PART = 5 * 2**20
SIZES = pytest.mark.parametrize("size", [100, PART + 1], ids=["put", "multipart"])
ACTIONS = ["s3:PutObject", "s3:GetObject", "s3:ListBucket", "s3:DeleteObject", "s3:AbortMultipartUpload"]


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr(uploads, "MULTIPART_BYTES", PART)
    monkeypatch.setattr(uploads, "PART_BYTES", PART)
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)


@pytest.fixture
def proxy(minio):
    with S3Proxy(minio) as made:
        yield made


@pytest.fixture
def opened(s3_bucket, proxy):
    """Opens a folder through the proxy, and classifies its errors as the runtime does."""

    @contextmanager
    def opened(**changes):
        settings = S3Settings(**s3_bucket.settings() | {"url": proxy.url, "folder": "/base/"} | changes)
        with managed_node(S3Folder(settings)) as folder:
            folder.open()
            yield folder

    return opened


def is_conditional(request):
    return "if-none-match" in request.headers


def creates_the_file(request):
    return is_conditional(request) and PROBE_PREFIX not in request.path


class TestS3(OutputConformance):
    @pytest.fixture
    def destination(self, s3_bucket):
        return s3_bucket


@pytest.mark.parametrize("size", [0, 100, 2 * PART + 1])
def test_a_file_arrives_whole_and_is_never_replaced(opened, s3_bucket, proxy, file_of, tmp_path, size):
    with opened() as folder:
        assert folder.size(NAME) is None
        assert folder.put(file_of(size), NAME, "application/x-ndjson")
        assert not folder.put(file_of(size + 1), NAME, "application/x-ndjson")
        assert folder.size(NAME) == size
        assert folder.entries(NAME.parent) == {NAME.name: folder.find(NAME)}
        assert folder.entries(PurePosixPath())["2025"].is_folder
        folder.get(NAME, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == file_of(size).read_bytes()
    assert s3_bucket.leftovers() == [KEY]
    assert s3_bucket.client.head_object(Bucket=s3_bucket.name, Key=KEY)["ContentType"] == "application/x-ndjson"
    # Compatible stores need the bucket in the path, and many refuse the newer checksums.
    assert all(request.path.startswith(f"/{s3_bucket.name}") for request in proxy.requests)
    assert not [name for request in proxy.requests for name in request.headers if "checksum" in name.lower()]


@pytest.mark.parametrize("threshold", [PART, 2**30], ids=["multipart", "put"])
def test_memory_does_not_grow_with_the_file(opened, minio, file_of, monkeypatch, threshold):
    monkeypatch.setattr(uploads, "MULTIPART_BYTES", threshold)
    local = file_of(8 * PART)
    with opened(url=minio.url) as folder:
        tracemalloc.start()
        try:
            folder.put(local, NAME, "text/csv")
            folder.get(NAME, local)
            assert tracemalloc.get_traced_memory()[1] < 4 * PART
        finally:
            tracemalloc.stop()
    assert local.stat().st_size == 8 * PART


@SIZES
def test_of_copies_that_send_one_name_at_once_only_one_places_it(opened, s3_bucket, minio, file_of, size):
    files = [file_of(size + number) for number in range(3)]

    def put(local):
        with opened(url=minio.url) as folder:
            return folder.put(local, NAME, "text/csv")

    with ThreadPoolExecutor(3) as pool:
        placed = list(pool.map(put, files))
    assert sorted(placed) == [False, False, True]
    assert (s3_bucket.leftovers(), s3_bucket.read(KEY)) == ([KEY], files[placed.index(True)].read_bytes())


@SIZES
@pytest.mark.parametrize("of_probe", [False, True], ids=["file", "probe"])
def test_a_lost_answer_leaves_one_file(opened, s3_bucket, proxy, file_of, size, of_probe):
    def lose_one_answer(request):
        if is_conditional(request) and creates_the_file(request) != of_probe:
            proxy.intercept = lambda request: None
            lost.append(proxy.forward(request).status)
            raise ConnectionAbortedError

    lost, proxy.intercept = [], lose_one_answer
    with opened() as folder:
        folder.put(file_of(size), NAME, "text/csv")
    assert (lost, s3_bucket.leftovers(), s3_bucket.read(KEY)) == ([200], [KEY], file_of(size).read_bytes())


@SIZES
@pytest.mark.parametrize(("status", "code"), [(409, "ConditionalRequestConflict"), (412, "PreconditionFailed")])
def test_a_conflict_counts_as_sent_only_if_the_file_is_there(opened, s3_bucket, proxy, file_of, size, status, code):
    proxy.intercept = lambda request: creates_the_file(request) and s3_error(status, code)
    with pytest.raises(Unavailable, match=code), opened() as folder:
        folder.put(file_of(size), NAME, "text/csv")
    assert s3_bucket.leftovers() == []
    s3_bucket.write(KEY, b"theirs")
    with opened() as folder:
        assert not folder.put(file_of(size), NAME, "text/csv")
    assert (s3_bucket.leftovers(), s3_bucket.read(KEY)) == ([KEY], b"theirs")


@SIZES
def test_a_file_that_is_damaged_on_its_way_never_appears(opened, s3_bucket, proxy, file_of, size):
    def damage(request):
        if request.method == "PUT" and PROBE_PREFIX not in request.path:
            return proxy.forward_edited(request, body=request.body[::-1])
        return None

    proxy.intercept = damage
    with pytest.raises(Unavailable, match="BadDigest"), opened() as folder:
        folder.put(file_of(size), NAME, "text/csv")
    assert s3_bucket.leftovers() == []


def test_the_retry_frees_the_parts_that_a_killed_attempt_left_and_no_others(opened, s3_bucket, file_of):
    client, place = s3_bucket.client, {"Bucket": s3_bucket.name, "Key": f"{KEY}.theirs"}
    client.create_multipart_upload(Bucket=s3_bucket.name, Key=KEY)
    theirs = client.create_multipart_upload(**place)["UploadId"]
    with opened() as folder:
        assert folder.put(file_of(PART), NAME, "text/csv")
    assert s3_bucket.leftovers() == [KEY, f"{KEY}.theirs"]
    client.abort_multipart_upload(**place, UploadId=theirs)  # MinIO would list it in every bucket.


@pytest.mark.parametrize("versioned", [False, True])
def test_check_proves_conditional_writes_and_leaves_nothing(opened, s3_bucket, proxy, versioned):
    if versioned:
        s3_bucket.client.put_bucket_versioning(Bucket=s3_bucket.name, VersioningConfiguration={"Status": "Enabled"})
    with opened() as folder:
        assert f"s3://{s3_bucket.name}/base, and the store honours conditional writes" in folder.check()
    assert [request.method for request in filter(is_conditional, proxy.requests)] == ["PUT", "PUT", "POST", "POST"]
    assert s3_bucket.leftovers() == []


@pytest.mark.parametrize(("method", "size"), [("PUT", 100), ("POST", PART)], ids=["put", "multipart"])
@pytest.mark.parametrize(("fault", "status"), [("ignores", None), ("refuses", 501), ("refuses", 412)])
def test_a_store_without_conditional_writes_fails_the_check_and_overwrites_nothing(
    opened, s3_bucket, proxy, file_of, method, size, fault, status
):
    def misbehave(request):
        if request.method != method or not is_conditional(request):
            return None
        if status:
            return s3_error(status, "Refused")
        return proxy.forward_edited(request, without="if-none-match")

    proxy.intercept = misbehave
    s3_bucket.write(KEY, b"theirs")
    with pytest.raises(Misconfigured, match=f"the store {fault} conditional writes"), opened() as folder:
        folder.check()
    with pytest.raises(Misconfigured, match=f"the store {fault} conditional writes"), opened() as folder:
        folder.put(file_of(size), NAME, "text/csv")
    assert (s3_bucket.leftovers(), s3_bucket.read(KEY)) == ([KEY], b"theirs")


def test_a_running_node_waits_for_a_store_that_ignores_conditional_writes(
    s3_bucket, proxy, bootstrap_servers, tmp_path
):
    proxy.intercept = lambda request: is_conditional(request) and proxy.forward_edited(request, without="if-none-match")
    with closing(Rig(tmp_path, bootstrap_servers, s3_bucket.type)) as rig:
        rig.change(config=s3_bucket.config(proxy.port))
        rig.send([Message(b"k", b'{"id":1}')])
        copy = rig.start(s3_bucket.secrets(proxy.port))
        rig.wait(lambda: "ignores conditional writes" in (copy.report().error or ""), "the error")
        assert (copy.report().state, s3_bucket.received()) == ("failing", [])
        proxy.intercept = lambda request: None
        rig.wait_committed()
        assert (s3_bucket.received(), len(s3_bucket.leftovers())) == ([b'{"id":1}'], 1)


def test_a_temporary_key_with_the_documented_permissions_is_enough(opened, s3_bucket, file_of):
    with opened(**s3_bucket.temporary_key(*ACTIONS)) as folder:
        folder.check()
        assert [folder.put(file_of(PART), NAME, "text/csv") for _ in range(2)] == [True, False]
    assert s3_bucket.leftovers() == [KEY]


@pytest.mark.parametrize("missing", [action for action in ACTIONS if action != "s3:ListBucket"])
def test_check_names_a_missing_permission(opened, s3_bucket, missing):
    key = s3_bucket.temporary_key(*set(ACTIONS) - {missing})
    with pytest.raises(Misconfigured, match=f"The account needs {missing}"), opened(**key) as folder:
        folder.check()
    assert s3_bucket.leftovers() == []


@pytest.mark.parametrize("region", [None, "eu-west-1"])
@SIZES
def test_a_missing_or_wrong_region_is_learnt_from_the_store(opened, s3_bucket, file_of, region, size):
    with opened(region=region) as folder:
        assert folder.put(file_of(size), NAME, "text/csv")
    assert s3_bucket.read(KEY) == file_of(size).read_bytes()


def test_mistakes_are_named(opened, s3_bucket, proxy):
    temporary = s3_bucket.temporary_key(*ACTIONS)
    for changes, words in [
        ({"bucket": "typo"}, "NoSuchBucket.*Check that the bucket exists"),
        ({"password": "wrong"}, "Check password"),
        ({"username": "nobody"}, "Check username"),
        (temporary | {"session_token": None}, "session_token"),
        (temporary | {"session_token": "wrong"}, "session_token"),
        ({"url": f"{proxy.url}/{s3_bucket.name}"}, "url"),
    ]:
        with pytest.raises(Misconfigured, match=words), opened(**changes) as folder:
            folder.check()
    for status, code, kind, words in [
        (400, "ExpiredToken", Misconfigured, "a new temporary key"),
        (400, "InvalidRegion", Misconfigured, "Set region"),
        (503, "SlowDown", Unavailable, "503"),
    ]:
        proxy.intercept = lambda request, reply=s3_error(status, code): reply  # noqa: B008
        with pytest.raises(kind, match=words), opened():
            pass
    for reply in (
        Reply(301, b"Moved", {"location": proxy.url}),
        Reply(200, b"<!doctype html><p>Sign in", {"content-type": "text/html"}),
    ):
        proxy.intercept = lambda request, reply=reply: reply._replace(body=b"") if request.method == "HEAD" else reply
        with pytest.raises(Misconfigured, match="Check url"), opened():
            pass
    with pytest.raises(Unavailable, match="cannot reach S3"), opened(url=f"http://127.0.0.1:{free_port()}"):
        pass


def test_a_private_authority_is_trusted_only_when_it_is_given(opened, s3_bucket, minio, file_of, tmp_path):
    with S3Proxy(minio, tmp_path) as secure:
        with pytest.raises(Misconfigured, match="Check url and ca_certificate"), opened(url=secure.url):
            pass
        with opened(url=secure.url, ca_certificate=secure.ca_file.read_text()) as folder:
            assert folder.put(file_of(100), NAME, "text/csv")
    assert s3_bucket.names() == [KEY]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"bucket": "s3://dados"}, "pattern"),
        ({"folder": "s3://dados/vendas"}, "without gs:// or s3://"),
        ({"username": "id"}, "both username and password"),
        ({"session_token": "token"}, "Set username and password too"),
        ({"url": "http://127.0.0.1:9000"}, "never sent to http://"),
        ({"username": "id", "password": "one\ntwo"}, "one line"),
        ({"ca_certificate": "/etc/ca.pem"}, "the certificate itself"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, words):
    with pytest.raises(ValidationError, match=words):
        S3Settings(**{"bucket": "dados"} | settings)
