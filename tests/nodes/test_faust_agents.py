"""Tests agents and tables in this process, with a dictionary for the changelog."""

import json
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from textwrap import dedent

import pytest

from duto_nodes.transforms.faust import NODE
from duto_nodes.transforms.faust.config import FaustConfig
from duto_runtime import Batch, Context, Message, Misconfigured
from duto_runtime.sdk.errors import Halted
from tests.support.waiting import wait_for

EXAMPLE = (Path(__file__).parents[2] / "examples/receita-por-uf/agents.py").read_text()
HEAD = "import asyncio, time, duto, faust; app = duto.app; out = duto.output(); counts = app.Table('c', default=int)"
NOW = 1_800_000_000_000


class Running:
    def __init__(self, node, changelog):
        self.node = node
        self.changelog = changelog
        self.rejections = []

    def feed(self, *values, key=b"k", topic="p-n1-out", partition=0, halt=False):
        raw = [value if isinstance(value, bytes) else json.dumps(value).encode() for value in values]
        messages = [Message(key, value, topic=topic, partition=partition, timestamp=NOW) for value in raw]
        said = []
        while messages:
            batch = Batch.of(messages, halt=halt)
            said += self.commit(self.node.process(batch))
            self.rejections += batch.rejections.values()
            messages = messages[batch.handled :]
        return said

    def commit(self, results):
        for partition, entries in self.node.changes().items():
            merged = self.changelog[partition] | entries
            self.changelog[partition] = {key: value for key, value in merged.items() if value is not None}
        return [json.loads(result.value, parse_float=str) for result in results]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Each call is a new start, with the state that the ones before it committed."""
    changelog = {0: {}, 1: {}}
    for name in ("duto", "source"):
        monkeypatch.setitem(sys.modules, name, None)
    with ExitStack() as stack:

        def start(source, sources=("p-n1-out",), **settings):
            stack.close()
            ids = dict.fromkeys(sources, "id")
            context = Context(pipeline="p", pipeline_id="x", node=2, scratch=tmp_path, source_ids=ids, group="p-n2-v1")
            node = NODE.load()(FaustConfig(source=HEAD + dedent(source), **settings), context)
            stack.callback(node.close)
            node.open()
            node.restore({partition: dict(entries) for partition, entries in changelog.items()})
            return Running(node, changelog)

        yield start


def counter(on_bad="pass"):
    return f"""
        @app.agent()
        async def count(stream):
            async for value in stream:
                counts["n"] += 1
                await out.send(value=counts["n"])
                if value == "bad":
                    {on_bad}
    """


def order(price, at, quantity=1):
    return f'{{"preco": {price}, "quantidade": {quantity}, "criado_em": "{at}:00Z"}}'.encode()


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("1 / 0", "agent count: line 8: ZeroDivisionError"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("while True: pass", "line 8: it took more than 1 s"),
        ("time.sleep(60)", "line 8: it took more than 1 s"),
        ("await asyncio.sleep(60)", "line 8: it took more than 1 s"),
        ("await out.send(value=b'x' * 2**21)", "the result cannot be sent: the value has 2,097,152 bytes"),
        ("await out.send(value=1, headers={'a': 1})", "header is a int"),
        ("await out.send(value=1, partition=2)", "takes no partition"),
        ("await app.topic('other').send(value=1)", "only the node's own topics"),
        ("counts['big'] = 'x' * 2**21", "an entry of table c has"),
        ("del counts['n']; counts['odd'] = object()", "a table cannot keep a object"),
        ("counts.clear(); 1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_failure_undoes_its_own_message_and_no_other(run, fault, reason):
    run(counter())  # Faust's first imports are slow, and would count against the short limit
    running = run(counter(fault), timeout=1 if "took more" in reason else 30)
    assert running.feed("ok", "bad", "ok") == [1, 2]
    (rejection,) = running.rejections
    assert reason in rejection
    assert run(counter()).feed("ok") == [3]


def test_what_cannot_be_decoded_is_rejected_or_halts(run):
    running = run(counter())
    assert running.feed(b"{", "ok") == [1]
    assert "agent count cannot decode it" in running.rejections[0]
    with pytest.raises(Halted) as halted:
        running.feed("ok", b"{", halt=True)
    assert halted.value.index == 1


def test_a_failure_in_one_agent_undoes_the_work_of_another(run):
    running = run(
        counter()
        + """
        @app.agent()
        async def fussy(stream):
            async for value in stream:
                assert value != "bad"
        """
    )
    assert running.feed("ok", "bad", "ok") == [1, 2]


def test_each_partition_has_its_own_state(run):
    running = run(counter())
    assert running.feed(0, 0) + running.feed(0, partition=1) == [1, 2, 1]
    running.node.restore({1: dict(running.changelog[1])})
    assert running.feed(0, partition=1) + running.feed(0) == [2, 1]


def test_two_inputs_join_and_deduplicate_through_tables(run):
    source = """
        class Customer(faust.Record):
            name: str

        customers, seen = app.Table("customers", value_type=Customer), app.Table("seen")

        @app.agent(duto.input("n1", value_type=Customer))
        async def remember(stream):
            async for key, customer in stream.items():
                customers[key] = customer

        @app.agent(duto.input("n3-orders"), sink=[out])
        async def join(stream):
            async for key, id in stream.filter(lambda id: id > 0).items():
                if (key, id) not in seen:
                    seen[key, id] = True
                    yield [id, customers[key].name, duto.group]
    """
    sources = ["p-n1-out", "p-n3-orders"]
    running = run(source, sources)
    running.feed({"name": "Conceição"})
    assert running.feed(1, 0, 1, topic=sources[1]) == [[1, "Conceição", "p-n2-v1"]]
    assert run(source, sources).feed(1, 2, topic=sources[1]) == [[2, "Conceição", "p-n2-v1"]]


def test_take_and_echo_hold_nothing_back_and_an_agent_that_returns_starts_again(run):
    source = """
        @app.agent()
        async def once(stream):
            async for values in stream.echo(out).take(100, within=60):
                await out.send(value=values)
                return
    """
    assert run(source).feed(1, 2) == [1, [1], 2, [2]]


def test_the_example_adds_exact_decimals_by_the_hour_across_a_restart(run):
    def totals(*orders):
        return [(total["hora"][11:16], total["receita"]) for total in run("\n" + EXAMPLE).feed(*orders, key=b"SP")]

    assert totals(order("0.10", "2025-03-01T10:00"), order("0.20", "2025-03-01T10:59")) == [
        ("10:00", "0.10"),
        ("10:00", "0.30"),
    ]
    assert totals(order("5.00", "2025-03-01T11:00"), order("12345678901234567.89", "2025-03-01T10:30", 2)) == [
        ("11:00", "5.00"),
        ("10:00", "24691357802469136.08"),
    ]


WINDOWED = """
    async def closed(key, total):
        await out.send(value=[key[0], int(key[1][0]) - START, total])

    START = 1_800_000_000 - 1000
    table = app.Table("w", default=int, on_window_close=closed).tumbling(10, expires=20, key_index=True)
    sums = table.relative_to(lambda event: START + event.value)

    @app.agent()
    async def add(stream):
        async for _ in stream:
            sums["k"] += 1
"""


def test_windows_close_once_by_the_time_of_the_messages_also_after_a_restart(run):
    assert run(WINDOWED).feed(1, 2, 29, 3) == []
    running = run(WINDOWED)
    assert running.feed(31) == [["k", 0, 3]]
    running = run(WINDOWED)
    assert running.feed(4, 32) == []
    assert "it came too late" in running.rejections[0]


def test_a_date_in_the_future_does_not_expire_the_present(run):
    running = run(WINDOWED)
    assert running.feed(999, 10**7, 999) == []
    assert running.rejections == []


def test_a_timer_runs_for_each_partition_and_its_changes_are_kept(run):
    source = (
        counter()
        + """
        @app.timer(0.01)
        async def flush():
            for key in counts:
                await out.send(value=[key, counts.pop(key)])
        """
    )
    running = run(source)
    running.feed(0, 0)
    running.feed(0, partition=1)
    assert wait_for(lambda: running.commit(running.node.tick()), 10, "the timer") == [["n", 2], ["n", 1]]
    assert running.changelog == {0: {}, 1: {}}


def test_a_failing_timer_or_window_close_stops_the_node_and_blames_no_message(run):
    running = run(counter() + "\n        @app.timer(0)\n        async def broken(app): 1 / 0")
    with pytest.raises(Misconfigured, match=r"timer broken failed: line .* ZeroDivisionError"):
        running.node.tick()
    with pytest.raises(Misconfigured, match="closing a window of table w failed"):
        run(WINDOWED.replace("total]", "1 / 0]")).feed(1, 31)


def test_a_crontab_is_due_at_its_next_match(run):
    def source(schedule):
        return f"""{counter()}
        @app.crontab("{schedule}", on_leader=True)
        async def announce():
            await out.send(value=7)
        """

    assert run(source("0 0 29 2 *")).node.tick() == []
    running = run(source("* * * * * *"))
    assert wait_for(lambda: running.commit(running.node.tick()), 10, "the crontab") == [7]


def test_a_table_keeps_nested_decimals_with_decimal_json(run):
    source = """
        table = app.Table("t", default=list, value_serializer="decimal_json")

        @app.agent(duto.input(value_serializer="decimal_json"))
        async def keep(stream):
            async for price in stream:
                table["all"] += [price]
                await out.send(value=sum(table["all"]))
    """
    assert run(source).feed(0.1) + run(source).feed(0.2) == ["0.1", "0.3"]


def test_check_names_the_agents_and_tables(run, tmp_path):
    context = Context(pipeline="p", pipeline_id="x", node=2, scratch=tmp_path)
    with closing(NODE.load()(FaustConfig(source=HEAD + dedent(counter())), context)) as node:
        assert node.check() == "the source loads. Agents: count. Tables: c"


def agent(body, reads=""):
    return f"\n@app.agent({reads})\nasync def a(stream):\n    {body}\n"


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("\nimport absent", "did not load: line 2: ModuleNotFoundError"),
        ("\nwhile True: pass", "it took more than"),
        ("", "declares no agent"),
        ("\ncounts['a'] = 1", "only while handling a message"),
        ("\nduto.output('other')", "Add it to `routes`"),
        ("\nduto.input('n7')", "does not read n7"),
        ("\napp.main()", "Duto runs the app"),
        ("\napp.GlobalTable('g')", "`GlobalTable` is not available"),
        (agent("pass"), "must loop over its stream"),
        (agent("pass") * 2, "two agents are called a"),
        (agent("async for _ in stream: pass", "'other'"), "reads none of the node's topics"),
        (agent("async for _ in stream: pass", "duto.input('n1')"), "no agent reads p-n3-out"),
        (agent("async for _ in stream.group_by(str, name='x'): pass"), "Set the key in the node before"),
    ],
)
def test_a_source_that_cannot_work_says_why(run, source, said):
    with pytest.raises(Misconfigured, match=said):
        run(source, ["p-n1-out", "p-n3-out"], timeout=1 if "took more" in said else 30)


@pytest.mark.parametrize(
    "value",
    [
        "{1: {'a', 'b'}, (2, b'x'): [None, 2**70, 0.5, frozenset({1})]}",
        "[Decimal('1.10'), date(2025, 3, 1), datetime(2025, 3, 1, tzinfo=UTC), timedelta(1, 2), UUID(int=1)]",
        "[Counter('aab'), defaultdict(int, a=1), deque([1, 2], 2), OrderedDict(b=1, a=2)]",
        "[Order(Item(Decimal('1.10')), [Item(Decimal(2))])]",
    ],
)
def test_a_table_gives_back_the_types_that_it_was_given(run, value):
    source = f"""
        from collections import *; from datetime import *; from decimal import Decimal; from uuid import UUID

        class Item(faust.Record):
            price: Decimal

        class Order(faust.Record):
            first: Item
            others: list[Item]

        table, key, value = app.Table("t"), (date(2025, 3, 1), Item(Decimal(1))), {value}

        @app.agent()
        async def keep(stream):
            async for _ in stream:
                await out.send(value=dict(same=list(table.items()) == [(key, value)], types=repr(table.get(key))))
                table[key] = value
    """
    run(source).feed(0)
    (found,) = run(source).feed(0)
    assert found["same"]
    assert len(found["types"]) == len(repr(sys.modules["source"].value))


def test_small_faust_idioms_work(run):
    source = """
        hits = app.Table("hits", default=int).tumbling(60, expires=60)

        @app.agent()
        async def count(stream):
            await out.maybe_declare()
            async for _ in stream:
                hits["k"] += 1
                await out.send(value=[hits["k"].now(), counts.pop("absent", None), app.is_leader()])
    """
    assert run(source).feed(0, 0) == [[1, None, True], [2, None, True]]


def test_each_window_that_closes_has_the_whole_time_limit(run):
    run(WINDOWED.replace('sums["k"] += 1', "for key in range(12): sums[key] += 1")).feed(1)
    slow = WINDOWED.replace("await out.send(", "await asyncio.sleep(0.1); await out.send(")
    assert len(run(slow, timeout=1).feed(31)) == 12


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("\napp = faust.App('mine')", [(2, "App")]),
        ("\nfrom faust import App", [(2, "App")]),
        ("\n@app.task\nasync def t(): duto.app.GlobalTable('g')", [(3, "GlobalTable"), (2, "task")]),
        ("\napp.Table('t', on_recover=print).tumbling(1)", [(2, "on_recover")]),
        (agent("async for _ in stream.filter(bool).group_by(str): await a.ask(1)"), [(4, "group_by"), (4, "ask")]),
        (agent("async for row in stream: row.group_by(1), [app.page for app in row], ','.join(row)"), []),
        ("\ndef other(app, stream): app.task, stream.join()\nif __name__ == '__main__': app.main()", []),
        ("\n" + EXAMPLE, []),
    ],
)
def test_lint_finds_what_duto_lacks_and_not_its_namesakes(source, found):
    flaws = NODE.lint(FaustConfig(source=HEAD + source))
    assert [(flaw.line, flaw.message.split("`")[1]) for flaw in flaws] == found


@pytest.mark.parametrize(
    ("statement", "is_lost"),
    [
        ("counts[k].append(1)", True),
        ("counts.setdefault(k, []).append(1)", True),
        ("counts[k]['total'] += 1", True),
        ("counts[k].items[0].price = 1", True),
        ("del counts[k]['old']", True),
        ("hourly[k].current().add(1)", True),
        ("counts[k] += [1]; hourly[k] += 1; hourly[k][1.0] = 2; del counts[k]", False),
        ("counts.pop(k); counts.update({}); first = counts[k].pop()", False),
        ("row = counts[k]; row['a'] = 1; other[k].append(counts[k])", False),
    ],
)
def test_lint_refuses_a_change_that_the_table_would_not_keep(statement, is_lost):
    source = f"{HEAD}\nhourly = app.Table('h').tumbling(3600).relative_to_now()\ndef change(k, other): {statement}"
    flaws = NODE.lint(FaustConfig(source=source))
    assert [(flaw.line, "would be lost" in flaw.message) for flaw in flaws] == [(3, True)] * is_lost


def test_lint_finds_a_syntax_error_and_runs_nothing(tmp_path):
    touch = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    assert list(NODE.lint(FaustConfig(source=touch))) == []
    assert [flaw.line for flaw in NODE.lint(FaustConfig(source=touch + "await x"))] == [2]
    assert list(tmp_path.iterdir()) == []
