"""Lints and compiles the nodes that contain code."""

from pathlib import Path
from typing import Any

from duto_controlplane.config.sandbox import sandbox_grants
from duto_controlplane.config.settings import NodeSettings
from duto_controlplane.errors import Problem
from duto_controlplane.pipeline.compiled import CompiledPipeline, Node
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.parsing import ParsedNode, ParsedPipeline, parse_pipeline, with_secret_placeholders
from duto_controlplane.pipeline.patterns import with_assumed_tables
from duto_controlplane.pipeline.validate import misplaced_secrets, validate
from duto_deploy.programs import Programs, default_cache
from duto_i18n import tr
from duto_runtime import BuildFailed, Flaw, Workshop
from duto_runtime.sdk.nodetype import installed_types


class Builds:
    """Runs each node type's linter and compiler. The executables are cached."""

    def __init__(self, programs: Programs, settings: NodeSettings) -> None:
        self._workshop = Workshop(programs.cache, programs.find, sandbox_grants(settings).withheld)

    def build_all(self, parsed: ParsedPipeline) -> tuple[dict[int, str], dict[int, tuple[Flaw, ...]]]:
        """Returns the keys of the builds that succeed, and the flaws that linting or building finds, both by node."""
        keys, flaws = {}, {}
        for id, node in parsed.nodes.items():
            if not (node.type and node.config) or misplaced_secrets(node):
                continue
            if node.type.lint and (lint_flaws := tuple(node.type.lint(node.config))):
                flaws[id] = lint_flaws
            elif node.type.build:
                try:
                    keys[id] = node.type.build(node.config, self._workshop).key
                except BuildFailed as error:
                    flaws[id] = error.flaws
        return keys, flaws

    def executable(self, node: ParsedNode) -> Path | None:
        """Returns the executable of a node that has no flaws, or None if its type is not compiled."""
        return node.type.build(node.config, self._workshop).path if node.type and node.type.build else None

    def rebuild(self, node: Node) -> Path:
        """Returns the executable of a published node. It is compiled again only if the cache has lost it."""
        node_type = installed_types().get(node.type)
        if node_type is None or node_type.build is None:
            raise BuildFailed(Flaw("type", tr("{type} is not installed", type=node.type)))
        config = node_type.config.model_validate(with_secret_placeholders(node.config))
        return node_type.build(config, self._workshop).path


def validate_offline(document: dict[str, Any]) -> list[Problem]:
    """Returns the problems that can be found without a server, including compile errors."""
    parsed = with_assumed_tables(parse_pipeline(document, installed_types()))
    _, flaws = Builds(Programs(default_cache()), NodeSettings()).build_all(parsed)
    return validate(parsed, Facts(published=CompiledPipeline(name=parsed.name), flaws=flaws))
