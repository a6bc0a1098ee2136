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
    """A database, and the nodes that a test opens on it."""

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
        place = {"node": node, "generation": generation, "epoch": epoch, "reload": reload} | (context or {})
        self._nodes.append(NODE.load()(config, Context(pipeline="vendas", pipeline_id="p1", scratch=Path(), **place)))
        return self._nodes[-1]

    def open(self, **settings):
        node = self.node(**settings)
        node.open()
        return node

    def load(self, *messages, **settings):
        """Deliver one batch with a node of its own, and return the reasons for its dead letters."""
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
    made = Destination(database)
    yield made
    made.close()


def new_role(db):
    """A role with no rights in the database but to connect, and its DSN."""
    role = f"role_{uuid.uuid4().hex[:8]}"
    db.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'a-secret'; REVOKE ALL ON SCHEMA public FROM PUBLIC")
    db.sql(f"REVOKE TEMP ON DATABASE {db.admin.info.dbname} FROM PUBLIC")
    return role, make_conninfo(db.dsn, user=role, password="a-secret")


def batch(*messages, halt=False):
    """Each is a `Message`, the bytes of a value, or what to encode as one."""
    return Batch.of(map(_message, messages), halt=halt)


def _message(given):
    if isinstance(given, Message):
        return given
    return Message(value=given if isinstance(given, bytes) else json.dumps(given).encode())


def delete(key):
    return Message(key=key if isinstance(key, bytes) else json.dumps(key).encode())


def deliver(node, *messages, offsets=None):
    given = batch(*messages)
    node.write(given)
    node.commit(offsets or {})
    return given.rejections


def failure(node, action):
    """The failure that the runtime would see."""
    try:
        action()
    except Exception as error:
        return node.classify(error) or error
    pytest.fail("it did not fail")
