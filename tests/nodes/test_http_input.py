import base64
import gzip
import hmac
import secrets
import time

import pytest

from duto_runtime.sdk.errors import Misconfigured, Rejected, Unavailable
from duto_runtime.sdk.message import MAX_MESSAGE_BYTES
from tests.support import http_input
from tests.support.http_input import NDJSON

serve = http_input.serve
GZIP = {"Content-Encoding": "gzip"}
MIB = 1024 * 1024


@pytest.mark.parametrize("body", [b"", b"\x00\xff\r\n", b"[1,\n2]", b'{"cut": ', b"x" * MAX_MESSAGE_BYTES], ids=len)
def test_a_body_is_one_message_unparsed(serve, body):
    node = serve()
    answer = node.post(body, {"Content-Type": "application/json"})
    assert (answer.status, answer.json) == (202, {"accepted": 1})
    assert [(message.key, message.value) for message in node.messages] == [(None, body)]


def test_real_webhooks_arrive_whole(serve, shared_data):
    node = serve(key="sender.id", auth={"type": "github", "secret": "s3"})
    bodies = [file.read_bytes() for file in sorted((shared_data / "webhooks").glob("*.json"))]
    for body in bodies:
        node.post(body, {"X-Hub-Signature-256": "sha256=" + hmac.digest(b"s3", body, "sha256").hex()})
    assert node.values == bodies != []
    assert all(message.key.isdigit() for message in node.messages)


@pytest.mark.parametrize(
    ("key", "body", "expected"),
    [
        ("id", '{"id": "São"}', "São"),
        ("id", r'{"id": "S\u00e3o \"P\""}', 'São "P"'),
        ("id", '{"id": ""}', ""),
        ("id", '\ufeff{\r\n "id" : 1.50 \r\n}', "1.50"),
        ("id", '{"other": 1e999, "id": 123456789012345678901234567890}', "123456789012345678901234567890"),
        ("id", '{"id": false}', "false"),
        ({"field": "a.b.c"}, '{"a": {"b": {"c": 7}}}', "7"),
        ("a.b", '{"a": 1, "a.b": 8}', "8"),
        ("código", r'{"c\u00f3digo": 9}', "9"),
        ({"header": "X-Order-Id"}, "not JSON", "42"),
        ("header.x-order-id", "not JSON", "42"),
    ],
)
def test_keys(serve, key, body, expected):
    node = serve(key=key)
    assert node.post(body.encode(), {"x-ORDER-id": "42"}).json == {"accepted": 1}
    assert (node.messages[0].key, node.values) == (expected.encode(), [body.encode()])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"a": {}}', 'no field "a.id"'),
        (b'{"a": 1}', 'no field "a.id"'),
        (b'[{"a": {}}]', 'no field "a.id"'),
        (b'{"a": {"id": null}}', 'null in the field "a.id"'),
        (b'{"a": {"id": {}}}', "an object in"),
        (b'{"a": {"id": [1]}}', "an array in"),
        (b'{"a": {"id": 1}} x', "not JSON"),
        (b"[1,", "not JSON"),
        (rb'{"cut": "\ud83d", "a": {"id": 1}}', "escape (byte 15)"),
        (b'{"a": {"id": 1}, "b": "S\xe3o"}', "not UTF-8"),
        (b'{"b":' + b"[" * 500_000, "too deeply"),
    ],
    ids=lambda each: each[:20],
)
def test_a_message_without_a_readable_key_refuses_its_request(serve, line, cause):
    node = serve(key="a.id")
    alone, among = node.post(line), node.post(b'{"a": {"id": 1}}\r\n\r\n' + line, NDJSON)
    assert (alone.status, among.status, among.json["line"], node.emits) == (400, 400, 3, 0)
    assert cause in alone.json["detail"]
    assert cause in among.json["detail"]
    assert among.json["detail"].startswith("Line 3 ")
    assert among.headers["content-type"] == "application/problem+json"


def test_a_key_header_is_required_and_keys_every_line(serve):
    node = serve(key={"header": "X-Id"})
    assert '"x-id"' in node.post(b"1").json["detail"]
    node.post(b"1\n2", {**NDJSON, "X-Id": "k"})
    assert [message.key for message in node.messages] == [b"k", b"k"]


def test_ndjson_as_people_save_it(serve):
    node = serve()
    lines = [b'{"a": 1}', b"9" * 5000, b"[1e999]", '"a\u2028b"'.encode()]
    body = b"\xef\xbb\xbf%s\r\n\r\n \t\n%s\r%s\n%s" % tuple(lines)
    assert node.post(body, {"Content-Type": "Application/X-NDJSON ; charset=utf-8"}).json == {"accepted": 4}
    assert node.values == lines
    assert node.messages[0].headers == [("content-type", b"application/json")]
    assert node.post(b"\n", NDJSON).json == {"accepted": 0}


@pytest.mark.parametrize("line", [b"{", b"1 2", b"NaN", b'"\xff"', b"[" * 500_000], ids=len)
def test_a_bad_line_is_named_and_nothing_is_taken(serve, line):
    node = serve()
    answer = node.post(b"1\n\n" + line + b"\n2\n", NDJSON)
    assert (answer.status, answer.json["line"], node.emits) == (400, 3, 0)


def test_gzip_of_one_or_several_members(serve):
    node = serve()
    node.post(gzip.compress(b"x" * MAX_MESSAGE_BYTES), GZIP)
    node.post(gzip.compress(b"1\n2") + gzip.compress(b"3\n4"), {**NDJSON, "Content-Encoding": "GZIP"})
    assert node.values == [b"x" * MAX_MESSAGE_BYTES, b"1", b"23", b"4"]


def test_damaged_gzip_and_other_encodings(serve):
    node = serve()
    whole = gzip.compress(b"hello")
    for body in (b"", b"hello", whole[:-1], whole[:-8] + bytes(8), whole + b"junk", whole + whole[:12]):
        assert node.post(body, GZIP).status == 400
    other = node.post(whole, {"Content-Encoding": "br"})
    assert (other.status, other.headers["accept-encoding"], node.emits) == (415, "gzip", 0)


@pytest.mark.parametrize(
    ("body", "headers", "limit"),
    [
        (lambda: bytes(MIB + 1), {}, "1 MiB"),
        (lambda: bytes(20 * MIB), {"Connection": "close"}, "1 MiB"),
        (lambda: iter([bytes(MIB)] * 20), {}, "1 MiB"),
        (lambda: iter([bytes(MIB)] * 20), NDJSON, "16 MiB"),
        (lambda: gzip.compress(bytes(MIB + 1)), GZIP, "1 MiB"),
        (lambda: gzip.compress(bytes(MIB)) * 5000, NDJSON | GZIP, "16 MiB"),
        (lambda: b"1\n" + b"1" * (MIB + 1), NDJSON, "Line 2"),
        (lambda: b"1\n" * 100_001, NDJSON, "100,000 lines"),
        (lambda: b"1\n" * 5000, {**NDJSON, "X-Note": "n" * 10_000}, "32 MiB"),
    ],
)
def test_a_sender_past_a_limit_sees_413(serve, body, headers, limit):
    node = serve()
    answer = node.post(body(), headers)
    assert (answer.status, node.emits) == (413, 0)
    assert limit in answer.json["detail"]


def test_the_most_lines_are_taken(serve):
    assert serve().post(b"1\r\n" * 100_000, NDJSON).json == {"accepted": 100_000}


def test_only_a_post_to_the_path_is_taken(serve):
    node = serve(path="/hunter2/é")
    lost, wrong = node.post(path="/hunter2"), node.post(path="/hunter2/%C3%A9", method="PUT")
    assert (lost.status, wrong.status, wrong.headers["allow"], node.emits) == (404, 405, "POST", 0)
    assert "hunter2" not in f"{lost.json}{wrong.json}"
    assert node.post(path="/hunter2/%C3%A9/?from=shop").status == 202


def test_headers_that_travel(serve):
    node = serve()
    kept = ["Content-Type", "User-Agent", "X-GitHub-Event", "Webhook-Id", "Idempotency-Key", "Traceparent"]
    kept += ["X-Author", "X-Partition-Key", "X-Routing-Key", "X-Event-Key", "X-Keyword", "X-Request-Id", "X-Design"]
    dropped = ["Authorization", "Proxy-Authorization", "Cookie", "X-Api-Key", "X_API_KEY", "Apikey", "X-Auth-Token"]
    dropped += ["X-Gitlab-Token", "X-Hub-Signature-256", "Webhook-Signature", "X-Shopify-Hmac-Sha256", "X-Hook-Secret"]
    dropped += ["X-RapidAPI-Key", "X-Session-Id", "X-Acme-Key", "X-AcmeKey", "Api-Key-V2", "JSESSIONID", "X-BasicAuth"]
    dropped += ["X-Db-Pass", "X-Secretkey", "Duto-Op", "Duto-Types", "Duto-Table", "Duto-Timestamp", "Duto-Anything"]
    dropped += ["Accept", "Accept-Language", "TE", "Keep-Alive", "Forwarded", "X-Forwarded-For", "X-Real-IP", "X-Hop"]
    node.post(b"1", dict.fromkeys(kept + dropped, "Olá") | {"Connection": "keep-alive, X-Hop"})
    assert node.messages[0].headers == [(name.lower(), b"Ol\xe1") for name in kept]


@pytest.mark.parametrize(
    ("failure", "status", "told"),
    [
        (Unavailable("broker 3"), 503, False),
        (Misconfigured("broker 3"), 503, False),
        (Rejected("broker 3"), 400, True),
        (KeyError("broker 3"), 500, False),
    ],
)
def test_a_failed_emit_is_never_acknowledged(serve, failure, status, told):
    node = serve()
    node.failure = failure
    answer = node.post(b"1")
    assert (answer.status, "broker 3" in answer.json["detail"]) == (status, told)
    assert ("retry-after" in answer.headers) == (status == 503)


def test_a_logged_failure_shows_no_credential(serve, capsys):
    secret = secrets.token_hex(4)
    node = serve(path=f"/{secret}", auth={"type": "bearer", "token": secret})
    node.failure = KeyError("broker 3")
    node.post(b"1", {"Authorization": f"Bearer {secret}"}, f"/{secret}")
    logged = "".join(capsys.readouterr())
    assert "broker 3" in logged
    assert secret not in logged


def test_bearer(serve):
    node = serve(auth={"type": "bearer", "token": "t0ken\n"})
    for headers in ({}, {"Authorization": "Bearer t0ke"}, {"Authorization": "Basic t0ken"}, {"Authorization": "é"}):
        answer = node.post(b"1", headers)
        assert (answer.status, answer.headers["www-authenticate"]) == (401, 'Bearer realm="duto"')
    assert (node.post(b"2", {"Authorization": "bearer t0ken"}).status, node.values) == (202, [b"2"])


def test_github_signs_the_bytes_as_sent(serve):
    node = serve(auth={"type": "github", "secret": "s3"})
    body = gzip.compress(b"hello")

    def signed(text):
        return {**GZIP, "X-Hub-Signature-256": "sha256=" + hmac.digest(b"s3", text, "sha256").hex()}

    assert [node.post(body, headers).status for headers in (GZIP, signed(b"hello"), signed(body))] == [401, 401, 202]
    assert node.values == [b"hello"]


def test_standard_webhooks(serve):
    node = serve(auth={"type": "standard_webhooks", "secret": "whsec_" + base64.b64encode(b"the key").decode()})
    now = int(time.time())

    def status(sent, key=b"the key", before="", message="m1"):
        mac = base64.b64encode(hmac.digest(key, f"m1.{sent}.hello".encode(), "sha256")).decode()
        headers = {"webhook-id": message, "webhook-timestamp": sent, "webhook-signature": f"{before}v1,{mac}"}
        return node.post(b"hello", headers).status

    refused = [status(now - 400), status(now + 400), status("nan"), status("9" * 5000), status(now, key=b"other")]
    assert {*refused, status(now, message="m2"), node.post(b"hello").status} == {401}
    assert [status(now - 200), status(now, before="v1,b2xk v1a,b2xk ")] == [202, 202]
    assert node.values == [b"hello"] * 2
