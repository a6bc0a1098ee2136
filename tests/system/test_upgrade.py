"""A home that format 1 left in mid-work, opened by today's code."""

import json
import sqlite3
from collections import Counter
from contextlib import closing
from hashlib import sha256
from types import SimpleNamespace

import httpx
from confluent_kafka import murmur2

from tests.compat.release import FORMAT_1, ROOT, install
from tests.support.duto import Duto, go, http_input, postgres, query
from tests.support.http_receiver import Receiver
from tests.support.projects import CSV, Project
from tests.support.waiting import wait_for

KEYS = 7
REFUSED = (13, 27, 41)
TABLE = f"""CREATE TABLE orders (
    arrival bigint GENERATED ALWAYS AS IDENTITY, id int, n int CONSTRAINT picky CHECK (n NOT IN {REFUSED}))"""
COUNTING = """
import duto
import duto_runtime

counts = duto.app.Table("counts", default=int)

@duto.app.agent(duto.input())
async def count(orders):
    async for order in orders:
        counts[order["id"]] += 1
        seen = {"id": order["id"], "n": order["n"], "count": counts[order["id"]], "code": duto_runtime.__file__}
        await duto.output().send(key=str(order["id"]), value=seen)
"""
GO, APPEND, FAUST, UPSERT, SINGLES, BATCHES = range(2, 8)


def nodes(secret, url):
    return [
        http_input(),
        go(GO, ["n1"]),
        postgres(APPEND, ["n2"], secret),
        {"id": FAUST, "type": "transform.faust", "from": ["n1"], "config": {"source": COUNTING}},
        postgres(UPSERT, ["n4"], secret, "counts", mode="upsert", key=["id"]),
        {"id": SINGLES, "type": "output.http", "from": ["n1"], "config": {"url": f"{url}/singles"}},
        {"id": BATCHES, "type": "output.http", "from": ["n1"], "config": {"url": f"{url}/batches", "batch": 10}},
    ]


def send(pipeline, numbers):
    pipeline.send(*({"id": n % KEYS, "n": n} for n in numbers))


def requests(receiver, path, status):
    """The body of each request that got this answer, with its `Idempotency-Key`."""
    answered = (seen for seen in list(receiver.requests) if (seen.path, seen.status) == (path, status))
    return [(seen.body, seen.headers["Idempotency-Key"]) for seen in answered]


def format_1_keys(duto, pipeline):
    """By body, the `Idempotency-Key` that format 1 gives each message that the Input has taken."""
    with closing(sqlite3.connect(duto.home / "duto.db")) as store:
        ids = "SELECT pipeline_id, topic_id FROM duto_topics WHERE name = ?"
        pipeline_id, topic_id = store.execute(ids, [f"{pipeline.name}-n1-out"]).fetchone()
    keys = {}
    for message in pipeline.messages("n1-out"):
        named = f"{pipeline_id} {SINGLES} 1 message {topic_id}:{message['partition']}:{message['offset']}"
        keys[message["value"].encode()] = f'"{sha256(named.encode()).hexdigest()[:32]}"'
    return keys


def letters(pipeline):
    fields = ("id", "key", "value", "error", "topic", "partition", "offset", "time", "rejected_at")
    return {json.loads(each["value"])["n"]: [each[name] for name in fields] for each in pipeline.dead_letters(APPEND)}


def marts(duto, project):
    asked = {"sql": f"SELECT uf, receita FROM {project.workspace}_gold.por_uf ORDER BY uf"}
    return [(row["uf"], row["receita"]) for row in duto.call("POST", "/medallions/query", asked)["items"]]


def assert_counted(database, total, code):
    """Faust has counted each of the first messages once, and its last results came from the sources in `code`."""
    rows = query(database, "SELECT id, count, code FROM counts")
    assert {id: count for id, count, _ in rows} == Counter(n % KEYS for n in range(total))
    assert all(file.startswith(f"{code}/") for *_, file in rows), rows


def leave_in_mid_work(duto, database, receiver):
    """Of 200 messages, every node has handled the first 100, and some have handled 50 more."""
    pipeline, project = duto.pipeline("vendas"), Project(duto)
    pipeline.publish(*nodes(duto.secret(database), receiver.url))
    project.publish()
    (project.files / "vendas.csv").write_text(CSV)
    run = project.ended(project.start())
    token = duto.call("POST", "/tokens", {"name": "bi", "role": "viewer"})["token"]
    endpoint = pipeline.wait_running()[1]["endpoint"]
    send(pipeline, range(100))
    pipeline.wait_caught_up()

    pipeline.call("POST", f"/nodes/{APPEND}/pause")
    query(database, "ALTER TABLE orders DROP CONSTRAINT picky")
    redriven = {"ids": [letters(pipeline)[REFUSED[0]][0]]}
    assert pipeline.call("POST", f"/nodes/{APPEND}/dead-letters/redrive", redriven)["redriven"] == 1

    receiver.answer = lambda seen: 503
    send(pipeline, range(100, 150))
    wait_for(lambda: requests(receiver, "/singles", 503) and requests(receiver, "/batches", 503), what="the outage")
    wait_for(lambda: query(database, "SELECT sum(count) FROM counts") == [(150,)], what="150 to be counted")
    for node in GO, FAUST:
        pipeline.call("POST", f"/nodes/{node}/pause")
    send(pipeline, range(150, 200))

    keys = format_1_keys(duto, pipeline)
    assert len(keys) == 200
    assert sorted(requests(receiver, "/singles", 204)) == sorted(
        (body, key) for body, key in keys.items() if json.loads(body)["n"] < 100
    )
    assert (run["state"], sorted(letters(pipeline))) == ("succeeded", [*REFUSED[1:]])
    assert query(database, "SELECT count(*) FROM orders") == [(100 - len(REFUSED),)]
    return SimpleNamespace(
        project=project, run=run, token=token, endpoint=endpoint, keys=keys, letters=letters(pipeline)
    )


def leave_updates_unread(duto, database):
    """A paused upsert, with a long backlog in every partition but the first. Returns the ids of its rows."""
    pipeline = duto.pipeline("precos")
    pipeline.publish(http_input(), postgres(2, ["n1"], duto.secret(database), "prices", mode="upsert", key=["id"]))
    pipeline.call("POST", "/nodes/2/pause")
    ids = [id for id in range(200) if murmur2(b"%d.0" % id, 6)]
    pipeline.send(*({"id": float(id), "n": 0, "filler": "x" * 10_000} for id in ids * 8))
    return ids


def assert_later_updates_win(duto, database, ids):
    pipeline = duto.pipeline("precos")
    for n, spell in enumerate((float, int), 1):
        pipeline.send(*({"id": spell(id), "n": n} for id in ids))
    pipeline.call("POST", "/nodes/2/resume")
    pipeline.wait_caught_up()
    assert query(database, "SELECT n, count(*) FROM prices GROUP BY n") == [(2, len(ids))]


def assert_delivered(pipeline, database, receiver, total, absent=()):
    """Every Output has each of the first messages once, and those of a key in order."""

    def check(numbers, absent=(), late=()):
        assert sorted(numbers) == [n for n in range(total) if n not in absent]
        for key in range(KEYS):
            own = [n for n in numbers if n % KEYS == key and n not in late]
            assert own == sorted(own)

    pipeline.wait_caught_up()
    check([n for (n,) in query(database, "SELECT n FROM orders ORDER BY arrival")], absent, REFUSED)
    check([json.loads(body)["n"] for body, _ in requests(receiver, "/singles", 204)])
    check([each["n"] for body, _ in requests(receiver, "/batches", 204) for each in json.loads(body)])
    assert_counted(database, total, ROOT)
    assert len(pipeline.messages(f"n{FAUST}-out")) == total


def test_a_home_that_format_1_left_in_mid_work_goes_on_whole_with_nothing_repeated(tmp_path, kafka_programs, database):
    query(database, TABLE)
    home, compiling = tmp_path / "home", {"PYTHONDONTWRITEBYTECODE": ""}
    with Receiver() as receiver:
        with Duto(home, env=compiling, command=install(FORMAT_1, tmp_path)) as old:
            left = leave_in_mid_work(old, database, receiver)
            updated = leave_updates_unread(old, database)
            assert_counted(database, 150, tmp_path / "source")
            described = json.loads((ROOT / "tests/compat/golden/format1/openapi.json").read_bytes())
            assert old.api.get(f"{old.url}/api/v1/openapi.json").json()["paths"].keys() == described["paths"].keys()
        sealed = set(requests(receiver, "/batches", 503))
        receiver.answer = lambda seen: 204

        with Duto(home) as duto:
            pipeline, project = duto.pipeline("vendas"), left.project
            found = pipeline.wait_running()
            assert {id for id, node in found.items() if node["state"] == "paused"} == {GO, APPEND, FAUST}
            assert (found[1]["endpoint"], letters(pipeline)) == (left.endpoint, left.letters)
            viewer = {"Authorization": f"Bearer {left.token}"}
            assert httpx.get(f"{duto.url}/api/v1/me", headers=viewer, trust_env=False).json()["role"] == "viewer"

            assert_later_updates_win(duto, database, updated)

            # The backlog and the redrive go through the old Go build, Faust's state and the stored offsets.
            for node in GO, APPEND, FAUST:
                pipeline.call("POST", f"/nodes/{node}/resume")
            assert_delivered(pipeline, database, receiver, 200, absent=REFUSED[1:])
            assert dict(requests(receiver, "/singles", 204)) == left.keys
            assert sealed <= set(requests(receiver, "/batches", 204))

            # The same document needs no consent and replays nothing; old letters can be redriven; new messages flow.
            draft = pipeline.call("GET", "/draft")
            draft["nodes"][0]["label"] = "Orders"
            pipeline.publish(*draft["nodes"])
            assert pipeline.call("POST", f"/nodes/{APPEND}/dead-letters/redrive")["redriven"] == 2
            send(pipeline, range(200, 250))
            assert_delivered(pipeline, database, receiver, 250)
            assert len({key for _, key in requests(receiver, "/singles", 204)}) == 250
            assert not any(node["dead_letters"] or node["error"] for node in pipeline.wait_running().values())

            project.duto = duto
            assert project.call("GET", f"/runs/{left.run['id']}")["finished_at"] == left.run["finished_at"]
            assert marts(duto, project) == [("RJ", 0.2), ("SP", 12345678901244.6)]
            (project.files / "vendas.csv").write_text(f"{CSV}5,RJ,1.00,555,e\n")
            assert project.ended(project.start())["state"] == "succeeded"
            assert marts(duto, project) == [("RJ", 1.2), ("SP", 12345678901244.6)]
