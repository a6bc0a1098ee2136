"""Dead letters, from their causes to their redrive, with real processes."""

import json
import re
import signal
import threading
from base64 import b64decode
from contextlib import suppress

import httpx
import pytest

from tests.support.duto import Duto, http_input, postgres, query, row_count
from tests.support.http_receiver import receiver  # noqa: F401
from tests.support.restores import dump, restore
from tests.support.waiting import wait_for

STRICT = """
def process(message):
    order = message.json()
    return {"id": order["id"], "total": int(order["total"]), "origin": message.topic}
"""
FIXED = STRICT.replace('order["total"]', 'order["total"].removeprefix("R$ ")')
DELETING = """
def process(message):
    order = message.json()
    return message.replace(value=None) if "gone" in order else {"id": order["id"], "total": int(order["total"])}
"""
MAPPING = """
def process(message):
    event = message.json()
    if "bad" in event:
        raise ValueError("it is bad")
    return {name: event[name] for name in ("id", "total", "status") if name in event}
"""
COUNTING = """
import duto

totals = duto.app.Table("totals", default=int)

@duto.app.agent(duto.input())
async def add(orders):
    async for order in orders:
        totals[order["id"]] += order["total"]
        await duto.output().send(key=str(order["id"]), value={"id": order["id"], "total": totals[order["id"]]})
"""


def python(id, reads, source):
    return {"id": id, "type": "transform.python", "from": reads, "config": {"source": source}}


def upsert(id, reads, secret, table="orders"):
    return postgres(id, reads, secret, table, mode="upsert", key=["id"])


def letters(pipeline, method, node, path, body=None, **options):
    return pipeline.call(method, f"/nodes/{node}/dead-letters{path}", body, **options)


def redrive(pipeline, node, **body):
    done = letters(pipeline, "POST", node, "/redrive", body or None)
    return done["redriven"], done["superseded"], done["uncertain"]


def totals(database, table="orders"):
    return dict(query(database, f"SELECT id, total FROM {table}"))


def test_a_fixed_function_redrives_its_dead_letters_while_a_siblings_count_stays_the_same(
    duto, pipeline, database, warehouse
):
    def cli(command, *arguments, **options):
        done = duto.cli(command, pipeline.name, *arguments, **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done.stdout

    def publish(source):
        outputs = postgres(3, ["n2"], warehouse), postgres(4, ["n1"], warehouse, "sibling")
        pipeline.publish(http_input(), python(2, ["n1"], source), *outputs)

    publish(STRICT)
    pipeline.send(*({"id": id, "total": f"R$ {id}" if id % 5 == 0 else str(id)} for id in range(100)))
    pipeline.send({"id": 100}, {"id": 101}, {"id": 102})
    pipeline.wait_caught_up()
    assert (row_count(database), row_count(database, "sibling")) == (80, 103)
    money, missing = cli("dead-letters", "--by-cause", "--json")["items"]
    assert (money["node"], money["count"], missing["count"]) == (2, 20, 3)
    assert missing["error"] == "KeyError at line 4: 'total'"

    # Before the fix they come back as they were, with the same identity and origin.
    def identities():
        return sorted((each["id"], each["topic"], each["offset"], each["time"]) for each in pipeline.dead_letters(2))

    before = identities()
    assert redrive(pipeline, 2) == (23, 0, 0)
    pipeline.wait_caught_up()
    wait_for(lambda: [each["redrives"] for each in pipeline.dead_letters(2)] == [1] * 23)
    assert identities() == before

    publish(FIXED)
    assert "Redrove 20 dead letters to n2" in cli("redrive", 2, "--cause", money["id"])
    first, second, third = sorted(
        cli("dead-letters", 2, "--cause", missing["id"], "--json")["items"], key=lambda x: x["key"]
    )
    assert "corrected" in cli("correct", 2, first["id"], "--value-file", "-", stdin='{"id": 100, "total": "100"}')
    assert cli("redrive", "n2", first["id"], "--json")["redriven"] == 1
    letters(pipeline, "DELETE", 2, f"/{second['id']}", expect=204)
    assert [each["id"] for each in pipeline.dead_letters(2)] == [third["id"]]
    assert cli("discard", 2, "--all") == "Discarded 1 dead letter.\n"
    assert redrive(pipeline, 2) == (0, 0, 0)

    wait_for(lambda: row_count(database) >= 101)
    pipeline.wait_caught_up()
    rows = query(database, "SELECT id, total, origin FROM orders ORDER BY id")
    assert rows == [(id, id, f"{pipeline.name}-n1-out") for id in range(101)]
    assert (row_count(database, "sibling"), pipeline.topics()["n1-out"]["messages"]) == (103, 103)
    assert pipeline.nodes()[2]["dead_letters"] == 0
    entries = [each for each in duto.call("GET", "/audit")["items"] if each["target"] == pipeline.name]
    deeds = [(each["action"], each["detail"]["count"]) for each in entries if each["action"].startswith("dead_letters")]
    assert [f"{action.partition('.')[2]} {count}" for action, count in reversed(deeds)] == [
        *("redrive 23", "redrive 20", "correct 1", "redrive 1", "discard 1", "discard 1")
    ]


def test_a_redrive_never_overwrites_a_newer_row_or_brings_back_a_deleted_one(pipeline, database, warehouse):
    def publish(source):
        pipeline.publish(http_input(), python(2, ["n1"], source) | {"scale": {"min": 2}}, upsert(3, ["n2"], warehouse))

    publish(DELETING)
    pipeline.send(*({"id": id, "total": "1.5"} for id in range(20)))
    pipeline.send({"id": 0, "total": 2}, {"id": 1, "total": 2}, {"id": 1, "gone": True})
    pipeline.wait_caught_up()
    assert totals(database) == {0: 2}

    publish(DELETING.replace('int(order["total"])', 'int(float(order["total"]))'))
    pipeline.call("POST", "/nodes/2/pause")
    assert redrive(pipeline, 2) == (20, 0, 0)
    assert pipeline.nodes()[2]["lag"] == 20
    refusal = pipeline.call("POST", "/nodes/2/replay", expect=409)
    assert "unread_redrives" in [loss["code"] for loss in refusal["data_loss"]]

    # These come after the redrive, and wait beside the redriven dead letters for the copy that gets their partition.
    pipeline.send(*({"id": id, "total": 3} for id in range(2, 10)), *({"id": id, "gone": True} for id in range(10, 15)))
    pipeline.call("POST", "/nodes/2/resume")
    pipeline.wait_caught_up()
    assert totals(database) == {0: 2} | dict.fromkeys(range(2, 10), 3) | dict.fromkeys(range(15, 20), 1)

    held = {(int(each["key"]), each["state"]) for each in pipeline.dead_letters(3)}
    assert {(0, "superseded"), (1, "superseded")} <= held <= {(id, "superseded") for id in range(15)}
    assert redrive(pipeline, 3, allow_data_loss=True) == (0, len(held), 0)
    assert letters(pipeline, "POST", 3, "/discard", {"state": "superseded"}) == {"discarded": len(held)}
    assert f"_duto-{pipeline.name}-n2-redrive-1" in pipeline.topics(internal=True)

    pipeline.send({"id": 50, "total": "1,5"})
    wait_for(lambda: pipeline.dead_letters(2))
    publish(DELETING.replace('int(order["total"])', "9"))
    pipeline.call("POST", "/nodes/2/replay")
    (skipped,) = letters(pipeline, "POST", 2, "/redrive")["skipped"]
    assert (skipped["state"], "replay" in skipped["reason"]) == ("superseded", True)
    wait_for(lambda: totals(database).get(50) == 9)
    wait_for(lambda: not any("redrive" in name for name in pipeline.topics(internal=True)), 60, "the topic to go")


def test_outputs_take_their_own_dead_letters_again_under_traffic(pipeline, database, warehouse, receiver):  # noqa: F811
    query(database, "CREATE TABLE orders (id int PRIMARY KEY, total int CONSTRAINT positive CHECK (total > 0))")
    receiver.answer = lambda seen: 422 if b"-1" in seen.body else None
    hook = {"id": 3, "type": "output.http", "from": ["n1"], "config": {"url": receiver.url + "/{topic}"}}
    pipeline.publish(http_input(), upsert(2, ["n1"], warehouse), hook)
    pipeline.send(*({"id": id, "total": -1} for id in range(200)))
    pipeline.wait_caught_up()
    assert [[cause["count"] for cause in letters(pipeline, "GET", n, "/causes")["items"]] for n in (2, 3)] == [
        [200]
    ] * 2

    query(database, "ALTER TABLE orders DROP CONSTRAINT positive")
    receiver.answer = lambda seen: None
    outcome, updated = [], 0
    (redriving := threading.Thread(target=lambda: outcome.extend(redrive(pipeline, 2)))).start()
    while redriving.is_alive() and updated < 150:
        pipeline.send({"id": updated, "total": 5})
        updated += 1
    redriving.join()
    assert redrive(pipeline, 3) == (200, 0, 0)
    pipeline.wait_caught_up()

    assert (sum(outcome), outcome[0] >= 50) == (200, True)
    assert totals(database) == {id: 5 if id < updated else -1 for id in range(200)}
    assert len(receiver.accepted()) == 200 + updated
    assert len({seen.headers["Idempotency-Key"] for seen in receiver.requests}) == 400 + updated
    assert {seen.path for seen in receiver.requests} == {f"/{pipeline.name}-n1-out"}


def test_what_cannot_be_known_goes_only_with_consent_and_bad_requests_change_nothing(pipeline, database, warehouse):
    query(database, "CREATE TABLE raw (id int PRIMARY KEY, total int)")
    agents = {"id": 2, "type": "transform.faust", "from": ["n1"], "config": {"source": COUNTING}}
    brief = http_input() | {"topic": {"retention": "1s"}}
    pipeline.publish(brief, agents, upsert(3, ["n2"], warehouse), upsert(4, ["n1"], warehouse, "raw"))
    pipeline.send({"id": 3, "total": 10}, {"id": 3, "total": "five"}, {"id": 3, "total": 100})
    wait_for(lambda: totals(database) == {3: 110})
    wait_for(lambda: pipeline.topics()["n1-out"]["messages"] == 0, 60, "the topic to be trimmed")
    (letter,) = pipeline.dead_letters(2)
    path = f"/{letter['id']}"

    assert letters(pipeline, "POST", 1, "/redrive", expect=409)["code"] == "input_letters"
    letters(pipeline, "POST", 9, "/redrive", expect=404)
    letters(pipeline, "POST", 2, "/discard", {}, expect=400)
    for action in ("/redrive", "/discard"):
        letters(pipeline, "POST", 2, action, {"ids": [letter["id"], "0" * 16]}, expect=404)
        letters(pipeline, "POST", 2, action, {"cause": "0" * 8}, expect=404)
        letters(pipeline, "POST", 2, action, {"ids": []}, expect=422)
        letters(pipeline, "POST", 2, action, {"id": letter["id"]}, expect=422)
    letters(pipeline, "PATCH", 2, path, {}, expect=422)
    assert letters(pipeline, "GET", 2, path) == letter

    letters(pipeline, "PATCH", 2, path, {"value": '{"id": 3, "total": 5}'})
    assert redrive(pipeline, 2) == redrive(pipeline, 4) == (0, 0, 1)
    assert "keeps state" in letters(pipeline, "GET", 2, path)["skipped_because"]
    assert "trimmed" in letters(pipeline, "GET", 4, "", state="uncertain")["items"][0]["skipped_because"]
    assert redrive(pipeline, 2, allow_data_loss=True) == (1, 0, 0)
    wait_for(lambda: totals(database) == {3: 115}, 60, "the letter to join its key's state")
    assert totals(database, "raw") == {3: 100}
    topic = f"_duto-{pipeline.name}-n2-redrive-1"
    wait_for(lambda: pipeline.topics(internal=True)[topic]["messages"] == 0, 60, "the redriven letter to be trimmed")


def orders(database, table="orders"):
    return {id: (total, status) for id, total, status in query(database, f"SELECT id, total, status FROM {table}")}


def find_dead_letter(pipeline, node, text):
    (found,) = (each for each in pipeline.dead_letters(node) if text in (each["value"] or ""))
    return found


def send_apart(pipeline, *values):
    """Sends each message in a request of its own, so that their order is known."""
    for value in values:
        pipeline.send(value)
    pipeline.wait_caught_up()


def test_a_functions_dead_letters_are_checked_by_the_rows_that_it_makes_of_them(pipeline, database, warehouse):
    """Its messages are keyed by event, and only its results tell which order each is about."""
    for table in ("orders", "relayed"):
        query(database, f"CREATE TABLE {table} (id int PRIMARY KEY, total int, status text)")

    def publish(source):
        relay = python(5, ["n2"], "def process(message):\n    return message")
        outputs = upsert(3, ["n2"], warehouse), postgres(4, ["n2"], warehouse, "log")
        relayed = upsert(6, ["n5"], warehouse, "relayed")
        pipeline.publish(http_input(key="event"), python(2, ["n1"], source), *outputs, relay, relayed)

    publish(MAPPING)
    pipeline.wait_running()
    pipeline.call("POST", "/nodes/2/pause")
    history = [
        {"id": 1, "status": "new", "bad": 1},
        {"id": 1, "status": "paid"},
        {"id": 2, "total": 500, "status": "new", "bad": 1},
        {"id": 2, "status": "paid"},
        {"id": 3, "total": 1, "status": "new"},
        {"id": 3, "total": 3, "status": "paid", "bad": 1},
        {"id": 4, "total": 4, "status": "new", "bad": 1},
        {"id": 4, "status": "paid", "bad": 2},
    ]
    for event, change in enumerate(history):
        pipeline.send({"event": event} | change)
    pipeline.call("POST", "/nodes/2/resume")
    pipeline.wait_caught_up()

    publish(MAPPING.replace('"bad" in', '"worse" in'))
    assert redrive(pipeline, 2, ids=[find_dead_letter(pipeline, 2, '"bad": 2')["id"]]) == (1, 0, 0)
    assert redrive(pipeline, 2) == (4, 0, 0)
    wait_for(lambda: row_count(database, "log") == 8)
    pipeline.wait_caught_up()
    assert orders(database) == {1: (None, "paid"), 2: (500, "paid"), 3: (3, "paid"), 4: (4, "paid")}
    assert [(each["key"], each["state"]) for each in pipeline.dead_letters(3)] == [("0", "superseded")]
    assert all("duto-origin" not in each["headers"] for each in pipeline.dead_letters(3))

    # Past a second Function, only the fields that no other message sets are beyond doubt.
    assert orders(database, "relayed") == {1: (None, "paid"), 2: (500, "paid"), 3: (1, "new"), 4: (4, "paid")}
    assert sorted((each["key"], each["state"]) for each in pipeline.dead_letters(6)) == [
        (k, "uncertain") for k in "025"
    ]
    assert redrive(pipeline, 6, ids=[find_dead_letter(pipeline, 6, '"total":3')["id"]], allow_data_loss=True) == (
        1,
        0,
        0,
    )
    wait_for(lambda: orders(database, "relayed")[3] == (3, "paid"))

    before = orders(database)
    query(database, "DELETE FROM orders")
    pipeline.call("POST", "/nodes/3/replay")
    pipeline.wait(lambda nodes: nodes[3]["replay"]["finished"], "the replay")
    assert orders(database) == before


def test_an_upserts_partial_dead_letter_gives_way_only_in_the_fields_that_came_later(pipeline, database, warehouse):
    check = "CONSTRAINT small CHECK (total < 100) CONSTRAINT positive CHECK (total > 0)"
    query(database, f"CREATE TABLE orders (id int PRIMARY KEY, total int {check}, status text)")
    pipeline.publish(http_input(), upsert(2, ["n1"], warehouse))
    send_apart(
        pipeline,
        *({"id": id, "total": 500, "status": "new"} for id in range(1, 6)),
        {"id": 1, "status": "paid"},
        {"id": 2, "total": 2, "status": "paid"},
        {"id": 3, "total": -3, "status": "still refused"},
        {"id": 4, "total": -4, "status": "discarded"},
        {"id": 5, "total": 555},
    )
    letters(pipeline, "DELETE", 2, f"/{find_dead_letter(pipeline, 2, 'discarded')['id']}", expect=204)
    query(database, "ALTER TABLE orders DROP CONSTRAINT small")
    assert redrive(pipeline, 2, ids=[find_dead_letter(pipeline, 2, text)["id"] for text in ("555", "still")]) == (
        2,
        0,
        0,
    )
    wait_for(lambda: 5 in orders(database))
    pipeline.wait_caught_up()
    assert redrive(pipeline, 2) == (5, 1, 0)
    wait_for(lambda: len(orders(database)) == 5)
    pipeline.wait_caught_up()
    assert orders(database) == {1: (500, "paid"), 2: (2, "paid"), 3: (500, "new"), 4: (500, "new"), 5: (555, "new")}
    assert sorted((each["key"], each["state"]) for each in pipeline.dead_letters(2)) == [
        ("2", "superseded"),
        ("3", "rejected"),
    ]


def test_corrections_survive_replays_and_a_discarded_payload_is_gone(duto, pipeline, database, warehouse):
    query(database, "CREATE TABLE orders (id int, total int)")
    output = postgres(2, ["n1"], warehouse, on_reload="truncate")
    pipeline.publish(http_input(), output, python(3, ["n1"], STRICT), upsert(4, ["n3"], warehouse, "made"))
    send_apart(pipeline, {"id": 1, "total": 1}, *({"id": id, "total": f"secret-{id}"} for id in (2, 3, 4)))

    def correct(node, id, total):
        letter = next(each["id"] for each in pipeline.dead_letters(node) if each["key"] == str(id))
        return letters(pipeline, "PATCH", node, f"/{letter}", {"value": json.dumps({"id": id, "total": total})})["id"]

    def rows():
        return query(database, "SELECT id, total FROM orders ORDER BY id")

    def replay():
        query(database, "DELETE FROM made")
        for node in (2, 3):
            pipeline.call("POST", f"/nodes/{node}/replay", {"allow_data_loss": True})
        pipeline.wait(lambda nodes: nodes[2]["replay"]["finished"] and nodes[3]["replay"]["finished"], "the replays")
        pipeline.wait_caught_up()

    for node in (2, 3):
        assert redrive(pipeline, node, ids=[correct(node, 2, 2), correct(node, 4, "secret-again")]) == (2, 0, 0)
    waiting = {node: correct(node, 3, 3) for node in (2, 3)}
    wait_for(lambda: rows() == [(1, 1), (2, 2)] and totals(database, "made") == {1: 1, 2: 2})

    # Two operators have read the dead letter that was refused again, and each corrects it.
    letter = wait_for(lambda: [each for each in pipeline.dead_letters(2) if each["redrives"]])[0]
    path = f"/pipelines/{pipeline.name}/nodes/2/dead-letters/{letter['id']}"
    seen = {"If-Match": duto.api.get(path).headers["ETag"]}
    answers = [duto.api.patch(path, json={"value": f"secret-{who}"}, headers=seen) for who in ("ana", "bia")]
    assert [answer.status_code for answer in answers] == [200, 412]
    colleague = {"DUTO_TOKEN": duto.call("POST", "/tokens", {"name": pipeline.name, "role": "editor"})["token"]}
    command = "correct", pipeline.name, 2, letter["id"], "--value", "secret-caio"
    assert "meanwhile" in duto.cli(*command, env=colleague).stderr
    assert duto.call("GET", path)["value"] == "secret-ana"
    assert duto.cli(*command, "--if-match", answers[0].json()["etag"], env=colleague).returncode == 0

    def stored():
        paths = (f"/topics/_duto-{pipeline.name}-n2-{kind}/messages" for kind in ("dead-letters", "redrive-1"))
        items = (item for path in paths for item in duto.call("GET", path, start="earliest", limit=1000)["items"])
        return b"".join(b64decode(item.get("value_base64") or "") for item in items)

    assert b"secret-caio" in stored()
    duto.call("DELETE", path, expect=204)
    assert not re.findall(rb"secret-(?:2|4|again|ana|caio)", stored())

    replay()
    assert (rows(), totals(database, "made")) == ([(1, 1), (2, 2)], {1: 1, 2: 2})
    for node, id in waiting.items():
        assert redrive(pipeline, node, ids=[id]) == (1, 0, 0)
    wait_for(lambda: len(rows()) == len(totals(database, "made")) == 3)
    pipeline.wait_caught_up()
    replay()
    assert (rows(), totals(database, "made")) == ([(1, 1), (2, 2), (3, 3)], {1: 1, 2: 2, 3: 3})


def test_a_restored_destination_takes_each_redriven_dead_letter_once_and_in_order(
    pipeline, database, warehouse, programs
):
    for table, key in (("orders", "PRIMARY KEY"), ("log", "")):
        query(database, f"CREATE TABLE {table} (id int {key}, total int CHECK (total > 0), status text)")
    pipeline.publish(http_input(), upsert(2, ["n1"], warehouse), postgres(3, ["n1"], warehouse, "log"))
    send_apart(pipeline, {"id": 0, "total": 1})
    for table in ("orders", "log"):
        query(database, f"ALTER TABLE {table} DROP CONSTRAINT {table}_total_check")
    old = dump(programs, database)
    for table in ("orders", "log"):
        query(database, f"ALTER TABLE {table} ADD CHECK (total > 0)")
    send_apart(pipeline, {"id": 1, "total": 1}, {"id": 1, "total": -2, "status": "new"}, {"id": 1, "status": "paid"})
    for node in (2, 3):
        (letter,) = pipeline.dead_letters(node)
        value = '{"id": 1, "total": 2, "status": "new"}'
        letters(pipeline, "PATCH", node, f"/{letter['id']}", {"value": value})
        assert redrive(pipeline, node) == (1, 0, 0)
    wait_for(lambda: row_count(database, "log") == 4 and orders(database)[1] == (2, "paid"))
    pipeline.wait_caught_up()

    # The restored tables would take the original too.
    restore(programs, database, old)
    pipeline.send({"id": 2, "total": 9})
    wait_for(lambda: row_count(database, "log") >= 5 and orders(database).get(1) == (2, "paid"))
    pipeline.wait_caught_up()
    assert orders(database) == {0: (1, None), 1: (2, "paid"), 2: (9, None)}
    assert query(database, "SELECT total FROM log WHERE id = 1 ORDER BY total") == [(1,), (2,), (None,)]
    assert pipeline.dead_letters(2) == pipeline.dead_letters(3) == []


@pytest.mark.soak
def test_a_server_killed_in_mid_redrive_neither_loses_nor_doubles_a_dead_letter(broker, tmp_path, database):
    count = 30_000
    with Duto(tmp_path / "home", "--kafka", broker.bootstrap_servers) as duto:
        pipeline, output = duto.pipeline(), postgres(3, ["n2"], duto.secret(database))
        pipeline.publish(http_input(), python(2, ["n1"], STRICT), output)
        for start in range(0, count, 10_000):
            pipeline.send(*({"id": id, "total": "R$ 1"} for id in range(start, start + 10_000)))
        pipeline.wait(lambda nodes: nodes[2]["dead_letters"] == count, "every message to be rejected")
        pipeline.publish(http_input(), python(2, ["n1"], FIXED), output)

        def cut_short():
            with suppress(httpx.TransportError):
                redrive(pipeline, 2)

        (redriving := threading.Thread(target=cut_short)).start()
        pipeline.wait(lambda nodes: nodes[2]["dead_letters"] < count, "some letters to have moved")
        duto.stop(signal.SIGKILL)
        redriving.join()
        duto.start()
        assert redrive(pipeline, 2)[0] < count
        wait_for(lambda: row_count(database) >= count, 90)
        pipeline.wait_caught_up()
        assert query(database, "SELECT count(*), count(DISTINCT id) FROM orders") == [(count, count)]
        assert pipeline.nodes()[2]["dead_letters"] == 0
        pipeline.delete()
