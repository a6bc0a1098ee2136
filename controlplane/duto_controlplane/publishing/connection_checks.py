"""Trying nodes' connections, for `duto check` and for plans, each in a process with only what that node is given."""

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
from duto_controlplane.pipeline.validate import obstacles_to_opening
from duto_controlplane.store.database import Store, record
from duto_controlplane.store.pipelines import Pipeline, Pipelines
from duto_controlplane.store.secrets import Secrets
from duto_controlplane.store.versioned import Document
from duto_i18n import tr
from duto_i18n.wire import from_wire
from duto_runtime.dry_run.check import Request, Verdict
from duto_runtime.sdk.nodetype import installed_types
from duto_runtime.sdk.spec import KAFKA_FILE
from duto_runtime.secrets.redaction import secret_references

CHECK_SECONDS = 60
HOLDINGS_SECONDS = 20
_AT_ONCE = 4


class Check(BaseModel):
    node: int
    type: str
    state: Literal["ok", "failed", "skipped"]
    message: str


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
        """The rest of the pipeline may be incomplete."""
        pipeline = self.pipelines.get(name) if document is None else self.pipelines.find(name) or Pipeline.blank(name)
        parsed = parse_pipeline((pipeline.draft if document is None else document) | {"name": name}, installed_types())
        if unreadable := [problem for problem in parsed.problems if problem.node is None]:
            raise Invalid(unreadable)
        if node is not None and node not in parsed.steps:
            raise NotFound(tr("the document has no node {node}", node=node))
        ids = sorted(parsed.steps) if node is None else [node]
        # A check sends secrets wherever the document says, so it is on record like a publish.
        with self.store.write() as connection:
            record(connection, actor, "pipeline.check", name, nodes=ids)
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            verdicts = pool.map(lambda id: self._verdict(pipeline, parsed, id), ids)
            items = [
                Check(node=id, type=parsed.steps[id].node.type, state=verdict.state, message=verdict.message)
                for id, verdict in zip(ids, verdicts, strict=True)
            ]
        return Checks(ok=all(item.state != "failed" for item in items), items=items)

    def with_holdings(
        self, pipeline: Pipeline, parsed: ParsedPipeline, facts: Facts, outputs: Collection[int]
    ) -> Facts:
        """The facts, with what these Outputs' destinations hold or why they did not say."""
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            asked = pool.map(lambda id: self._verdict(pipeline, parsed, id, holdings=True), outputs)
            verdicts = dict(zip(outputs, asked, strict=True))
        with kafka_errors():
            extents = self.kafka.extents({name: topic.id for name, topic in facts.topics.items()})
        ends = {name: sum(span.stop for span in extent.spans.values()) for name, extent in extents.items()}
        return replace(
            facts,
            holdings={id: verdict.holdings for id, verdict in verdicts.items() if verdict.holdings is not None},
            arrived={name: end - sum(facts.topics[name].ends.values()) for name, end in ends.items()},
            unanswered={id: verdict.message for id, verdict in verdicts.items() if verdict.state == "failed"},
        )

    def _verdict(self, pipeline: Pipeline, parsed: ParsedPipeline, id: int, *, holdings: bool = False) -> Verdict:
        seconds = HOLDINGS_SECONDS if holdings else CHECK_SECONDS
        node = parsed.steps[id].node
        secrets = self.secrets.values(set(secret_references(node.config).values()) & self.secrets.names())
        if problems := obstacles_to_opening(
            parsed, id, Facts(published=CompiledPipeline(name=pipeline.name), secrets=secrets)
        ):
            return Verdict("failed", "; ".join(str(problem).removeprefix(f"n{id} ") for problem in problems))
        secrets[KAFKA_FILE] = json.dumps(dict(self.kafka.cluster.settings))
        try:
            with tempfile.TemporaryDirectory(prefix="duto-check-", ignore_cleanup_errors=True) as folder:
                done = subprocess.run(
                    [sys.executable, "-P", "-m", "duto_runtime.dry_run.check"],
                    input=msgspec.json.encode(
                        Request(pipeline.name, pipeline.id, id, node.type, node.config, secrets, holdings)
                    ),
                    capture_output=True,
                    env={**self.node_environment, "TMPDIR": folder},
                    timeout=seconds,
                )
            return from_wire(msgspec.json.decode(done.stdout), Verdict)
        except subprocess.TimeoutExpired:
            return Verdict(
                "failed",
                tr("nothing answered within {seconds} s. Check the address, and any firewall between", seconds=seconds),
            )
        except msgspec.DecodeError:
            return Verdict(
                "failed", tr("the node's driver crashed, with exit status {returncode}", returncode=done.returncode)
            )
