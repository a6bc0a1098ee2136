"""What the tests of `duto verify` share."""

import itertools
import json
import threading
from contextlib import contextmanager


def postgres_cdc(duto, source, *tables):
    config = {"dsn": {"secret": duto.secret(source.dsn)}, "tables": list(tables)}
    return {"id": 1, "type": "input.postgres_cdc", "config": config, "topic": {"partitions": 2}}


def verify(pipeline, **options):
    return pipeline.call("POST", "/verifications", options, 201)


def found(result):
    """Returns each named row as its table, kind, key values and columns, after checking that all rows are named."""
    assert [output for output in result["outputs"] if output["state"] == "failed"] == []
    rows = set()
    for table in result["tables"]:
        assert table["error"] is None
        for kind in ("missing", "extra", "different"):
            assert table[kind] == sum(example["kind"] == kind for example in table["examples"])
        for example in table["examples"]:
            name = table["table"].partition(".")[2]
            rows.add((name, example["kind"], *json.loads(example["key"]).values(), *example["columns"]))
    assert result["ok"] == (not rows)
    return rows


@contextmanager
def repeating(step, pause=0.005):
    """Calls `step` with a rising number, in another thread, for the length of the block."""
    stopping, errors = threading.Event(), []

    def repeat():
        try:
            for number in itertools.count():
                step(number)
                if stopping.wait(pause):
                    return
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
    assert errors == []
