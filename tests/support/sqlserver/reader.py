"""Drives the CDC node in this process, one read at a time, with real topics."""

import json
import sys
import uuid
from decimal import Decimal

from confluent_kafka import TopicCollection
from confluent_kafka.admin import NewTopic

from duto_nodes.inputs.sqlserver_cdc.config import CdcConfig
from duto_nodes.inputs.sqlserver_cdc.node import CdcInput
from duto_runtime import Context
from duto_runtime.kafka.clients import Cluster, scan
from duto_runtime.process.node_copy import managed_node
from tests.support.waiting import wait_for


def decoded(data):
    return data and json.loads(data, parse_float=Decimal)


def summarize(messages):
    """Returns each event as its operation and the values of its key."""
    return [(message.header("duto-op").decode(), *decoded(message.key).values()) for message in messages]


class Reader:
    def __init__(self, source, bootstrap_servers, scratch):
        self.source = source
        self.settings = {"tables": ["dbo.t"]}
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

    def read(self):
        """Reads once, and stores the messages and checkpoints. Errors are classified as the runtime would."""
        try:
            if self._node is None:
                self._node = self._new()
                self._node.open()
            read = self._node.read()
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

    def drain(self, *, restarting=False):
        """Runs capture, reads until the node waits for its next poll, and returns the messages."""
        self.source.capture()
        messages = []
        for _ in range(5000):
            read = self.read()
            messages += read.messages
            if restarting:
                self.restart()
            if read.wait >= 1:
                return messages
        raise AssertionError("The node never caught up")

    def rows(self, route="dbo-t"):
        """Returns the rows that a reader of the whole topic ends up with."""
        with self._cluster.scanner() as scanner:
            records = scan(scanner, self._topics[route][0], dict.fromkeys(range(2), range(sys.maxsize)))
            latest = {record.key(): record.value() for record in records}
        return sorted((tuple(decoded(value).values()) for value in latest.values() if value), key=repr)

    def _new(self, routes=True):
        config = CdcConfig(**self.source.settings | self.settings)
        ids = {route: self._topic_id(route) for route in config.traits().routes if routes}
        context = Context(
            pipeline=self._pipeline,
            pipeline_id="id",
            node=1,
            scratch=self._scratch,
            topic_ids=ids,
            cluster=self._cluster.settings,
            checkpoints=self.checkpoints,
        )
        return CdcInput(config, context)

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
