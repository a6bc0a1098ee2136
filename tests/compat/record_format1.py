"""Made the files in `golden/format1`, which never change. It runs only on the code of commit a3f35e5:

    git worktree add ../format1 a3f35e5 && cd ../format1 && make .venv/.dev
    PYTHONPATH=. .venv/bin/python -P PATH/TO/record_format1.py FOLDER

Each optional field gets a value other than its default, so that a reader that drops one is noticed.
"""

import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections import Counter, OrderedDict, defaultdict, deque
from contextlib import ExitStack, closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch
from uuid import UUID

import msgspec

from duto_controlplane.api.app import create_app
from duto_controlplane.pipeline import compiled as model
from duto_controlplane.store.database import Store, sqlite_url
from duto_controlplane.store.events import Events
from duto_controlplane.store.medallions import Job, Medallions, Summary
from duto_controlplane.store.owned import Owned, OwnedTopic
from duto_controlplane.store.pipelines import Pipelines
from duto_controlplane.store.secrets import Secrets
from duto_controlplane.store.shares import Shares
from duto_controlplane.store.tokens import Tokens
from duto_deploy.postgres import ThrowawayPostgres
from duto_deploy.programs import Programs, default_cache
from duto_nodes.formats import changes
from duto_nodes.inputs.cron.config import CronConfig
from duto_nodes.inputs.cron.ticker import Ticker
from duto_nodes.inputs.kafka.bookmarks import Bookmarks
from duto_nodes.inputs.kafka.topics import Place
from duto_nodes.inputs.sqlserver_cdc.checkpoint import Checkpoint, Snapshot
from duto_nodes.transforms import go
from duto_nodes.transforms.faust import entries
from duto_nodes.transforms.faust.journal import Journal
from duto_nodes.transforms.function import child, protocol
from duto_runtime import Batch, Context, Message, Workshop
from duto_runtime.kafka import builds, groups, seals
from duto_runtime.kafka.dead_letters import DeadLetter, Skip
from duto_runtime.kafka.state import State
from duto_runtime.message import Partition, Redrive
from duto_runtime.spec import Address, Source, Spec, Target
from tests.support import projects
from tests.support.change_events import EVERY_TYPE
from tests.support.duto import query
from tests.support.medallion import Medallion
from tests.support.postgres_output import Destination, deliver
from tests.support.servers import new_database
from tests.support.snowflake_output import Driver
from tests.support.snowflake_server import running_snowflake

OUT = Path(sys.argv[1])
PROGRAMS = Programs(default_cache())
TOPIC_ID = "q1Sh+9/ISia/zwGINzRvyQ"
SPEC = Spec(
    pipeline="vendas",
    pipeline_id="0123456789abcdef0123456789abcdef",
    node=3,
    type="output.postgres",
    config={"dsn": {"secret": "warehouse"}, "table": "pedidos"},
    on_error="halt",
    group="vendas-n3-v2",
    generation=2,
    reload=True,
    sources=[Source("vendas-n1-out", TOPIC_ID, {0: 5})],
    targets={"": Target("vendas-n3-out", "target-id", True)},
    state_topic="_duto-vendas-n3-state",
    epoch_base=1 << 32,
    dead_letter_topic="_duto-vendas-n3-dead-letters",
    redrive_topic="_duto-vendas-n3-redrive-2",
    changelog=Target("_duto-vendas-n3-changelog-2", "changelog-id", True),
    build_topic="_duto-vendas-n3-build",
    build="b" * 64,
    listen=Address("127.0.0.1", 9001),
    reload_only=["vendas-n1-out"],
    hung_after=90.0,
)
FUNCTION = """package main

import (
	"duto"
	"errors"
)

func Process(m duto.Message) ([]duto.Message, error) {
	if m.Value == nil {
		return nil, errors.New("no value")
	}
	return []duto.Message{m, {Key: []byte("copy"), Value: m.Value}}, nil
}
"""


def save(name, content):
    (OUT / name).write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def hexed(records):
    return [[key.hex(), value if value is None else value.hex()] for key, value in records]


def store(folder):
    start, stretch = model.Start(TOPIC_ID, {0: 5}), {"starts": {0: 5}, "ends": {0: 9}, "messages": 4}
    scope = model.Scope(from_time=datetime(2026, 3, 1, tzinfo=UTC), from_version=1, table="pedidos")
    stretches = {"vendas-n1-out": model.Stretch(topic_id=TOPIC_ID, **stretch)}
    node = model.Node(
        id=3,
        type=SPEC.type,
        label="Armazém",
        config=SPEC.config,
        on_error="halt",
        group_suffix="v2",
        generation=2,
        reload=True,
        sources=["vendas-n1-out"],
        starts={"vendas-n1-out": start},
        partial=True,
        min_copies=1,
        max_copies=4,
        build=SPEC.build,
        endpoint=model.Endpoint("127.0.0.1", 9001, "/in"),
        stalled_after=30.0,
        hung_after=90.0,
        reload_only=["vendas-n1-out"],
        rerun=model.Rerun(stretches=stretches, scope=scope, repeated=3, holds_start=False),
        state_partitions=6,
        destination="d" * 16,
        seen=["vendas-n1-out"],
    )
    topic = model.Topic(
        name="vendas-n1-out", node=1, route="", partitions=6, retention=60.0, compact=True, max_unread=9
    )
    old = msgspec.structs.replace(topic, name="vendas-n1-old", retention=None)
    plain = {"config": {"key": "id"}, "sources": [], "starts": {}, "reload_only": [], "rerun": None, "seen": []}
    first = msgspec.structs.replace(node, id=1, type="input.http", build=None, destination=None, **plain)
    compiled = model.Compiled(
        name="vendas",
        nodes={1: first, 3: node},
        topics={topic.name: topic},
        kept={old.name: old},
        departed=[model.Departed(id=2, type="output.http", destination="e" * 16, seen=[topic.name])],
        positions={3: {topic.name: start}},
    )
    document = {"name": "vendas", "nodes": [{"id": 3, "type": SPEC.type, "from": ["n1"], "config": SPEC.config}]}
    summary = Summary(
        workspace="loja",
        tables=["silver:vendas"],
        secrets=["warehouse"],
        topics=[topic.name],
        warehouse={"type": "postgres", "dsn": {"secret": "warehouse"}},
        schedule="0 6 * * *",
        timezone="America/Sao_Paulo",
        retries=2,
    )
    run = {"project": "marts", "workspace": "loja", "version": 1, "trigger": "schedule", "due": 1772355600.0}
    again = {"stage": "started", "retries": 1, "attempt": 1, "retry_of": "r0", "only": "tb_vendas", "backfill": "2026"}
    with closing(Store(sqlite_url(folder / "duto.db"))) as opened:
        opened.bind_cluster("cluster-id", replace=False)
        Secrets(opened, "a master key").put("warehouse", "postgresql://duto:sênha@127.0.0.1/dw", "ana")
        pipelines, medallions = Pipelines(opened), Medallions(opened)
        pipelines.save_draft("vendas", document, [topic], None, "ana")
        told = {"actor": "ana", "action": "publish", "note": "first"}
        pipelines.publish(pipelines.get("vendas"), document, compiled, **told, losses=["a loss"], draft_suffixes={})
        pipelines.set_paused("vendas", 3, True, "ana")
        pipelines.open_redrives(pipeline := pipelines.get("vendas"), node)
        owner = {"pipeline_id": pipeline.id, "pipeline": "vendas", "node": 1, "partitions": 6}
        facts = {"topic_id": TOPIC_ID, "claim": 7, "created_at": 1.5, "intact": False, "build": "b", "error": "e"}
        Owned(opened).save(OwnedTopic(name=topic.name, config={"cleanup.policy": "compact"}, **owner, **facts))
        Events(opened).record(pipeline.id, 3, "dropped", "over max_unread", messages=12)
        medallions.save_draft("marts", project := projects.document("marts", "loja"), None, "ana")
        medallions.publish(medallions.get("marts"), project, summary, **told)
        medallions.enqueue(Job(id="r1", **run, **again), "ana")
        token = Tokens(opened).create("bi", "viewer", "ana", ["loja"])
        share = Shares(opened).share(medallions.get("marts"), "ana")
    save("store-keys.json", {"master_key": "a master key", "token": token, "share": share})
    with closing(sqlite3.connect(folder / "duto.db")) as connection:
        (OUT / "store.sql").write_text("\n".join(connection.iterdump()) + "\n")


def runtime(folder):
    (OUT / "spec.json").write_bytes(msgspec.json.encode(SPEC) + b"\n")
    records = []
    with patch("duto_runtime.kafka.state.deliver", lambda _, __, new: records.extend(new) or 0):
        state = State(SimpleNamespace(producer=dict), SPEC, 0)
        state.claim()
        State(SimpleNamespace(producer=dict), msgspec.structs.replace(SPEC, generation=1), 0).save({"older": 1})
        state.save({"reloaded": True, "window": {"end": 1772355600000, "seal": "5ea1"}, "gone": 1})
        state.save({"gone": None})
    save("state.json", hexed(records))

    message = Message(b"7", '{"uf":"São"}'.encode(), [("a", b"\xff"), ("a", None)], "", "vendas-n1-out", 2, 41, 1772355)
    save("dead-letters.json", hexed([DeadLetter.of(message, TOPIC_ID, 2, "no total").record()]))
    message.redrive = Redrive((SPEC.redrive_topic, 0, 3), TOPIC_ID, 1, True)
    letter = DeadLetter.of(message, TOPIC_ID, 2, "no total")
    letter = msgspec.structs.replace(letter, value=None, skip=Skip("uncertain", "its key came again"))
    save("redrive.json", hexed([letter.record()]))

    _, commits = seals.seal(
        SPEC, {Partition(TOPIC_ID, 0): range(5, 9), Partition(TOPIC_ID, 1): range(2)}, 1772355600000
    )
    save(
        "commits.json", {"plain": groups.stamp(2), "sealed": [[at.partition, at.offset, at.metadata] for at in commits]}
    )

    (folder / "built").write_bytes(bytes(range(40)))
    with patch.object(builds, "_CHUNK_BYTES", 16), patch.object(builds, "deliver", return_value=0) as delivered:
        builds.upload_build(SimpleNamespace(producer=dict), SPEC.build_topic, SPEC.build, folder / "built")
    save("build.json", hexed(delivered.call_args.args[2]))


def framing(folder):
    config = go.NODE.config(source=FUNCTION)
    build = go.NODE.build(config, Workshop(PROGRAMS.cache, PROGRAMS.find)).path
    context = Context(pipeline="vendas", pipeline_id="p1", node=2, scratch=folder, build=build)
    seen, watch = {"send": b"", "recv": b""}, child.Child._watch

    def watched(self, transfer, argument, limit):
        moved = watch(self, transfer, argument, limit)
        seen[transfer.__name__] += bytes(argument[:moved]) if transfer.__name__ == "send" else moved
        return moved

    with patch.object(child.Child, "_watch", watched), closing(go.NODE.load()(config, context)) as node:
        node.process(Batch.of([Message(b"k", b"v", [("h", b"1")], topic="t"), Message(b"k", None, topic="t")]))
        ledger = node._ledger._memory[: protocol._RESULTS_AT + node._ledger.tally.size]
    save("framing.json", {"sent": seen["send"].hex(), "received": seen["recv"].hex(), "ledger": ledger.hex()})


def inputs():
    first = Ticker(CronConfig(schedule="0 * * * *"), None, 1, 1772355600)
    second = Ticker(CronConfig(schedule="0 */2 * * *", timezone="Europe/Lisbon"), first.checkpoint(), 2, 1772377200)
    bookmarks, place = Bookmarks({}, latest=False), Place("pedidos", TOPIC_ID, 1)
    bookmarks.settle([place], SimpleNamespace(beginnings=lambda _: {place: 0}, ends=lambda *_, **__: {place: 50}))
    bookmarks.advance(place, 42)
    cdc = Checkpoint(
        topic_id=TOPIC_ID,
        snapshot_number=2,
        source="erp/581577110",
        instance="dbo_pedidos/2026-03-01T06:00:00",
        key=["id"],
        lsn="0000002a000001f00003",
        within=(1, "0000002a000001f00002", 4),
        seen="0000002a000001f80001",
        snapshot=Snapshot(ends=[3, 0], after='{"id":7}', scanned=True),
    )
    found = {
        "cron": {"progress": second.checkpoint()},
        "kafka": bookmarks.take(),
        "sqlserver_cdc": {"dbo-pedidos": cdc},
    }
    save("checkpoints.json", msgspec.to_builtins(found))
    (OUT / "types.json").write_bytes(changes.write_types(EVERY_TYPE | {"unbounded": changes.SourceType("decimal")}))


def faust():
    values = [
        *(None, True, 1.5, "São", b"\xff", 7, 2**70, Decimal("19.90"), UUID(int=1), (1, "a"), [1], {2, 1}),
        *(frozenset("ba"), deque([1], 3), {"a": {1: 2}}, OrderedDict(a=1), Counter("aa"), defaultdict(list, a=[1])),
        *(datetime(2026, 3, 1, 6, tzinfo=UTC), date(2026, 3, 1), time(6, 30), timedelta(1, 2, 3)),
    ]
    journal = Journal({})
    journal.begin(0, 0)
    for number, value in enumerate(values):
        journal.write("totals", entries.encode(("SP", number)), entries.encode(value))
    journal.keep()
    save("changelog.json", hexed(sorted(journal.take_changes()[0].items())))


def swapping(destination, pipeline_id):
    """Leaves a templated table loaded by generation 1, and generation 2 halfway through swapping it."""

    def row(id):
        return Message(value=b'{"id":%d}' % id, headers=[("duto-table", b"pedidos")], topic="vendas-n1-out")

    at = Partition(TOPIC_ID, 0)
    context = {"source_ids": {"vendas-n1-out": TOPIC_ID}, "ends": lambda: {at: 2}}
    settings = {"table": "t_{table}", "on_reload": "swap", "context": context}
    with patch.object(Context, "__init__", with_id(pipeline_id)):
        deliver(destination.open(**settings), row(1), row(2), offsets={at: 2})
        deliver(destination.open(generation=2, epoch=5, reload=True, **settings), row(1), offsets={at: 1})


def with_id(pipeline_id, init=Context.__init__):
    return lambda self, **given: init(self, **given | {"pipeline_id": pipeline_id})


def dump(dsn, name):
    command = [PROGRAMS.find("postgres").with_name("pg_dump"), "--inserts", "--no-owner", "--no-privileges", dsn]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    kept = [line for line in lines if line and not line.startswith(("--", "\\", "SET ", "SELECT pg_catalog"))]
    (OUT / name).write_text("\n".join(kept) + "\n")


def medallion(folder, warehouse=None, secrets=None):
    """A good run, and then one that fails, since the source is no longer UTF-8."""
    made, document = Medallion(folder, warehouse, secrets), projects.document("marts", "loja")
    made.prefix, source = "loja", made.write("vendas.csv", projects.CSV)
    made.succeed(document["tasks"], name="marts", dashboard=document["dashboard"])
    source.write_bytes("id,uf\n5,São\n".encode("latin-1"))
    made.failure(document["tasks"], name="marts", dashboard=document["dashboard"])
    return made.root


def warehouses(folder):
    root = medallion(folder / "embedded")
    shutil.copytree(root, OUT / "medallion", ignore=shutil.ignore_patterns("*.lock", "readers", "landing"))
    with ThrowawayPostgres(PROGRAMS) as server:
        with closing(Destination(new_database(server))) as destination:
            swapping(destination, SPEC.pipeline_id)
            dump(destination.dsn, "postgres-offsets.sql")
        medallion(folder / "pg", {"type": "postgres", "dsn": {"secret": "dsn"}}, {"dsn": (dsn := new_database(server))})
        assert query(dsn, "SELECT 1 FROM loja_bronze._duto_catalog")
        dump(dsn, "postgres-warehouse.sql")
    with running_snowflake() as account, Driver(account) as driver, ExitStack() as driver.stack:
        driver.scratch, driver.late = folder, []
        driver.sql("CREATE SCHEMA FORMAT1")
        driver.settings["schema"] = "FORMAT1"
        swapping(driver, SPEC.pipeline_id)
        statements = []
        for name in driver.column("SELECT table_name FROM information_schema.tables WHERE table_schema = 'FORMAT1'"):
            table = f'FORMAT1."{name}"'
            columns = ", ".join(f"{column} {kind}" for column, kind in driver.types(table).items())
            statements.append(f"CREATE TABLE {table} ({columns});")
            for row in driver.sql(f"SELECT * FROM {table}"):
                values = ", ".join(f"'{value}'" if isinstance(value, str) else str(value) for value in row)
                statements.append(f"INSERT INTO {table} VALUES ({values});")
        (OUT / "snowflake-offsets.sql").write_text("\n".join(statements) + "\n")


if __name__ == "__main__":
    OUT.mkdir(parents=True)
    (OUT / "openapi.json").write_text(json.dumps(create_app(None).openapi(), separators=(",", ":")) + "\n")
    inputs()
    faust()
    with tempfile.TemporaryDirectory() as scratch:
        for part in store, runtime, framing, warehouses:
            part(Path(scratch))
