"""Tests the store, on SQLite and on PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from duto_controlplane.errors import ApiError, CannotStart, Conflict, NotFound, PreconditionFailed
from duto_controlplane.store import schema
from duto_controlplane.store.audit import audit_entries
from duto_controlplane.store.database import VERSION_TABLE, Store, sqlite_url
from duto_controlplane.store.owned import OwnedResources, OwnedTopic
from duto_controlplane.store.pipelines import Pipelines
from duto_controlplane.store.secrets import Secrets
from duto_controlplane.store.tokens import Tokens
from duto_controlplane.store.versioned import etag
from duto_deploy.host.ports import free_port
from tests.support.planning import SimulatedPipeline, append, http

COMPILED = SimulatedPipeline().publish(http(), append(3, 1))
DOCUMENT = {"name": "p", "description": "'; -- \x00 ação", "nodes": [http(), append(3, 1)]}


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "postgresql":
        request.getfixturevalue("postgres_server").start()
        return request.getfixturevalue("database")
    return sqlite_url(tmp_path / "my 100%25 duto?.db")


@pytest.fixture
def store(url):
    with closing(Store(url)) as opened:
        yield opened


@pytest.fixture
def pipelines(store):
    Secrets(store, "key").put("warehouse", "hunter2", "ana")
    pipelines = Pipelines(store)
    pipelines.save_draft("p", DOCUMENT, list(COMPILED.topics.values()), None, "ana")
    return pipelines


def publish(pipelines, planned=None, compiled=COMPILED):
    about = {"actor": "bia", "action": "pipeline.publish", "note": "é", "losses": [], "draft_suffixes": {}}
    return pipelines.publish(planned or pipelines.get("p"), DOCUMENT, compiled, **about)


def everything(store):
    with store.read() as connection:
        return repr([connection.execute(table.select()).all() for table in schema.metadata.sorted_tables])


def race(attempt):
    """Returns how many of eight simultaneous attempts succeed."""
    with ThreadPoolExecutor(8) as pool:
        errors = [future.exception() for future in [pool.submit(attempt, n) for n in range(8)]]
    assert all(error is None or isinstance(error, ApiError) for error in errors), errors
    return errors.count(None)


def test_migrations_give_the_schema(store):
    with store.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []


def test_everything_is_there_after_reopening(url, store, pipelines):
    publish(pipelines)
    before = pipelines.get("p")
    store.close()
    with closing(Store(url)) as again:
        assert Pipelines(again).all() == [before]
        assert (before.published, before.draft) == (COMPILED, DOCUMENT)
        assert Secrets(again, "key").values(["warehouse"]) == {"warehouse": "hunter2"}


def test_a_newer_schema_is_refused(url, store):
    with store.write() as connection:
        connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))
    store.close()
    with pytest.raises(CannotStart, match="newer Duto"):
        Store(url)


def test_the_file_is_the_one_named(tmp_path):
    Store(sqlite_url(tmp_path / "a?b%20#.db")).close()
    assert [path.name for path in tmp_path.iterdir()] == ["a?b%20#.db"]


def test_one_server_for_each_database(database):
    with closing(Store(database)), pytest.raises(CannotStart, match="another `duto up`"):
        Store(database)


def test_a_store_that_cannot_be_opened_keeps_its_password(tmp_path):
    (tmp_path / "junk").write_text("not a database " * 100)
    unavailable = f"postgresql://u:hunter2@127.0.0.1:{free_port()}/x"
    for url in ["hunter2", "mysql://u:hunter2@h/x", "sqlite:///:memory:", unavailable, sqlite_url(tmp_path / "junk")]:
        with pytest.raises(CannotStart) as caught:
            Store(url)
        assert "hunter2" not in str(caught.value)


def test_secrets_are_encrypted_and_need_their_key(store):
    Secrets(store, "a key that sealed nothing")
    Secrets(store, "key").put("a", "hunter2", "ana")
    assert "hunter2" not in everything(store)
    with pytest.raises(CannotStart, match="another master key"):
        Secrets(store, "wrong")
    assert Secrets(store, "key").values(["a", "absent"]) == {"a": "hunter2"}


def test_a_published_secret_stays_and_a_deleted_one_is_not_published(store, pipelines):
    secrets = Secrets(store, "key")
    secrets.delete("warehouse", "ana")
    with pytest.raises(Conflict):
        publish(pipelines)
    secrets.put("warehouse", "x", "ana")
    publish(pipelines)
    with pytest.raises(Conflict, match="used by p"):
        secrets.delete("warehouse", "ana")


def test_tokens_are_hashed_and_the_last_admin_stays(store):
    tokens = Tokens(store)
    tokens.set_first_admin("first-token")
    with pytest.raises(Conflict, match="last admin"):
        tokens.revoke("admin", "admin")
    assert tokens.find("first-token").role == "admin"
    second = tokens.create("bia", "admin", "admin")
    assert not any(token in everything(store) for token in ("first-token", second))
    tokens.revoke("admin", "bia")
    tokens.set_first_admin("first-token")
    assert (tokens.find("first-token"), tokens.find(second).name) == (None, "bia")


def test_of_simultaneous_writers_one_wins(store, pipelines):
    planned = pipelines.get("p")
    assert race(lambda _: publish(pipelines, planned)) == 1
    assert race(lambda n: pipelines.save_draft("p", {"n": n}, [], [etag(DOCUMENT)], "ana")) == 1
    assert race(lambda n: pipelines.save_draft("new", {"n": n}, [], [], "ana")) == 1
    assert race(lambda _: Tokens(store).create("ci", "viewer", "ana")) == 1
    assert race(lambda n: Secrets(store, "key").put("a", str(n), "ana")) == 8


def test_a_recreated_pipeline_has_no_earlier_versions(pipelines):
    old = pipelines.get("p")
    publish(pipelines)
    pipelines.delete(old, [], "ana")
    pipelines.save_draft("p", DOCUMENT, [], None, "ana")
    with pytest.raises(Conflict):
        publish(pipelines, old)
    with pytest.raises(NotFound):
        pipelines.version(pipelines.get("p"), 1)


def test_resuming_one_node_leaves_the_others_paused(pipelines):
    publish(pipelines)
    for node, paused, expected in [(None, True, [1, 3]), (3, False, [1]), (3, True, [1, 3]), (None, False, [])]:
        pipelines.set_paused("p", node, paused, "ana")
        assert list(filter(pipelines.get("p").is_paused, (1, 3))) == expected


@pytest.mark.parametrize("first", [(3, None), (None, 3)])
def test_a_node_paused_by_itself_stays_paused_when_its_pipeline_resumes(pipelines, first):
    publish(pipelines)
    for node in first:
        pipelines.set_paused("p", node, True, "ana")
    pipelines.set_paused("p", None, False, "ana")
    assert list(filter(pipelines.get("p").is_paused, (1, 3))) == [3]


def test_the_audit_log_has_changes_and_no_refused_requests(store, pipelines):
    publish(pipelines)
    with pytest.raises(PreconditionFailed):
        pipelines.save_draft("p", {}, [], ['"old"'], "eva")
    entries = audit_entries(store, 10**17, 10)
    assert [(entry.actor, entry.action, entry.target, entry.detail) for entry in entries] == [
        ("bia", "pipeline.publish", "p", {"version": 1}),
        ("ana", "draft.save", "p", {}),
        ("ana", "secret.set", "warehouse", {}),
    ]
    assert audit_entries(store, entries[0].id, 1) == entries[1:2]


def test_a_store_with_topics_keeps_to_its_cluster(store):
    store.bind_cluster("a", replace=False)
    topic = OwnedTopic(name="t", pipeline_id="i", pipeline="p", node=1, partitions=1, config={}, claim=2**62)
    OwnedResources(store).save(topic)
    with pytest.raises(CannotStart, match="--new-cluster"):
        store.bind_cluster("b", replace=False)
    store.bind_cluster("b", replace=True)
    assert OwnedResources(store).topics() == {"t": topic}
