"""The demo's second half: the pipeline's topic becomes marts."""

import json
from decimal import Decimal
from pathlib import Path
from typing import Any

from duto_controlplane.cli.client import Client
from duto_controlplane.cli.demo.orders import Order
from duto_controlplane.cli.medallions.reports import show_rows
from duto_controlplane.cli.medallions.runs import follow
from duto_controlplane.cli.output import say
from duto_controlplane.documents.files import read_medallion
from duto_controlplane.errors import ApiError
from duto_i18n import tr

TOPIC = "vendas-n2-out"
_MARTS = {"receita_mensal": "mes", "receita_uf": "receita DESC", "receita_categoria": "receita DESC", "kpis": "1"}


def build_marts(client: Client, example: Path, sent: list[Order]) -> None:
    """Each mart must add up to the orders that the pipeline let through."""
    document = read_medallion(example)
    document["tasks"][0]["source"] = {"topic": TOPIC}
    client.call("PUT", "/medallions/vendas/draft", document)
    client.call("POST", "/medallions/vendas/publish", {"note": tr("The demo")})
    run = follow(client, "vendas", client.call("POST", "/medallions/vendas/runs")["id"], to_stderr=False)
    if run["state"] != "succeeded" or not client.call("GET", "/medallions/vendas/dashboard")["published"]:
        raise ApiError(f"the medallion run did not publish its dashboard: {run['reason']}")
    totals = [order.total for order in sent if order.total]
    expected = (len(totals), sum(totals))
    for mart, order in _MARTS.items():
        found = _query(client, f"SELECT * FROM {document['workspace']}_gold.gold_{mart} ORDER BY {order}")
        say(f"\ngold_{mart}", "bold")
        show_rows(found["columns"], found["items"])
        sums = tuple(sum(row[name] for row in found["items"]) for name in ("pedidos", "receita"))
        if sums != expected:
            raise ApiError(f"gold_{mart} should have {expected[0]} orders worth {expected[1]}, and has {sums}")


def _query(client: Client, sql: str) -> Any:
    return json.loads(client.send("POST", "/medallions/query", json={"sql": sql}).content, parse_float=Decimal)
