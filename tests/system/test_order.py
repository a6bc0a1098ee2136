"""The last acknowledged update of a row wins, through a real `duto up`, behind a backlog."""

from confluent_kafka import murmur2

from tests.support.duto import http_input, postgres, query

ROWS = 200
REKEYING = """import json, duto

def process(m):
    event = m.json()
    key = None if event["n"] % 2 else str(event["event"]).encode()
    return duto.Message(key=key, value=json.dumps({"id": event["id"], "n": event["n"]}).encode())
"""


def upsert(id, reads, warehouse, table):
    return postgres(id, reads, warehouse, table, mode="upsert", key=["id"])


def update(pipeline, n, node=1, spell=int):
    rows = ({"id": spell(id), "event": n * ROWS + id, "n": n} for id in range(ROWS))
    pipeline.send(*rows, node=node)


def values(database, table):
    return query(database, f"SELECT n, count(*) FROM {table} GROUP BY n")


def test_the_last_update_wins_with_no_key_another_spelling_or_a_function_that_rekeys(pipeline, database, warehouse):
    function = {"id": 5, "type": "transform.python", "from": ["n2"], "config": {"source": REKEYING}}
    pipeline.publish(
        http_input(1, key=None),
        http_input(2),
        upsert(3, ["n1"], warehouse, "keyless"),
        upsert(4, ["n2"], warehouse, "spelled"),
        function,
        upsert(6, ["n5"], warehouse, "rekeyed"),
    )
    for id in (3, 4, 6):
        pipeline.call("POST", f"/nodes/{id}/pause")
    for n in range(5):
        update(pipeline, n)
        update(pipeline, n, 2, float if n % 2 else int)
    pipeline.wait_caught_up()
    pipeline.call("POST", "/resume")
    pipeline.wait_caught_up()
    assert [values(database, table) for table in ("keyless", "spelled", "rekeyed")] == [[(4, ROWS)]] * 3
    keyed = pipeline.messages("n2-out")
    assert {"7", "7.0"} <= {message["key"] for message in keyed}
    assert len({message["partition"] for message in keyed}) == 6


def test_the_last_update_wins_across_changes_of_key_and_in_a_replay(pipeline, database, warehouse):
    output = upsert(2, ["n1"], warehouse, "orders")
    pipeline.publish(http_input(), output)
    pipeline.call("POST", "/nodes/2/pause")
    # The backlog lies outside the first partition, so a reader that took all side by side would finish that one sooner.
    elsewhere = [id for id in range(ROWS) if murmur2(b"%d" % id, 6)]
    pipeline.send(*({"id": id, "n": 0, "filler": "x" * 10_000} for id in elsewhere * 8))
    for n, key in enumerate(["event", "id"], 1):
        plan = pipeline.publish(http_input(key=key), output)["plan"]
        assert "keep to one partition" in plan["nodes"][0]["notes"][0]
        update(pipeline, n)
    pipeline.call("POST", "/nodes/2/resume")
    pipeline.wait_caught_up()
    assert values(database, "orders") == [(2, ROWS)]
    query(database, "UPDATE orders SET n = -1")
    pipeline.call("POST", "/nodes/2/replay")
    pipeline.wait_caught_up()
    assert values(database, "orders") == [(2, ROWS)]
