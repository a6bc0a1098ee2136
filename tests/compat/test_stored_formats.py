"""Today's code reads whole what earlier releases stored.

A golden file never changes. Those in `format2` are of formats that came after commit a3f35e5.
Only names, keys and what a built executable is sent are also pinned as they are written.
"""

import json
import re
import shutil
import sqlite3
from collections import Counter, OrderedDict, defaultdict, deque
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID

import msgspec
import pyarrow.parquet
import pytest
from confluent_kafka import TopicPartition
from yarl import URL

from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.compiled import Node, VerifySpec
from duto_controlplane.store import schema
from duto_controlplane.store.audit import audit_entries
from duto_controlplane.store.database import Store, sqlite_url
from duto_controlplane.store.events import Events
from duto_controlplane.store.medallions import Medallions
from duto_controlplane.store.owned import OwnedResources
from duto_controlplane.store.pipelines import Pipelines
from duto_controlplane.store.resources import Resources
from duto_controlplane.store.secrets import Secrets
from duto_controlplane.store.shares import Shares
from duto_controlplane.store.tokens import Tokens
from duto_controlplane.store.verifications import Verifications
from duto_medallion.state.runs import RunStore
from duto_medallion.warehouses.workspace import Workspace
from duto_nodes.connections.postgres import connect
from duto_nodes.formats.changes import read_types
from duto_nodes.inputs import cron
from duto_nodes.inputs.api.config import ApiConfig
from duto_nodes.inputs.api.poller import Poller
from duto_nodes.inputs.api.watermark import Progress as ApiProgress
from duto_nodes.inputs.cdc.log_table import LogCheckpoint
from duto_nodes.inputs.cdc.repairs import Repairs
from duto_nodes.inputs.files.checkpoints import FileStates
from duto_nodes.inputs.http.config import HttpInputConfig
from duto_nodes.inputs.http.delivery_ids import delivery_reader
from duto_nodes.inputs.http.request import Request
from duto_nodes.inputs.kafka.checkpoints import OffsetCheckpoints
from duto_nodes.inputs.kafka.fingerprints import Fingerprint
from duto_nodes.inputs.kafka.topics import SourcePartition
from duto_nodes.inputs.mysql_cdc.gtids import MariaDbGtids, MySqlGtids
from duto_nodes.inputs.mysql_cdc.layout import Schema as MySqlSchema
from duto_nodes.inputs.mysql_cdc.position import BinlogPosition
from duto_nodes.inputs.postgres_cdc.layout import StoredSchema as PostgresSchema
from duto_nodes.inputs.postgres_cdc.log import StoredPosition as PostgresPosition
from duto_nodes.inputs.sqlserver_cdc.checkpoint import Checkpoint
from duto_nodes.outputs import postgres, snowflake
from duto_nodes.outputs.postgres.catalog import Catalog, lock_id
from duto_nodes.outputs.snowflake.catalog import describe
from duto_nodes.outputs.tables.names import TableName
from duto_nodes.outputs.tables.offset_store import LoadedTable, OffsetMetadata
from duto_nodes.transforms.faust import serialization
from duto_nodes.transforms.faust.state import StateStore
from duto_nodes.transforms.function import protocol
from duto_runtime import Context, Message
from duto_runtime.dedupe.committer import pending_deliveries
from duto_runtime.kafka import groups, seals
from duto_runtime.kafka.builds import download_build
from duto_runtime.kafka.clients import deliver, scan
from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.kafka.delivery_ids import decode_anchors, decode_entries, id_records
from duto_runtime.kafka.resuming import Resumer
from duto_runtime.kafka.starts import Start
from duto_runtime.kafka.state import State
from duto_runtime.redrive.origin_header import extract_origin
from duto_runtime.sdk.errors import Misconfigured
from duto_runtime.sdk.message import Anchor, Partition, Redrive
from duto_runtime.sdk.spec import Spec, Target
from duto_runtime.testing.rig import Rig
from tests.support import file_writer, postgres_output
from tests.support.kafka_origin import SourceTopic
from tests.support.medallion import Medallion
from tests.support.paged_api import PagedApi
from tests.support.postgres_output import destination  # noqa: F401
from tests.support.snowflake_server import Warehouse, running_snowflake

GOLDEN = Path(__file__).with_name("golden")
ARCHITECTURE = Path(__file__).parents[2] / "docs" / "architecture.md"
TOPIC_ID = "q1Sh+9/ISia/zwGINzRvyQ"
PIPELINE_ID = "0123456789abcdef0123456789abcdef"
PINNED = defaultdict(list)


def reads(row, *files):
    """Says which row of "Stored formats" a test stands for, and gives it each of these files as `golden`."""
    PINNED[row] += files
    return pytest.mark.parametrize("golden", [GOLDEN / file for file in files], ids=files)


def test_each_row_of_stored_formats_has_a_golden_that_a_test_reads():
    section = ARCHITECTURE.read_text().partition("## Stored formats")[2].partition("\n## ")[0]
    _, *rows = re.findall(r"^\| (.+?) \|", section, re.MULTILINE)
    assert set(rows) == set(PINNED), "A new format needs its bytes in tests/compat/golden, and a test with @reads"
    assert all(files and all((GOLDEN / file).exists() for file in files) for files in PINNED.values())


def missing(stored, read, path=""):
    """The paths in `stored` whose values `read` lacks or has otherwise. It may have further fields."""
    if isinstance(stored, dict) and isinstance(read, dict):
        return [lost for name, value in stored.items() for lost in missing(value, read.get(name), f"{path}/{name}")]
    if isinstance(stored, list) and isinstance(read, list | tuple) and len(stored) == len(read):
        return [lost for n, value in enumerate(stored) for lost in missing(value, read[n], f"{path}/{n}")]
    return [] if stored == read else [f"{path}: {stored!r} became {read!r}"]


def assert_whole(stored, read):
    __tracebackhide__ = True
    assert missing(stored, json.loads(msgspec.json.encode(read, enc_hook=lambda it: it.model_dump(mode="json")))) == []


def loaded(golden):
    return json.loads(golden.read_bytes())


def records(golden):
    return [(bytes.fromhex(key), value and bytes.fromhex(value)) for key, value in loaded(golden)]


def spec(**changes):
    stored = (GOLDEN / "format1/spec.json").read_bytes()
    return msgspec.structs.replace(msgspec.json.decode(stored, type=Spec), **changes)


@pytest.fixture
def rows(golden):
    """The rows of one of the golden store's tables, as they were stored."""

    def plain(value):
        return json.loads(value) if isinstance(value, str) and value.startswith(("{", "[")) else value

    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(golden.read_text())
        connection.row_factory = lambda cursor, row: {
            column[0]: plain(value) for column, value in zip(cursor.description, row, strict=True)
        }
        yield lambda table: connection.execute(f"SELECT * FROM {table}").fetchall()


@pytest.fixture
def store(golden, tmp_path):
    with closing(sqlite3.connect(tmp_path / "duto.db")) as connection:
        connection.executescript(golden.read_text())
    with closing(Store(sqlite_url(tmp_path / "duto.db"))) as opened:
        yield opened


@pytest.fixture
def keys(golden):
    return loaded(golden.with_name("store-keys.json"))


@reads("The store", "format1/store.sql")
def test_the_store(store, rows, keys):
    pipeline, (stored,) = Pipelines(store).get("vendas"), rows("duto_pipelines")
    assert (pipeline.id, pipeline.version, pipeline.draft) == (stored["id"], 1, stored["draft"])
    assert_whole(stored["draft_topics"], pipeline.draft_topics)
    assert (pipeline.paused, pipeline.is_paused(3)) == (False, True)
    assert pipeline.redrive_topic(3) == "_duto-vendas-n3-redrive-2"
    version = Pipelines(store).version(pipeline, 1)
    assert (version.document, version.author, version.note) == (stored["draft"], "ana", "first")
    assert store.identity() == rows("duto_installation")[0]["identity"]
    assert_whole(rows("duto_topics"), list(OwnedResources(store).topics().values()))
    assert OwnedResources(store).groups() == {"vendas-n3-v2"}
    token = Tokens(store).find(keys["token"])
    assert (token.name, token.role, token.workspaces) == ("bi", "viewer", ["loja"])
    assert Shares(store).project_for_key(keys["share"]) == "marts"
    (event,) = Events(store).newest(pipeline.id, None, None, 10)
    assert (event.node, event.kind, event.reason, event.detail) == (3, "dropped", "over max_unread", {"messages": 12})
    deeds = [{name: value for name, value in row.items() if name != "time"} for row in rows("duto_audit")]
    assert_whole(deeds[::-1], audit_entries(store, None, 100))


@reads("A compiled version", "format1/store.sql")
def test_a_compiled_version(store, rows):
    pipeline = Pipelines(store).get("vendas")
    (stored,) = (row["compiled"] for row in rows("duto_versions") if row["subject_id"] == pipeline.id)
    assert_whole(stored, pipeline.published)


@reads("A compiled version", "format2/found-tables.json")
def test_a_compiled_node_with_found_tables(golden):
    assert_whole(loaded(golden), msgspec.convert(loaded(golden), Node))


@reads("What nodes have made outside Duto", "format2/resource.json")
def test_a_resource(golden, tmp_path):
    stored = loaded(golden)
    row = stored["row"] | {"sealed": bytes.fromhex(stored["row"]["sealed"])}
    with closing(Store(sqlite_url(tmp_path / "duto.db"))) as store:
        resources = Resources(store, Secrets(store, stored["master_key"]))
        with store.write() as connection:
            connection.execute(schema.resources.insert().values(row))
        (resource,) = resources.all()
    assert (resource.identity, resource.released_at) == (row["identity"], row["released_at"])
    assert_whole(stored["owner"], resource.owner)


@reads("A compiled version", "format2/verify-settings.json")
def test_an_outputs_verify_settings(golden):
    assert_whole(loaded(golden), msgspec.convert(loaded(golden), VerifySpec))


@reads("Checkpoints of Inputs", "format2/repair.json")
def test_a_repair_request(golden):
    [stored] = loaded(golden).values()
    assert_whole(stored, Repairs(loaded(golden)).first(["public-pedidos"]))


@reads("Results of verifications", "format2/verification.json")
def test_a_verification(golden, tmp_path):
    row = loaded(golden)
    with closing(Store(sqlite_url(tmp_path / "duto.db"))) as store:
        with store.write() as connection:
            connection.execute(schema.verifications.insert().values(row))
        assert_whole([row["result"]], Verifications(store).newest(PIPELINE_ID, None, 1))
        assert_whole(row["latest"], Verifications(store).latest([PIPELINE_ID])[PIPELINE_ID])
        row["result"]["tables"][0]["examples"] += row["examples"][0]
        assert_whole(row["result"], Verifications(store).find(PIPELINE_ID, row["number"]))


@reads("A project's version, and the runs that are owed", "format1/store.sql")
def test_a_projects_version_and_its_owed_runs(store, rows):
    project = Medallions(store).get("marts")
    (stored,) = (row for row in rows("duto_versions") if row["subject_id"] == project.id)
    assert_whole(stored["compiled"], project.published)
    assert Medallions(store).version(project, 1).document == stored["document"]
    assert project.ticked == rows("duto_medallions")[0]["ticked"]
    assert_whole([row["job"] for row in rows("duto_medallion_jobs")], Medallions(store).jobs())


@reads("Sealed secrets", "format1/store.sql")
def test_sealed_secrets(store, keys):
    values = Secrets(store, keys["master_key"]).values(["warehouse"])
    assert values == {"warehouse": "postgresql://duto:sênha@127.0.0.1/dw"}


@reads("A copy's spec", "format1/spec.json")
def test_a_spec(golden):
    assert_whole(loaded(golden), msgspec.json.decode(golden.read_bytes(), type=Spec))


@pytest.fixture
def rig(tmp_path, bootstrap_servers):
    with closing(Rig(tmp_path, bootstrap_servers, "input.cron")) as made:
        yield made


@reads("Claims and checkpoints", "format1/state.json")
def test_claims_and_checkpoints(golden, rig):
    deliver(rig.cluster.producer(), rig.spec.state_topic, records(golden))
    state = State(rig.cluster, spec(state_topic=rig.spec.state_topic), 0)
    assert state.checkpoints() == {"reloaded": True, "window": {"end": 1772355600000, "seal": "5ea1"}}
    assert state.epoch >= (1 << 32) + len(records(golden))


@reads("Dead letters", "format1/dead-letters.json")
def test_a_dead_letter(golden):
    ((key, value),) = records(golden)
    letter = DeadLetter.decode(value)
    assert missing(msgspec.msgpack.decode(value), msgspec.msgpack.decode(letter.record()[1])) == []
    assert letter.record()[0] == key
    message = letter.message()
    assert (message.key, message.value) == (b"7", '{"uf":"São"}'.encode())
    assert (message.headers, message.place) == ([("a", b"\xff"), ("a", None)], ("vendas-n1-out", 2, 41))


@reads("Dead letters", "format2/closed-letters.json")
def test_closed_letters(golden):
    sent, discarded = (DeadLetter.decode(value) for _, value in records(golden))
    assert (sent.closed, sent.value, discarded.closed, discarded.value) == ("redriven", b"mended", "discarded", None)
    for key, value in records(golden):
        again = DeadLetter.decode(value).record()
        assert (again[0], missing(msgspec.msgpack.decode(value), msgspec.msgpack.decode(again[1]))) == (key, [])


@reads("Where a redriven letter's result belongs", "format2/origin.json")
def test_an_origin(golden):
    origin = extract_origin(Message(headers=[("duto-origin", golden.read_bytes())]), TOPIC_ID).redrive.origin
    assert_whole(loaded(golden)["origin"], origin)
    assert (origin.slot(TOPIC_ID, 0), origin.forced) == ((7, 9), True)


@reads("Redriven letters, in the same encoding", "format1/redrive.json")
def test_a_redriven_letter(golden):
    ((key, value),) = records(golden)
    letter = DeadLetter.decode(value)
    assert missing(msgspec.msgpack.decode(value), msgspec.msgpack.decode(letter.record()[1])) == []
    assert (letter.record()[0], letter.value, letter.redrives, letter.corrected) == (key, None, 1, True)


@reads("A compiled function, and its framing", "format1/build.json")
def test_a_build(golden, rig, tmp_path):
    (topic,) = rig.create_topics({f"{rig.spec.pipeline}-build": 1})
    deliver(rig.cluster.producer(), topic, records(golden))
    download_build(rig.cluster, topic, "b" * 64, tmp_path / "built")
    assert (tmp_path / "built").read_bytes() == bytes(range(40))


def notices_in(received):
    assert received[:8] in protocol.GREETINGS
    rest, notices = received[8:], []
    while rest:
        end = 4 + int.from_bytes(rest[:4])
        notice, rest = msgspec.msgpack.decode(rest[4:end], type=protocol.Notice), rest[end:]
        notices.append((notice.kind, notice.source, notice.reason))
    return notices


@reads("A compiled function, and its framing", "format2/retry.json")
def test_a_built_go_functions_request_for_a_retry(golden):
    notices = notices_in(bytes.fromhex(loaded(golden)["received"]))
    assert notices == [(protocol.DONE, 0, ""), (protocol.RETRY, 0, "erp is away")]


@reads("A compiled function, and its framing", "format1/framing.json")
def test_what_a_built_go_function_is_sent_and_answers(golden, tmp_path):
    sent, received, memory = (bytes.fromhex(loaded(golden)[part]) for part in ("sent", "received", "ledger"))
    columns = ["t", "t"], [b"k", b"k"], [b"v", None], [[("h", b"1")], None]
    request = protocol.Request(0, msgspec.msgpack.decode(sent[4:])[1], 32 << 20, 16 << 20, *columns)
    assert msgspec.msgpack.encode(request) == sent[4:]

    notices = notices_in(received)
    assert notices == [(protocol.DONE, 0, ""), (protocol.FAILED, 1, "no value"), (protocol.DONE, 0, "")]

    with closing(protocol.SharedResultBuffer(tmp_path)) as buffer:
        buffer.file.write(memory)
        buffer.file.flush()
        results = [(each.source, each.key, each.value, each.headers) for each in buffer.results()]
        assert (buffer.handled, results) == (2, [(0, b"k", b"v", None), (0, b"copy", b"v", [])])


@reads("The generation of a group's offset, its anchor, and a seal", "format1/commits.json")
def test_a_commits_metadata(golden):
    plain = TopicPartition("vendas-n1-out", 0, 5, loaded(golden)["plain"])
    assert (groups.committed_offset(plain, 2), groups.committed_offset(plain, 3)) == (5, None)
    assert groups.sealed_part(plain, 2) is None
    for partition, offset, metadata in loaded(golden)["sealed"]:
        commit = TopicPartition("vendas-n1-out", partition, offset, metadata)
        assert groups.committed_offset(commit, 2) == offset
        assert_whole(json.loads(metadata)["sealed"], groups.sealed_part(commit, 2))


@reads("The generation of a group's offset, its anchor, and a seal", "format2/commit.json")
def test_a_commits_anchors(golden):
    commit = groups.commit_of(TopicPartition("vendas-n1-out", 0, 5, loaded(golden)), 2)
    assert_whole(json.loads(loaded(golden)), commit.metadata)
    assert commit.position == (5, Anchor(4, 1772355500000, 1772355400000))


@reads("A table Output's anchors, and the tables that it has loaded", "format2/evidence.json")
def test_an_offset_stores_metadata(golden):
    metadata = msgspec.json.decode(golden.read_bytes(), type=OffsetMetadata)
    assert_whole(loaded(golden), metadata)
    assert metadata.tables == [LoadedTable(TableName("public", "t_pedidos"), id=16401, foreign=True)]
    assert metadata.anchors == [(Partition(TOPIC_ID, 0), Anchor(offset=4, timestamp=1772355500000))]


@reads("How far a table Output had got before a replay", "format2/replayed-offsets.json")
def test_the_offsets_that_a_replay_reads_again(golden):
    metadata = msgspec.json.decode(golden.read_bytes(), type=OffsetMetadata)
    assert_whole(loaded(golden), metadata)
    assert (metadata.kept, metadata.loaded_before) == ([TableName("public", "t")], [(Partition(TOPIC_ID, 0), 5)])


@reads("The deleted keys of an upsert with `version`", "format2/deleted-keys.sql")
def test_the_keys_that_an_upsert_has_deleted(golden, db):
    db.sql(golden.read_text())
    events = [{"id": id, "v": "2031-05-06T12:00:00.5Z"} for id in (1, 2)]
    assert db.load(*events, mode="upsert", key=["id"], version="v") == {}
    assert db.column("SELECT id FROM t") == [2]


@reads("The parent of a child table", "format2/child-table.sql")
def test_a_child_table_takes_the_items_of_its_own_parent_only(golden, db):
    db.sql(golden.read_text())
    settings = {"mode": "upsert", "key": ["id"], "children": {"itens": "itens"}}
    with pytest.raises(Misconfigured, match="holds the items of t,"):
        db.load({"id": 2, "itens": []}, node=4, table="other", **settings)
    assert db.load({"id": 1, "itens": []}, **settings) == {}
    assert db.column("SELECT sku FROM itens") == ["b"]


@reads("Consents, tracked partitions, starts and agreed values", "format2/state-records.json")
def test_the_other_records_of_a_state_topic(golden, rig):
    stored = loaded(golden)
    written = [(key.encode(), json.dumps(value).encode()) for key, value in stored.items()]
    deliver(rig.cluster.producer(), rig.spec.state_topic, written)
    state = State(rig.cluster, spec(state_topic=rig.spec.state_topic), 0)
    assert state.is_accepted("5ea1c0de5ea1c0de")
    assert state.agree("index/2/pedidos/0", None) == "kX3vQeJ2Sn6nZ0Qd1c5w8A"
    assert_whole(stored["start/0"], msgspec.convert(state.get("start/")["start/0"], Start))

    Resumer(rig.cluster, spec(state_topic=rig.spec.state_topic), 0, print).track([Partition(TOPIC_ID, 0)])
    assert list(state.get("tracked/")) == [key for key in stored if key.startswith("tracked/")]


def finish_swap(node_type, settings, scratch):
    """The golden tables are those of a reload that has read one of its two messages."""
    at = Partition(TOPIC_ID, 0)
    copy = {"pipeline": "vendas", "pipeline_id": PIPELINE_ID, "node": 3, "generation": 2, "epoch": 6}
    context = Context(**copy, scratch=scratch, source_ids={"vendas-n1-out": TOPIC_ID}, ends=lambda: {at: 2})
    config = node_type.config(**settings, table="t_{table}", on_reload="swap")
    with closing(node_type.load()(config, context)) as node:
        node.open()
        assert node.stored_offsets() == {at: 1}
        last = Message(value=b'{"id":3}', headers=[("duto-table", b"pedidos")], topic="vendas-n1-out", offset=1)
        assert not postgres_output.deliver(node, last, offsets={at: 2})


@reads("The checkpoints of a PostgreSQL Input", "format2/postgres-cdc.json")
def test_a_postgresql_inputs_position_and_its_table_in_the_snapshot_of_a_partition(golden):
    position, table = loaded(golden)["_log"], loaded(golden)["public-pedidos"]
    assert_whole(position, msgspec.convert(position, PostgresPosition))
    assert_whole(table, msgspec.convert(table, LogCheckpoint))
    assert_whole(table["schema"], msgspec.convert(table["schema"], PostgresSchema, str_keys=True))


@reads("The checkpoints of a MySQL Input", "format2/mysql-cdc.json", "format2/mariadb-cdc.json")
def test_a_mysql_inputs_table_and_its_position_inside_a_transaction_with_another_prepared(golden):
    position, table = loaded(golden)["_log"], loaded(golden)["loja-pedidos"]
    assert_whole(position, msgspec.convert(position, BinlogPosition))
    assert_whole(table, msgspec.convert(table, LogCheckpoint))
    assert_whole(table["schema"], msgspec.convert(table["schema"], MySqlSchema))
    gtids = MariaDbGtids if position["mariadb"] else MySqlGtids
    assert str(gtids(position["gtids"])) == position["gtids"]


@pytest.mark.server
@reads("The checkpoints of an API Input", "format2/api-input.json")
def test_an_api_inputs_watermark_and_the_rows_that_it_has_sent(golden, monkeypatch):
    stored = loaded(golden)
    config, checkpoints = ApiConfig(**stored["config"]), stored["checkpoints"]
    assert_whole(checkpoints["progress"], msgspec.convert(checkpoints["progress"], ApiProgress))
    new = {"id": 9, "updated_at": stored["rows"][-1]["updated_at"]}
    poller = Poller(config, checkpoints)
    with PagedApi([*stored["rows"], new]) as api, closing(poller.client):
        monkeypatch.setattr(poller.client, "url", lambda since: URL(api.url).with_query(updated_since=since))
        assert [json.loads(message.value) for message in poller.read().messages] == [new]
        assert api.queries[0]["updated_since"] == checkpoints["progress"]["marks"][0]


@pytest.mark.server
@reads("The checkpoints of an API Input", "format2/api-input-unfinished.json")
def test_an_api_inputs_forgotten_rows_and_those_of_an_unfinished_poll(golden, monkeypatch):
    stored = loaded(golden)
    poller = Poller(ApiConfig(**stored["config"]), stored["checkpoints"])
    sent = []
    with PagedApi(stored["rows"]) as api, closing(poller.client):
        monkeypatch.setattr(poller.client, "url", lambda since: URL(api.url))
        while len(api.queries) < 3:
            sent += [message.key for message in poller.read().messages]
    assert sent == [b"5", b"0"]


@reads("The checkpoints of a files Input", "format2/files-input.json")
def test_a_files_inputs_file_that_is_read_one_that_vanished_in_the_middle_and_one_that_is_unreadable(golden):
    states = FileStates(loaded(golden))
    for name, stored in loaded(golden).items():
        assert_whole(stored, states[name.removeprefix("file/")])
    assert [name for name, state in states.by_name.items() if state.is_interrupted] == ["entrada/março.csv"]


@reads("Offsets in PostgreSQL", "format1/postgres-offsets.sql")
def test_offsets_and_an_unfinished_swap_in_postgresql(golden, db, tmp_path):
    db.sql(golden.read_text())
    finish_swap(postgres.NODE, {"dsn": db.dsn}, tmp_path)
    assert db.column("SELECT id FROM t_pedidos ORDER BY id") == [1, 3]


@pytest.mark.server
@reads("Offsets in Snowflake", "format1/snowflake-offsets.sql")
def test_offsets_and_an_unfinished_swap_in_snowflake(golden, tmp_path):
    with running_snowflake() as account, Warehouse(account) as warehouse:
        for statement in ["CREATE SCHEMA FORMAT1", *golden.read_text().splitlines()]:
            warehouse.sql(statement.removesuffix(";"))
        finish_swap(snowflake.NODE, account | {"schema": "FORMAT1"}, tmp_path)
        assert warehouse.column("SELECT id FROM FORMAT1.t_pedidos ORDER BY id") == [1, 3]


@reads("Checkpoints of Inputs", "format1/checkpoints.json")
def test_the_checkpoints_of_inputs(golden, tmp_path):
    stored = loaded(golden)
    context = Context(pipeline="p", pipeline_id="p", node=1, scratch=tmp_path, epoch=2, checkpoints=stored["cron"])
    config = cron.NODE.config(schedule="0 */2 * * *", timezone="Europe/Lisbon")
    with closing(cron.NODE.load()(config, context)) as node:
        node.open()
        first = node.read().messages or node.read().messages
    assert first[0].header("tick") == b"2026-03-01T10:00:00+00:00"

    offsets, source = OffsetCheckpoints(stored["kafka"], latest=True), SourcePartition("pedidos", TOPIC_ID, 1)
    assert (offsets.offset(source), offsets.is_original_topic(source)) == (42, True)

    table = stored["sqlserver_cdc"]["dbo-pedidos"]
    assert_whole(table, msgspec.convert(table, Checkpoint))


@reads("The marks that prove a Kafka Input's checkpoint", "format2/kafka-marks.json")
def test_the_marks_of_a_kafka_input(golden, broker):
    topic = SourceTopic(broker)
    topic.send(b"v", key=b"k", timestamp=7)
    topic.send(None, timestamp=8)
    with topic.cluster.scanner() as scanner:
        assert [list(Fingerprint.of(record)) for record in scan(scanner, topic.name, {0: range(2)})] == loaded(golden)


@reads("The schema of a node's files", "format2/file-schema.json")
def test_the_schema_of_a_nodes_files(golden, tmp_path):
    file_writer.AGREED[tmp_path] = {name: json.dumps(version) for name, version in loaded(golden).items()}
    writer = file_writer.Writer(tmp_path, format="parquet")
    assert list(writer.deliver(file_writer.messages('{"total":"7"}', '{"nota":1,"dia":"2026-03-01"}'))) == [0]
    table = pyarrow.parquet.read_table(pyarrow.BufferReader(writer.only()))
    assert list(table.to_pylist()[0].items()) == [("total", None), ("dia", date(2026, 3, 1)), ("nota", "1")]


@reads("Which columns Duto typed, and how", "format2/column-comments.json")
def test_the_comments_on_columns_that_duto_typed(golden, db):
    stored = loaded(golden)
    db.sql("CREATE TABLE t ()")
    for number, (declared, comment, _) in enumerate(stored["postgres"]):
        db.sql(f"ALTER TABLE t ADD c{number} {declared}; COMMENT ON COLUMN t.c{number} IS $${comment}$$")
    with connect(db.dsn) as connection, connection.transaction():
        table = Catalog(connection, follow_search_path=True).find(TableName("", "t"))
    assert [column.origin.name for column in table.columns.values()] == [origin for *_, origin in stored["postgres"]]

    described = {"type": "NUMBER(38,0)", "null?": "Y", "default": None, "kind": "COLUMN", "primary key": "N"}
    rows = [described | {"name": f"C{n}", "comment": comment} for n, (comment, _) in enumerate(stored["snowflake"])]
    table = describe(SimpleNamespace(database="D", run_if_exists=lambda _: rows), TableName("S", "T"))
    assert [column.origin.name for column in table.columns.values()] == [origin for _, origin in stored["snowflake"]]


@reads("Faust's tables", "format1/changelog.json")
def test_fausts_tables(golden):
    values = [
        *(None, True, 1.5, "São", b"\xff", 7, 2**70, Decimal("19.90"), UUID(int=1), (1, "a"), [1], {2, 1}),
        *(frozenset("ba"), deque([1], 3), {"a": {1: 2}}, OrderedDict(a=1), Counter("aa"), defaultdict(list, a=[1])),
        *(datetime(2026, 3, 1, 6, tzinfo=UTC), date(2026, 3, 1), time(6, 30), timedelta(1, 2, 3)),
    ]
    state = StateStore({})
    state.restore({0: dict(records(golden))})
    state.begin(0, 0)
    table = state.entries("totals")
    read = [serialization.decode(table[serialization.encode(("SP", number))]) for number in range(len(table))]
    assert [(type(value), value) for value in read] == [(type(value), value) for value in values]
    # Any of them can be a key, which is found by its bytes.
    assert [serialization.encode(value) for value in values] == [
        table[serialization.encode(("SP", n))] for n in range(len(table))
    ]


def assert_workspace_whole(workspace, catalog):
    with workspace.open() as warehouse:
        assert_whole(catalog, warehouse.catalog)
    assert workspace.rows("SELECT id, valor, cpf FROM silver.vendas ORDER BY id") == [
        (1, Decimal("10.10"), "111"),
        (2, Decimal("12345678901234.50"), "222"),
        (3, Decimal("0.20"), "333"),
    ]
    for table, entry in catalog["tables"].items():
        assert workspace.rows(f"SELECT count(*) FROM {table.replace(':', '.')}") == [(entry["rows"],)]
    assert workspace.rows("SELECT state FROM gold.pipeline_runs ORDER BY run_id") == [("succeeded",), ("failed",)]


@pytest.fixture
def loja(tmp_path):
    made = Medallion(tmp_path)
    made.prefix, made.workspace = "loja", Workspace(made.root, "loja")
    return made


@reads("A workspace's catalog", "format1/medallion")
def test_a_workspace_in_parquet_files(golden, loja):
    shutil.copytree(golden, loja.root)
    assert_workspace_whole(loja, loaded(golden / "datasets/loja/manifest.json")["catalog"])


@reads("A workspace's catalog", "format1/postgres-warehouse.sql")
def test_a_workspace_in_postgresql(golden, loja, db):
    db.sql(golden.read_text())
    loja.secrets["dsn"] = db.dsn
    loja.workspace.datasets.mkdir(parents=True)
    (loja.workspace.datasets / "warehouse.json").write_text('{"type": "postgres", "dsn": {"secret": "dsn"}}')
    assert_workspace_whole(loja, json.loads(*db.column("SELECT document FROM loja_bronze._duto_catalog")))


@reads("Medallion runs", "format1/medallion/runs")
def test_medallion_runs(golden, loja):
    shutil.copytree(golden, loja.root / "runs")
    stored = [loaded(path) for path in sorted(golden.glob("loja/marts/*.json"), reverse=True)]
    assert [run["state"] for run in stored] == ["failed", "succeeded"]
    assert_whole(stored, list(RunStore(loja.workspace, "marts").newest()))


@reads("The ids of deliveries", "format2/delivery-ids.json")
def test_the_ids_of_deliveries(golden):
    """An id that was made in another way would not be recognised, so its making is pinned too."""
    targets = {"": Target("t", TOPIC_ID)}
    entries = []
    for settings, body in [
        ({"dedupe": "evento.id"}, b'{"evento": {"id": 7}}'),
        ({"dedupe": {"header": "Idempotency-Key"}}, b""),
        ({"auth": {"type": "mercadopago", "secret": "s"}}, b'{"id": 7}'),
        ({"auth": {"type": "meta", "secret": "s"}}, b'{"entry":[{"changes":[{"value":{"statuses":[{"id":"w"}]}}]}]}'),
    ]:
        request = Request({"headers": [(b"idempotency-key", b"k")], "query_string": b"data.id=9"}, 1, None)
        messages = [Message(value=body)]
        [pending] = pending_deliveries(messages, delivery_reader(HttpInputConfig(**settings))(request, body, messages))
        entries.append((*pending.ids, msgspec.Raw(msgspec.msgpack.encode([("", 2, 41, 1772355600000)]))))
    assert list(id_records(targets, entries)) == records(golden)
    [(_, value)] = records(golden)
    assert [decode_anchors(anchors) for _, anchors in decode_entries(value)] == [[("", 2, 41, 1772355600000)]] * 4


@reads("A change event's types", "format1/types.json")
def test_a_change_events_types(golden):
    assert {column: str(kind) for column, kind in read_types(golden.read_bytes()).items()} == loaded(golden)


def test_names_keys_and_locks_are_made_as_in_format_1(tmp_path):
    """Kafka, a destination or a receiver holds each of these, so another spelling would be another thing."""
    assert [names.state_topic("vendas", 3), names.dead_letter_topic("vendas", 3), names.build_topic("vendas", 3)] == [
        f"_duto-vendas-n3-{kind}" for kind in ("state", "dead-letters", "build")
    ]
    assert names.changelog_topic("vendas", 3, 2) == "_duto-vendas-n3-changelog-2"
    assert spec().transactional_id(1) == "vendas-n3-01234567-1"
    assert spec().instance_id(1) == "vendas-n3-01234567-1-5098d777"
    assert lock_id(f"node {PIPELINE_ID} 3") == 7947006866899387865

    spans = {Partition(TOPIC_ID, 0): range(5, 9), Partition(TOPIC_ID, 1): range(2)}
    anchors = {at: Anchor(span[-1], 1772355600000) for at, span in spans.items()}
    assert seals.seal(spec(timed_since=1772355600001), spans, anchors, 0)[0].id == "3170a86be6e259a08706763faf9c034e"

    others = [anchors, {at: anchor._replace(timestamp=1772355600002) for at, anchor in anchors.items()}]
    assert len({seals.seal(spec(), spans, each, 0)[0].id for each in others}) == 2  # A cut log reuses its offsets.

    copy = {"pipeline": "vendas", "pipeline_id": PIPELINE_ID, "node": 3, "source_ids": {"t": TOPIC_ID}}
    context = Context(**copy, scratch=tmp_path, timed_since=1772355600001)
    message = Message(topic="t", partition=2, offset=41, timestamp=1772355600000)
    assert context.position(message) == context.delivery(message) == f"{TOPIC_ID}:2:41"
    later = Message(topic="t", partition=2, offset=41, timestamp=1772355600001)
    assert context.position(later) == f"{TOPIC_ID}:2:41:1772355600001"
    message.redrive = Redrive(("redrive", 0, 3), TOPIC_ID, 1, False)
    assert (context.position(message), context.delivery(message)) == (
        f"{TOPIC_ID}:2:41",
        f"{TOPIC_ID}:2:41/redrive:0:3",
    )
