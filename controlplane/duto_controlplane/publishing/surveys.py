"""Asks Inputs to survey their sources, and remembers the latest answers."""

import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from duto_controlplane.pipeline.parsing import parse_pipeline
from duto_controlplane.pipeline.resolved import NodeKey, ResolvedNode
from duto_controlplane.planning.surveys import inputs_to_survey
from duto_controlplane.publishing.connection_checks import MAX_CONCURRENT, ConnectionChecker
from duto_controlplane.store.pipelines import Pipeline
from duto_controlplane.store.versioned import Document
from duto_i18n import tr
from duto_runtime import Survey
from duto_runtime.sdk.nodetype import installed_types

_KEPT_SECONDS = 300.0
"""How long an answer is remembered."""


@dataclass(frozen=True)
class Answer:
    """Holds a survey, or why it failed."""

    survey: Survey | None
    error: str = ""
    time: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class PlanSurveys:
    """Holds the surveys that one plan uses, and the errors of those that failed, by node."""

    answers: Mapping[int, Survey]
    errors: Mapping[int, str]
    keeps_retired: bool = False
    """Whether Duto publishes them by itself, and so must not delete even a retired topic."""


NO_SURVEYS = PlanSurveys({}, {})


class Surveyor:
    def __init__(self, connections: ConnectionChecker) -> None:
        self._connections = connections
        self._lock = threading.Lock()
        self._answers: dict[tuple[NodeKey, str], Answer] = {}
        """The latest answer for each node and digest of its settings, oldest first."""

    def ask(self, node: ResolvedNode) -> Answer:
        """Connects to the node's source, which can take many seconds."""
        reply = self._connections.call(node, "survey")
        return self.remember(node, Answer(reply.survey, reply.message))

    def remember(self, node: ResolvedNode, answer: Answer) -> Answer:
        key = node.key, node.digest
        with self._lock:
            self._answers.pop(key, None)
            self._answers[key] = answer
            while self._answers[oldest := next(iter(self._answers))].time < answer.time - _KEPT_SECONDS:
                del self._answers[oldest]
        return answer

    def latest(self, node: ResolvedNode) -> Answer | None:
        """Returns the latest answer that was given with exactly these settings, if it is recent."""
        answer = self._answers.get((node.key, node.digest))
        return answer if answer and time.monotonic() < answer.time + _KEPT_SECONDS else None

    def for_plan(self, pipeline: Pipeline, document: Document, *, may_connect: bool = True) -> PlanSurveys:
        """Surveys the Inputs that a plan of this document needs. Without `may_connect`, it uses the latest answers."""
        parsed = parse_pipeline(document, installed_types())

        def answer(id: int) -> Answer:
            node = self._connections.resolve(pipeline, parsed, id)
            if isinstance(node, str):
                return Answer(None, node)
            if may_connect:
                return self.ask(node)
            return self.latest(node) or Answer(None, tr("only an editor's plan connects to a source"))

        ids = inputs_to_survey(parsed, pipeline.published)
        with ThreadPoolExecutor(MAX_CONCURRENT) as pool:
            answers = dict(zip(ids, pool.map(answer, ids), strict=True))
        return PlanSurveys(
            {id: each.survey for id, each in answers.items() if each.survey},
            {id: each.error for id, each in answers.items() if not each.survey},
        )
