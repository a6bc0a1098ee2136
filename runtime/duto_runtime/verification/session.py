"""Compares all the tables of one Output, and asks their Inputs for repairs."""

import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from duto_i18n import tr
from duto_runtime.kafka.clients import scan
from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.kafka.state import CheckpointReader, State
from duto_runtime.process.node_copy import managed_node
from duto_runtime.process.resolve import resolve_cluster, resolve_config
from duto_runtime.sdk.comparison import DestinationSide, SourceSide, TableChanged
from duto_runtime.sdk.errors import Misconfigured, Rejected, Unavailable
from duto_runtime.sdk.node import Context, Holding, Input, Output
from duto_runtime.sdk.nodetype import node_type
from duto_runtime.sdk.spec import Spec
from duto_runtime.secrets.redaction import Redactor
from duto_runtime.verification.comparison import Comparison
from duto_runtime.verification.flow import Flow
from duto_runtime.verification.pace import Pace
from duto_runtime.verification.protocol import MAX_EXAMPLES, MAX_REPAIRS, Request, TableReport
from duto_runtime.verification.scan import Pair

_ATTEMPTS = 3
"""How often a comparison begins, if its tables keep being altered."""


class Session:
    def __init__(self, request: Request, redact: Redactor, scratch: Path, pace: Pace, stack: ExitStack) -> None:
        """Connects, until `stack` is closed."""
        self._request, self._redact, self._scratch, self._pace, self._stack = request, redact, scratch, pace, stack
        self._cluster = cluster = resolve_cluster(request.secrets.__getitem__, redact)
        self._inputs: dict[int, Input[Any]] = {spec.node: self._make_node(spec) for spec in request.inputs}
        self._output: Output[Any] = self._make_node(request.output)
        self._scanner = stack.enter_context(cluster.scanner())
        group = {"group.id": request.output.group, "isolation.level": "read_uncommitted"}
        self._group = stack.enter_context(closing(cluster.consumer(group)))
        self.reports: dict[str, TableReport] = {}
        """The result for each table so far, by topic."""
        self._unequal: list[Comparison] = []
        self._resent: Counter[str] = Counter()

    def compare(self) -> None:
        by_destination = defaultdict(list)
        for flow in self._open_flows():
            try:
                by_destination[self._pair(flow).destination.name.casefold()].append(flow)
            except (Misconfigured, Rejected) as error:
                self._refuse([flow], str(error))
        for flows in by_destination.values():
            self._compare(flows)
        self._mark_dead_letters()

    def request_repairs(self, no_deletes: Collection[str]) -> None:
        """Writes the requests into the state topics of the Inputs, which must be stopped."""
        for comparison in self._unequal:
            for number, pair in enumerate(comparison.pairs):
                flow, room = pair.flow, MAX_REPAIRS - self._resent.total()
                with_extra = flow.topic.name not in no_deletes
                if keys := comparison.suspects.keys_to_repair(number, room, with_extra=with_extra):
                    State(self._cluster, flow.input, 0).save(flow.table.repair_checkpoints(keys))
                    self._resent[flow.topic.name] = self.reports[flow.topic.name].resent = len(keys)

    def recheck(self) -> None:
        comparisons, self._unequal = self._unequal, []
        for comparison in comparisons:
            try:
                comparison.recheck()
            except TableChanged:
                comparison.suspects.close()
                self._compare([pair.flow for pair in comparison.pairs])
            else:
                self._record(comparison)
        self._mark_dead_letters()

    def _make_node(self, spec: Spec) -> Any:
        config = resolve_config(spec.type, spec.config, self._request.secrets.__getitem__, self._redact)
        context = Context(
            pipeline=spec.pipeline,
            pipeline_id=spec.pipeline_id,
            node=spec.node,
            generation=spec.generation,
            scratch=self._scratch,
            topic_ids={route: target.id for route, target in spec.targets.items()},
            cluster=self._cluster.settings,
        )
        return self._stack.enter_context(managed_node(node_type(spec.type).load()(config, context)))

    def _open_flows(self) -> Iterator[Flow]:
        output = self._request.output
        topics = {source.name: source for source in output.sources}
        for spec in self._request.inputs:
            checkpoints = CheckpointReader(self._scanner, spec)
            routes = [route for route, target in spec.targets.items() if target.name in topics]
            for route, table in self._inputs[spec.node].source_sides(routes).items():
                topic = topics[spec.targets[route].name]
                if isinstance(table, Misconfigured):
                    self.reports[topic.name] = TableReport(
                        node=output.node, input=spec.node, table=route, topic=topic.name, error=str(table)
                    )
                    continue
                yield Flow(
                    table=table,
                    route=route,
                    input=spec,
                    output=output,
                    topic=topic,
                    checkpoints=checkpoints,
                    scanner=self._scanner,
                    group=self._group,
                    pace=self._pace,
                )

    def _pair(self, flow: Flow) -> Pair:
        return Pair(flow, self._output.destination_side(flow.table, flow.topic.name))

    def _compare(self, flows: list[Flow]) -> None:
        """Compares the source tables whose destinations have one name, apart from letter case."""
        for _ in range(_ATTEMPTS):
            try:
                # The tables are described once they are loaded, since loading may create or alter them.
                for flow in flows:
                    flow.catch_up()
                by_destination = defaultdict(list)
                for pair in map(self._pair, flows):
                    by_destination[pair.destination.name].append(pair)
                for pairs in by_destination.values():
                    self._compare_table(pairs)
                return
            except TableChanged:
                flows = list(map(self._describe_again, flows))
        self._refuse(flows, tr("its columns kept changing while it was compared. Verify it again"))

    def _compare_table(self, pairs: list[Pair]) -> None:
        first = pairs[0]
        if other := next((pair for pair in pairs if pair.flow.table.key != first.flow.table.key), None):
            problem = tr(
                "{table} and {other} both go to {destination}, and their keys have different columns or types",
                table=first.flow.table.name,
                other=other.flow.table.name,
                destination=first.destination.name,
            )
            self._refuse([pair.flow for pair in pairs], problem)
            return
        comparison = Comparison(pairs)
        comparison.run()
        self._record(comparison)

    def _describe_again(self, flow: Flow) -> Flow:
        table = self._inputs[flow.input.node].source_sides([flow.route]).get(flow.route)
        if isinstance(table, SourceSide):
            return replace(flow, table=table)
        raise Unavailable(tr("{table} went away while it was compared. Verify again", table=flow.table.name))

    def _record(self, comparison: Comparison) -> None:
        has_strays = comparison.suspects.count_without_key(confirmed=True)
        if has_strays and len(comparison.pairs) == 1 and self._is_only_writer(comparison.pairs[0].destination):
            comparison.claim_stray_rows()
        has_differences = False
        for number, pair in enumerate(comparison.pairs):
            topic = pair.flow.topic.name
            room = MAX_EXAMPLES - sum(len(each.examples) for name, each in self.reports.items() if name != topic)
            report = self.reports[topic] = comparison.report(number, min(self._request.examples, room))
            report.resent = self._resent[topic]
            has_differences |= bool(report.differences)
        if has_differences:
            comparison.suspects.release_memory()
            self._unequal.append(comparison)
        else:
            comparison.suspects.close()

    def _is_only_writer(self, table: DestinationSide) -> bool:
        """Says whether the table was empty when the Output first loaded it, and no other role may add rows to it."""
        held_only_own_rows = any(each.table == table.name and not each.foreign for each in self._holdings)
        return held_only_own_rows and not table.has_other_inserters()

    @cached_property
    def _holdings(self) -> list[Holding]:
        return self._output.holdings() or []

    def _refuse(self, flows: list[Flow], problem: str) -> None:
        for flow in flows:
            self.reports[flow.topic.name] = TableReport(
                node=flow.output.node,
                input=flow.input.node,
                table=flow.table.name,
                topic=flow.topic.name,
                error=self._redact(problem),
            )

    def _mark_dead_letters(self) -> None:
        reports = [report for report in self.reports.values() if report.examples]
        for spec in [self._request.output, *self._request.inputs] if reports else ():
            # An Input's dead letter names its table, and an Output's names its topic.
            examples = {
                (report.topic if spec.node == report.node else report.table, example.key.encode()): example
                for report in reports
                for example in report.examples
                if spec.node in (report.node, report.input)
            }
            for row in self._open_dead_letters(spec, examples):
                examples[row].dead_letter = spec.node

    def _open_dead_letters(self, spec: Spec, rows: Collection[tuple[str, bytes]]) -> set[tuple[str, bytes]]:
        """Returns those of these origins and keys that have a dead letter which is neither redriven nor discarded."""
        letters: dict[bytes | None, tuple[str, bytes]] = {}
        for record in scan(self._scanner, spec.dead_letter_topic, {0: range(sys.maxsize)}):
            letters.pop(record.key(), None)
            letter = DeadLetter.decode(value) if (value := record.value()) else None
            if letter and not letter.closed and (row := (letter.topic, letter.key or b"")) in rows:
                letters[record.key()] = row
        return set(letters.values())
