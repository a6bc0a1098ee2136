"""A table of orders in PostgreSQL or MySQL, as the source of a mirror."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

import psycopg
from pymysql.cursors import SSCursor

from bench.clock import wait_until
from bench.orders import KEY, Order
from bench.run_context import Node, RunContext
from bench.table import TOTALS, Table, ready_rows
from duto_deploy.postgres import ThrowawayPostgres
from duto_deploy.programs import Programs
from tests.support import connect
from tests.support.mysql import MySqlSource as MySqlDatabase
from tests.support.mysql import ThrowawayMySql, run

TRANSACTION_ROWS = 100
_WRITERS = 4
"""One session that waits for each commit to reach the disk may not keep a steady rate."""
_NAMES = [name for name in Order.__struct_fields__ if name != KEY]
_DELETE = "DELETE FROM pedidos"
_UPDATE = "UPDATE pedidos SET quantidade = quantidade + 10, pago = true"
_INSERT = f"INSERT INTO pedidos SELECT {KEY} + {{rows}}, {', '.join(_NAMES)} FROM pedidos"
_STEADY_UPDATES = f"""
DO $$ BEGIN FOR id IN {{first}}..{{rows}} BY {_WRITERS} LOOP
    PERFORM pg_sleep({{began}} + id * {{interval}} - date_part('epoch', clock_timestamp()));
    UPDATE pedidos SET quantidade = quantidade + 1 WHERE {KEY} = id;
    COMMIT;
END LOOP; END $$
"""
_MYSQL_TABLE = f"""
CREATE TABLE pedidos ({KEY} bigint PRIMARY KEY, cliente varchar(40), produto varchar(40), quantidade int,
    preco decimal(12, 2), pago boolean, uf char(2), cidade varchar(60), canal varchar(20), criado_em timestamp NULL)
"""
_MYSQL_LOAD = f"""
LOAD DATA LOCAL INFILE %s INTO TABLE pedidos CHARACTER SET utf8mb4
    ({KEY}, cliente, produto, quantidade, preco, @pago, uf, cidade, canal, @criado_em)
    SET pago = @pago = 't', criado_em = LEFT(@criado_em, 19)
"""


class Source(Protocol):
    """Starts with as many orders as its context has messages."""

    schema: str

    def input(self) -> Node:
        """Returns Duto's Input for the table, as node 1."""

    def debezium_settings(self, name: str, folder: Path) -> dict[str, str]: ...

    def change(self) -> None:
        """Makes as many changes as it had rows. No row has two, so the result shows each of them."""

    def totals(self) -> tuple[int, int]: ...

    def json_rows(self) -> Iterator[bytes]: ...


def postgres_server(programs: Programs) -> ThrowawayPostgres:
    return ThrowawayPostgres(programs, settings=["wal_level=logical", "track_commit_timestamp=on", "max_wal_size=8GB"])


def mysql_server(programs: Programs) -> ThrowawayMySql:
    quick_writes = "--innodb-flush-log-at-trx-commit=0", "--sync-binlog=0"  # Writing the backlog is not timed.
    return ThrowawayMySql(programs, ["--local-infile=ON", "--innodb-buffer-pool-size=1G", *quick_writes])


class PostgresSource(Table):
    schema = "public"

    def __init__(self, context: RunContext, server: ThrowawayPostgres) -> None:
        super().__init__(context, keyed=True, postgres=server)
        context.resources.callback(wait_until, self._is_released, "the replication slots to be released")
        with self._connection.cursor().copy("COPY pedidos FROM STDIN") as copy, self._rows.open("rb") as rows:
            while block := rows.read(1 << 20):
                copy.write(block)
        self._connection.execute("VACUUM (FREEZE, ANALYZE) pedidos")  # Otherwise the first reader would do this work.
        self._connection.execute("CHECKPOINT")

    def input(self) -> Node:
        config = {"dsn": self._testbed.secret(self.dsn), "tables": ["pedidos"]}
        return {"id": 1, "type": "input.postgres_cdc", "config": config}

    def debezium_settings(self, name: str, folder: Path) -> dict[str, str]:
        # Debezium would otherwise pass on the marks that Duto writes to the log.
        return connect.postgres_source(name, self.dsn) | {"message.prefix.exclude.list": ".*"}

    def change(self) -> None:
        self._connection.execute("SET synchronous_commit = off")
        for transaction in _transactions(self._messages):
            self._connection.execute(transaction)
        self._connection.execute("CHECKPOINT")

    def update_steadily(self, interval: float) -> None:
        """Updates each row in a transaction of its own, one every `interval` seconds. The server keeps the time."""
        began = time.time()

        def update(first: int) -> None:
            with psycopg.connect(self.dsn, autocommit=True) as connection:
                connection.execute(
                    _STEADY_UPDATES.format(first=first, rows=self._messages, began=began, interval=interval)
                )

        with ThreadPoolExecutor(_WRITERS) as pool:
            list(pool.map(update, range(1, _WRITERS + 1)))

    def _is_released(self) -> bool:
        """Says whether the database can be dropped: Debezium has left its slot, and Duto has removed its own."""
        used = "database = current_database() AND (active OR slot_name LIKE 'duto%')"
        return not self._connection.execute(f"SELECT FROM pg_replication_slots WHERE {used}").rowcount


class MySqlSource:
    def __init__(self, context: RunContext, server: ThrowawayMySql) -> None:
        self._context = context
        database = MySqlDatabase(server)
        database.disconnect()
        self._settings, self.schema = database.settings, database.database
        self._connection = context.resources.enter_context(server.connect(self.schema, local_infile=True))
        context.resources.callback(self._execute, f"DROP DATABASE {self.schema}")
        self._execute(f"GRANT RELOAD, SHOW DATABASES ON *.* TO {database.username}")  # Only Debezium needs these.
        self._execute("SET time_zone = '+00:00'")
        self._execute(_MYSQL_TABLE)
        self._execute(_MYSQL_LOAD, str(ready_rows(context.testbed.scratch, context.messages)[0]))
        self._execute("ANALYZE TABLE pedidos")

    def input(self) -> Node:
        password = self._context.testbed.secret(self._settings["password"])
        config = self._settings | {"password": password, "tables": ["pedidos"]}
        return {"id": 1, "type": "input.mysql_cdc", "config": config}

    def debezium_settings(self, name: str, folder: Path) -> dict[str, str]:
        return connect.mysql_source(name, self._settings, folder)

    def change(self) -> None:
        for transaction in _transactions(self._context.messages):
            self._execute(transaction)

    def totals(self) -> tuple[int, int]:
        [(rows, quantity)] = run(self._connection, TOTALS)
        return rows, int(quantity)

    def json_rows(self) -> Iterator[bytes]:
        values = {name: name for name in (KEY, *_NAMES)} | {"criado_em": "DATE_FORMAT(criado_em, '%Y-%m-%dT%TZ')"}
        pairs = ", ".join(f"'{name}', {value}" for name, value in values.items())
        with self._connection.cursor(SSCursor) as cursor:
            cursor.execute(f"SELECT CAST(JSON_OBJECT({pairs}) AS BINARY) FROM pedidos")
            yield from (row for (row,) in cursor)

    def _execute(self, statement: str, *parameters: str) -> None:
        run(self._connection, statement, *parameters)


def _transactions(rows: int) -> Iterator[str]:
    """Deletes a tenth of the rows, and then updates and inserts in turns.

    The deletes are together because Debezium's sink ends its batch at every change between deletes and upserts.
    """
    for number, end in enumerate(range(TRANSACTION_ROWS, rows + 1, TRANSACTION_ROWS)):
        action = _DELETE if end <= rows // 10 else _UPDATE if number % 2 else _INSERT.format(rows=rows)
        yield f"{action} WHERE {KEY} BETWEEN {end - TRANSACTION_ROWS + 1} AND {end}"
