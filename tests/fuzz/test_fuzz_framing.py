"""Tests truncated or damaged frames between a node and a real Go function."""

import socket
from contextlib import closing

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from duto_nodes.transforms.go import NODE
from duto_runtime import Batch, Context, Message, Misconfigured, Result, Workshop
from tests.support.servers import obtaining

SOURCE = """package main

import (
	"duto"
	"errors"
	"os"
	"syscall"
)

func Process(m duto.Message) ([]duto.Message, error) {
	if m.Topic == "reject" {
		return nil, errors.New("rejected")
	}
	for descriptor := 3; m.Topic == "scribble" && descriptor < 1024; descriptor++ {
		if _, err := syscall.Getsockname(descriptor); err == nil {
			syscall.Write(descriptor, m.Value)
		}
	}
	if m.Topic == "exit" {
		os.Exit(0)
	}
	return []duto.Message{m}, nil
}
"""
FEW = settings(max_examples=settings.default.max_examples // 6)


@pytest.fixture(scope="module")
def start(programs, tmp_path_factory):
    with obtaining():
        programs.find("go")
    build = NODE.build(NODE.config(source=SOURCE), Workshop(programs.cache, programs.find)).path
    context = Context(pipeline="p", pipeline_id="p", node=2, scratch=tmp_path_factory.mktemp("go"), build=build)
    return lambda timeout: closing(NODE.load()(NODE.config(source=SOURCE, timeout=timeout), context))


class Faulty(socket.socket):
    """Simulates a faulty link. Its first frame goes through `damage`, and is its last."""

    damage = None

    def send(self, data):
        super().sendall(self.damage(bytes(data)))
        self.shutdown(socket.SHUT_WR)
        return len(data)


@FEW
@given(st.integers(0, 99), st.booleans())
def test_a_damaged_request_ends_the_child_and_is_sent_again_whole(start, percent, cut):
    def damage(frame):
        at = 4 + (len(frame) - 4) * percent // 100
        return frame[:at] if cut else frame[:at] + b"\xc1" * (len(frame) - at)

    ours, theirs = socket.socketpair()
    faulty = Faulty(fileno=ours.detach())
    faulty.damage = damage
    with start(timeout=60) as node:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(socket, "socketpair", lambda: (faulty, theirs))
            node.open()
        batch = Batch.of([Message(b"", None, [("a", None)], topic="pass")])
        assert (node.process(batch), batch.rejections) == ([Result(0, b"", None, [("a", None)])], {})
    assert faulty.fileno() == -1


@FEW
@given(st.binary(min_size=1, max_size=12) | st.binary(max_size=8).map(lambda body: len(body).to_bytes(4) + body))
@example(b"\xff\xff\xff\xff")
def test_a_damaged_answer_fails_the_batch_so_that_no_rejection_is_lost(start, noise):
    with start(timeout=60) as node:
        node.open()
        batch = Batch.of([Message(value=noise, topic="scribble"), Message(topic="reject"), Message(topic="exit")])
        with pytest.raises(Misconfigured, match="damaged"):
            node.process(batch)


def test_an_answer_that_never_ends_is_given_up(start):
    with start(timeout=1) as node, pytest.raises(Misconfigured, match="damaged"):
        node.process(Batch.of([Message(value=b"\0\0\1\0", topic="scribble"), Message(topic="reject")]))
