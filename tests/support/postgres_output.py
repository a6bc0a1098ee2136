"""Drives `output.postgres` as the runtime does."""

import json
import uuid
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from duto_nodes.outputs.postgres import NODE
from duto_runtime.sdk.message import Batch, Message
from duto_runtime.sdk.node import Context


class Destination:
    """Holds a database, and the nodes that a test opens on it."""

    def __init__(self, dsn):
        self.dsn = dsn
        self.admin = psycopg.connect(dsn, autocommit=True)
        self.admin.execute("SET TimeZone = 'UTC'")
        self._nodes = []

    def sql(self, statement):
        cursor = self.admin.execute(statement)
        return cursor.fetchall() if cursor.description else None

    def column(self, statement):
        return [value for (value,) in self.sql(statement)]

    def types(self, table="t"):
        return dict(
            self.sql(
                "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute "
                f"WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
            )
        )

    def node(self, *, node=3, generation=1, epoch=1, reload=False, context=None, **settings):
        config = NODE.config(**{"dsn": self.dsn, "table": "t", **settings})
        copy = {"node": node, "generation": generation, "epoch": epoch, "reload": reload} | (context or {})
        self._nodes.append(NODE.load()(config, Context(pipeline="vendas", pipeline_id="p1", scratch=Path(), **copy)))
        return self._nodes[-1]

    def open(self, **settings):
        node = self.node(**settings)
        node.open()
        return node

    def load(self, *messages, **settings):
        """Delivers one batch with a new node, and returns the reasons for its dead letters."""
        node = self.node(**settings)
        try:
            node.open()
            return deliver(node, *messages)
        finally:
            node.close()

    def close_nodes(self):
        for node in self._nodes:
            node.close()

    def close(self):
        self.close_nodes()
        self.admin.close()


@pytest.fixture(name="db")
def destination(database):
    db = Destination(database)
    yield db
    db.close()


def new_role(db):
    """Creates a role that may only connect, and returns its name and DSN."""
    role = f"role_{uuid.uuid4().hex[:8]}"
    db.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'a-secret'; REVOKE ALL ON SCHEMA public FROM PUBLIC")
    db.sql(f"REVOKE TEMP ON DATABASE {db.admin.info.dbname} FROM PUBLIC")
    return role, make_conninfo(db.dsn, user=role, password="a-secret")


def batch(*messages, halt=False):
    """Makes a batch. Each argument is a `Message`, the bytes of a value, or an object to encode as JSON."""
    return Batch.of(map(_message, messages), halt=halt)


def _message(content):
    if isinstance(content, Message):
        return content
    return Message(value=content if isinstance(content, bytes) else json.dumps(content).encode())


def delete(key):
    return Message(key=key if isinstance(key, bytes) else json.dumps(key).encode())


def deliver(node, *messages, offsets=None):
    written = batch(*messages)
    node.write(written)
    node.commit(offsets or {})
    return written.rejections


def failure(node, action):
    """Runs an action that must fail, and returns the failure as the runtime would classify it."""
    try:
        action()
    except Exception as error:
        return node.classify(error) or error
    pytest.fail("it did not fail")
