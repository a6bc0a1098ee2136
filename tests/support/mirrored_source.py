"""A small PostgreSQL database for a published pipeline to mirror by a pattern."""

from tests.support.duto import query
from tests.support.servers import new_database

SCHEMA = """
CREATE SCHEMA vendas;
CREATE TABLE vendas.pedidos (id int PRIMARY KEY);
CREATE TABLE vendas.sem_chave (texto text);
INSERT INTO vendas.pedidos VALUES (1), (2);
"""
NEW_TABLE = "CREATE TABLE vendas.{0} (id int PRIMARY KEY); INSERT INTO vendas.{0} VALUES (1), (2), (3)"


def new_source(server):
    query(dsn := new_database(server), SCHEMA)
    return dsn


def mirror(secret, **config):
    return {
        "id": 1,
        "type": "input.postgres_cdc",
        "config": {"dsn": {"secret": secret}, "tables": ["vendas.*"]} | config,
    }


def made_at(dsn):
    """Returns the numbers of replication slots and of publications in a database."""
    slots = "SELECT count(*) FROM pg_replication_slots WHERE database = current_database()"
    (counts,) = query(dsn, f"SELECT ({slots}), (SELECT count(*) FROM pg_publication)")
    return counts
