"""Drives `input.kafka` as the runtime does."""

import json
import uuid

import pytest

from duto_nodes.inputs.kafka import fetcher
from duto_nodes.inputs.kafka.config import KafkaInputConfig
from duto_nodes.inputs.kafka.node import KafkaInput
from duto_runtime.sdk.node import Context
from tests.support.kafka_destination import sign_in
from tests.support.kafka_origin import SourceTopic
from tests.support.waiting import wait_for


class Reading:
    """Runs the node in this process, and keeps what the runtime would. Its own cluster is the same broker."""

    def __init__(self, broker, scratch):
        self.pipeline = f"p{uuid.uuid4().hex[:10]}"
        self._own = {"cluster": {"bootstrap.servers": broker.bootstrap_servers}, "scratch": scratch}
        self._login = sign_in(broker, broker.address.rpartition(":")[2]) | {"password": broker.password}
        self.node = None
        self.checkpoints, self.messages, self.rejected, self.warnings = {}, [], [], []

    def make(self, reload=False, **config):
        self.stop()
        who = {"pipeline": self.pipeline, "pipeline_id": "id", "node": 1, "reload": reload}
        context = Context(**who, **self._own, checkpoints=json.loads(json.dumps(self.checkpoints)))
        self.node = KafkaInput(KafkaInputConfig(**self._login | config), context)
        return self.node

    def start(self, **config):
        self.make(**config).open()
        self.read()

    def stop(self):
        if self.node:
            self.node.close()

    def read(self):
        read = self.node.read()
        self.checkpoints |= read.checkpoints
        self.messages += read.messages
        self.rejected += read.rejected
        self.warnings += filter(None, [read.warning])

    def until(self, value):
        """Returns every value so far, once this one has come."""
        wait_for(lambda: self.read() or value in [each.value for each in self.messages], 30, repr(value))
        return [message.value for message in self.messages]


@pytest.fixture(name="reading")
def new_reading(secure_broker, tmp_path, monkeypatch):
    monkeypatch.setattr(fetcher, "METADATA_REFRESH_SECONDS", 0.1)
    yield (made := Reading(secure_broker, tmp_path))
    made.stop()


@pytest.fixture(name="topic")
def new_topic(secure_broker):
    return SourceTopic(secure_broker)
