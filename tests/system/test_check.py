"""`duto check`."""

import json
import uuid

from psycopg.conninfo import make_conninfo

from tests.support.duto import http_input, postgres, query


def test_check_names_what_is_wrong_with_each_node_and_changes_nothing(duto, pipeline, database, warehouse, tmp_path):
    role = f"clerk_{uuid.uuid4().hex[:8]}"
    query(database, f"CREATE TABLE orders (id int); CREATE ROLE {role} LOGIN PASSWORD 'clerk-password'")
    query(database, f"GRANT SELECT ON orders TO {role}; GRANT DELETE ON orders TO {role}")
    clerk = duto.secret(make_conninfo(database, user=role, password="clerk-password"))
    nodes = [
        http_input(),
        postgres(2, ["n1"], warehouse, "new_table"),
        postgres(3, ["n1"], duto.secret(make_conninfo(database, password="not-the-password"))),
        postgres(4, ["n1"], clerk),
        postgres(5, ["n1"], warehouse, mode="upsert", key=["id"]),
        postgres(6, [], "absent"),
    ]
    (file := tmp_path / "pipeline.json").write_text(json.dumps({"name": pipeline.name, "nodes": nodes}))
    result = duto.cli("check", file, "--json")
    found = {item["node"]: item for item in json.loads(result.stdout)["items"]}
    assert (result.returncode, [item["state"] for item in found.values()]) == (1, ["skipped", "ok", *["failed"] * 4])
    assert "password authentication failed" in found[3]["message"]
    assert "CREATE UNIQUE INDEX" in found[5]["message"]
    assert "duto secret set absent" in found[6]["message"]
    assert "not-the-password" not in result.stdout
    assert query(database, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [("orders",)]
    pipeline.call("GET", expect=404)

    query(database, found[4]["message"].partition("Run: ")[2])
    fixed = duto.cli("check", file, "n4")
    assert (fixed.returncode, fixed.stdout) == (
        0,
        f"ok      n4 output.postgres: signed in as {role}; may load public.orders\n",
    )
    pipeline.save(*nodes[:2])
    assert pipeline.call("POST", "/check")["ok"] is True
