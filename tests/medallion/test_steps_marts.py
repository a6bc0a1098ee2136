"""Tests marts built from steps and from plain SQL: correct figures after joins, and clear errors."""

from datetime import date
from decimal import Decimal as D

import pytest
import yaml
from pydantic import ValidationError
from sqlglot import exp

from duto_medallion.base.tables import Table
from duto_medallion.model.project import Project

FILES = {
    "pedidos.csv": "pedido_id,cliente_id,frete,dia\n1,1,10,31/01/2024\n2,1,10,01/02/2024\n",
    "itens.csv": "pedido_id,categoria,preco\n1,a,1.50\n1,B,2.00\n2,a,1.50\n",
    "clientes.csv": "cliente_id,uf,cpf,segredo,limite\n1,SP,11122233344,x,100\n2,RJ,55566677788,y,50\n",
}
SHOP = yaml.safe_load("""
- {bronze: pedidos, source: {file: pedidos.csv}}
- {bronze: itens, source: {file: itens.csv}}
- {bronze: clientes, source: {file: clientes.csv}, pii: [cpf], hidden: [segredo]}
- silver: pedidos
  from: bronze:pedidos
  columns: {pedido_id: integer, cliente_id: integer, frete: "decimal(9,2)", dia: text}
  key: [pedido_id]
- {silver: itens, from: bronze:itens, columns: {pedido_id: integer, categoria: text, preco: "decimal(9,2)"}}
- silver: clientes
  from: bronze:clientes
  columns: {cliente_id: integer, uf: text, cpf: integer, segredo: text, limite: integer}
""")
PEDIDOS, ITENS, CLIENTES = (
    {"join": {"with": f"silver:{table}", "on": key}}
    for table, key in [("pedidos", "pedido_id"), ("itens", "pedido_id"), ("clientes", "cliente_id")]
)
JOINED = "silver.pedidos p join silver.itens i using (pedido_id)"


def measure(*formulas, by=()):
    return {"group_by": {"by": list(by), "measures": {f"m{at}": each for at, each in enumerate(formulas)}}}


def steps(source, *steps, **more):
    return {"from": source if ":" in source else f"silver:{source}", "steps": list(steps), **more}


def check(medallion, marts):
    """Builds the marts.

    Each expects its rows in any order, a part of the reason why it fails, or None to just build.
    """
    for name, content in FILES.items():
        medallion.write(name, content)
    tasks = [{"gold": name, **({"sql": task} if isinstance(task, str) else task)} for name, (task, _) in marts.items()]
    run, wrong = medallion.run(SHOP + tasks), {}
    reasons = {task.name: task.reason for task in run.tasks}
    with medallion.open() as warehouse:
        for name, (_, expected) in marts.items():
            found = reason = reasons[f"gold:{name}"]
            if reason is None and expected is not None:
                table = warehouse.relation(Table("gold", name)).table
                found = sorted(warehouse.fetch(exp.select("*").from_(table)).rows, key=str)
            if not (expected in reason if reason and isinstance(expected, str) else found == expected):
                wrong[name] = found
    assert wrong == {}
    return run


def test_a_join_never_inflates_a_figure(everywhere):
    figures = measure("sum(frete)", "count(pedido_id)", "avg(frete)", "sum(preco)", "count(preco)")
    right = [(20, 2, 10, 5, 3)]
    everything = measure("sum(limite)", "sum(frete)", "sum(preco)", "sum(each_row(frete))", "sum(preco * frete)")
    check(
        everywhere,
        {
            "from_orders": (steps("pedidos", ITENS, figures), right),
            "from_items": (steps("itens", PEDIDOS, measure("sum(frete)", "count(*)")), [(20, 3)]),
            "joined": (steps("pedidos", ITENS), None),
            "of_a_mart": (steps("gold:joined", figures), right),
            "joins_a_mart": (
                steps("clientes", {"join": {"with": "gold:joined", "on": "cliente_id"}}, figures),
                right,
            ),
            "no_grain": (
                steps("clientes", {"join": {"with": "silver:pedidos", "on": "cliente_id"}}, ITENS, everything),
                [(150, 20, 5, 30, 50)],
            ),
            "key_dropped": (
                steps("pedidos", ITENS, {"derive": {"dobro": "frete * 2"}}, {"select": "dobro"}, measure("sum(dobro)")),
                [(40,)],
            ),
            "some_items": (steps("pedidos", ITENS, measure("sum(frete) filter (where categoria = 'B')")), [(10,)]),
            "by_state": (steps("itens", PEDIDOS, CLIENTES, measure("sum(frete)", by=["uf"])), [("SP", 20)]),
            "by_category": (
                steps("pedidos", ITENS, measure("count(pedido_id)", by=["categoria"])),
                [("B", 1), ("a", 2)],
            ),
        },
    )


def test_a_figure_that_cannot_be_right_is_refused_with_its_join(medallion):
    named = "the join with silver:itens"
    many = {"join": {"with": "silver:itens", "on": "pedido_id", "columns": {"outro": "preco"}}}
    check(
        medallion,
        {
            "rows": (steps("pedidos", ITENS, measure("count(*)")), f"{named} multiplied the rows"),
            "ones": (steps("pedidos", ITENS, measure("count_if(frete > 0)")), named),
            "mixed": (steps("pedidos", ITENS, measure("sum(frete + preco)")), named),
            "straddles": (steps("pedidos", ITENS, measure("sum(frete)", by=["categoria"])), named),
            "window": (steps("pedidos", ITENS, {"derive": {"parte": "share(frete)"}}), named),
            "keyless": (steps("pedidos", ITENS, {"drop": "pedido_id"}), None),
            "of_keyless": (steps("gold:keyless", measure("sum(frete)")), named),
            "counts": (steps("pedidos", ITENS, measure("count(pedido_id)", "max(frete)", by=["categoria"])), None),
            "of_counts": (steps("gold:counts", measure("sum(m0)")), named),
            "of_maxima": (steps("gold:counts", measure("sum(m1)")), named),
            "regrouped": (
                steps("pedidos", ITENS, measure(by=["pedido_id", "frete", "categoria"]), measure("sum(frete)")),
                [(20,)],
            ),
            "many_to_many": (steps("itens", many, measure("sum(preco)", "sum(outro)")), [(5, 5)]),
            "bad_key": (
                steps("pedidos", ITENS, key=["pedido_id"]),
                f"1 of its values are on several rows, after {named}",
            ),
            "sql_sum": (f"select sum(frete) from {JOINED}", named),
            "sql_count": (f"select count(p.pedido_id) from {JOINED}", named),
            "sql_lookup": (
                "select sum(frete) from silver.itens join silver.pedidos using (pedido_id)",
                "silver:pedidos",
            ),
            "sql_nested": (f"with j as (select * from {JOINED}) select sum(frete) from j", named),
            "sql_of_a_mart": ("select sum(frete) from gold.keyless", named),
            "sql_joined": (f"select p.frete from {JOINED}", None),
            "of_sql": (steps("gold:sql_joined", measure("sum(frete)")), named),
            "no_grain": (steps("clientes", {"join": {"with": "silver:pedidos", "on": "cliente_id"}}), None),
            "of_no_grain": (steps("gold:no_grain", measure("sum(limite)")), [(150,)]),
            "sql_filtered": (f"select sum(frete) from {JOINED} where categoria = 'a'", [(20,)]),
            "sql_right": (f"select sum(preco), count(distinct p.pedido_id), count(*) from {JOINED}", [(5, 2, 3)]),
        },
    )


def test_what_snowflake_lacks_is_rewritten_or_refused(everywhere):
    def over(call, window):
        return f"select {call} over ({window}) from silver.itens"

    def unless_snowflake(rows, reason):
        return reason if (everywhere.warehouse or {}).get("type") == "snowflake" else rows

    in_order, cheaper = "order by pedido_id, preco", "select preco from silver.itens where preco < {}"
    first = f"select ({cheaper.format('frete')} order by preco limit 1) from silver.pedidos"
    check(
        everywhere,
        {
            "so_far": (over("bool_or(preco > 1.5)", in_order), [(False,), (True,), (True,)]),
            "all_so_far": (over("min(preco < 2)", f"{in_order} rows 1 preceding"), [(False,), (False,), (True,)]),
            "in_a_step": (
                steps("itens", {"derive": {"a": f"not bool_and(preco < 2) over ({in_order})"}}, {"select": ["a"]}),
                [(False,), (True,), (True,)],
            ),
            "whole": (over("count(*)", "rows between unbounded preceding and unbounded following"), [(3,)] * 3),
            "peers": (over("count(*)", "order by pedido_id groups unbounded preceding"), [(2,), (2,), (3,)]),
            "any": (
                f"select 1 a from silver.pedidos p where exists ({cheaper.format('p.frete')} limit 1)",
                [(1,), (1,)],
            ),
            "first": (first, unless_snowflake([(D("1.50"),)] * 2, "Snowflake has no LIMIT")),
        },
    )


def test_plain_sql_gives_the_same_rows(everywhere):
    check(
        everywhere,
        {
            "figures": (
                f"""select avg(preco), median(preco), min(categoria), string_agg(distinct categoria, '|'),
                    bool_or(preco > 1.9), count_if(preco < 2), round(stddev(preco), 3)
                    from {everywhere.prefix}_silver.itens""",
                [(D("1.66666667"), D("1.5"), "B", "B|a", True, 2, D("0.289"))],
            ),
            "ranked": (
                """select categoria, lag(preco, 1, 0) over (order by categoria, pedido_id) as antes from silver.itens
                   qualify row_number() over (partition by categoria order by pedido_id desc) = 1
                   order by categoria limit 2""",
                [("B", 0), ("a", D("1.5"))],
            ),
            "united": (
                """select uf as nome, limite as valor from silver.clientes union all select categoria, preco
                   from silver.itens union all select null, null order by nome desc limit 3""",
                [("SP", 100), ("a", D("1.5")), ("a", D("1.5"))],
            ),
            "nested": (
                """select c.uf, (select max(frete) from silver.pedidos p where p.cliente_id = c.cliente_id) as maior
                   from silver.clientes c where not exists (select 1 from silver.itens where preco > 9)
                   and c.cliente_id in (select pedido_id from silver.itens)""",
                [("RJ", None), ("SP", 10)],
            ),
            "grouped": (
                """select upper(categoria) as c, 'x' as k, sum(preco) / count(*) as media from silver.itens
                   group by all having count(*) > 0 order by sum(preco) desc, c limit 1""",
                [("A", "x", D("1.5"))],
            ),
            "empty": (
                steps("itens", {"filter": "false"}, measure("sum(preco)", "avg(preco)", "count(*)")),
                [(None, None, 0)],
            ),
        },
    )


def test_steps_and_their_mistakes(medallion):
    dated = {"dates": {"column": "dia", "locale": "pt-BR", "into": "d"}}
    check(
        medallion,
        {
            "dated": (
                steps("pedidos", dated, measure("max(d)", by=[{"mes": "strftime(d, 'YYYY-MM')"}])),
                [("2024-01", date(2024, 1, 31)), ("2024-02", date(2024, 2, 1))],
            ),
            "in_part": (
                steps(
                    "pedidos",
                    {"replace": {"column": "dia", "values": {"/": ".", ".": 0}, "match": "part"}},
                    {"select": "dia"},
                ),
                [("0100202024",), ("3100102024",)],
            ),
            "long": (
                steps(
                    "itens",
                    *[{"replace": {"column": "preco", "values": {2: 3}}}] * 98,
                    {"select": "preco"},
                    measure("sum(preco)"),
                ),
                [(6,)],
            ),
            "inner": (
                steps(
                    "clientes",
                    {"join": {"with": "silver:pedidos", "on": "cliente_id", "how": "inner"}},
                    measure(by=["uf"]),
                ),
                [("SP",)],
            ),
            "typo": (
                steps("itens", measure("sum(prco)")),
                'step 1 (group_by): there is no column "prco". Did you mean preco?',
            ),
            "bare": (steps("itens", measure("preco", by=["categoria"])), "preco is not in `by`"),
            "twice": (steps("itens", {"rename": {"preco": "Categoria"}}), "two columns would be named categoria"),
            "types": (steps("itens", {"join": {"with": "bronze:pedidos", "on": "pedido_id"}}), "needs a number"),
            "no_key": (steps("itens", key=["id"]), 'key: there is no column "id"'),
            "sql_typo": ("select prco from silver.itens", "Did you mean preco?"),
            "sql_typo_qualified": ("select i.prco from silver.itens i", "Did you mean preco?"),
            "sql_which": ("select pedido_id from silver.itens i, silver.pedidos p", "Say which, like i.pedido_id"),
            "sql_huge": ("select 1 a0" + "".join(f", a{n} + a{n} a{n + 1}" for n in range(40)), "too large"),
            "sql_absent": ("select * from silver.nada", "does not exist"),
        },
    )


def test_pii_and_hidden_follow_a_column(medallion):
    derive = {"derive": {"a": "cpf + 1", "b": "upper(segredo)", "c": "uf"}}
    run = check(
        medallion,
        {
            "derived": (
                steps("pedidos", CLIENTES, derive, measure("max(a)", "count(a)", by=["b", "c"]), pii=["uf"]),
                None,
            ),
            "selected": (
                "with c as (select 0 as a, '' as b union select cpf, segredo from silver.clientes) from c",
                None,
            ),
            "typo": (steps("clientes", pii=["cfp"]), '"cfp" of `pii` is no column'),
            "near": (steps("clientes", {"select": "segred"}), "Choose from: cliente_id, uf, cpf, limite"),
            "misused": (steps("clientes", {"filter": "segredo > 1"}), "needs a number"),
            "overflow": (steps("clientes", {"derive": {"a": "cast(cpf as decimal(4,1))"}}), "•••"),
        },
    )
    for mart, pii in [("derived", ["c", "m0"]), ("selected", ["a"])]:
        columns = medallion.entry(f"gold:{mart}").shape.columns
        assert [each.name for each in columns if each.pii] == pii
        assert [each.name for each in columns if each.hidden] == ["b"]
    assert not any(secret in (task.reason or "") for task in run.tasks for secret in ("segredo", "111222", "555666"))


def test_jaffle_shop(everywhere, shared_data):
    for name in ("customers", "orders", "payments"):
        everywhere.write(f"{name}.csv", (shared_data / "jaffle_shop" / f"raw_{name}.csv").read_bytes())
    tasks = everywhere.succeed("""
    - {bronze: customers, source: {file: customers.csv}}
    - {bronze: orders, source: {file: orders.csv}}
    - {bronze: payments, source: {file: payments.csv}}
    - {silver: customers, from: bronze:customers, columns: {id: integer}, key: id}
    - {silver: orders, from: bronze:orders, columns: {id: integer, user_id: integer}}
    - {silver: payments, from: bronze:payments, columns: {order_id: integer, payment_method: text, amount: integer}}
    - gold: paid
      from: silver:orders
      steps: [{join: {with: silver:payments, "on": {id: order_id}}}, {derive: {amount: amount / 100}}]
    - gold: kpis
      from: gold:paid
      steps: [{group_by: {measures: {orders: count(id), revenue: sum(amount)}}}]
    - gold: methods
      from: gold:paid
      steps: [{group_by: {by: payment_method, measures: {revenue: sum(amount)}}}]
    - gold: customers
      from: silver:customers
      steps:
        - join: {with: gold:paid, "on": {id: user_id}}
        - group_by: {by: id, measures: {orders: count(paid_id), value: sum(amount)}}
    """)
    assert tasks["gold:paid"].rows == 113
    assert everywhere.rows("SELECT * FROM gold.kpis") == [(99, D("1672.00"))]
    methods = {"credit_card": 871, "bank_transfer": 411, "gift_card": 205, "coupon": 185}
    assert dict(everywhere.rows("SELECT * FROM gold.methods")) == methods
    customers = everywhere.rows("SELECT * FROM gold.customers ORDER BY id")
    assert (len(customers), customers[0]) == (100, (1, 2, D("33.00")))
    assert sum(orders == 0 for _, orders, _ in customers) == 38


@pytest.mark.parametrize(
    ("project", "step", "message"),
    [
        ({"format": 2}, {"filter": "true"}, "up to format 1. Upgrade Duto"),
        ({}, {"filter": "true", "select": "a"}, "exactly one of these"),
        ({}, {"join": {"with": "clientes", "on": "a"}}, "with its layer"),
        ({}, {"group_by": {}}, "give `by`, `measures`, or both"),
    ],
)
def test_a_document_is_refused(medallion, project, step, message):
    with pytest.raises(ValidationError, match=message):
        Project.model_validate(medallion.document([{"gold": "a", **steps("b", step)}], **project))
