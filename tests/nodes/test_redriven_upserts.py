"""Tests redrives into Snowflake, several copies of Elasticsearch, and a compacted topic, with real processes."""

import json
from contextlib import closing
from types import SimpleNamespace

from msgspec.structs import replace

from duto_runtime import Batch, Message, Partition, Traits
from duto_runtime.kafka.clients import deliver
from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.redrive.upserts import UpsertGuard
from duto_runtime.testing.rig import Rig
from tests.support.elasticsearch import ElasticsearchIndex, elasticsearch  # noqa: F401
from tests.support.snowflake import SnowflakeDestination
from tests.support.snowflake_output import fake_snowflake  # noqa: F401
from tests.support.snowflake_server import Warehouse

DOUBLING = """
def process(message):
    return {"n": message.json()["n"] * 2}
"""


def order(key, **fields):
    return Message(key.encode(), json.dumps({"k": key} | fields).encode())


def redrive_corrected(rig, **fields):
    """Redrives every dead letter with these fields changed, and closes it, as the control plane does."""
    dead_letters = [
        replace(dead_letter, value=json.dumps(json.loads(dead_letter.value) | fields).encode(), corrected=True)
        for dead_letter in rig.dead_letters()
    ]
    deliver(rig.cluster.producer(), rig.spec.dead_letter_topic, [each.sent().record() for each in dead_letters])
    rig.redrive(dead_letters)
    rig.wait_committed()
    return {dead_letter.key: dead_letter.skip.verdict for dead_letter in rig.dead_letters() if not dead_letter.closed}


def run(rig, destination, *messages):
    destination.keep_last_by_key()
    rig.open_redrives()
    rig.change(config=destination.config(destination.port))
    rig.send(messages)
    rig.start(destination.secrets(destination.port))
    rig.wait_committed()


def test_snowflake_takes_the_fields_that_no_later_message_has_set(tmp_path, bootstrap_servers, fake_account):
    with Warehouse(fake_account) as warehouse, closing(Rig(tmp_path, bootstrap_servers, "output.snowflake")) as rig:
        table = SnowflakeDestination(warehouse)
        later = order("a", text="paid"), order("b", n=2, text="paid"), Message(b"c", None)
        run(rig, table, *(order(key, n=-1, text="new") for key in "abcd"), *later)
        assert redrive_corrected(rig, n=500) == {b"b": "superseded", b"c": "superseded"}
        rows = {row["k"]: (row["n"], row["text"]) for row in table.received()}
        assert rows == {"a": (500, "paid"), "b": (2, "paid"), "d": (500, "new")}


def test_elasticsearch_keeps_a_later_document_whole(tmp_path, bootstrap_servers, elasticsearch):  # noqa: F811
    with ElasticsearchIndex(elasticsearch) as index, closing(Rig(tmp_path, bootstrap_servers, index.type)) as rig:
        index.refused_value()
        run(rig, index, *(order(key, n="x") for key in "abc"), order("a", text="paid"), Message(b"b", None))
        assert redrive_corrected(rig, n=500) == {b"a": "superseded", b"b": "superseded"}
        assert index.documents() == {"a": {"k": "a", "text": "paid"}, "c": {"k": "c", "n": 500}}


def test_what_another_copy_wrote_during_a_redrive_is_written_again_on_top(tmp_path, bootstrap_servers):
    with closing(Rig(tmp_path, bootstrap_servers, "output.any")) as rig:
        rig.open_redrives()
        source, redrives = rig.spec.sources
        rig.send([Message(b"a", b"old")])
        dead_letter = DeadLetter.of(rig.read(source.name)[0], source.id, 1, "refused")
        again, written = dead_letter.redriven((redrives.name, 0, 0)), []

        def write(batch):
            if not written:
                rig.send([Message(b"a", b"new"), Message(b"b", b"another row")])
            written.extend(batch.values)

        config = SimpleNamespace(traits=lambda: Traits(upsert=True))
        status = SimpleNamespace(meter=SimpleNamespace(beat=lambda: None))
        copy = SimpleNamespace(spec=rig.spec, cluster=rig.cluster, config=config, status=status)
        guard = UpsertGuard(copy, SimpleNamespace(done={Partition(redrives.id, 0): 0}))
        delivery = SimpleNamespace(write=write, flush=lambda: None, hold_back=lambda *_: None)
        guard.write(Batch.of([again]).part([0], {0: again}), delivery)
        assert written == [b"old", b"new"]


def test_a_late_result_does_not_erase_a_newer_one_from_a_compacted_topic(tmp_path, bootstrap_servers):
    with closing(Rig(tmp_path, bootstrap_servers, "transform.python")) as rig:
        rig.open_redrives()
        target = replace(rig.spec.targets[""], compact=True)
        rig.change(config={"source": DOUBLING}, targets={"": target})
        rig.send([order("a", n=None), order("a", n=1), order("b", n=2), order("b", n=None)])
        rig.start()
        rig.wait_committed()
        rig.wait(lambda: len(rig.dead_letters()) == 2, "the dead letters")
        redrive_corrected(rig, n=50)
        rig.wait(lambda: len(rig.read(target.name)) == 3, "the result")
        assert {each.key: json.loads(each.value)["n"] for each in rig.read(target.name)} == {b"a": 2, b"b": 100}
        held = rig.wait(lambda: [each for each in rig.dead_letters() if not each.closed], "the verdict")
        assert [(dead_letter.key, dead_letter.skip.verdict) for dead_letter in held] == [(b"a", "superseded")]
