"""Checking and compiling the nodes that hold code."""

from pathlib import Path
from typing import Any

from duto_controlplane.config.sandbox import grants_of
from duto_controlplane.config.settings import NodeSettings
from duto_controlplane.errors import Problem
from duto_controlplane.pipeline.compiled import CompiledPipeline, Node
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.parsing import ParsedNode, ParsedPipeline, parse_pipeline, unresolved
from duto_controlplane.pipeline.validate import misplaced_secrets, validate
from duto_deploy.programs import Programs, default_cache
from duto_i18n import tr
from duto_runtime import BuildFailed, Flaw, Workshop
from duto_runtime.sdk.nodetype import installed_types


class Builds:
    def __init__(self, programs: Programs, settings: NodeSettings) -> None:
        self._workshop = Workshop(programs.cache, programs.find, grants_of(settings).withheld)

    def of(self, parsed: ParsedPipeline) -> tuple[dict[int, str], dict[int, tuple[Flaw, ...]]]:
        """By node: the keys of the builds that succeed, and the flaws that linting or building finds."""
        keys, flaws = {}, {}
        for id, step in parsed.steps.items():
            if not (step.type and step.config) or misplaced_secrets(step):
                continue
            if step.type.lint and (found := tuple(step.type.lint(step.config))):
                flaws[id] = found
            elif step.type.build:
                try:
                    keys[id] = step.type.build(step.config, self._workshop).key
                except BuildFailed as failed:
                    flaws[id] = failed.flaws
        return keys, flaws

    def executable(self, step: ParsedNode) -> Path | None:
        """Of a node that has no flaw, if its type is compiled."""
        return step.type.build(step.config, self._workshop).path if step.type and step.type.build else None

    def rebuild(self, node: Node) -> Path:
        """The executable of a published node, which the cache nearly always has."""
        declared = installed_types().get(node.type)
        if declared is None or declared.build is None:
            raise BuildFailed(Flaw("type", tr("{type} is not installed", type=node.type)))
        return declared.build(declared.config.model_validate(unresolved(node.config)), self._workshop).path


def validate_alone(document: dict[str, Any]) -> list[Problem]:
    """The problems that can be found without a server, those of the compiler included."""
    parsed = parse_pipeline(document, installed_types())
    _, flaws = Builds(Programs(default_cache()), NodeSettings()).of(parsed)
    return validate(parsed, Facts(published=CompiledPipeline(name=parsed.name), flaws=flaws))
