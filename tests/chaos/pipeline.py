"""The pipeline under test, and the edits that change how it runs but not what it delivers.

n1 HTTP ─┬─ n2 Go ─────┬─ n3 PostgreSQL, append
         │             └─ n4 PostgreSQL, upsert
         └─ n5 Python ─── n6 HTTP, in batches
"""

import re
import uuid

INPUT, GO, APPEND, UPSERT, PYTHON, WEBHOOK = NODES = range(1, 7)
SCALABLE = (INPUT, GO, PYTHON, WEBHOOK)
REFUSING = {"go": GO, "append": APPEND, "python": PYTHON}
"""The node that rejects a message, by its `refuser` field."""

TABLES = """
CREATE TABLE appended (
    arrival bigint GENERATED ALWAYS AS IDENTITY, key int, n bigint, text text, refuser text CHECK (refuser <> 'append')
);
CREATE TABLE latest (key int PRIMARY KEY, n bigint, text text, refuser text);
CREATE TABLE upserted (arrival bigint GENERATED ALWAYS AS IDENTITY, key int, n bigint, text text);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN INSERT INTO upserted (key, n, text) VALUES (NEW.key, NEW.n, NEW.text); RETURN NULL; END';
CREATE TRIGGER note AFTER INSERT OR UPDATE ON latest FOR EACH ROW EXECUTE FUNCTION note();
CREATE INDEX ON appended (n);
"""
"""`upserted` keeps every state that a row of `latest` has had."""

_GO = """// edition 0
package main

import (
	"bytes"
	"errors"

	"duto"
)

func Process(m duto.Message) ([]duto.Message, error) {
	if bytes.Contains(m.Value, []byte(`"go"`)) {
		return nil, errors.New("refused")
	}
	return []duto.Message{m}, nil
}
"""
_PYTHON = """# edition 0
def process(message):
    value = message.json()
    if value.get("refuser") == "python":
        raise ValueError("refused")
    return value
"""


def first_nodes(secret, url):
    def node(id, type, reads, copies, **config):
        wiring = {"from": [reads]} if reads else {}
        return {"id": id, "type": type, **wiring, "scale": {"min": copies, "max": copies}, "config": config}

    dsn = {"secret": secret}
    return [
        node(INPUT, "input.http", None, 1, key="key"),
        node(GO, "transform.go", "n1", 2, source=_GO),
        node(APPEND, "output.postgres", "n2-out", 1, dsn=dsn, table="appended", mode="append"),
        node(UPSERT, "output.postgres", "n2-out", 1, dsn=dsn, table="latest", mode="upsert", key=["key"]),
        node(PYTHON, "transform.python", "n1", 1, source=_PYTHON),
        node(WEBHOOK, "output.http", "n5", 1, url=url, batch={"size": 200}),
    ]


def edit(node):
    """Changes a node so that publishing restarts it. The Go Function is also rebuilt, and swaps a spare topic."""
    config, edition = node["config"], uuid.uuid4().hex[:8]
    if node["id"] == INPUT:
        config["key"] = {"field": "key"} if config["key"] == "key" else "key"
    elif node["id"] in (APPEND, UPSERT):
        table = config["table"]
        config["table"] = table.removeprefix("public.") if "." in table else f"public.{table}"
    elif node["id"] == WEBHOOK:
        config["headers"] = {"X-Edition": edition}
    else:
        config["source"] = re.sub(r"edition \w+", f"edition {edition}", config["source"])
        if node["id"] == GO:
            config["routes"] = [f"spare{edition}"]
