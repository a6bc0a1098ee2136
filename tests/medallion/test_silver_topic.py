"""Tests a Silver over a topic's Bronze, on a real Kafka."""

from tests.support.topic_source import Topic


def test_a_delete_removes_the_earlier_rows_of_its_key(everywhere, broker):
    topic = Topic(everywhere, broker.bootstrap_servers)
    silver = {"silver": "s", "from": "bronze:t", "columns": {"n": "integer"}, "key": "id", "max_rejected": 0}
    topic.tasks.append(silver | {"pii": "id"})
    topic.load()
    assert everywhere.rows("SELECT id, n FROM silver.s") == []

    topic.send(("a", 1), ("a", b"{broken"), ("a", None), ("b", 2), ("b", 3), ("c", 4), ("c", None), ("c", 5))
    topic.send((None, b'{"id": "d", "n": 6}'), (None, None))
    topic.load()
    assert everywhere.rows("SELECT * FROM silver.s ORDER BY n") == [("b", 3), ("c", 5), ("d", 6)]
    rejected = everywhere.rows("SELECT _row, _reason FROM silver._rejected_s")
    causes = {row: reason.partition(":")[0] for row, reason in rejected}
    assert causes == dict.fromkeys([1, 2, 3, 6, 7, 10], "deleted") | {4: "duplicate"}
    columns = everywhere.entry("silver:_rejected_s").shape.columns
    assert {each.name for each in columns if each.pii} == {"id", "_key", "_unparsed"}


def test_a_topic_that_deletes_every_key_leaves_an_empty_table(medallion, broker):
    topic = Topic(medallion, broker.bootstrap_servers)
    topic.tasks.append({"silver": "s", "from": "bronze:t", "key": "_key"})
    topic.send(("a", 1), ("a", 2))
    topic.load()
    assert medallion.rows("SELECT _key, n FROM silver.s") == [("a", "2")]
    topic.send(("a", None))
    topic.load()
    assert medallion.rows("SELECT * FROM silver.s") == []
