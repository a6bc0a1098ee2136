"""Clusters that refuse or lack what the bundled broker allows and has."""

import socketserver
import struct
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

from duto_deploy.broker import Broker
from duto_deploy.broker.jars import kafka_class_path
from duto_deploy.host.ports import LOOPBACK
from tests.support.servers import missing


class ManagedBroker(Broker):
    """A real broker that checks topics' settings against `Policy.java`."""

    def __init__(self, folder, programs):
        policies = {"create.topic.policy.class.name": "Policy", "alter.config.policy.class.name": "Policy"}
        super().__init__(folder, programs, settings=policies, short_lived=True)
        if not (javac := programs.find("java").resolve().with_name("javac")).exists():
            missing("The topic policy needs a JDK, and this Java has no javac")
        source = Path(__file__).with_name("Policy.java")
        subprocess.run([javac, "-proc:none", "-cp", kafka_class_path(programs), "-d", folder, source], check=True)

    def _launch(self, command):
        at = command.index("-cp") + 1
        return super()._launch([*command[:at], f"{command[at]}:.", *command[at + 1 :]])


@contextmanager
def broker_without_topic_ids(topics):
    """Yields its address. It answers as one from before Kafka 2.8, about the set `topics`, which requests change."""
    with socketserver.ThreadingTCPServer((LOOPBACK, 0), _OldBroker) as server:
        server.topics, server.daemon_threads = topics, True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"{LOOPBACK}:{server.server_address[1]}"
        finally:
            server.shutdown()


class _OldBroker(socketserver.StreamRequestHandler):
    def handle(self):
        while size := self.rfile.read(4):
            request = self.rfile.read(int.from_bytes(size))
            key, _, number, client = struct.unpack_from(">hhih", request)
            answer = {18: self._versions, 3: self._metadata, 19: self._create, 20: self._delete}[key]
            reply = struct.pack(">i", number) + answer(request[10 + max(client, 0) :])
            self.wfile.write(struct.pack(">i", len(reply)) + reply)

    def _versions(self, _):
        newest = {18: 3, 3: 4, 19: 0, 20: 0}
        listed = b"".join(struct.pack(">hhhx", key, 0, version) for key, version in newest.items())
        return struct.pack(">hB", 0, len(newest) + 1) + listed + bytes(5)

    def _metadata(self, body):
        [count] = struct.unpack_from(">i", body)
        names = sorted(self.server.topics) if count < 0 else _names(body, count)
        broker = struct.pack(">i", 1) + _text(LOOPBACK) + struct.pack(">ih", self.server.server_address[1], -1)
        partition = struct.pack(">hii4i", 0, 0, 1, 1, 1, 1, 1)
        topics = [
            b"\0\0" + _text(name) + b"\0" + _array([partition])
            if name in self.server.topics
            else b"\0\3" + _text(name) + b"\0" + _array([])
            for name in names
        ]
        return bytes(4) + _array([broker]) + _text("old") + struct.pack(">i", 1) + _array(topics)

    def _create(self, body):
        self.server.topics.add(name := _names(body, 1)[0])
        return _array([_text(name) + b"\0\0"])

    def _delete(self, body):
        self.server.topics.remove(name := _names(body, 1)[0])
        return _array([_text(name) + b"\0\0"])


def _names(body, count):
    names, at = [], 4
    for _ in range(count):
        size = int.from_bytes(body[at : at + 2])
        names.append(body[at + 2 : (at := at + 2 + size)].decode())
    return names


def _text(text):
    return struct.pack(">h", len(text)) + text.encode()


def _array(items):
    return struct.pack(">i", len(items)) + b"".join(items)
