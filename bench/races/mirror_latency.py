"""A steady 1,000 changes a second from PostgreSQL to PostgreSQL, beside Debezium with its JDBC sink."""

from functools import partial
from statistics import median, quantiles
from typing import NamedTuple

from bench import sources
from bench.peers import debezium
from bench.races.drains import in_turns
from bench.races.figures import Figure
from bench.races.mirror_contenders import DebeziumMirror, DutoMirror, Mirror, rows_digest
from bench.run_context import RunContext
from bench.sources import PostgresSource
from bench.testbed import Testbed

_INTERVAL = 0.001
_CHANGES = 15_000
_WARM_UPS = 2


class Delays(NamedTuple):
    """Holds the delays, in milliseconds, from the source's commit to the destination's."""

    p50: float
    p99: float
    interval: float
    """The mean time between the source's commits. Above 1 ms, the source has not kept the rate."""


def race(testbed: Testbed, rows: int, runs: int, *, with_peer: bool) -> list[Figure]:
    context = RunContext(testbed, min(max(rows, 100), _CHANGES))
    with sources.postgres_server(testbed.programs) as server, debezium.Workers(testbed) as workers, context.resources:
        source = PostgresSource(context, server)
        mirrors: list[tuple[PostgresSource, Mirror]] = [(source, DutoMirror(context, source, to_table=True))]
        if with_peer:
            source = PostgresSource(context, server)
            mirrors.append((source, DebeziumMirror(context, source, workers, debezium.LATENCY, to_table=True)))
        for source, mirror in mirrors:
            mirror.start()
            mirror.await_table(source.totals())
        ours, *peers = in_turns([partial(_measure, *each) for each in mirrors], runs, warm_ups=_WARM_UPS)
    p50, p99, interval = (
        ([delays[field] for delays in ours], [delays[field] for peer in peers for delays in peer])
        for field in range(len(Delays._fields))
    )
    return [
        Figure("commit to row, p50", "ms", *p50, debezium.NAME),
        Figure("commit to row, p99", "ms", *p99, debezium.NAME, limit=250),
        Figure("between the source's commits", "ms", *interval, debezium.NAME, limit=1.05),
    ]


def _measure(source: PostgresSource, mirror: Mirror) -> Delays:
    assert mirror.table
    source.update_steadily(_INTERVAL)
    mirror.await_table(source.totals())
    mirror.check(rows_digest(source.json_rows()))
    changed, arrived = source.commit_times(), mirror.table.commit_times()
    delays = [(arrived[key] - moment) * 1000 for key, moment in changed.items()]
    interval = (max(changed.values()) - min(changed.values())) * 1000 / (len(changed) - 1)
    return Delays(median(delays), quantiles(delays, n=100)[-1], interval)
