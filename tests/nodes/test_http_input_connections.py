import select
from concurrent.futures import ThreadPoolExecutor

import pytest

from duto_nodes.inputs.http import budget, connection, endpoint, listener
from tests.support import http_input
from tests.support.http_input import NDJSON, answer_on
from tests.support.waiting import wait_for

pytestmark = pytest.mark.server

serve = http_input.serve


def head(length, *fields):
    return b"\r\n".join([b"POST / HTTP/1.1", b"Host: duto", b"Content-Length: %d" % length, *fields, b"", b""])


def test_the_answer_waits_for_kafka(serve):
    node = serve()
    node.kafka_up.clear()
    with node.connect(head(1) + b"1") as sender:
        wait_for(lambda: node.emits)
        assert node.post(path="/other").status == 404
        assert select.select([sender], [], [], 0)[0] == []
        node.kafka_up.set()
        assert answer_on(sender).status == 202


def test_a_sender_that_leaves_in_mid_body_emits_nothing(serve):
    node = serve()
    node.connect(head(100, b"Content-Type: application/x-ndjson") + b"1\n2\n").close()
    assert node.post(b"whole").status == 202
    node.finish()
    assert node.values == [b"whole"]


@pytest.mark.parametrize(("length", "token", "status"), [(1, b"wrong", 401), (10**12, b"right", 413)])
def test_a_refusal_does_not_ask_for_the_body(serve, length, token, status):
    node = serve(auth={"type": "bearer", "token": "right"})
    with node.connect(head(length, b"Expect: 100-continue", b"Authorization: Bearer " + token)) as sender:
        assert sender.recv(12) == b"HTTP/1.1 %d" % status


def test_an_offer_to_upgrade_keeps_the_body(serve):
    node = serve()
    offer = head(5, b"Connection: Upgrade, HTTP2-Settings", b"Upgrade: h2c", b"HTTP2-Settings: AA")
    with node.connect() as sender:
        for body in (b"first", b"again"):
            sender.sendall(offer + body)
            assert answer_on(sender).status == 202
    assert [(message.value, message.headers) for message in node.messages] == [(b"first", []), (b"again", [])]


def test_only_the_heads_offer_to_upgrade_is_declined_wherever_the_packets_end(serve):
    node, body = serve(), b"\r\nUpgrade: h2c\r\n\r\n"
    request = head(len(body), b"Connection: Upgrade", b"Upgrade: h2c") + body

    def send(sender, packet):
        sender.sendall(packet)
        assert node.post(path="/other").status == 404  # By now the server has read the packet.

    for end in range(1, len(request)):
        with node.connect() as sender:
            send(sender, request[:end])
            send(sender, request[end:])
            assert answer_on(sender).status == 202
    assert node.values == [body] * (len(request) - 1)


@pytest.mark.parametrize("end", [-4, -3, -2, -1])
def test_a_body_is_unchanged_when_its_head_came_with_the_end_of_another(serve, end):
    node, body = serve(), b"a\nupgrade: b"
    with node.connect(head(2) + b"x") as sender:
        assert node.post(path="/other").status == 404
        sender.sendall(b"y" + head(len(body))[:end])
        assert answer_on(sender).status == 202
        sender.sendall(head(len(body))[end:] + body)
        assert answer_on(sender).status == 202
    assert node.values == [b"xy", body]


def test_an_empty_line_after_an_answer_does_not_keep_a_connection_open(serve, monkeypatch):
    monkeypatch.setattr(connection, "STALL_SECONDS", 0.5)
    monkeypatch.setattr(listener, "TICK_SECONDS", 0.05)
    with serve().connect(head(0)) as sender:
        assert answer_on(sender).status == 202
        sender.sendall(b"\r\n")
        assert sender.recv(1) == b""


def test_an_offer_to_upgrade_behind_another_request_is_not_taken_without_its_body(serve):
    node = serve()
    with node.connect(head(1) + b"1" + head(4, b"Connection: Upgrade", b"Upgrade: h2c") + b"body") as sender:
        assert sender.recv(1) == b""
    assert node.values == []


def test_trailers_are_not_headers(serve):
    node = serve()
    sent = b"POST / HTTP/1.1\r\nX-Early: 1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nX-Late: 2\r\n\r\n"
    with node.connect(sent) as sender:
        assert answer_on(sender).status == 202
    assert [(message.value, message.headers) for message in node.messages] == [(b"a", [("x-early", b"1")])]


def test_a_flood_of_pipelined_requests_ends_the_connection(serve):
    node = serve()
    with node.connect(head(0) * 2 * connection.MAX_PIPELINED) as sender:
        assert sender.recv(1) == b""
    assert node.emits == 0


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (head(0, b"X-Big: " + b"x" * 31_000), 202),
        (head(0, b"X-Big: " + b"x" * 33_000), 431),
        (b"POST / HTTP/1.1\r\n" + b"a: b\r\n" * 100_000, 431),
        (b"\x16\x03\x01 a TLS greeting", 400),
        (b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\nnot a size\r\n", 400),
        ("POST /ação HTTP/1.1\r\n\r\n".encode(), 400),
        (b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", 405),
        (head(0, b"Content-Encoding: gzip", b"Content-Encoding: gzip"), 415),
    ],
    ids=lambda each: repr(each)[:20],
)
def test_the_form_of_a_request(serve, sent, status):
    node = serve()
    with node.connect(sent) as sender:
        assert (answer_on(sender).status, node.emits) == (status, status == 202)


@pytest.mark.parametrize("sent", [b"POST / HTTP/1.1\r\nHos", head(10) + b"half"])
def test_a_stalled_sender_is_cut_off_but_not_one_that_waits_for_kafka(serve, monkeypatch, sent):
    monkeypatch.setattr(connection, "STALL_SECONDS", 0.5)
    monkeypatch.setattr(listener, "TICK_SECONDS", 0.05)
    node = serve()
    node.kafka_up.clear()
    with node.connect(head(1) + b"1") as waiting, node.connect(sent) as stalled:
        assert answer_on(stalled).status == 408
        node.kafka_up.set()
        assert answer_on(waiting).status == 202
    assert node.values == [b"1"]


def test_pipelined_requests_are_taken_in_order_and_an_idle_connection_ends(serve, monkeypatch):
    monkeypatch.setattr(connection, "KEEP_ALIVE_SECONDS", 0.1)
    monkeypatch.setattr(listener, "TICK_SECONDS", 0.05)
    node = serve()
    with node.connect(b"".join(head(1) + b"%d" % n for n in range(3))) as sender, sender.makefile("rb") as answers:
        assert answers.read().count(b"HTTP/1.1 202") == 3
    assert node.values == [b"0", b"1", b"2"]


def test_connections_are_capped(serve, monkeypatch):
    monkeypatch.setattr(connection, "MAX_CONNECTIONS", 1)
    node = serve()
    with node.connect(head(0)) as first:
        assert answer_on(first).status == 202
        assert node.post().status == 503


def test_requests_past_the_budget_take_turns(serve, monkeypatch):
    monkeypatch.setattr(endpoint, "BUDGET_BYTES", 1000)
    node = serve()
    body = b'"%s"\n' % (b"x" * 1000) * 1000
    with ThreadPoolExecutor(8) as senders:
        answers = list(senders.map(lambda _: node.post(body, NDJSON).json, range(16)))
    assert answers == [{"accepted": 1000}] * 16


def test_a_full_budget_is_a_503_and_is_given_back(serve, monkeypatch):
    monkeypatch.setattr(endpoint, "BUDGET_BYTES", 1)
    monkeypatch.setattr(budget, "WAIT_SECONDS", 0.05)
    node = serve()
    node.kafka_up.clear()
    with node.connect(head(1, b"Content-Type: application/x-ndjson") + b"1") as holder:
        wait_for(lambda: node.emits)
        full = node.post(b"2", NDJSON)
        assert (full.status, full.headers["retry-after"]) == (503, "2")
        node.kafka_up.set()
        assert answer_on(holder).status == 202
    assert (node.post(b"3", NDJSON).status, node.values) == (202, [b"1", b"3"])


def test_a_stop_answers_what_was_accepted_and_leaves_the_socket_to_the_next_copy(serve):
    node = serve()
    with node.connect() as silent, node.connect(head(4) + b"ha") as partway, node.connect(head(0)) as idle:
        assert answer_on(idle).status == 202
        node.stop.set()
        assert idle.recv(1) == b""
        with node.connect(head(4) + b"next") as queued:
            for sender, rest in ((silent, head(4) + b"late"), (partway, b"lf")):
                sender.sendall(rest)
                answer = answer_on(sender)
                assert (answer.status, answer.headers["connection"]) == (202, "close")
            node.finish()
            successor = serve()
            assert answer_on(queued).status == 202
    assert (node.values, successor.values) == ([b"", b"late", b"half"], [b"next"])


def test_a_stop_ends_although_kafka_never_answers(serve, monkeypatch):
    monkeypatch.setattr(listener, "DRAIN_SECONDS", 0.1)
    node = serve()
    node.kafka_up.clear()
    with node.connect(head(1) + b"1") as sender:
        wait_for(lambda: node.emits)
        node.finish()
        assert answer_on(sender).status == 503
