"""Runs the demo's second half, which builds marts from the pipeline's topic."""

import json
from decimal import Decimal
from pathlib import Path
from typing import Any

from duto_controlplane.cli.client import Client
from duto_controlplane.cli.demo.orders import Order
from duto_controlplane.cli.medallions.reports import show_rows
from duto_controlplane.cli.medallions.runs import follow_run
from duto_controlplane.cli.output import say
from duto_controlplane.documents.files import read_medallion
from duto_controlplane.errors import ApiError
from duto_i18n import tr

TOPIC = "vendas-n2-out"
_MARTS = {"receita_mensal": "mes", "receita_uf": "receita DESC", "receita_categoria": "receita DESC", "kpis": "1"}
"""Each mart, with the order in which its rows are shown."""


def build_marts(client: Client, example: Path, sent: list[Order]) -> None:
    """Runs the example project, and checks that each mart adds up to the orders that the pipeline accepted."""
    document = read_medallion(example)
    document["tasks"][0]["source"] = {"topic": TOPIC}
    client.call("PUT", "/medallions/vendas/draft", document)
    client.call("POST", "/medallions/vendas/publish", {"note": "The demo"})  # verbatim
    run = follow_run(client, "vendas", client.call("POST", "/medallions/vendas/runs")["id"], to_stderr=False)
    if run["state"] != "succeeded" or not client.call("GET", "/medallions/vendas/dashboard")["published"]:
        raise ApiError(tr("the medallion run did not publish its dashboard: {reason}", reason=run["reason"]))
    totals = [order.total for order in sent if order.total]
    expected = (len(totals), sum(totals))
    for mart, order_by in _MARTS.items():
        result = _query(client, f"SELECT * FROM {document['workspace']}_gold.gold_{mart} ORDER BY {order_by}")
        say(f"\ngold_{mart}", "bold")
        show_rows(result["columns"], result["items"])
        sums = tuple(sum(row[name] for row in result["items"]) for name in ("pedidos", "receita"))
        if sums != expected:
            raise ApiError(
                tr(
                    "gold_{mart} has {orders} orders worth {revenue}, and should have {expected_orders} worth "
                    "{expected_revenue}",
                    mart=mart,
                    orders=sums[0],
                    revenue=sums[1],
                    expected_orders=expected[0],
                    expected_revenue=expected[1],
                )
            )


def _query(client: Client, sql: str) -> Any:
    return json.loads(client.send("POST", "/medallions/query", json={"sql": sql}).content, parse_float=Decimal)
