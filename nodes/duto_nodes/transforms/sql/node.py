"""Runs a node's queries on each batch, and finds the message that makes one fail."""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import accumulate, chain, repeat
from operator import attrgetter, itemgetter, length_hint

from duto_i18n import join, tr, trn
from duto_nodes.formats.changes import TYPES_HEADER
from duto_nodes.formats.locales import CONVENTIONS
from duto_nodes.transforms.sql.change_events import ChangeEventRules, another_key
from duto_nodes.transforms.sql.config import SqlConfig
from duto_nodes.transforms.sql.engine import TIMEOUT_SECONDS, Engine
from duto_nodes.transforms.sql.exact_json import readable
from duto_nodes.transforms.sql.lookups import LOAD_SECONDS, LookupTable
from duto_nodes.transforms.sql.messages import Table, TableReader
from duto_nodes.transforms.sql.query import MAX_RESULT_BYTES, Query, Rows, flaw_of
from duto_nodes.transforms.sql.results import result_keys, result_values
from duto_nodes.transforms.sql.syntax import QueryError
from duto_runtime.sdk.errors import Misconfigured, Rejected
from duto_runtime.sdk.message import Batch, Result
from duto_runtime.sdk.node import Context, Transform

_BATCH_SECONDS = 1.0
"""A batch ends early after this long, so that bad messages do not keep the good ones from being committed."""
_MAX_MESSAGES = 10_000
_MAX_BYTES = 2 * 1024 * 1024
"""The most messages, and about the most bytes, that a query runs on at once."""
_SHRINK = 8
_MEMORY = 512 * 1024 * 1024
"""What DuckDB may use for a query, and again for each lookup."""


@dataclass
class Outcome:
    """What became of the first `handled` messages of a batch."""

    results: list[Result] = field(default_factory=list)
    rejections: dict[int, str] = field(default_factory=dict)
    handled: int = 0


class SqlTransform(Transform[SqlConfig]):
    def __init__(self, config: SqlConfig, context: Context) -> None:
        super().__init__(config, context)
        self._engine = Engine(min(context.memory.bytes // 2, _MEMORY * (1 + len(config.lookups))))
        self._lookups = {name: LookupTable(self._engine, name, each) for name, each in config.lookups.items()}
        self._worker = ThreadPoolExecutor(1)
        self._queries: dict[str, Query] = {}
        self._rules: dict[str, ChangeEventRules] = {}
        self._size = _MAX_MESSAGES
        """How many messages to run next. It shrinks after a failure, until one message fails alone."""

    def open(self) -> None:
        self._load(list(self._lookups.values()))
        used = {name for query in self._queries.values() for name in query.shape.used}
        self._reader = TableReader(self.config.types(), CONVENTIONS[self.config.locale], used)

    def close(self) -> None:
        self._worker.shutdown()
        self._engine.close()

    def check(self) -> str | None:
        self.open()
        loaded = [
            trn("the lookup {name} has {count:,} row", "the lookup {name} has {count:,} rows", each.rows, name=name)
            for name, each in self._lookups.items()
        ]
        return join("; ", [*loaded, tr("the queries fit their columns")]) if loaded else None

    def _load(self, lookups: Sequence[LookupTable]) -> None:
        """Loads these lookups, and binds the queries to them. If that fails, the messages wait."""
        for lookup in lookups:
            self.context.allow(2 * LOAD_SECONDS)
            lookup.load()
        for route, text in self.config.queries().items():
            try:
                if route not in self._queries:
                    self._queries[route] = Query(self._engine, self.config, text)
                self._queries[route].check()
                self._rules[route] = ChangeEventRules(self._queries[route])
            except QueryError as error:
                flaw = flaw_of(route, text, error)
                place = (
                    tr("{setting}, line {line}", setting=flaw.setting, line=flaw.line) if flaw.line else flaw.setting
                )
                raise Misconfigured(join(": ", [place, flaw.message])) from None

    def process(self, batch: Batch) -> list[Result]:
        if due := [lookup for lookup in self._lookups.values() if lookup.is_due()]:
            self._load(due)
        working = self._worker.submit(self._work, batch)
        self.context.meanwhile()
        outcome = working.result()
        for index, reason in sorted(outcome.rejections.items()):
            batch.reject(index, reason)
        batch.stop_at(outcome.handled)
        return outcome.results

    def _work(self, batch: Batch) -> Outcome:
        deadline, room = time.monotonic() + _BATCH_SECONDS, 2 * MAX_RESULT_BYTES
        ends = list(accumulate(map(length_hint, batch.values), initial=0))
        outcome = Outcome()
        while (start := outcome.handled) < len(batch) and (not start or (room > 0 and time.monotonic() < deadline)):
            stop = min(start + self._size, bisect_right(ends, ends[start] + _MAX_BYTES), len(batch))
            self.context.allow(2 * TIMEOUT_SECONDS * len(self._queries))
            try:
                results, rejections = self._run(batch, range(start, stop))
            except QueryError as error:
                if stop - start > 1:
                    self._size = max(1, (stop - start) // _SHRINK)
                    continue
                reason = tr("the query failed on this message: {error}", error=readable(str(error)))
                results, rejections = [], {start: reason}
            else:
                self._size = min(2 * self._size, _MAX_MESSAGES)
            room -= sum(map(len, filter(None, map(attrgetter("value"), results))))
            outcome.results += results
            outcome.rejections |= rejections
            outcome.handled = stop
        return outcome

    def _run(self, batch: Batch, indexes: range) -> tuple[list[Result], dict[int, str]]:
        """Returns the results of these messages in order, and the reasons for those that are rejected."""
        values = batch.values
        deletes = [index for index in indexes if values[index] is None]
        table = self._reader.read(batch, sorted(set(indexes) - set(deletes)) if deletes else indexes)
        events = _change_events(batch, indexes)
        rejections = dict(self._refusals(table, deletes, events))
        results: list[Result] = []
        for route, query in self._queries.items():
            made = [Result(index, batch.keys[index], None, batch.headers[index], route) for index in deletes]
            for schema, members in table.groups.items():
                made += self._results(batch, table, route, query.run(table, schema, members))
            results += self._as_events(batch, made, events, route, rejections) if events else made
        results.sort(key=attrgetter("source"))
        return results, rejections | {table.indexes[row]: reason for row, reason in table.rejections.items()}

    def _results(self, batch: Batch, table: Table, route: str, rows: Rows) -> list[Result]:
        sources = list(map(table.indexes.__getitem__, rows.sources))
        key = self.config.key
        keys = result_keys(rows, key, table) if key else map(batch.keys.__getitem__, sources)
        values = result_values(rows, table, self._queries[route].shape)
        return list(map(Result, sources, keys, values, map(batch.headers.__getitem__, sources), repeat(route)))

    def _as_events(
        self, batch: Batch, results: list[Result], events: Set[int], route: str, rejections: dict[int, str]
    ) -> Iterator[Result]:
        """Yields a query's results, with exactly one for each change event."""
        values = defaultdict(list)
        for result in results:
            if result.source not in events:
                yield result
            elif result.value is not None:
                values[result.source].append(result.value)
        for index in events:
            try:
                yield Result(index, batch.keys[index], *self._rules[route].result(batch[index], values[index]), route)
            except Rejected as error:
                rejections.setdefault(index, str(error))

    def _refusals(self, table: Table, deletes: list[int], events: Set[int]) -> Iterator[tuple[int, str]]:
        if self.config.key:
            reason = tr("a delete has no row from which `key` could be made. Remove `key`, or discard this message")
            yield from zip(deletes, repeat(reason))
            yield from zip(events, repeat(another_key(tr("`key` is set"))))
        for row, (column, field_name) in table.respelled.items():
            if table.indexes[row] in events:
                reason = tr(
                    'the source table spells the column "{column}" as "{name}". Use its spelling in `columns`',
                    column=column,
                    name=field_name,
                )
                yield table.indexes[row], reason


def _change_events(batch: Batch, indexes: range) -> set[int]:
    headers = batch.headers[indexes.start : indexes.stop]
    if TYPES_HEADER not in map(itemgetter(0), chain.from_iterable(filter(None, headers))):
        return set()
    return {index for index, each in zip(indexes, headers, strict=True) if TYPES_HEADER in dict(each or ())}
