"""The functions that Transforms run in the benchmarks."""

from bench.run_context import Node, RunContext
from bench.table import Table

GO_PASS = """package main

import "duto"

func Process(m duto.Message) ([]duto.Message, error) {
	return []duto.Message{m}, nil
}
"""

GO_EDIT = """package main

import (
	"duto"
	"encoding/json"
)

type Order struct {
	PedidoID   int64   `json:"pedido_id"`
	Cliente    string  `json:"cliente"`
	Produto    string  `json:"produto"`
	Quantidade int     `json:"quantidade"`
	Preco      float64 `json:"preco"`
	Pago       bool    `json:"pago"`
	UF         string  `json:"uf"`
	Cidade     string  `json:"cidade"`
	Canal      string  `json:"canal"`
	CriadoEm   string  `json:"criado_em"`
	Total      float64 `json:"total"`
}

func Process(m duto.Message) ([]duto.Message, error) {
	var order Order
	err := json.Unmarshal(m.Value, &order)
	if err != nil {
		return nil, err
	}
	order.Total = order.Preco * float64(order.Quantidade)
	m.Value, err = json.Marshal(&order)
	return []duto.Message{m}, err
}
"""

PYTHON_EDIT = """\
def process(message):
    order = message.json()
    order["total"] = order["preco"] * order["quantidade"]
    return order
"""


def transform(type: str, source: str, **config: object) -> Node:
    """Returns one copy of the Transform, as node 2."""
    return {"id": 2, "type": type, "from": ["n1"], "scale": {"min": 1, "max": 1}, "config": {"source": source} | config}


def sql_edit(context: RunContext) -> list[Node]:
    """Returns a SQL Transform that makes the functions' edit, and the Output that a pipeline needs."""
    config = {
        "columns": {"preco": "float", "quantidade": "integer"},
        "query": "select *, preco * quantidade as total from messages",
    }
    node: Node = {"id": 2, "type": "transform.sql", "from": ["n1"], "config": config}
    return [node, Table(context, keyed=False).output(3, "n2")]


def alone(context: RunContext, type: str, source: str) -> list[Node]:
    """Returns the Transform and an idle Output.

    A pipeline needs an Output. This one reads a route that gets nothing, so it stays idle.
    """
    return [transform(type, source, routes=["idle"]), Table(context, keyed=False).output(3, "n2-idle")]
