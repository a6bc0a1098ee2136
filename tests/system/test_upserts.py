"""Upserts with `version` and `children` through redrives and replays, with real processes."""

import pytest

from tests.support.duto import http_input, postgres, query

DELETING = """
def process(message):
    return message.replace(value=None) if "gone" in message.json() else message
"""


def order(id, version, *quantities):
    return {"id": id, "v": version, "itens": [{"qtd": each} for each in quantities]}


@pytest.mark.soak
def test_redrives_and_replays_agree_with_the_version(duto, pipeline, database, warehouse):
    def cli(command, *arguments):
        done = duto.cli(command, pipeline.name, *arguments)
        assert done.returncode == 0, done.stderr
        pipeline.wait_caught_up()
        return done.stdout

    def loaded():
        return query(database, "SELECT id, v, qtd FROM pedidos FULL JOIN itens USING (id) ORDER BY id, position")

    query(database, "CREATE TABLE itens (id bigint, qtd int CONSTRAINT few CHECK (qtd < 100))")
    deleting = {"id": 2, "type": "transform.python", "from": ["n1"], "config": {"source": DELETING}}
    settings = {"mode": "upsert", "key": ["id"], "version": "v", "children": {"itens": "itens"}}
    pipeline.publish(http_input(), deleting, postgres(3, ["n2"], warehouse, "pedidos", **settings))
    pipeline.send(order(1, 5, 1, 500), order(1, 4, 2), order(2, 5, 500), order(2, 6, 3))
    pipeline.send(order(3, 1, 4), {"id": 3, "gone": True}, order(3, 2, 5))
    pipeline.send(order(4, 1, 6), {"id": 4, "gone": True}, order(4, 1, 6))
    pipeline.wait_caught_up()
    assert loaded() == [(1, 4, 2), (2, 6, 3), (3, 2, 5)]

    query(database, "ALTER TABLE itens DROP CONSTRAINT few")
    assert "1 superseded" in cli("redrive", 3)
    expected = [(1, 5, 1), (1, 5, 500), (2, 6, 3), (3, 2, 5)]
    assert loaded() == expected
    for start in ([], ["--from-time", "1h"]):
        cli("replay", 3, *start, "--wait")
        assert loaded() == expected
