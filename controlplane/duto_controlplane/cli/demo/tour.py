"""Runs the demo: it publishes the example through the API, sends it orders, reloads its table and builds marts."""

import math
import shlex
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import psycopg
from rich.console import Group
from rich.live import Live
from rich.text import Text

from duto_controlplane.cli.client import Client
from duto_controlplane.cli.demo.marts import TOPIC, build_marts
from duto_controlplane.cli.demo.orders import Order, orders
from duto_controlplane.cli.links import output_is_private, show_link
from duto_controlplane.cli.observe import TOPIC_COLUMNS, topic_rows
from duto_controlplane.cli.output import SUCCESS, console, indented, say, table
from duto_controlplane.cli.plans import show_plan
from duto_controlplane.config.home import read_line
from duto_controlplane.config.settings import ServerSettings
from duto_controlplane.documents.files import read_pipeline
from duto_controlplane.errors import ApiError
from duto_controlplane.server.up import Server, serving
from duto_deploy.postgres import ThrowawayPostgres
from duto_deploy.programs import Programs, default_cache
from duto_i18n import join, tr

_TIMEOUT_SECONDS = 120
"""How long the counts may take to become right."""

_REQUESTS = 25


class Totals(NamedTuple):
    """What has reached the table and the dead letters, and what has not been read yet."""

    rows: int
    revenue: Decimal
    dead_letters: int
    lag: int

    def __str__(self) -> str:
        return tr(
            "{rows:,} rows worth R$ {revenue:,.2f}, {dead_letters:,} dead letters, lag {lag:,}",
            rows=self.rows,
            revenue=float(self.revenue),
            dead_letters=self.dead_letters,
            lag=self.lag,
        )


def run_demo(port: int, count: int, *, stay: bool) -> None:
    """Runs the demo on temporary servers. It does not use the user's own home or `DUTO_` settings."""
    with ExitStack() as stack:
        _heading(tr("Starting PostgreSQL, Apache Kafka and Duto"))
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="duto-demo-")))
        postgres = stack.enter_context(ThrowawayPostgres(Programs(default_cache())))
        server = stack.enter_context(serving(ServerSettings.model_construct(home=home, api_port=port)))
        stack.callback(_say_after_gap, tr("Stopping."))
        database = stack.enter_context(psycopg.connect(postgres.dsn(), autocommit=True))
        client, sent = Client(server.url, read_line(server.home.token)), orders(count)
        tour = _Tour(client, database, sent)
        endpoint = tour.publish(postgres.dsn())
        tour.send(endpoint)
        tour.reload()
        _heading(tr("Running examples/medallion/vendas on the topic {topic}: Bronze → Silver → Gold", topic=TOPIC))
        build_marts(client, _example_folder("medallion/vendas"), sent)
        _say_after_gap(tr("Every count is right."), SUCCESS)
        if stay:
            _suggest_commands(server, client, endpoint)
            server.watch()


class _Tour:
    def __init__(self, client: Client, database: psycopg.Connection[Any], sent: list[Order]) -> None:
        self._client = client
        self._database = database
        self._orders = sent
        valid = [order.total for order in sent if order.total]
        self._expected = Totals(len(valid), sum(valid, Decimal()), len(sent) - len(valid), 0)

    def publish(self, dsn: str) -> str:
        _heading(tr("Publishing examples/vendas: HTTP → Go Function → PostgreSQL"))
        self._client.call("PUT", "/secrets/warehouse", {"value": dsn})
        self._client.call("PUT", "/pipelines/vendas/draft", read_pipeline(_example_folder("vendas")))
        show_plan(self._client.call("POST", "/pipelines/vendas/publish", {"note": "The demo"})["plan"])  # verbatim
        return str(self._client.call("GET", "/pipelines/vendas")["nodes"][0]["endpoint"])

    def send(self, endpoint: str) -> None:
        _heading(tr("Sending {count:,} orders to {endpoint}", count=len(self._orders), endpoint=endpoint))
        self._watch(self._send_orders(endpoint))
        columns = ["pedido_id", "uf", "produto", "quantidade", "preco_unitario", "total"]
        rows = self._database.execute(f"SELECT {', '.join(columns)} FROM vendas ORDER BY pedido_id LIMIT 3").fetchall()
        console().print("", table(columns, rows))
        dead_letter = next(self._client.items("/pipelines/vendas/nodes/2/dead-letters"))
        _say_after_gap(tr("A rejected order is kept, with its reason: {error}", error=dead_letter["error"]))

    def reload(self) -> None:
        _heading(tr("Spoiling the table, then changing n3's group suffix to reload it"))
        self._database.execute("UPDATE vendas SET total = 0")
        say(tr("vendas now has {totals}", totals=self._read_totals([])))
        show_plan(self._client.call("POST", "/pipelines/vendas/nodes/3/replay")["plan"])
        self._watch(iter(()))

    def _send_orders(self, endpoint: str) -> Iterator[None]:
        """Sends the orders, one request for each step of the iterator."""
        size = min(math.ceil(len(self._orders) / _REQUESTS), 10_000)
        with httpx.Client(headers={"Content-Type": "application/x-ndjson"}, timeout=60, trust_env=False) as http:
            for start in range(0, len(self._orders), size):
                response = http.post(
                    endpoint, content=b"\n".join(order.line for order in self._orders[start : start + size])
                )
                if response.status_code != 202:
                    raise ApiError(
                        tr("the Input answered {status}: {text}", status=response.status_code, text=response.text)
                    )
                yield

    def _watch(self, steps: Iterator[None]) -> None:
        """Shows the topics and the table, taking one step before each refresh, until every count is right."""
        screen, last, deadline = console(), None, time.monotonic() + _TIMEOUT_SECONDS
        with Live(console=screen, auto_refresh=False) as live:
            while last != self._expected:
                for _ in steps:
                    deadline = time.monotonic() + _TIMEOUT_SECONDS
                    break
                topics = list(self._client.items("/topics"))
                if (totals := self._read_totals(topics)) != last and not screen.is_terminal:
                    say(indented(str(totals)))
                last = totals
                live.update(
                    Group(
                        table(TOPIC_COLUMNS, topic_rows(topics)), Text(tr("vendas has {totals}", totals=totals), "bold")
                    ),
                    refresh=True,
                )
                if time.monotonic() > deadline:
                    errors = [node["error"] for node in self._client.call("GET", "/pipelines/vendas")["nodes"]]
                    mismatch = tr("expected {expected}, and found {actual}", expected=self._expected, actual=totals)
                    raise ApiError(join("; ", [mismatch, *filter(None, errors)]))
                time.sleep(0.15)
        if not screen.is_terminal:
            screen.line()

    def _read_totals(self, topics: list[Any]) -> Totals:
        try:
            rows, revenue = self._database.execute("SELECT count(*), coalesce(sum(total), 0) FROM vendas").fetchall()[0]
        except psycopg.errors.UndefinedTable:
            rows, revenue = 0, 0
        dead_letters = sum(node["dead_letters"] or 0 for node in self._client.call("GET", "/pipelines/vendas")["nodes"])
        return Totals(
            rows, Decimal(revenue), dead_letters, sum(group["lag"] for topic in topics for group in topic["groups"])
        )


def _example_folder(name: str) -> Path:
    in_wheel = Path(__file__).parent / name
    return in_wheel if in_wheel.is_dir() else Path(__file__).parents[4] / "examples" / name


def _say_after_gap(text: str, style: str | None = None) -> None:
    say(join("", ["\n", text]), style)


def _heading(text: str) -> None:
    _say_after_gap(text, "bold cyan")  # verbatim


def _suggest_commands(server: Server, client: Client, endpoint: str) -> None:
    duto = shlex.quote(str(Path(sys.argv[0]).absolute()))
    order = '{"pedido_id": 1000001, "uf": "sp", "preco_unitario": 19.90, "quantidade": 2}'
    _heading(tr("Duto stays up at {url} until Ctrl-C. In another terminal, try:", url=server.url))
    say(f"  export DUTO_HOME={shlex.quote(str(server.home.path))}")  # verbatim
    say(f"  curl {endpoint} -d '{order}'")  # verbatim
    commands = ("status vendas", "tail vendas-n2-out", "dead-letters vendas", "medallion dashboard vendas")  # verbatim
    for command in commands:
        say(f"  {duto} {command}")
    say("")
    if output_is_private():
        show_link(client)
