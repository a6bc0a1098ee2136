"""A PostgreSQL table of orders, as a destination."""

import os
import subprocess
import time
import uuid
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from bench.clock import Failed, Timing
from bench.job import Digest
from bench.orders import KEY, Order, orders
from bench.run_context import Node, RunContext
from duto_deploy.postgres import ThrowawayPostgres

_COLUMNS = """pedido_id bigint NOT NULL, cliente text, produto text, quantidade integer, preco numeric(12, 2),
pago boolean, uf text, cidade text, canal text, criado_em timestamptz"""
TOTALS = "SELECT count(*), coalesce(sum(quantidade), 0) FROM pedidos"
_COMMITTED = "date_part('epoch', pg_xact_commit_timestamp(xmin))"


class Table:
    """Represents a destination table. It has a database to itself, which lasts as long as its context."""

    def __init__(self, context: RunContext, *, keyed: bool, postgres: ThrowawayPostgres | None = None) -> None:
        """The table is on the testbed's server, unless `postgres` gives another."""
        postgres = postgres or context.testbed.postgres
        self._testbed = context.testbed
        self._messages = context.messages
        self._rows, self._expected = ready_rows(context.testbed.scratch, context.messages)
        name = f"bench_{uuid.uuid4().hex}"
        server = context.resources.enter_context(psycopg.connect(postgres.dsn(), autocommit=True))
        server.execute(f"CREATE DATABASE {name}")
        context.resources.callback(server.execute, f"DROP DATABASE {name} WITH (FORCE)")
        self.dsn = postgres.dsn(name)
        self._connection = context.resources.enter_context(psycopg.connect(self.dsn, autocommit=True))
        self._connection.execute("SET TimeZone = 'UTC'; SET DateStyle = 'ISO'")
        # Vacuuming one contender's table would take a core from the other.
        key = f", PRIMARY KEY ({KEY})" if keyed else ""
        self._connection.execute(f"CREATE TABLE pedidos ({_COLUMNS}{key}) WITH (autovacuum_enabled = off); CHECKPOINT")

    def output(self, id: int, reads: str, **config: object) -> Node:
        """Returns the node that loads it."""
        config = {"dsn": self._testbed.secret(self.dsn), "table": "pedidos", **config}
        return {"id": id, "type": "output.postgres", "from": [reads], "config": config}

    def loaded(self) -> bool:
        """Checks the offsets that the node commits with the rows. Its topic must hold no transaction markers."""
        [(offsets,)] = self._connection.execute("SELECT coalesce(sum(next_offset), 0) FROM _duto_offsets")
        return bool(offsets >= self._messages)

    def check(self) -> None:
        with self._connection.cursor().copy("COPY pedidos TO STDOUT") as rows:
            self._expected.require(Digest.of(map(bytes, rows)), "the table")
        self._connection.execute("CHECKPOINT")  # so that the next contender inherits no dirty pages

    def clear(self) -> None:
        self._connection.execute("TRUNCATE pedidos; CHECKPOINT")

    def count(self) -> int:
        [(rows,)] = self._connection.execute("SELECT count(*) FROM pedidos")
        return int(rows)

    def totals(self) -> tuple[int, int]:
        """Returns the count of rows and the sum of `quantidade`, which every kind of change alters."""
        [(rows, quantity)] = self._connection.execute(TOTALS)
        return rows, quantity

    def json_rows(self) -> Iterator[bytes]:
        with self._connection.cursor().copy("COPY (SELECT to_json(pedidos) FROM pedidos) TO STDOUT") as rows:
            yield from map(bytes, rows)

    def quiet(self) -> bool:
        """Says whether the server has committed nothing lately. Unlike counting rows, this takes almost no CPU."""
        [(quiet,)] = self._connection.execute("SELECT now() - timestamp > '0.3 s' FROM pg_last_committed_xact()")
        return bool(quiet)

    def commit_times(self) -> dict[int, float]:
        """Returns when each order's row was committed, by the server's own record, in seconds since 1970."""
        return dict(self._connection.execute(f"SELECT {KEY}, {_COMMITTED} FROM pedidos").fetchall())

    def last_commit_time(self) -> float:
        [(seconds,)] = self._connection.execute(f"SELECT max({_COMMITTED}) FROM pedidos")
        return float(seconds)

    def time_copy(self) -> Timing:
        """Loads it by one COPY from `psql`, out of a file that is already in COPY's format, and checks it."""
        address = conninfo_to_dict(self.dsn)
        environment = os.environ | {"PGPASSWORD": str(address.pop("password")), "PGCLIENTENCODING": "UTF8"}
        psql = self._testbed.programs.find("postgres").resolve().with_name("psql")
        command = [str(psql), "-Xq", "-d", make_conninfo("", **address), "-c", "COPY pedidos FROM STDIN"]
        with self._rows.open("rb") as rows:
            began = time.perf_counter()
            result = subprocess.run(command, stdin=rows, env=environment, capture_output=True, text=True)
            seconds = time.perf_counter() - began
        if result.returncode:
            raise Failed(f"COPY failed: {result.stderr}")
        self.check()
        return Timing(seconds)


@cache
def ready_rows(folder: Path, count: int) -> tuple[Path, Digest]:
    """Returns a file of the orders in COPY's format, and their digest."""
    path = folder / f"orders-{count}.copy"
    with path.open("w+b") as file:
        file.writelines(map(_row, orders(count)))
        file.seek(0)
        return path, Digest.of(file)


def _row(order: Order) -> bytes:
    """Formats a row exactly as COPY writes it."""
    created = order.criado_em.replace("T", " ").replace("Z", "+00")
    return (
        f"{order.pedido_id}\t{order.cliente}\t{order.produto}\t{order.quantidade}\t{order.preco:.2f}\t"
        f"{'t' if order.pago else 'f'}\t{order.uf}\t{order.cidade}\t{order.canal}\t{created}\n"
    ).encode()
