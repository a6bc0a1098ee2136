"""Translates each kind of text that users read, from where it is made, into a language that only adds ‹ and ›."""

import re
from typing import get_args

import pytest
from pydantic import BaseModel

from duto_controlplane.medallions.validation import validate_document
from duto_controlplane.pipeline.document import NodeDocument, PipelineDocument
from duto_controlplane.status.models import NodeStatus
from duto_i18n import translate
from duto_medallion.model.project import Project
from duto_nodes.inputs.http.config import HttpInputConfig
from duto_runtime import Message, Rejected
from duto_runtime.process.status import Status
from duto_runtime.sdk.nodetype import installed_types
from duto_runtime.sdk.spec import Report, Spec
from duto_runtime.secrets.redaction import Redactor
from tests.support.languages import pseudo_language
from tests.support.planning import SimulatedPipeline, append, go, http, node, upsert

LANGUAGE = pseudo_language()


def missed(*texts):
    """The texts that have words outside every ‹ and ›."""
    assert texts
    return [text for text in texts if re.search(r"\w", re.sub(r"(?s)‹.*›", "", translate(text, LANGUAGE)))]


def words_of(problems):
    return [text for problem in problems for text in (problem.message, problem.hint)]


def descriptions(annotation, seen):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel) and annotation not in seen:
        seen.add(annotation)
        for field in annotation.model_fields.values():
            yield from [field.description] if field.description else []
            yield from descriptions(field.annotation, seen)
    for argument in get_args(annotation):
        yield from descriptions(argument, seen)


def test_the_description_of_every_setting():
    configs = [each.config for each in installed_types().values() if each.config.__module__.startswith("duto_nodes")]
    seen = set()
    found = [
        text for model in (*configs, PipelineDocument, NodeDocument, Project) for text in descriptions(model, seen)
    ]
    assert len(found) > 200
    assert missed(*found) == []


def test_the_problems_of_a_pipeline():
    problems = SimulatedPipeline().problems(
        http(config={"key": 7, "port": 0, "path": "no slash", "auth": "yes"}),
        node(2, "transform.pyton", [1]),
        append(3, 9, config={"dsn": {"secret": "absent"}, "mode": "merge", "tabel": "t"}),
        node(4, "transform.python", [1], {"source": "x = 1"}),
    )
    assert len(problems) >= 8
    assert missed(*words_of(problems)) == []


def test_the_problems_of_a_project():
    tasks = [{"bronze": "a"}, {"silver": "b", "from": "bronze:absent", "columns": {"x": "money"}}, {"copper": "c"}]
    problems = validate_document({"name": "p", "workspace": "w", "warehouse": {"type": "x"}, "tasks": tasks}).problems
    assert len(problems) >= 3
    assert missed(*words_of(problems)) == []


def test_a_plans_losses_warnings_and_notes():
    pipeline = SimulatedPipeline(http(), append(2, 1), append(3, 1)).fill("n1-out", lags={3: 40})
    written_out = append(2, 1, config={"dsn": "postgresql://ana:pw@db/loja"}, group_suffix="v2")
    plan = pipeline.plan(http(), written_out, go(4, 1), upsert(5, 4))
    notes = [note for change in plan.nodes for note in change.notes]
    assert all([plan.data_loss, plan.warnings, notes])
    assert missed(*words_of([*plan.data_loss, *plan.warnings]), *notes) == []


def test_a_rejection_reason_on_its_way_from_a_node_to_the_apis_status():
    with pytest.raises(Rejected) as rejected:
        HttpInputConfig(key="pedido_id").messages_of(Message(value=b"{}"))
    spec = Spec(pipeline="p", pipeline_id="p", node=1, type="t", config={}, state_topic="s", dead_letter_topic="d")
    status = Status(spec, Redactor())
    status.failed(rejected.value)
    shown = NodeStatus(id=1, type="t", state="failing", error=Report.decode(status.page("/status")[2]).error)
    assert translate(shown.error, LANGUAGE).startswith('‹‹The body› has no field "pedido_id"')


def test_english_that_is_not_in_the_catalogue_is_noticed():
    assert missed("a driver's own error") == ["a driver's own error"]
