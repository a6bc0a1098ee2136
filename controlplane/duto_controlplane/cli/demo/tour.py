"""The demo: publish the example through the API, send it orders, reload its table, and build marts."""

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
from duto_controlplane.cli.output import console, say, table
from duto_controlplane.cli.plans import show_plan
from duto_controlplane.config.home import read_line
from duto_controlplane.config.settings import ServerSettings
from duto_controlplane.documents.files import read_pipeline
from duto_controlplane.errors import ApiError
from duto_controlplane.server.up import Server, serving
from duto_deploy.postgres import ThrowawayPostgres
from duto_deploy.programs import Programs, default_cache
from duto_i18n import tr

_PATIENCE = 120
"""Seconds for the counts to come right."""

_REQUESTS = 25


class Tally(NamedTuple):
    rows: int
    revenue: Decimal
    dead_letters: int
    lag: int

    def __str__(self) -> str:
        return tr(
            "{rows:,} rows worth R$ {revenue:,.2f}, {dead_letters:,} dead letters, lag {lag:,}",
            rows=self.rows,
            revenue=self.revenue,
            dead_letters=self.dead_letters,
            lag=self.lag,
        )


def run_demo(port: int, count: int, *, stay: bool) -> None:
    """Everything is throwaway: the user's own home and `DUTO_` settings are not touched."""
    with ExitStack() as stack:
        _heading(tr("Starting PostgreSQL, Apache Kafka and Duto"))
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="duto-demo-")))
        postgres = stack.enter_context(ThrowawayPostgres(Programs(default_cache())))
        server = stack.enter_context(serving(ServerSettings.model_construct(home=home, api_port=port)))
        stack.callback(say, "\nStopping.")
        database = stack.enter_context(psycopg.connect(postgres.dsn(), autocommit=True))
        client, sent = Client(server.url, read_line(server.home.token)), orders(count)
        tour = _Tour(client, database, sent)
        endpoint = tour.publish(postgres.dsn())
        tour.send(endpoint)
        tour.reload()
        _heading(tr("Running examples/medallion/vendas on the topic {topic}: Bronze → Silver → Gold", topic=TOPIC))
        build_marts(client, _example("medallion/vendas"), sent)
        say("\nEvery count is right.", tr("bold green"))
        if stay:
            _invite(server, client, endpoint)
            server.watch()


class _Tour:
    def __init__(self, client: Client, database: psycopg.Connection[Any], sent: list[Order]) -> None:
        self._client = client
        self._database = database
        self._orders = sent
        good = [order.total for order in sent if order.total]
        self._expected = Tally(len(good), sum(good, Decimal()), len(sent) - len(good), 0)

    def publish(self, dsn: str) -> str:
        _heading(tr("Publishing examples/vendas: HTTP → Go Function → PostgreSQL"))
        self._client.call("PUT", "/secrets/warehouse", {"value": dsn})
        self._client.call("PUT", "/pipelines/vendas/draft", read_pipeline(_example("vendas")))
        show_plan(self._client.call("POST", "/pipelines/vendas/publish", {"note": tr("The demo")})["plan"])
        return str(self._client.call("GET", "/pipelines/vendas")["nodes"][0]["endpoint"])

    def send(self, endpoint: str) -> None:
        _heading(tr("Sending {count:,} orders to {endpoint}", count=len(self._orders), endpoint=endpoint))
        self._watch(self._requests(endpoint))
        shown = tr("pedido_id, uf, produto, quantidade, preco_unitario, total")
        rows = self._database.execute(f"SELECT {shown} FROM vendas ORDER BY pedido_id LIMIT 3").fetchall()
        console().print("", table(shown.split(", "), rows))
        letter = next(self._client.items("/pipelines/vendas/nodes/2/dead-letters"))
        say(f"\nA rejected order is kept, with its reason: {letter['error']}")

    def reload(self) -> None:
        _heading(tr("Spoiling the table, then changing n3's group suffix to reload it"))
        self._database.execute("UPDATE vendas SET total = 0")
        say(f"vendas now has {self._tally([])}")
        show_plan(self._client.call("POST", "/pipelines/vendas/nodes/3/replay")["plan"])
        self._watch(iter(()))

    def _requests(self, endpoint: str) -> Iterator[None]:
        size = min(-(-len(self._orders) // _REQUESTS), 10_000)
        with httpx.Client(headers={"Content-Type": "application/x-ndjson"}, timeout=60, trust_env=False) as http:
            for start in range(0, len(self._orders), size):
                answer = http.post(
                    endpoint, content=b"\n".join(order.line for order in self._orders[start : start + size])
                )
                if answer.status_code != 202:
                    raise ApiError(
                        tr("the Input answered {status_code}: {text}", status_code=answer.status_code, text=answer.text)
                    )
                yield

    def _watch(self, steps: Iterator[None]) -> None:
        """Show the topics and the table while taking the steps, and until every count is right."""
        screen, last, deadline = console(), None, time.monotonic() + _PATIENCE
        with Live(console=screen, auto_refresh=False) as live:
            while last != self._expected:
                for _ in steps:
                    deadline = time.monotonic() + _PATIENCE
                    break
                topics = list(self._client.items("/topics"))
                if (tally := self._tally(topics)) != last and not screen.is_terminal:
                    say(f"  {tally}")
                last = tally
                live.update(
                    Group(
                        table(TOPIC_COLUMNS, topic_rows(topics)), Text(tr("vendas has {tally}", tally=tally), "bold")
                    ),
                    refresh=True,
                )
                if time.monotonic() > deadline:
                    errors = [node["error"] for node in self._client.call("GET", "/pipelines/vendas")["nodes"]]
                    raise ApiError(
                        "; ".join(
                            [
                                tr("expected {expected}, and found {tally}", expected=self._expected, tally=tally),
                                *filter(None, errors),
                            ]
                        )
                    )
                time.sleep(0.15)
        if not screen.is_terminal:
            screen.line()

    def _tally(self, topics: list[Any]) -> Tally:
        try:
            rows, revenue = self._database.execute("SELECT count(*), coalesce(sum(total), 0) FROM vendas").fetchall()[0]
        except psycopg.errors.UndefinedTable:
            rows, revenue = 0, 0
        dead = sum(node["dead_letters"] or 0 for node in self._client.call("GET", "/pipelines/vendas")["nodes"])
        return Tally(rows, Decimal(revenue), dead, sum(group["lag"] for topic in topics for group in topic["groups"]))


def _example(name: str) -> Path:
    in_wheel = Path(__file__).parent / name
    return in_wheel if in_wheel.is_dir() else Path(__file__).parents[4] / "examples" / name


def _heading(text: str) -> None:
    say(f"\n{text}", tr("bold cyan"))


def _invite(server: Server, client: Client, endpoint: str) -> None:
    duto = shlex.quote(str(Path(sys.argv[0]).absolute()))
    order = '{"pedido_id": 1000001, "uf": "sp", "preco_unitario": 19.90, "quantidade": 2}'
    _heading(tr("Duto stays up at {url} until Ctrl-C. In another terminal, try:", url=server.url))
    say(f"  export DUTO_HOME={shlex.quote(str(server.home.path))}")
    say(tr("  curl {endpoint} -d '{order}'", endpoint=endpoint, order=order))
    for command in (
        tr("status vendas"),
        tr("tail vendas-n2-out"),
        "dead-letters vendas",
        tr("medallion dashboard vendas"),
    ):
        say(f"  {duto} {command}")
    say("")
    if output_is_private():
        show_link(client)
