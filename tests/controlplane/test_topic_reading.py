"""Checks a topic's partitions, and seeking in its messages."""

from dataclasses import replace
from datetime import datetime, timedelta

import pytest
from confluent_kafka.admin import NewTopic

from duto_controlplane.kafka import messages
from duto_controlplane.kafka.admin import Kafka
from duto_runtime.kafka.clients import Cluster
from tests.support.duto import http_input, postgres
from tests.support.waiting import wait_for


def cluster_of(duto):
    return Cluster({"bootstrap.servers": duto.call("GET", "/platform")["kafka"]["bootstrap_servers"]})


@pytest.fixture
def topic(duto, pipeline, nowhere):
    """Three partitions that a paused node has not read: 120 messages with ten keys, in two requests."""
    pipeline.publish(http_input() | {"topic": {"partitions": 3}}, postgres(2, ["n1"], nowhere))
    pipeline.call("POST", "/nodes/2/pause")
    pipeline.wait_running()
    for first in (0, 60):
        pipeline.send(*({"id": f"k{n % 10}", "n": n} for n in range(first, first + 60)))
    return f"/topics/{pipeline.name}-n1-out"


def test_a_topic_is_read_from_any_position_in_either_direction_and_no_offset_is_committed(duto, pipeline, topic):
    def read(expect=None, **params):
        return duto.call("GET", f"{topic}/messages", expect=expect, **params)

    def read_forwards(**params):
        pages = [read(limit=7, **params)]
        while pages[-1]["remaining"]:
            pages.append(read(limit=7, cursor=pages[-1]["next"], **params))
        return [item for page in pages for item in page["items"]]

    whole = read(start="earliest", limit=1000)
    everything = whole["items"]
    assert (len(everything), whole["previous"], whole["remaining"]) == (120, None, 0)
    assert read_forwards(start="earliest") == everything
    pages = [read(limit=7)]
    while pages[0]["previous"]:
        pages.insert(0, read(limit=7, before=pages[0]["previous"]))
    assert [item for page in pages for item in page["items"]] == everything
    assert read(limit=7, cursor=pages[3]["next"]) == pages[4]

    partition = everything[0]["partition"]
    assert read_forwards(partition=partition, offset=5) == [
        item for item in everything if item["partition"] == partition and item["offset"] >= 5
    ]
    assert read_forwards(offset=20) == [item for item in everything if item["offset"] >= 20]
    times = [datetime.fromisoformat(item["time"]) for item in everything]
    assert times == sorted(times)
    assert read_forwards(time=times[60].isoformat()) == everything[60:]
    assert read_forwards(time="0001-01-01T00:00:00Z") == everything
    for past_the_end in ({"time": (times[-1] + timedelta(days=1)).isoformat()}, {"offset": 10**17}):
        page = read(**past_the_end)
        assert (page["items"], page["next"]) == ([], whole["next"])
    for key in (f"k{n}" for n in range(4)):
        assert read_forwards(key=key) == [item for item in everything if item["key"] == key]
    assert len(read_forwards(key="k1", time=times[60].isoformat())) == 6
    assert read_forwards(key="k") == read_forwards(key="") == []

    assert "partitions 0 to 2" in read(400, partition=3)["detail"]
    assert "Give one" in read(400, offset=1, start="earliest")["detail"]
    assert "Give one" in read(400, cursor="0", before="0")["detail"]
    assert "older to newer" in read(400, key="k1", start="latest")["detail"]
    assert read(400, before="x")["code"] == "bad_cursor"
    read(422, time="2026-01-01T00:00:00")
    duto.call("GET", "/topics/absent", expect=404)

    detail = duto.call("GET", topic)
    group = f"{pipeline.name}-n2-v1"
    assert detail.pop("by_partition") == [
        {"partition": n, "start": 0, "end": count, "messages": count, "exact": True}
        | {"groups": [{"group": group, "offset": 0, "lag": count, "lag_exact": True}]}
        for n, count in ((n, sum(item["partition"] == n for item in everything)) for n in range(3))
    ]
    assert detail == pipeline.topics()["n1-out"]
    assert detail["groups"] == [{"name": group, "node": 2, "lag": 120, "lag_exact": True}]


def test_pages_miss_nothing_among_aborted_records_big_messages_and_clocks_that_jump(duto, pipeline, monkeypatch):
    cluster, name = cluster_of(duto), f"{pipeline.name}-odd"
    kafka = Kafka(cluster)
    kafka.admin.create_topics([NewTopic(name, 2)])[name].result()
    producer = cluster.producer({"transactional.id": name})
    producer.init_transactions()
    written = []
    for round in range(4):
        producer.begin_transaction()
        values = [b"%d-%d " % (round, n) * (300 if n % 7 == 0 else 1) for n in range(40)]
        for n, value in enumerate(values):
            producer.produce(name, value, b"%d" % (n % 5), partition=n % 2, timestamp=10**12 + n * 7919 % 100)
        producer.flush()
        (producer.abort_transaction if round == 1 else producer.commit_transaction)()
        written += [] if round == 1 else values
    ids = {name: kafka.describe([name])[name].id}
    retained = wait_for(
        lambda: (found := kafka.fetch_ranges(ids)[name]).ranges[0] == found.ranges[1] == range(84) and found
    )
    monkeypatch.setattr(messages, "PAGE_BYTES", 4000)

    def pages(read, backwards=False):
        left = retained
        while any(left.ranges.values()):
            page, at = read(left)
            yield [message.value for message in page]
            spans = {n: range(s.start, at[n]) if backwards else range(at[n], s.stop) for n, s in left.ranges.items()}
            left = replace(left, ranges=spans)

    with cluster.scanner() as scanner:
        for read in (messages.read_oldest, messages.read_newest):
            found = list(pages(lambda left, read=read: read(scanner, left, 25), read is messages.read_newest))
            assert sorted(value for page in found for value in page) == sorted(written)
            assert max(sum(map(len, page)) for page in found) <= 4000
        retained = replace(retained, ranges={0: range(12)})
        timed_out_pages = list(pages(lambda left: messages.search_key(scanner, left, 25, b"0", seconds=0)))
        assert len(timed_out_pages) == 12
        assert [value for page in timed_out_pages for value in page] == written[0:24:10]
    kafka.admin.delete_topics([name])[name].result()
