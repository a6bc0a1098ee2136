"""Says which Inputs a plan must survey, and what it tells of their sources and of what nodes have made there."""

from collections.abc import Iterator

from duto_controlplane.errors import Problem
from duto_controlplane.pipeline.compiled import CompiledPipeline
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.parsing import ParsedPipeline
from duto_i18n import tr


def inputs_to_survey(parsed: ParsedPipeline, published: CompiledPipeline) -> list[int]:
    """Returns the surveyed Inputs that are new or changed, or that have patterns."""
    configs = {id: node.config for id, node in published.nodes.items()}
    return [
        id
        for id, node in parsed.nodes.items()
        if node.traits.surveyed and (node.traits.patterns or node.document.config != configs.get(id))
    ]


def survey_warnings(compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    for id in compiled.nodes:
        if id in facts.survey_errors:
            message = tr("its source was not surveyed: {cause}", cause=facts.survey_errors[id])
            hint = tr("You can publish, but the node fails while it cannot reach its source")
            yield Problem(code="not_surveyed", node=id, path="config", message=message, hint=hint)
        for warning in facts.surveys[id].warnings if id in facts.surveys else ():
            yield Problem(code="source", node=id, path="config", message=warning)


def removal_notes(id: int, parsed: ParsedPipeline, facts: Facts) -> Iterator[str]:
    """Yields a line if the publish makes Duto remove what the published node with this id has made."""
    before, resource = facts.published.nodes.get(id), facts.resources.get(id)
    if before is None or not before.removable:
        return
    node, survey = parsed.nodes.get(id), facts.surveys.get(id)
    if node is None or not node.traits.removable:
        if resource:
            yield tr("Duto removes what it has made outside: {resource}", resource=resource)
        else:
            yield tr("Duto removes whatever it has made outside")
    elif resource and survey and survey.resource not in (None, resource):
        yield tr("its source changes, so Duto removes what it has made at the old one: {resource}", resource=resource)
