"""Tests the HTTP Output against a local receiver, without Kafka."""

import asyncio
import json
import random
import ssl
import time
from base64 import b64encode
from contextlib import closing, contextmanager
from dataclasses import replace
from email.utils import formatdate
from itertools import count
from urllib.parse import parse_qs

import pytest
from aiohttp import web
from pydantic import ValidationError

from duto_deploy.host.ports import free_port
from duto_nodes.outputs.http import progress
from duto_nodes.outputs.http.config import HttpOutputConfig
from duto_nodes.outputs.http.node import HttpOutput
from duto_runtime.sdk.errors import Halted, Misconfigured, Unavailable
from duto_runtime.sdk.message import Batch, Message
from duto_runtime.sdk.node import Context, Seal
from duto_runtime.sdk.settings import Unresolved
from tests.support.http_receiver import Receiver, receiver  # noqa: F401
from tests.support.servers import write_certificates

SEAL = Seal("5ea1", 0)


def numbered(total, keys=None, partitions=1):
    key = (lambda n: b"k%d" % (n % keys)) if keys else (lambda n: None)
    return [Message(key(n), b"%d" % n, topic="t", partition=n % partitions, offset=n) for n in range(total)]


def keyed(*keys):
    return [Message(key, b"{}", offset=n) for n, key in enumerate(keys)]


def in_key_order(numbers, keys):
    return all(own == sorted(own) for own in ([n for n in numbers if n % keys == key] for key in range(keys)))


class Sender:
    """Drives the node as the runtime does."""

    def __init__(self, server, scratch):
        self.server = server
        self.late = []
        self.context = Context(pipeline="p", pipeline_id="id", node=2, scratch=scratch, reject=self.late.extend)

    def another_copy(self, **changes):
        self.context = replace(self.context, scratch=self.context.scratch / "other", **changes)

    def node(self, path="/in", **config):
        return closing(HttpOutput(HttpOutputConfig(**{"url": self.server.url + path, **config}), self.context))

    @contextmanager
    def opened(self, path="/in", **config):
        with self.node(path, **config) as node:
            node.open()
            yield node

    def send(self, messages, path="/in", retry=False, halt=False, **config):
        """Returns the reasons for the dead letters, by offset."""
        dead = {}
        while messages:
            try:
                with self.opened(path, **config) as node:
                    while messages:
                        node.write(batch := Batch.of(messages, halt=halt))
                        assert all(index < batch.handled for index in batch.rejections)
                        dead |= {messages[index].offset: reason for index, reason in batch.rejections.items()}
                        if node.staged():
                            node.send(Seal(f"{messages[0].offset:x}", 0))
                        messages = messages[batch.handled :]
            except Unavailable:
                if not retry:
                    raise
        return dead | {message.offset: reason for message, reason in self.late}


@pytest.fixture
def server(receiver):  # noqa: F811
    return receiver


@pytest.fixture
def sender(server, tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "HANDOVER_SECONDS", 600)
    return Sender(server, tmp_path)


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        ({"url": "https://{key}.example.com/"}, "only in the path"),
        ({"url": "https://example.com{key}"}, "only in the path"),
        ({"url": "https://example.com:{key}/"}, "only in the path"),
        ({"url": "{key}"}, "only in the path"),
        ({"url": "https://example.com/?{key}=1"}, "only as a value"),
        ({"url": "ftp://example.com/"}, "whole URL"),
        ({"url": "https://example.com:99999/"}, "whole URL"),
        ({"url": "https://me:hunter22@example.com/"}, "out of the URL"),
        ({"method": "TRACE"}, "use POST"),
        ({"method": "GET", "batch": {}}, "no body"),
        ({"headers": {"Host": "{key}"}}, "itself"),
        ({"headers": {"X-A": "a\nb"}}, "one line"),
        ({"headers": {"X-A": "{hunter22}"}}, "double a brace"),
        ({"headers": {"authorization": "a"}, "auth": {"type": "bearer", "token": "hunter22"}}, "keep one"),
        ({"auth": {"type": "oauth2", "client_id": "a"}}, "needs a token_url"),
        ({"auth": {"type": "bearer", "token": "a", "password": "hunter22"}}, "takes no password"),
        ({"ca_certificate": "/etc/ca.pem"}, "as PEM"),
    ],
)
def test_a_bad_setting_is_refused_with_advice(config, advice):
    with pytest.raises(ValidationError, match=advice) as raised:
        HttpOutputConfig(**{"url": "https://example.com/", **config})
    assert "hunter22" not in str(raised.value)


def test_any_text_may_be_a_secret():
    secret = Unresolved("{secret:a}")
    auth = {"type": "oauth2", "token_url": secret, "client_id": secret, "client_secret": secret}
    config = HttpOutputConfig(url=secret, method=secret, headers={"X-Key": secret}, auth=auth, ca_certificate=secret)
    assert config.headers == {"X-Key": secret}


def test_fields_stay_in_their_place(sender, server):
    text = "a/b?c=d&e#f %2e@é"
    message = Message(text.encode(), b"{}", [("verb", b"put")])
    assert not sender.send([message], "/ação/%2F/{key}?id={key}", method="{header.verb}", headers={"X-Id": "<{key}>"})
    (seen,) = server.requests
    escaped = "a%2Fb%3Fc%3Dd%26e%23f%20%252e%40%C3%A9"
    assert (seen.method, seen.path) == ("PUT", f"/a%C3%A7%C3%A3o/%2F/{escaped}?id={escaped}")
    assert seen.headers["X-Id"] == f"<{text}>"


@pytest.mark.parametrize(
    ("config", "keys"),
    [
        ({"path": "/a/{key}/b"}, [b"..", b".", b"", b"../x", None, b"\xff", b"x" * 9000]),
        ({"path": "/a/%2e{key}"}, [b".", b""]),
        ({"headers": {"X-Id": "{key}"}}, [b"a\r\nX-Admin: 1", b"a\n", b"\0", b"x" * 9000]),
        ({"method": "{key}"}, [b"GET", b"POST /x HTTP/1.1\r\n"]),
    ],
)
def test_a_field_that_does_not_fit_is_a_dead_letter(sender, server, config, keys):
    assert list(sender.send(keyed(*keys, b"post"), **config)) == list(range(len(keys)))
    assert len(server.requests) == 1


def test_null_differs_from_empty(sender, server):
    sender.send([Message(b"k", None), Message(b"k", b"", offset=1)], headers={"content-type": "text/plain"})
    requests = [
        (seen.body, seen.headers.get("Duto-Value"), seen.headers.get("Content-Type")) for seen in server.requests
    ]
    assert requests == [(b"", "null", None), (b"", None, "text/plain")]


def test_a_422_to_one_of_three_costs_only_that_one(sender, server):
    server.answer = lambda seen: web.Response(status=422, text="bad\ntotal " * 500_000) if seen.body == b"1" else 200
    dead = sender.send(numbered(3, keys=1))
    assert server.accepted() == [b"0", b"2"]
    assert list(dead) == [1]
    assert "422" in dead[1]
    assert "bad total" in dead[1]
    assert len(dead[1]) < 600


def test_a_receiver_that_is_down_is_named_by_its_origin_alone(sender, server):
    down = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(Unavailable) as raised:
        sender.send(numbered(3), url=f"{down}/hunter22")
    assert str(raised.value) == f"cannot connect to {down}: Connection refused"
    assert not sender.send(numbered(3))
    assert sorted(server.accepted()) == [b"0", b"1", b"2"]


@pytest.mark.parametrize(
    ("statuses", "failure"),
    [((408, 425, 429, 500, 503, 409), Unavailable), ((401, 403, 405, 407, 404, 410, 304), Misconfigured)],
)
def test_statuses_that_make_messages_wait(sender, server, statuses, failure):
    for status in statuses:
        server.answer = lambda seen, status=status: status
        with pytest.raises(failure, match=str(status)):
            sender.send(numbered(1))


def test_a_missing_resource_is_a_dead_letter_when_the_message_chose_it(sender, server):
    server.answer = lambda seen: int(seen.path[1:])
    assert list(sender.send(keyed(b"404", b"200", b"410", b"400", b"413"), "/{key}")) == [0, 2, 3, 4]


def test_a_409_is_final_once_no_first_attempt_can_be_running(sender, server):
    server.answer = lambda seen: 409
    assert "409" in sender.send(numbered(1), retry=True, timeout="300ms")[0]


def test_a_silent_receiver_times_out(sender, server):
    server.answer = lambda seen: asyncio.Event().wait()
    with pytest.raises(Unavailable, match="did not answer within 50ms"):
        sender.send(numbered(1), timeout="50ms")


@pytest.mark.parametrize(
    ("text", "wait"),
    [
        ("7", 7),
        ("5, 60", 5),
        ("9" * 400, 300),
        ("-3", 0),
        ("soon", 0),
        ("nan", 0),
        (formatdate(1_000_020, usegmt=True), 20),
        (formatdate(5, usegmt=True), 0),
        ("Fri, 31 Dec 99999999999 23:59:59 GMT", 0),
    ],
    ids=lambda value: str(value)[:20],
)
def test_retry_after(sender, server, text, wait):
    headers = {"Retry-After": text, "Date": formatdate(1_000_000, usegmt=True)}
    server.answer = lambda seen: web.Response(status=429, headers=headers)
    with pytest.raises(Unavailable) as raised:
        sender.send(numbered(1))
    assert raised.value.retry_after == wait


def test_requests_overlap_while_each_key_keeps_its_order(sender, server):
    busy, overlaps, crowd, rng = set(), [], asyncio.Event(), random.Random(1)

    async def answer(seen):
        key = int(seen.body) % 9
        overlaps.append(key in busy)
        busy.add(key)
        if len(busy) == 4:
            crowd.set()
        await crowd.wait()
        await asyncio.sleep(rng.random() / 300)
        busy.discard(key)

    server.answer = answer
    sender.send(numbered(150, keys=9), concurrency=4)
    assert (server.most_at_once, any(overlaps), len(overlaps)) == (4, False, 150)
    assert in_key_order(list(map(int, server.accepted())), 9)


@pytest.mark.parametrize("batch", [None, {"size": 3}])
def test_a_trickle_of_failures_repeats_nothing_and_stops_nothing(sender, server, batch):
    calls = count()

    def answer(seen):
        return 429 if next(calls) % 4 == 3 else 422 if b"77" in seen.body else 200

    server.answer = answer
    assert list(sender.send(numbered(120, keys=7), retry=True, batch=batch)) == [77]
    numbers = [n for body in server.accepted() for n in (json.loads(body) if batch else [int(body)])]
    assert sorted(numbers) == [n for n in range(120) if n != 77]
    assert in_key_order(numbers, 7)


def test_a_keys_newest_message_is_resent_if_another_copy_may_have_repeated_an_older_one(sender, server, monkeypatch):
    async def answer(seen):
        while seen.headers["X-Key"] == "a" and len(server.accepted()) < 3:
            await asyncio.sleep(0.001)
        return 503 if seen.headers["X-Key"] == "a" else 200

    server.answer = answer
    messages, headers = keyed(b"a", b"b", b"b", b"c"), {"X-Key": "{key}"}
    monkeypatch.setattr("duto_nodes.outputs.http.node.WRITE_SECONDS", 600)
    with pytest.raises(Unavailable):
        sender.send(messages, headers=headers)
    newest = [seen for seen in server.requests if seen.headers["X-Key"] == "b"][-1]
    server.requests.clear()
    server.answer = lambda seen: 200
    monkeypatch.setattr(progress, "HANDOVER_SECONDS", 0)
    sender.send(messages, headers=headers, concurrency=1)
    assert [seen.headers["X-Key"] for seen in server.requests] == ["a", "b"]
    assert server.requests[1].headers["Idempotency-Key"] == newest.headers["Idempotency-Key"]


def test_a_halt_comes_before_the_keys_next_message(sender, server):
    server.answer = lambda seen: 422 if seen.body == b"1" else 200
    with pytest.raises(Halted) as raised:
        sender.send(numbered(3, keys=1), halt=True)
    assert "422" in raised.value.reason
    assert [seen.body for seen in server.requests] == [b"0", b"1"]


def test_the_rate_limit_holds_and_the_rest_is_handed_back(sender, server):
    began = time.monotonic()
    with sender.opened(rate_limit=20) as node:
        node.write(batch := Batch.of(numbered(500)))
    assert 0 < batch.handled == len(server.requests) <= 22
    assert all(seen.time - began >= n / 20 for n, seen in enumerate(server.requests))


def test_a_connection_that_was_closed_while_idle_is_not_used(sender, server):
    first, second = numbered(2)
    with sender.opened() as node:
        node.write(Batch.of([first]))
        server.drop_connections()
        node.write(Batch.of([second]))
    assert server.accepted() == [b"0", b"1"]


def test_the_idempotency_key_changes_only_with_the_message_or_generation(sender, server):
    for changes in ({}, {"slot": 1, "epoch": 9}, {"generation": 2}, {"source_ids": {"t": "recreated"}}):
        sender.another_copy(**changes)
        sender.send(numbered(2, keys=1))
    keys = [seen.headers["Idempotency-Key"] for seen in server.requests]
    assert keys[:2] == keys[2:4]
    assert len(set(keys)) == 6
    assert all(key[0] == key[-1] == '"' for key in keys)


def test_a_seal_gives_the_same_requests_however_it_is_written(sender, server):
    server.answer = lambda seen: 422 if 13 in json.loads(seen.body) else 200
    messages, attempts = numbered(60, keys=6, partitions=3), []
    for order, step in ((messages, 60), (sorted(messages, key=lambda message: -message.partition), 7)):
        sender.another_copy()
        with sender.opened("/{key}", batch={"size": 4}, concurrency=2) as node:
            while order:
                node.write(batch := Batch.of(order[:step]))
                assert batch.handled
                order = order[batch.handled :]
            node.send(SEAL)
            assert not node.staged()
        attempts.append({seen.headers["Idempotency-Key"]: (seen.path, seen.body) for seen in server.requests})
        assert len(attempts[-1]) == len(server.requests)
        assert sorted(n for body in server.accepted() for n in json.loads(body)) == [*range(13), *range(14, 60)]
        server.requests.clear()
    assert attempts[0] == attempts[1]
    assert all(path == f"/k{n % 6}" for path, body in attempts[0].values() for n in json.loads(body))
    assert [message.offset for message, _ in sender.late] == [13, 13]


def test_a_key_keeps_its_order_across_batches_for_different_urls(sender, server):
    messages = [Message(b"k", b'{"to": "%c", "n": %d}' % (to, n), offset=n) for n, to in enumerate(b"aabab")]
    sender.send(messages, "/{value.to}", batch={})
    assert [[each["n"] for each in json.loads(body)] for body in server.accepted()] == [[0, 1], [2], [3], [4]]


@pytest.mark.parametrize(("timed_since", "order"), [(0, [3, 0]), (1, [0, 3])])
def test_a_batch_has_the_first_partition_last_unless_format_1_sealed_it(sender, server, timed_since, order):
    sender.another_copy(timed_since=timed_since)
    sender.send([Message(b"k", b"%d" % number, partition=number) for number in (3, 0)], batch={})
    assert list(map(json.loads, server.accepted())) == [order]


def test_a_batch_holds_one_json_value_for_each_message_within_its_size(sender, server):
    long = b'"%s"' % (b"x" * 2000)
    values = [b'\xef\xbb\xbf{\r\n"a": 0.10}\n', b"1,2", b"1\n2", b"", None, b'"\xff"', b"[" * 100_000, b"3", long, b"4"]
    messages = [Message(b"k", value, offset=n) for n, value in enumerate(values)]
    assert list(sender.send(messages, batch={"format": "ndjson", "max_bytes": 1024})) == [1, 2, 3, 4, 5, 6]
    assert server.accepted() == [b'{  "a": 0.10}\n3\n', long + b"\n", b"4\n"]
    assert server.requests[0].headers["Content-Type"] == "application/x-ndjson"


def test_a_low_rate_limit_keeps_a_seal_short(sender):
    with sender.opened(batch={"size": 10}, rate_limit=1) as node:
        node.write(batch := Batch.of(numbered(500)))
        assert (batch.handled, node.due()) == (20, True)


def test_a_redirect_within_the_origin_keeps_the_request(sender, server):
    server.answer = lambda seen: web.Response(status=307, headers={"Location": "/new"}) if seen.path == "/in" else 200
    sender.send(numbered(1), auth={"type": "basic", "username": "zé", "password": "a:b"})
    last = server.requests[-1]
    assert (last.method, last.path, last.body) == ("POST", "/new", b"0")
    assert last.headers["Authorization"] == "Basic " + b64encode("zé:a:b".encode()).decode()


def test_no_other_redirect_is_followed(sender, server):
    with Receiver() as other:
        elsewhere = f"{other.url}/hunter22"
        for status, to in [(301, "/a"), (302, "/a"), (303, "/a"), (307, elsewhere), (308, "/in"), (307, "http://[")]:
            server.answer = lambda seen, status=status, to=to: web.Response(status=status, headers={"Location": to})
            with pytest.raises(Misconfigured) as raised:
                sender.send(numbered(1), headers={"X-Key": "secret"})
            assert "hunter22" not in str(raised.value)
        assert other.requests == []
    assert {(seen.method, seen.path) for seen in server.requests} == {("POST", "/in")}


class Provider:
    """Makes the receiver an OAuth2 server too."""

    def __init__(self, server, life=3600):
        self.asked, self.valid, self.life = [], set(), life
        self.auth = {"type": "oauth2", "token_url": f"{server.url}/token", "client_id": "id", "scope": "a b"}
        self.auth["client_secret"] = f"s+{time.monotonic_ns()}"
        server.answer = self.answer

    def answer(self, seen):
        if seen.path == "/token":
            self.asked.append(seen)
            self.valid.add(token := f"token-number-{len(self.asked)}")
            return web.json_response({"access_token": token, "expires_in": str(self.life)})
        if seen.headers["Authorization"].removeprefix("Bearer ") not in self.valid:
            return 401
        return web.Response(status=400, text=f"{seen.path} {seen.headers}") if seen.body == b"bad" else 200


def test_a_token_is_kept_and_renewed_once_when_it_is_refused(sender, server):
    provider, messages = Provider(server), numbered(60)
    sender.send(messages[:20], auth=provider.auth)
    sender.send(messages[20:40], auth=provider.auth)
    (asked,) = provider.asked
    assert parse_qs(asked.body.decode()) == {"grant_type": ["client_credentials"], "scope": ["a b"]}
    pair = "id:" + provider.auth["client_secret"].replace("+", "%2B")
    assert asked.headers["Authorization"] == "Basic " + b64encode(pair.encode()).decode()
    provider.valid.clear()
    assert not sender.send(messages[40:], auth=provider.auth)
    assert (len(provider.asked), len(server.accepted())) == (2, 62)


def test_a_token_is_renewed_by_its_age(sender, server):
    provider = Provider(server, life=1e-6)
    sender.send(numbered(3, keys=1), auth=provider.auth | {"client_auth": "body"})
    assert [parse_qs(seen.body.decode())["client_id"] for seen in provider.asked] == [["id"]] * 3
    assert {seen.status for seen in server.requests} == {200}


def test_a_fresh_token_that_is_refused_is_a_misconfiguration(sender, server):
    provider = Provider(server)
    server.answer = lambda seen: provider.answer(seen) if seen.path == "/token" else 401
    with pytest.raises(Misconfigured, match="401"):
        sender.send(numbered(1), auth=provider.auth)
    assert len(provider.asked) == 2


def test_a_refused_client_asks_once_and_quotes_only_the_code(sender, server):
    auth = Provider(server).auth
    server.answer = lambda seen: web.json_response({"error": "invalid_client", "got": "hunter22"}, status=400)
    with pytest.raises(Misconfigured, match="invalid_client") as raised:
        sender.send(numbered(20), auth=auth)
    assert "hunter22" not in str(raised.value)
    assert len(server.requests) == 1


def test_a_refusal_that_echoes_the_request_shows_no_secret(sender, server):
    config = {"auth": Provider(server).auth, "headers": {"X-Key": "Key hunter33"}}
    reason = sender.send([Message(value=b"bad")], "/hooks/hunter22", **config)[0]
    assert "Bearer ***" in reason
    assert "/hooks/***" in reason
    assert "Key ***" in reason


def test_tls_needs_a_trusted_certificate(tmp_path):
    write_certificates(tmp_path / "ca.pem", tmp_path / "server.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.pem")
    with Receiver(tls) as secure:
        sender = Sender(secure, tmp_path)
        with pytest.raises(Misconfigured, match="not trusted"):
            sender.send(numbered(1))
        sender.send(numbered(1), ca_certificate=(tmp_path / "ca.pem").read_text())
        assert secure.accepted() == [b"0"]


def test_check_sends_no_message_and_finds_wrong_credentials(sender, server):
    server.answer = lambda seen: 405 if seen.headers["Authorization"] == "Bearer right" else 401
    with sender.node("/a/x{key}/b?k=1&id={key}", auth={"type": "bearer", "token": "right"}) as node:
        assert server.url in node.check()
    with sender.node(auth={"type": "bearer", "token": "wrong"}) as node, pytest.raises(Misconfigured, match="auth"):
        node.check()
    assert [(seen.method, seen.path) for seen in server.requests] == [("OPTIONS", "/a/?k=1"), ("OPTIONS", "/in")]
