"""Tries nodes' connections, for `duto check`, plans, surveys and removals.

Each call runs in a process with only that node's secrets.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Literal

import msgspec
from pydantic import BaseModel

from duto_controlplane.errors import Invalid, NotFound
from duto_controlplane.kafka.admin import Kafka, kafka_errors
from duto_controlplane.pipeline.compiled import CompiledPipeline
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.parsing import ParsedPipeline, parse_pipeline
from duto_controlplane.pipeline.resolved import ResolvedNode
from duto_controlplane.pipeline.validate import problems_before_connecting
from duto_controlplane.store.database import Store, record_audit
from duto_controlplane.store.pipelines import Pipeline, Pipelines
from duto_controlplane.store.secrets import Secrets
from duto_controlplane.store.versioned import Document
from duto_i18n import join, tr
from duto_i18n.fields import Translatable
from duto_i18n.wire import from_wire
from duto_runtime.dry_run.check import CheckReply, Hook, Request
from duto_runtime.sdk.nodetype import installed_types
from duto_runtime.sdk.spec import KAFKA_FILE
from duto_runtime.secrets.redaction import secret_references

_SECONDS: dict[Hook, int] = {"check": 60, "holdings": 20, "survey": 20, "remove": 60}
MAX_CONCURRENT = 4


class Check(BaseModel):
    node: int
    type: str
    state: Literal["ok", "failed", "skipped"]
    message: Translatable


class Checks(BaseModel):
    ok: bool
    items: list[Check]


@dataclass(frozen=True, kw_only=True)
class ConnectionChecker:
    """Opens nodes' connections without publishing them."""

    store: Store
    pipelines: Pipelines
    secrets: Secrets
    kafka: Kafka
    node_environment: Mapping[str, str]

    def check_pipeline(self, name: str, document: Document | None, node: int | None, actor: str) -> Checks:
        """Checks one node, or all nodes, of `document` or else of the draft. The pipeline may be incomplete."""
        if document is None:
            pipeline = self.pipelines.get(name)
            document = pipeline.draft
        else:
            pipeline = self.pipelines.find(name) or Pipeline.empty(name)
        parsed = parse_pipeline(document | {"name": name}, installed_types())
        if document_problems := [problem for problem in parsed.problems if problem.node is None]:
            raise Invalid(document_problems)
        if node is not None and node not in parsed.nodes:
            raise NotFound(tr("the document has no node {node}", node=node))
        ids = sorted(parsed.nodes) if node is None else [node]
        # A check sends secrets wherever the document says, so it goes in the audit log, like a publish.
        with self.store.write() as connection:
            record_audit(connection, actor, "pipeline.check", name, nodes=ids)
        items = [
            Check(node=id, type=parsed.nodes[id].document.type, state=result.state, message=result.message)
            for id, result in self._call_all(pipeline, parsed, ids, "check").items()
        ]
        return Checks(ok=all(item.state != "failed" for item in items), items=items)

    def with_holdings(
        self, pipeline: Pipeline, parsed: ParsedPipeline, facts: Facts, outputs: Collection[int]
    ) -> Facts:
        """Asks these Outputs' destinations what they hold, and adds their answers or errors to the facts."""
        results = self._call_all(pipeline, parsed, outputs, "holdings")
        # The Outputs may have loaded more rows meanwhile, so the topics' growth is measured after the answers.
        with kafka_errors():
            ranges = self.kafka.fetch_ranges({name: topic.id for name, topic in facts.topics.items()})
        ends = {name: sum(offsets.stop for offsets in topic.ranges.values()) for name, topic in ranges.items()}
        return replace(
            facts,
            holdings={id: result.holdings for id, result in results.items() if result.holdings is not None},
            new_offsets={name: end - sum(facts.topics[name].end_offsets.values()) for name, end in ends.items()},
            destination_errors={id: result.message for id, result in results.items() if result.state == "failed"},
        )

    def _call_all(
        self, pipeline: Pipeline, parsed: ParsedPipeline, ids: Collection[int], hook: Hook
    ) -> dict[int, CheckReply]:
        """Calls one method of each of these nodes of a document."""

        def call(id: int) -> CheckReply:
            node = self.resolve(pipeline, parsed, id)
            return CheckReply("failed", node) if isinstance(node, str) else self.call(node, hook)

        with ThreadPoolExecutor(MAX_CONCURRENT) as pool:
            return dict(zip(ids, pool.map(call, ids), strict=True))

    def resolve(self, pipeline: Pipeline, parsed: ParsedPipeline, id: int) -> ResolvedNode | str:
        """Returns a document's node with its secrets, or the problems that keep it from trying its connection."""
        node = parsed.nodes[id].document
        secrets = self.secrets.values(set(secret_references(node.config).values()) & self.secrets.names())
        facts = Facts(published=CompiledPipeline(name=pipeline.name), secrets=secrets)
        if problems := problems_before_connecting(parsed, id, facts):
            # The result already names the node, so the problems do not repeat it.
            return join("; ", (problem.model_copy(update={"node": None}) for problem in problems))
        return ResolvedNode.of(pipeline.name, pipeline.id, node, secrets)

    def call(self, node: ResolvedNode, hook: Hook) -> CheckReply:
        """Calls one method of a node in a subprocess."""
        seconds = _SECONDS[hook]
        secrets = node.secrets | {KAFKA_FILE: json.dumps(dict(self.kafka.cluster.settings))}
        request = Request(node.pipeline, node.pipeline_id, node.node, node.type, node.config, secrets, hook)
        try:
            with tempfile.TemporaryDirectory(prefix="duto-check-", ignore_cleanup_errors=True) as folder:
                process = subprocess.run(
                    [sys.executable, "-P", "-m", "duto_runtime.dry_run.check"],
                    input=msgspec.json.encode(request),
                    capture_output=True,
                    env={**self.node_environment, "TMPDIR": folder},
                    timeout=seconds,
                )
            return from_wire(msgspec.json.decode(process.stdout), CheckReply)
        except subprocess.TimeoutExpired:
            return CheckReply(
                "failed",
                tr("nothing answered within {seconds} s. Check the address, and any firewall between", seconds=seconds),
            )
        except msgspec.DecodeError:
            return CheckReply(
                "failed", tr("the node's driver crashed, with exit status {status}", status=process.returncode)
            )
