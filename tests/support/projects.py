"""Medallion projects, as a user of the CLI or of a server has them."""

import asyncio
import threading
import uuid

from aiohttp import web

from tests.support.waiting import wait_for

CSV = "id,uf,valor,cpf,nota\n1,SP,10.10,111,a\n2,SP,12345678901234.50,222,b\n3,RJ,0.20,333,c\n4,RJ,much,444,d\n"


def document(name, workspace, source=None, **more):
    columns = {"id": "integer", "uf": "text", "valor": "decimal(18,2)", "cpf": "text"}
    total = {"group_by": {"by": ["uf"], "measures": {"receita": "sum(valor)"}}}
    tasks = [
        {"bronze": "tb_vendas", "source": source or {"file": "vendas.csv"}, "pii": ["cpf"]},
        {"silver": "vendas", "depends_on": ["bronze:tb_vendas"], "columns": columns, "key": ["id"]},
        {"gold": "por_uf", "depends_on": ["silver:vendas"], "steps": [total]},
    ]
    tiles = [{"title": "Receita", "mart": "por_uf", "kind": "bar", "x": "uf", "y": "receita"}]
    return {"name": name, "workspace": workspace, "tasks": tasks, "dashboard": tiles} | more


class Orders:
    """A `Receiver`'s answer: an API of one order, which keeps its caller waiting while `open` is clear."""

    def __init__(self, receiver):
        self.open, self.waiting = threading.Event(), threading.Event()
        self.source = {"api": {"url": f"{receiver.url}/orders", "paging": "none", "timeout": "5m"}}
        receiver.answer = self._answer

    async def _answer(self, seen):
        if seen.method == "POST":
            return 204
        while not self.open.is_set():
            self.waiting.set()
            await asyncio.sleep(0.02)
        return web.json_response([{"id": 1, "uf": "SP", "valor": "5.00", "cpf": "111"}])


class Project:
    def __init__(self, duto, workspace=None):
        self.duto, self.name = duto, f"m{uuid.uuid4().hex[:10]}"
        self.workspace = workspace or f"w{uuid.uuid4().hex[:10]}"
        self.files = duto.home / "workspaces" / self.workspace

    def call(self, method, path="", body=None, expect=None, **params):
        return self.duto.call(method, f"/medallions/{self.name}{path}", body, expect, **params)

    def document(self, source=None, **more):
        return document(self.name, self.workspace, source) | more

    def publish(self, source=None, expect=201, **more):
        self.call("PUT", "/draft", self.document(source, **more))
        return self.call("POST", "/publish", expect=expect)

    def start(self, **asked):
        return self.call("POST", "/runs", asked, 202)["id"]

    def ended(self, id):
        return wait_for(lambda: (run := self.call("GET", f"/runs/{id}"))["finished_at"] and run, 120, "the run to end")

    def runs(self):
        """Returns the runs, oldest first."""
        return self.call("GET", "/runs")["items"][::-1]

    def metric(self, name, labels=""):
        start = f'duto_medallion_{name}{{project="{self.name}",{labels}workspace="{self.workspace}"}} '
        lines = self.duto.api.get(f"{self.duto.url}/metrics").text.splitlines()
        return next(float(line.removeprefix(start)) for line in lines if line.startswith(start))
