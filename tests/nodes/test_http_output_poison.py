"""Tests that the HTTP Output tells a message that the receiver can never accept from an outage."""

import json
import random
from contextlib import closing
from itertools import count

import pytest
from aiohttp import web

from duto_nodes.outputs.http import poison, progress
from duto_nodes.outputs.http.config import HttpOutputConfig
from duto_nodes.outputs.http.node import HttpOutput
from duto_runtime import Batch, Context, Message, Seal, Unavailable
from duto_runtime.sdk.errors import Halted
from duto_runtime.testing.rig import Rig
from tests.support.http_receiver import receiver  # noqa: F401
from tests.support.waiting import wait_for

pytestmark = pytest.mark.server

BOTH_MODES = pytest.mark.parametrize("batch", [None, {"size": 100, "flush": "1ms"}], ids=["single", "batched"])


@pytest.fixture
def server(receiver, monkeypatch):  # noqa: F811
    monkeypatch.setattr(poison, "MIN_RETRY_SECONDS", 0.0)
    monkeypatch.setattr(progress, "HANDOVER_SECONDS", 600)
    return receiver


def messages(total, keys):
    return [Message(b"k%d" % (n % keys), b"%d" % n, topic="t", offset=n) for n in range(total)]


def numbers(body):
    return parsed if isinstance(parsed := json.loads(body), list) else [parsed]


def failing(bad, answer=lambda: 500):
    return lambda seen: answer() if bad.intersection(numbers(seen.body)) else 200


class Copy:
    """Drives the node as the runtime does: a seal that fails is written again as it was."""

    def __init__(self, server, scratch, unread, halt=False, **config):
        self.unread, self.dead, self._halt, self._sealed = unread, {}, halt, 0
        self._config = HttpOutputConfig(url=server.url, **config)
        self._context = Context(pipeline="p", pipeline_id="id", node=2, scratch=scratch, reject=self._reject)

    def _reject(self, rejections):
        if self._halt:
            raise Halted(None, rejections[0][1])
        self.dead |= {message.offset: reason for message, reason in rejections}

    def run(self, attempts):
        """Returns whether all was committed."""
        for _ in range(attempts):
            with closing(HttpOutput(self._config, self._context)) as node:
                node.open()
                try:
                    while self.unread:
                        self._step(node)
                    return True
                except Unavailable:
                    continue
        return False

    def _step(self, node):
        handled = 0
        while not handled or handled < self._sealed:
            node.write(batch := Batch.of(self.unread[handled : self._sealed or None], halt=self._halt))
            self.dead |= {message.offset: reason for message, reason in batch.rejected()}
            handled += batch.handled
        if node.staged():
            self._sealed = handled
            node.send(Seal(f"{self.unread[0].offset:x}", 0, following=lambda: self.unread[handled:]))
        self.unread, self._sealed = self.unread[handled:], 0


def assert_arrived(server, total, keys, but=()):
    arrived = [n for body in server.accepted() for n in numbers(body)]
    assert sorted(arrived) == [n for n in range(total) if n not in but]
    last = {}
    for n in arrived:
        assert last.get(n % keys, -1) < n
        last[n % keys] = n


@BOTH_MODES
@pytest.mark.parametrize(
    ("keys", "bad"),
    [
        (400, {0}),
        (400, {99}),
        (2, {200}),
        (7, {0, 7, 14, 99, 100, 300}),
        (400, set(range(10))),
        (5, set(range(0, 100, 5))),
    ],
    ids=["first", "last of its batch", "two keys", "several", "a run of them", "a whole key"],
)
def test_the_rest_arrive_once_and_in_order_and_the_bad_ones_are_dead_letters(server, tmp_path, batch, keys, bad):
    server.answer = failing(bad, lambda: web.Response(status=500, text="KeyError: total"))
    copy = Copy(server, tmp_path, messages(400, keys), batch=batch)
    assert copy.run(attempts=200)
    assert_arrived(server, 400, keys, but=bad)
    assert set(copy.dead) == bad
    assert all("500 Internal Server Error: KeyError: total" in reason for reason in copy.dead.values())


@BOTH_MODES
def test_a_message_that_always_gets_a_gateways_error_is_a_dead_letter_too(server, tmp_path, batch):
    server.answer = failing({3}, lambda: 502)
    copy = Copy(server, tmp_path, messages(300, 300), batch=batch, concurrency=1)
    assert copy.run(attempts=20)
    assert_arrived(server, 300, 300, but={3})
    assert list(copy.dead) == [3]


@BOTH_MODES
def test_a_lone_bad_message_waits_until_others_show_that_it_is_no_outage(server, tmp_path, batch):
    server.answer = failing({0})
    first, *later = messages(6, 6)
    copy = Copy(server, tmp_path, [first], batch=batch)
    assert not copy.run(attempts=5)
    for message in later:
        assert not copy.dead
        copy.unread.append(message)
        copy.run(attempts=2)
    assert (list(copy.dead), copy.unread) == ([0], [])
    assert_arrived(server, 6, 6, but={0})


@BOTH_MODES
@pytest.mark.parametrize("status", [500, 502])
@pytest.mark.parametrize("begins", [0, 30])
def test_an_outage_makes_no_dead_letter(server, tmp_path, batch, status, begins):
    calls = count()
    server.answer = lambda seen: 200 if next(calls) < begins else status
    copy = Copy(server, tmp_path, messages(250, 50), batch=batch and {"size": 5})
    assert not copy.run(attempts=8)
    server.answer = lambda seen: 200
    assert copy.run(attempts=1)
    assert copy.dead == {}
    assert_arrived(server, 250, 50)


def test_what_a_gateway_may_have_passed_on_in_an_outage_is_repeated_only_under_the_same_key(server, tmp_path):
    server.answer = lambda seen: 504
    copy = Copy(server, tmp_path, messages(100, 100), batch={"size": 10}, concurrency=3)
    assert not copy.run(attempts=5)
    server.answer = lambda seen: 200
    assert copy.run(attempts=1)
    sent = {(n, seen.headers["Idempotency-Key"]) for seen in server.requests for n in numbers(seen.body)}
    assert sorted(n for n, _ in sent) == list(range(100))
    assert any(len(numbers(seen.body)) == 1 for seen in server.requests if seen.status == 504)


def test_a_receiver_that_fails_at_random_makes_no_dead_letter(server, tmp_path):
    rng = random.Random(1)
    server.answer = lambda seen: 500 if rng.random() < 0.3 else 200
    copy = Copy(server, tmp_path, messages(200, 20), concurrency=1)
    assert copy.run(attempts=200)
    assert copy.dead == {}
    assert_arrived(server, 200, 20)


@BOTH_MODES
@pytest.mark.parametrize("headers", [None, {"Retry-After": "0"}])
def test_a_response_that_says_to_come_back_is_only_retried(server, tmp_path, batch, headers):
    server.answer = failing({0}, lambda: web.Response(status=500 if headers else 503, headers=headers))
    copy = Copy(server, tmp_path, messages(50, 50), batch=batch)
    assert (copy.run(attempts=10), copy.dead) == (False, {})


def test_a_message_that_fails_only_for_a_while_is_delivered(server, tmp_path, monkeypatch):
    monkeypatch.setattr(poison, "MIN_RETRY_SECONDS", 600)
    calls = count()
    server.answer = failing({0}, lambda: 500 if next(calls) < 7 else 200)
    copy = Copy(server, tmp_path, messages(50, 10), concurrency=1)
    assert (copy.run(attempts=3), copy.dead) == (True, {})
    assert_arrived(server, 50, 10)


@BOTH_MODES
def test_a_halt_comes_before_the_keys_next_message(server, tmp_path, batch):
    server.answer = failing({0})
    with pytest.raises(Halted, match="500"):
        Copy(server, tmp_path, messages(300, 10), halt=True, batch=batch, concurrency=1).run(attempts=5)
    assert all(n % 10 for body in server.accepted() for n in numbers(body))


@BOTH_MODES
def test_a_500_to_one_message_always_and_200_to_6000_other_keys(receiver, tmp_path, bootstrap_servers, batch):  # noqa: F811
    receiver.answer = failing({0})
    first, *others = messages(6001, 6001)
    with closing(Rig(tmp_path, bootstrap_servers, "output.http")) as rig:
        rig.change(config={"url": receiver.url, "batch": batch})
        rig.send([first])
        rig.start()
        wait_for(lambda: receiver.requests, what="the first attempt")
        rig.send(others)
        wait_for(lambda: sum(len(numbers(body)) for body in receiver.accepted()) >= 6000, 120, "the others")
        (dead_letter,) = wait_for(rig.dead_letters, what="the dead letter")
        assert (dead_letter.value, "500" in dead_letter.error) == (b"0", True)
        rig.wait_committed()
    assert_arrived(receiver, 6001, 6001, but={0})
