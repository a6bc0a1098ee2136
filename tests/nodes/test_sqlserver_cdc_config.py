import pytest
from mssql_python.exceptions import sqlstate_to_exception
from pydantic import TypeAdapter, ValidationError

from duto_nodes.connections.sqlserver.session import classify_error
from duto_nodes.inputs.sqlserver_cdc.config import SqlServerCdcConfig
from duto_runtime import Misconfigured, Suffix, Unavailable
from tests.support.sqlserver.driver.mssql_python.fake import driver_error


def config(*tables, host="127.0.0.1", **settings):
    return SqlServerCdcConfig(host=host, database="d", username="u", password="p", tables=list(tables), **settings)


def test_a_host_with_a_port_is_refused_with_the_fix():
    with pytest.raises(ValidationError, match="host: erp and port: 1433"):
        config("t", host="127.0.0.1,1433")


def test_tls_may_be_true_or_false():
    assert [config("t", tls=tls).tls for tls in (True, False, "trust")] == ["verify", "optional", "trust"]


def test_every_table_has_a_valid_topic_that_depends_on_no_other_table():
    names = ["Pedidos", "vendas.Itens_2", "a-b.c", "a.b-c", "dbo.Preço", "dbo.Preco", "[a.b].[c]]]", "_.漢", "x" * 128]
    routes = config(*names).traits().routes
    assert routes[:2] == ("dbo-pedidos", "vendas-itens_2")
    assert routes[4].startswith("dbo-preco-")
    assert len(set(routes)) == len(names)
    assert [config(name).traits().routes[0] for name in names] == TypeAdapter(list[Suffix]).validate_python(routes)


@pytest.mark.parametrize(
    ("tables", "flaw"),
    [([], "at least 1"), (["db.dbo.t"], "schema.table"), (["dbo.[t"], "schema.table"), (["t", "dbo.T"], "would share")],
)
def test_unusable_tables_are_refused(tables, flaw):
    with pytest.raises(ValidationError, match=flaw):
        config(*tables)


def test_a_topic_of_its_own_settles_a_clash():
    assert config("t", {"name": "dbo.T", "topic": "upper"}).traits().routes == ("dbo-t", "upper")


@pytest.mark.parametrize(
    ("state", "words", "kind", "advice"),
    [
        ("08001", "TCP Provider: Error code 0x2749", Unavailable, "waiting for SQL Server"),
        ("40001", "chosen as the deadlock victim", Unavailable, "waiting for SQL Server"),
        ("28000", "Login failed for user 'u'.", Misconfigured, "Check username"),
        ("08001", "SSL Provider: certificate verify failed", Misconfigured, "tls: trust"),
        ("HY000", "Failed to load the driver.", Misconfigured, "libltdl7"),
    ],
)
def test_the_drivers_errors_are_classified(state, words, kind, advice):
    sorted_ = classify_error(sqlstate_to_exception(state, f"[Microsoft][ODBC Driver 18]{words}"), config("t"))
    assert (type(sorted_), advice in str(sorted_)) == (kind, True)


@pytest.mark.parametrize(
    ("state", "number", "words"),
    [
        ("42000", 40613, "Database 'd' on server 's' is not currently available"),
        ("42000", 976, "The target database, 'd', is participating in an availability group"),
        ("42000", 983, "Unable to access availability database 'd'"),
        ("28000", 18401, "Login failed for user 'u'. Reason: Server is in script upgrade mode"),
        ("42000", 701, "There is insufficient system memory in resource pool 'default' to run this query"),
        ("42000", 8645, "A timeout occurred while waiting for memory resources to execute the query"),
    ],
)
def test_a_transient_error_is_recognized_by_its_number(state, number, words):
    assert type(classify_error(driver_error(state, words, number), config("t"))) is Unavailable
    assert type(classify_error(driver_error(state, words, 50000), config("t"))) is Misconfigured
