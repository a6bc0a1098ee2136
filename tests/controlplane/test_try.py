"""Tests `duto try` against a running Duto."""

import json
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor

import psycopg
from confluent_kafka.admin import AdminClient

from tests.support.duto import PASS_THROUGH, go, http_input, postgres, query, row_count
from tests.support.trials import changes, python, write_pipeline
from tests.support.waiting import wait_for

PUBLISHED = """
    def process(message):
        order = message.json()
        if order["id"] in (4, 6):
            raise ValueError(f"order {order['id']} is refused")
        return order | {"total": order["preco"] * 2}
"""
DRAFT = """
    # Every line has moved.
    def process(message):
        order = message.json()
        if order["id"] in (3, 6):
            raise ValueError(f"order {order['id']} is refused")
        if order["id"] != 5:
            return {"total": order["preco"] * (3 if order["id"] == 2 else 2)} | order
"""


def lines(*ids):
    return "".join(f'{{"id": {id}, "preco": 19.90}}\n' for id in ids)


def by_key(trial):
    return {item["input"]["key"]: item for item in trial.items}


def test_a_draft_is_compared_and_nothing_moves(cli, duto, pipeline, broker, database, warehouse, tmp_path):
    def nodes(source):
        return http_input(), python(2, ["n1"], source), postgres(3, ["n2"], warehouse)

    def send(*ids):
        assert pipeline.post(lines(*ids), {"Content-Type": "application/x-ndjson"}).status_code == 202

    def exact_counts():
        topics = pipeline.topics()
        if all(each["exact"] and all(group["lag_exact"] for group in each["groups"]) for each in topics.values()):
            return {name: (topic["messages"], topic["groups"]) for name, topic in topics.items()}
        return None

    def snapshot():
        with AdminClient({"bootstrap.servers": broker.bootstrap_servers}) as admin:
            groups = admin.list_consumer_groups().result().valid
        topics = wait_for(exact_counts, 90, "exact counts")
        ours = {group.group_id for group in groups if pipeline.name in group.group_id}
        return ours, topics, query(database, "SELECT * FROM orders ORDER BY id"), pipeline.dead_letters(2)

    pipeline.publish(*nodes(PUBLISHED))
    file = write_pipeline(tmp_path, *nodes(DRAFT), name=pipeline.name)
    assert "its topics hold no messages" in cli("try", file, code=1)
    send(1, 2, 3, 4, 5, 6)
    wait_for(lambda: row_count(database) == 4, 90, "the orders")
    pipeline.wait_caught_up()
    pipeline.call("POST", "/nodes/2/pause")
    send(7)
    before, draft = snapshot(), pipeline.call("GET", "/draft")
    assert before[1]["n1-out"][1][0]["lag"] == 1

    trial = cli("try", file, "--json", "--save")
    items = by_key(trial)
    assert {key: item["verdict"] for key, item in items.items()} == {
        "1": "same",
        "2": "changed",
        "3": "newly_rejected",
        "4": "no_longer_rejected",
        "5": "dropped",
        "6": "same",
        "7": "same",
    }
    assert (trial.version, trial.counts["same"], trial.counts["new"]) == (1, 3, 0)
    assert changes(items["2"]) == [("value.total", "39.80", "59.70")]
    assert list(by_key(cli("try", file, "--json", "-n", 1))) == ["7"]
    output = cli("try", file, "--dead-letters")
    assert "was rejected by n2: ValueError at line 5: order 4 is refused" in output
    assert all(words in output for words in ("Tried 2 messages against version 1", "1 still rejected"))
    assert (snapshot(), pipeline.call("GET", "/draft")) == (before, draft)

    assert (trial.saved["added"], cli("test", file)) == (7, "7 cases passed.\n")
    write_pipeline(tmp_path, *nodes(PUBLISHED), name=pipeline.name)
    assert cli("test", file, code=1).endswith("3 cases passed, 4 failed.\n")

    (tail := tmp_path / "tail.json").write_text(json.dumps(vars(cli("dead-letters", pipeline.name, "--json"))))
    assert sorted(by_key(cli("try", file, "--file", tail, "--json"))) == ["4", "6"]
    tail.write_text(duto.cli("tail", f"{pipeline.name}-n1-out", "--json").stdout)
    pipeline.save(*nodes(DRAFT))
    again = cli("try", pipeline.name, "--file", tail, "--ignore", "value.total", "--json")
    assert (again.counts["same"], again.counts["changed"]) == (4, 0)


def test_results_are_matched_by_the_output_that_gets_them(cli, paused, nowhere, tmp_path):
    """Version 1 has no Transform. The draft puts two before its Output, and keys by another field."""
    (orders := tmp_path / "orders.ndjson").write_text('{"id":1,"k":1}\n{"id":2,"k":"b"}\n{"id":3}\n{"id":4,"k":4}\n')
    router = "def process(m):\n    return m.replace(route='odd') if m.key == b'4' else m"
    nodes = python(2, ["n1"], router, routes=["odd"]), go(4, ["n2-out"]), postgres(3, ["n4"], nowhere)
    file = write_pipeline(tmp_path, http_input(key="k"), *nodes, name=paused.name)
    trial = cli("try", file, "--file", orders, "--json")
    assert [item["verdict"] for item in trial.items] == ["same", "changed", "newly_rejected", "changed"]
    assert changes(trial.items[1]) == [("key", '"2"', '"b"')]
    assert changes(trial.items[3]) == [("route", '""', '"odd"'), ("outputs", '"n3"', '""')]
    assert [(each["topic"], each["outputs"]) for each in trial.items[0]["draft"]["results"]] == [("n4-out", [3])]

    cli("try", file, "--file", orders, "--save", cases := tmp_path / "mine.yaml")
    assert cli("test", file, cases) == "4 cases passed.\n"


def test_a_body_from_a_file_is_split_and_so_is_its_saved_case(cli, paused, nowhere, tmp_path):
    nodes = http_input(split="pedidos"), python(2, ["n1"], PUBLISHED), postgres(3, ["n2"], nowhere)
    file = write_pipeline(tmp_path, *nodes, name=paused.name)
    bodies = [{"pedidos": [{"id": id, "preco": 1} for id in ids]} for ids in ([1, 2], [3])]
    (orders := tmp_path / "orders.ndjson").write_text("\n".join(map(json.dumps, bodies)))
    trial = cli("try", file, "--file", orders, "--json", "--save")
    assert [[result["key"] for result in item["draft"]["results"]] for item in trial.items] == [["1", "2"], ["3"]]
    assert cli("test", file) == "2 cases passed.\n"


def test_no_secret_is_shown_or_saved(cli, duto, paused, nowhere, tmp_path):
    token = 'hunter2&"ç<hunter2'
    leaky = """
        import hashlib, os
        def process(message):
            token = os.environ["TOKEN"]
            print("using", token)
            if message.key == b"1":
                raise ValueError(token)
            if message.key == b"2":
                return message.replace(value=b"\\xff" + token.encode(), key=token, headers={"auth": token})
            return {token: token, "hash": hashlib.sha256(token.encode()).hexdigest(), "length": len(token)}
    """
    rewriter = PASS_THROUGH.replace('"duto"', '("duto"; "encoding/json")').replace(
        "return", "var v any\nif json.Unmarshal(m.Value, &v) == nil { m.Value, _ = json.Marshal(v) }\nreturn"
    )
    env = {"TOKEN": {"secret": (name := duto.secret(token))}}
    nodes = python(2, ["n1"], leaky, env=env), go(4, ["n2"], rewriter), postgres(3, ["n4"], nowhere)
    file = write_pipeline(tmp_path, http_input(), *nodes, name=paused.name)
    (orders := tmp_path / "orders.ndjson").write_text(lines(1, 2, 3))

    trial = cli("try", file, "--file", orders, "--json", "--save")
    saved = (tmp_path / "pipeline.test.yaml").read_text()
    assert "hunter2" not in json.dumps(vars(trial)) + saved + duto.log.read_text()
    binary, result = (item["draft"]["results"][0] for item in trial.items[1:])
    assert (b64decode(binary["value_base64"]), binary["key"], binary["headers"]) == (b"\xff***", "***", {"auth": "***"})
    assert ("value", '{"id":2,"preco":19.90}', f"base64:{binary['value_base64']}") in changes(trial.items[1])
    assert (json.loads(result["value"])["length"], trial.printed[0]) == (len(token), {"node": 2, "text": "using ***"})
    assert json.loads(result["value"])["hash"] not in saved
    assert (list(trial.saved["stand_ins"]), cli("test", file)) == ([name], "3 cases passed.\n")


def test_the_route_is_for_editors_and_says_what_it_cannot_do(duto, pipeline, nowhere):
    def error_body(status, **body):
        return json.dumps(pipeline.call("POST", "/try", body, status))

    message = {"key": None, "value_base64": b64encode(b"\xff").decode()}
    error_body(404)
    pipeline.save(http_input(), python(2, ["n1"]), postgres(3, [], "absent"))
    trial = pipeline.call("POST", "/try", {"messages": [message]})
    assert (trial["version"], trial["items"][0]["verdict"], trial["items"][0]["published"]) == (None, "new", None)
    assert trial["items"][0]["draft"]["results"][0]["value_base64"] == message["value_base64"]
    assert any(each["action"] == "pipeline.try" for each in duto.call("GET", "/audit")["items"])

    viewer = duto.call("POST", "/tokens", {"name": f"v-{pipeline.name}", "role": "viewer"})["token"]
    path = f"/pipelines/{pipeline.name}/try"
    assert duto.api.post(path, headers={"Authorization": f"Bearer {viewer}"}).status_code == 403
    assert "no dead letters" in error_body(409, dead_letters=True)
    assert "not both" in error_body(400, dead_letters=True, messages=[message])
    assert "1000" in error_body(422, limit=1001)
    assert "1000" in error_body(422, messages=[message] * 1001)
    assert "Choose from: n1-out" in error_body(400, topic="n9")
    needs_secret = python(2, ["n1"], env={"A": {"secret": "absent"}})
    assert "duto secret set absent" in error_body(422, document={"nodes": [http_input(), needs_secret]})

    # The published version does not start, and the draft is its fix.
    broken = python(2, ["n1"], "import absent\ndef process(message): ...")
    pipeline.publish(http_input(), broken, postgres(3, ["n2"], nowhere))
    pipeline.call("POST", "/pause")
    assert "No module named 'absent'" in error_body(422, messages=[message])
    trial = pipeline.call(
        "POST", "/try", {"messages": [message], "document": {"nodes": [http_input(), python(2, ["n1"])]}}
    )
    assert ("No module named 'absent'" in trial["published_error"], trial["counts"]["new"]) == (True, 1)


def test_previews_read_their_lookups_and_only_three_run_at_once(pipeline, database, warehouse):
    lookups = {"taxas": {"dsn": {"secret": warehouse}, "query": "select taxa from taxas"}}
    config = {"lookups": lookups, "query": "select taxa from messages, taxas"}
    sql = {"id": 2, "type": "transform.sql", "from": ["n1"], "config": config}
    request = {"document": {"nodes": [http_input(), sql]}, "messages": [{"value": '{"id": 1}'}]}
    waiting = "SELECT count(*) FROM pg_locks WHERE relation = 'taxas'::regclass AND NOT granted"

    with ThreadPoolExecutor() as pool, psycopg.connect(database) as locking:
        locking.execute("CREATE TABLE taxas AS SELECT 7 AS taxa")
        locking.commit()
        locking.execute("LOCK taxas")
        running = [pool.submit(pipeline.call, "POST", "/nodes/2/preview", request) for _ in range(3)]
        wait_for(lambda: query(database, waiting) == [(3,)])
        assert pipeline.call("POST", "/nodes/2/preview", request, 503)["code"] == "busy"
    answers = [*(each.result() for each in running), pipeline.call("POST", "/nodes/2/preview", request)]
    assert {each["items"][0]["draft"]["results"][0]["value"] for each in answers} == {'{"taxa":7}'}
