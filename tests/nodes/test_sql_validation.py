"""What validation finds in the SQL Transform's queries."""

import duckdb
import pytest
from pydantic import ValidationError

from duto_nodes.transforms.sql import NODE
from duto_nodes.transforms.sql.engine import Engine
from duto_runtime.secrets.redaction import flagged
from tests.support.sql_transform import flaws

COLUMNS = {"id": "integer", "total": "decimal", "cpf": "text", "itens": "json"}
LOOKUPS = {
    "produtos": {"dsn": "host=nowhere", "query": "select sku, preco * 2 as dobro from produtos;"},
    "lojas": {"dsn": "host=nowhere", "query": "select * from lojas"},
}


def test_what_works_across_messages_is_refused_with_a_pointer_to_faust():
    queries = [
        "select count(*) from messages",
        "select id, sum(total) from messages",
        "select id from messages group by all",
        "select id from messages group by id",
        "select geomean(total) from messages",
        "select (select max(total)) from messages",
        "select row_number() over () from messages",
        "select id from messages qualify lag(id) over () > 1",
        "select distinct id from messages",
        "select id from messages limit 1",
        "select id from messages order by id",
        "select id from (select id from messages limit 5)",
        "select id from messages using sample 1",
        "select id from messages where total > (select avg(total) from messages)",
        "with a as (from messages) select id from messages where exists (from a)",
        "select a.id from messages a, messages b",
        "select id from messages, unnest((select list(id) from messages))",
        "select id from messages join range(3) on range in (select id from messages)",
        "select id from messages right join range(3) on id = range",
        "select id from messages full join range(3) on id = range",
        "select range from range(3) semi join messages on id = range",
        "select id from messages positional join range(3)",
        "select id from messages union select id from messages",
        "select id from messages except all select id from messages",
        "with recursive r(n) as (select id from messages union select n - 1 from r where n > 0) from r",
    ]
    found = flaws("from messages", COLUMNS, routes={f"r{n}": query for n, query in enumerate(queries)})
    refused = [queries[int(setting.removeprefix("routes.r"))] for setting, _, message in found if "Faust" in message]
    assert refused == queries


def test_a_query_reaches_no_file_network_or_setting(tmp_path):
    (secret := tmp_path / "secret.csv").write_text("a\n1\n")
    queries = [
        f"select * from messages, read_csv('{secret}')",
        f"select * from messages, '{secret}'",
        f"select (select content from read_text('{secret}')) from messages",
        f"select * from messages, query('from read_csv(''{secret}'')')",
        "select name from messages, duckdb_settings()",
        "select name from messages, pg_catalog.pg_settings",
        "select name from messages, pg_settings",
        "select current_setting('home_directory') from messages",
        "select 'home_directory'.current_setting() from messages",
        "select json_serialize_plan('from x') from messages",
        "select stats(id) from messages",
        "select $1 from messages",
        "select _duto_position from messages",
        "select to_json(m) from messages m",
        "select id from main.messages",
        "select * from messages, (describe messages)",
        "with gone as (delete from messages returning *) from gone",
        f"copy messages to '{tmp_path}/out.csv'",
        "set enable_external_access = true",
        "from messages; from messages",
        "select 1",
    ]
    found = flaws("from messages", COLUMNS, routes={f"r{n}": query for n, query in enumerate(queries)})
    assert [queries[int(setting.removeprefix("routes.r"))] for setting, _, _ in found] == queries
    connection = Engine(2**26).connection
    for statement in (f"from read_csv('{secret}')", "set enable_external_access = true", "set threads = 2"):
        with pytest.raises(duckdb.Error, match=r"disabled by configuration|locked"):
            connection.execute(statement)


@pytest.mark.parametrize(
    ("query", "line", "words"),
    [
        ("select 'ããããã',\nid from\nwhere", 3, "syntax error"),
        ("select 'ããããã',\ntotl\nfrom messages", 2, "`columns`"),
        ("select id,\n\n  sha257(cpf) from messages", 3, "sha256"),
        ("select id\nfrom messages\nwhere cpf + 1 > 0", 3, "+(VARCHAR"),
        ("select id\nfrom mensagens", 2, 'no table "mensagens"'),
        ("select id,\n sum(total) from messages", 2, "Faust"),
        ("select *,\n sha256(cpf) as CPF from messages", 2, "* replace"),
        ("from (select *,\n sha256(cpf) as cpf from messages)", 2, "* replace"),
        ("select id,\n id from messages", 2, "two columns"),
        ("select\n * exclude (senha) from messages", 2, "`columns`"),
        ("select id,\n p.nome from messages join produtos p on sku = cpf", 2, '"nome"'),
        ("select\n m.nome from messages m, lojas", 2, '"nome"'),
        ("select id,\n (select uuid()) from messages", 2, "Call it outside"),
        ("select id,\n itens::decimal[] from messages", 2, "three places"),
        ("""select\n from_json(itens, '{"a":"DECIMAL"}') from messages""", 2, "three places"),
        ("select id from messages\n where cpf::date > '31/12/2026'", 2, "31/12/2026"),
        ("select id from messages\n where id = 'abc'", 2, "abc"),
        ("select\n now() at time zone 'Sao_Paulo' from messages", 2, "Sao_Paulo"),
        ("select\n regexp_matches(cpf, '(a') from messages", 2, "missing )"),
        ("select\n rowid from messages", 2, "rowid"),
        ("select total * id from messages union all select total * 0.975 from messages", None, "would round"),
    ],
)
def test_a_mistake_is_found_on_its_line(query, line, words):
    ((setting, found_line, message),) = flaws(query, COLUMNS, lookups=LOOKUPS)
    assert (setting, found_line) == ("query", line)
    assert words in message


def test_a_lookup_s_unknown_types_and_columns_cause_no_false_alarm():
    routes = {
        "a": "select id, year(dobro) as ano, p.sku.a, dobro * total as t from messages, produtos p",
        "b": "select id, cidade, l.total as t from messages left join lojas l using (id)",
        "c": "select *, (select max(dobro) from produtos) as maior from messages",
    }
    assert flaws("from messages", COLUMNS, lookups=LOOKUPS, routes=routes) == []


def test_settings_are_checked():
    assert "needs a column" in flaws("select total from messages", COLUMNS, key="id")[0][2]
    writing = {"p": {"dsn": "x", "query": "delete from produtos returning sku"}}
    assert flaws("from messages", lookups=writing)[0][0] == "lookups.p.query"
    for columns in ({"a": "money"}, {"a": "text", "A": "text"}, {"_duto_position": "text"}):
        with pytest.raises(ValidationError):
            flaws("from messages", columns)


def test_a_lookup_s_dsn_counts_as_a_credential():
    config = NODE.config(query="from messages", lookups=LOOKUPS)
    assert [path for path, _ in flagged(config, "secret")] == [("lookups", name, "dsn") for name in LOOKUPS]
