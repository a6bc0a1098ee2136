"""Partial replays, their progress, and `on_reload: swap`, through a real `duto up`."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from datetime import UTC, datetime

import psycopg
import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from tests.support.duto import http_input, postgres, query
from tests.support.snowflake_server import Warehouse, running_snowflake
from tests.support.waiting import wait_for

UPSERT = {"mode": "upsert", "key": ["id"]}
ROUTER = """def process(m):
    m.route = m.json()["to"]
    return [m]
"""


def python(source, **config):
    return {"id": 2, "type": "transform.python", "from": ["n1"], "config": {"source": source, **config}}


def stamping(stamp):
    return python(f"def process(m):\n    return m.json() | {{'by': {stamp!r}}}\n")


def send(pipeline, ids, **fields):
    pipeline.send(*({"id": id, **fields} for id in ids))
    pipeline.wait_caught_up()


def ids(database, table="orders"):
    return [id for (id,) in query(database, f"SELECT id FROM {table} ORDER BY id")]


def replay(pipeline, node, *options):
    done = pipeline.duto.cli("replay", pipeline.name, node, "--wait", *options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def refusal(pipeline, node, status=409, **request):
    return pipeline.call("POST", f"/nodes/{node}/replay", request, expect=status)


def test_what_a_bad_function_handled_is_redone_from_its_version(pipeline, database, warehouse):
    def publish(stamp):
        pipeline.publish(http_input(), stamping(stamp), postgres(3, ["n2"], warehouse, **UPSERT))

    def stamps():
        return dict(query(database, 'SELECT "by", array_agg(id ORDER BY id) FROM orders GROUP BY 1'))

    publish("good")
    send(pipeline, range(10))
    # These wait in the topic, and so meet the bad function although they are older than its version.
    pipeline.call("POST", "/nodes/2/pause")
    pipeline.send(*({"id": id} for id in range(10, 15)))
    publish("bad")
    pipeline.call("POST", "/nodes/2/resume")
    send(pipeline, range(15, 20))
    assert stamps() == {"good": list(range(10)), "bad": list(range(10, 20))}
    publish("fixed")
    assert refusal(pipeline, 2, from_version=3)["code"] == "nothing_to_replay"
    assert "has no version 9" in refusal(pipeline, 2, 404, from_version=9)["detail"]
    assert "Give one of the two" in refusal(pipeline, 2, 400, from_version=2, from_time="1h")["detail"]

    output = pipeline.pids()[3]
    said = replay(pipeline, 2, "--from-version", 2)
    assert "n2 reads 10 messages from version 2" in said
    assert "n2: the replay from version 2 has finished, 10 messages" in said
    pipeline.wait_caught_up()
    assert stamps() == {"good": list(range(10)), "fixed": list(range(10, 20))}
    assert (len(pipeline.messages("n2-out")), pipeline.pids()[3]) == (30, output)
    assert pipeline.call("GET", "/versions")["items"][0]["note"] == "Replay n2 from version 2 as v2"


def test_a_replay_from_a_time_skips_nothing_unread_and_empties_no_table(duto, pipeline, database, warehouse, broker):
    pipeline.publish(http_input() | {"topic": {"partitions": 1}}, postgres(2, ["n1"], warehouse, on_reload="truncate"))
    send(pipeline, range(10))
    since = datetime.now(UTC).isoformat()
    send(pipeline, range(10, 13))
    pipeline.call("POST", "/nodes/2/pause")
    pipeline.send(*({"id": id} for id in range(13, 30)))

    assert refusal(pipeline, 2, from_time=datetime.now(UTC).isoformat())["code"] == "nothing_to_replay"
    assert "is in the future" in refusal(pipeline, 2, 400, from_time="2999-01-01")["detail"]
    assert "is not a time" in refusal(pipeline, 2, 400, from_time="yesterday")["detail"]
    [loss] = refusal(pipeline, 2, from_time=since)["data_loss"]
    assert (loss["code"], "would append the same rows again" in loss["message"]) == ("repeats", True)
    scopes = {"from_time": "2h"}, {"from_time": "2h"}, {"from_version": 1}
    first, again, other = (pipeline.call("GET", "/nodes/2/replay/plan", **scope)["plan_id"] for scope in scopes)
    assert first == again != other

    waited = duto.cli("replay", pipeline.name, 2, "--from-time", since, "--allow-data-loss", "--wait")
    assert "it has read 3 of them before" in waited.stdout
    assert (waited.returncode, "n2 is paused" in waited.stderr) == (1, True)
    assert pipeline.nodes()[2]["replay"].items() >= {"done": 0, "total": 20, "finished": False, "version": 2}.items()
    assert "has read 0 of 20 messages (0%)" in duto.cli("status", pipeline.name).stdout

    pipeline.call("POST", "/nodes/2/resume")
    assert pipeline.wait(lambda nodes: nodes[2]["replay"]["finished"], "the replay")[2]["replay"]["done"] == 20
    assert ids(database) == sorted([*range(30), *range(10, 13)])

    admin = AdminClient({"bootstrap.servers": broker.bootstrap_servers})
    for deleted in admin.delete_records([TopicPartition(f"{pipeline.name}-n1-out", 0, 5)]).values():
        deleted.result()
    starts = {"from_time": since}, {"from_time": "2000-01-01"}, {"from_version": 2}, {"from_version": 1}
    planned = [refusal(pipeline, 2, **start)["plan"]["replays"][0] for start in starts]
    assert [(each["messages"], each["holds_beginning"]) for each in planned] == [(20, True), (25, False)] * 2


@pytest.mark.soak
def test_one_table_is_reloaded_under_traffic_and_the_other_gets_each_message_once(duto, pipeline, database, warehouse):
    with running_snowflake() as account, Warehouse(account) as snowflake:
        key = {"secret": duto.secret(account["private_key"])}
        loading = snowflake.settings | {
            "private_key": key,
            "table": "{value.to}",
            "flush": "200ms",
            "on_reload": "swap",
        }
        pipeline.publish(
            http_input(),
            python(ROUTER, routes=["a", "b"]),
            postgres(3, ["n2"], warehouse, "{value.to}", on_reload="truncate"),
            {"id": 4, "type": "output.snowflake", "from": ["n2"], "config": loading},
        )
        send(pipeline, range(10), to="a")
        send(pipeline, range(10), to="b")
        for table in "ab":
            query(database, f"INSERT INTO {table} (id) VALUES (-1)")
            snowflake.sql(f"INSERT INTO {table} (id) VALUES (-1)")
        pids = pipeline.pids()
        assert "Did you mean n2-a?" in refusal(pipeline, 3, table="n2-aa")["detail"]
        assert pipeline.pids() == pids

        sent = 10
        with ThreadPoolExecutor(1) as pool:
            replays = pool.submit(lambda: [replay(pipeline, node, "--table", "a") for node in (3, 4)])
            while not wait([replays], timeout=0.05).done:
                pipeline.send({"id": sent, "to": "b"})
                sent += 1
        assert all("10 messages of a from the beginning" in said for said in replays.result())
        assert ids(database, "a") == snowflake.column("SELECT id FROM a ORDER BY id") == list(range(10))
        pipeline.wait_caught_up()
        assert ids(database, "b") == snowflake.column("SELECT id FROM b ORDER BY id") == list(range(-1, sent))

    pipeline.call("POST", "/nodes/3/pause")
    pipeline.call("POST", "/nodes/3/replay", {"table": "a"}, expect=201)
    for request in ({"table": "b"}, {"from_time": "1h"}):
        assert refusal(pipeline, 3, **request)["code"] == "replay_unfinished"


def test_the_old_rows_stay_readable_through_a_kill_in_mid_swap_and_a_second_reload(pipeline, database, warehouse):
    def swapping():
        """Returns the session that has deleted the old rows and inserted the new, and waits at the gate."""
        return {pid for (pid,) in query(database, "SELECT pid FROM pg_locks WHERE NOT granted AND objid = 77")}

    def next_swap(seen):
        return seen | wait_for(lambda: swapping() - seen, 90, "a swap")

    pipeline.publish(http_input(), postgres(2, ["n1"], warehouse, on_reload="swap"))
    send(pipeline, range(500))
    query(
        database,
        "INSERT INTO orders VALUES (-1); CREATE VIEW seen AS TABLE orders; "
        "CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql "
        "AS 'BEGIN PERFORM pg_advisory_xact_lock(77); RETURN NULL; END'; "
        "CREATE TRIGGER gate AFTER INSERT ON orders EXECUTE FUNCTION gate()",
    )
    with psycopg.connect(database) as gate:
        gate.execute("SELECT pg_advisory_xact_lock(77)")
        [planned] = pipeline.call("POST", "/nodes/2/replay", {"allow_data_loss": True}, expect=201)["plan"]["replays"]
        assert (planned["messages"], planned["on_reload"]) == (500, "swap")
        sessions = next_swap(set())
        assert ids(database, "seen") == list(range(-1, 500))
        node = pipeline.wait(lambda nodes: nodes[2]["replay"]["swap_pending"], "the swap to show")[2]
        assert not node["replay"]["finished"]

        os.kill(node["replicas"][0]["pid"], signal.SIGKILL)
        sessions = next_swap(sessions)
        assert ids(database, "seen") == list(range(-1, 500))

        pipeline.send({"id": 500})
        [blocked] = pipeline.pids()[2]
        pipeline.call("POST", "/nodes/2/replay", expect=201)
        with suppress(ProcessLookupError):
            os.kill(blocked, signal.SIGKILL)  # It would otherwise be given 20 s to drain.
        next_swap(sessions)
        assert ids(database, "seen") == list(range(-1, 500))
    pipeline.wait(lambda nodes: nodes[2]["replay"]["finished"], "the second reload")
    assert ids(database, "seen") == list(range(501))
    assert query(database, "SELECT relname FROM pg_class WHERE relname ~ '^_duto_swap'") == []
