"""Drives a CDC Input in this process, one read at a time, with real topics."""

import json
import sys
import time
import uuid
from contextlib import contextmanager
from decimal import Decimal

import pytest
from confluent_kafka import TopicCollection
from confluent_kafka.admin import NewTopic

from duto_runtime import MAX_MESSAGE_BYTES, Context, Misconfigured
from duto_runtime.kafka.clients import Cluster, scan
from duto_runtime.process.node_copy import managed_node
from duto_runtime.sdk.nodetype import node_type
from duto_runtime.testing import Origin
from tests.support.waiting import wait_for


def decoded(data):
    return data and json.loads(data, parse_float=Decimal)


def summarize(messages):
    """Returns each event as its operation and the values of its key."""
    return [(message.header("duto-op").decode(), *decoded(message.key).values()) for message in messages]


def error_message(action):
    with pytest.raises(Misconfigured) as raised:
        action()
    return str(raised.value)


class TableOrigin(Origin):
    """A table `t (n, body)` for the conformance suite. Each item is a row."""

    def __init__(self, source):
        self.source, self.type, self.port = source, source.type, source.server.port
        self._added = 0

    def insert(self, rows):
        values = [value for row in rows for value in row.values()]
        self.source.sql(f"INSERT INTO t VALUES {', '.join(['(%s, %s)'] * len(rows))}", *values)

    def add(self, count):
        self.insert([{"n": self._added + n, "body": "pão"} for n in range(count)])
        self._added += count
        return self._added

    def add_unreadable(self):
        row = {"n": -1, "body": "x" * MAX_MESSAGE_BYTES}
        self.insert_unreadable(row)
        return json.dumps(row, separators=(",", ":")).encode()

    def insert_unreadable(self, row):
        self.insert([row])

    def numbers(self, messages):
        """A row may have both an insert and a snapshot's event, which count as one. Any other repeat counts."""
        inserted = {message.key for message in messages if message.header("duto-op") == b"insert"}
        snapshotted = [message.key for message in messages if message.header("duto-op") == b"snapshot"]
        assert len(snapshotted) == len(set(snapshotted))
        messages = [each for each in messages if each.header("duto-op") == b"insert" or each.key not in inserted]
        rows = [json.loads(message.value) for message in messages]
        assert [json.loads(message.key) for message in messages] == [{"n": row["n"]} for row in rows]
        assert all(row["body"] == "pão" for row in rows)
        return [row["n"] for row in rows]


class Reader:
    """Stands for the runtime and the control plane. `source` gives the node's `type` and connection `settings`."""

    def __init__(self, source, bootstrap_servers, scratch, **settings):
        self.source = source
        self.settings = settings
        self.checkpoints = {}
        self.rejected = []
        self.warnings = []
        self._cluster = Cluster({"bootstrap.servers": bootstrap_servers})
        self._admin, self._producer = self._cluster.admin(), self._cluster.producer({"linger.ms": 0})
        self._scratch = scratch
        self._pipeline = f"p{uuid.uuid4().hex[:10]}"
        self._topics = {}
        self._node = None

    def restart(self, **settings):
        """Makes the next read use a new node, which starts from the checkpoints."""
        self.settings |= settings
        if self._node:
            self._node.close()
        self._node = None

    def forget_topic(self, route):
        """Makes the next restart recreate the table's topic."""
        del self._topics[route]

    def check(self):
        with managed_node(self._new(routes=False)) as node:
            return node.check()

    def survey(self):
        with managed_node(self._new(routes=False)) as node:
            return node.survey()

    @contextmanager
    def source_side(self, route):
        with managed_node(self._new()) as node:
            yield node.source_sides([route])[route]

    def remove(self):
        with managed_node(self._new(routes=False)) as node:
            node.remove()

    def read(self):
        """Reads once, and stores the messages and checkpoints. Errors are classified as the runtime would."""
        try:
            if self._node is None:
                self._node = self._new()
                self._node.open()
            read = self._node.read()
            if read.ahead:
                read.ahead()
        except Exception:
            node, self._node = self._node, None
            with managed_node(node):
                raise
        for message in read.messages:
            self._producer.produce(self._topics[message.route][0], message.value, message.key, headers=message.headers)
        assert self._producer.flush(60) == 0
        moved = self.checkpoints | json.loads(json.dumps(read.checkpoints))
        self.checkpoints = {name: value for name, value in moved.items() if value is not None}
        self.rejected += read.rejected
        self.warnings += filter(None, [read.warning])
        return read

    def latest(self, route):
        """Returns the last value of each key that the topic does not delete, as a reader of all of it would."""
        with self._cluster.scanner() as scanner:
            records = scan(scanner, self._topics[route][0], dict.fromkeys(range(2), range(sys.maxsize)))
            latest = {record.key(): record.value() for record in records}
        return [decoded(value) for value in latest.values() if value]

    def _new(self, routes=True):
        kind = node_type(self.source.type)
        config = kind.config(**self.source.settings | self.settings)
        found = [table.route for table in self.survey().tables] if routes and config.patterns else []
        ids = {route: self._topic_id(route) for route in (*config.traits().routes, *found) if routes}
        context = Context(
            pipeline=self._pipeline,
            pipeline_id=self._pipeline,
            node=1,
            scratch=self._scratch,
            topic_ids=ids,
            cluster=self._cluster.settings,
            checkpoints=self.checkpoints,
            warn=self.warnings.append,
        )
        return kind.load()(config, context)

    def _topic_id(self, route):
        if route not in self._topics:
            name = f"{self._pipeline}-{uuid.uuid4().hex[:6]}-{route}"
            self._admin.create_topics([NewTopic(name, 2)])[name].result()

            def described():
                future = self._admin.describe_topics(TopicCollection([name]))[name]
                return not future.exception() and future.result()

            self._topics[route] = name, str(wait_for(described).topic_id)
            self._producer.list_topics(name, 10)
        return self._topics[route][1]


class LogReader(Reader):
    """Drives a `LogInput`."""

    def drain(self, *, restarting=False):
        """Reads until every change so far, snapshot and repair has been sent, and returns the messages."""
        with managed_node(self._new(routes=False)) as probe:
            database = probe.open_database()
            watermark, messages = database.watermark(), []
            if self._node:
                self._node._describe_at = 0
            deadline = time.monotonic() + 90
            while time.monotonic() < deadline:
                read = self.read()
                messages += read.messages
                has_passed = not read.ahead and database.has_passed(self._node.log.position, watermark)
                if restarting and read.messages:
                    self.restart()
                if has_passed and not any(map(_is_unfinished, self.checkpoints.values())):
                    return messages
        raise AssertionError(f"The node never caught up: {self.checkpoints}")


def _is_unfinished(checkpoint):
    return isinstance(checkpoint, dict) and any(map(checkpoint.get, ("snapshot", "truncating", "keys")))
