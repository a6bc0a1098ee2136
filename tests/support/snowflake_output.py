"""Drives `output.snowflake` as the runtime does."""

import httpx
import pytest

from duto_nodes.outputs.snowflake import NODE
from duto_runtime.sdk.node import Context
from tests.support.postgres_output import batch
from tests.support.snowflake_server import Warehouse, running_snowflake


@pytest.fixture(name="fake_account", scope="module")
def fake_snowflake():
    with running_snowflake() as settings:
        yield settings


class Driver(Warehouse):
    """Opens nodes on a schema of the account. `late` collects the messages that are rejected during a commit."""

    def node(self, *, node=3, generation=1, epoch=1, reload=False, context=None, **settings):
        copy = {"generation": generation, "epoch": epoch, "reload": reload, "scratch": self.scratch} | (context or {})
        context = Context(pipeline="vendas", pipeline_id=self.schema, node=node, reject=self.late.extend, **copy)
        node = NODE.load()(NODE.config(**self.settings | {"table": "t"} | settings), context)
        self.stack.callback(node.close)
        return node

    def open(self, **settings):
        node = self.node(**settings)
        node.open()
        return node

    def close_nodes(self):
        self.stack.close()

    def deliver(self, node, *messages, offsets=None):
        written = batch(*messages)
        node.write(written)
        node.commit(offsets or {})
        return written.rejections

    def load(self, *messages, **settings):
        return self.deliver(self.open(**settings), *messages)

    def statements(self):
        return httpx.get(f"{self.settings['url']}/statements/{self.schema}", trust_env=False).json()
