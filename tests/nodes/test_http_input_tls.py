import ssl

import pytest
from cryptography.hazmat.primitives import serialization

from duto_nodes.inputs.http import NODE, connection, listener
from tests.support import http_input
from tests.support.http_input import answer_on
from tests.support.servers import write_certificates
from tests.support.waiting import wait_for

pytestmark = pytest.mark.server

serve = http_input.serve


def head(length):
    return b"POST / HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % length


@pytest.fixture
def pair(tmp_path):
    write_certificates(tmp_path / "ca.pem", tmp_path / "server.pem")
    key, begin, certificate = (tmp_path / "server.pem").read_text().partition("-----BEGIN CERTIFICATE")
    return {"certificate": begin + certificate, "private_key": key.strip()}


@pytest.fixture
def secure(pair, tmp_path):
    context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    return lambda node: context.wrap_socket(node.connect(), server_hostname="localhost")


def is_closed(sender):
    try:
        return sender.recv(1) == b""
    except ConnectionResetError:
        return True


def test_requests_arrive_over_tls_and_a_stop_answers_the_last(serve, pair, secure):
    node, large = serve(**pair), bytes(900_000)
    with node.connect(head(0)) as plain:
        assert not plain.recv(100).startswith(b"HTTP")
    for _ in range(20):
        with secure(node) as sender:
            sender.sendall(head(1) + b"1")
            assert answer_on(sender).status == 202
    with secure(node) as sender:
        sender.sendall(b"POST / HTTP/1.1\r\n" + b"a: b\r\n" * 10_000)
        assert answer_on(sender).status == 431
    node.kafka_up.clear()
    with secure(node) as sender:
        sender.sendall(head(len(large)) + large)
        wait_for(lambda: node.emits == 21)
        node.stop.set()
        node.kafka_up.set()
        assert answer_on(sender).status == 202
    assert node.values == [b"1"] * 20 + [large]


def test_a_slow_sender_is_limited_during_and_after_the_handshake(serve, pair, secure, monkeypatch):
    monkeypatch.setattr(connection, "STALL_SECONDS", 1.0)
    monkeypatch.setattr(listener, "TICK_SECONDS", 0.05)
    node = serve(**pair)
    with node.connect() as silent, node.connect(b"\x16\x03\x01") as stalled, secure(node) as slow:
        slow.sendall(head(10) + b"1")
        assert answer_on(slow).status == 408
        assert is_closed(silent)
        assert is_closed(stalled)


def test_handshakes_count_as_connections(serve, pair, secure, monkeypatch):
    monkeypatch.setattr(connection, "MAX_CONNECTIONS", 2)
    node = serve(**pair)
    with node.connect(), node.connect(), pytest.raises(OSError, match=r"EOF|reset|pipe"):
        secure(node)

    def is_served():
        try:
            with secure(node) as sender:
                sender.sendall(head(0))
                return answer_on(sender).status == 202
        except OSError:
            return False

    wait_for(is_served)


def test_a_key_that_cannot_be_used_is_explained(pair, tmp_path):
    _, other = write_certificates(tmp_path / "other-ca.pem", tmp_path / "other.pem")
    locked = serialization.load_pem_private_key(pair["private_key"].encode(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"x")
    )
    for key, cause in [(other, "matching pair"), (locked.decode(), "passphrase")]:
        with pytest.raises(ValueError, match=cause):
            NODE.config(**pair | {"private_key": key})
