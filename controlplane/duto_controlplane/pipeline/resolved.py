"""Pairs a node's settings with the values of its secrets."""

from collections.abc import Mapping
from typing import Any

import msgspec

from duto_controlplane.pipeline.compiled import Node
from duto_controlplane.pipeline.document import NodeDocument
from duto_runtime.process.resolve import settings_digest
from duto_runtime.secrets.redaction import secret_references

NodeKey = tuple[str, int]
"""A pipeline's id, and the id of one of its nodes."""


class ResolvedNode(msgspec.Struct, frozen=True, kw_only=True):
    """Holds all that is needed to connect as a node, even after its pipeline is gone. It is a stored format."""

    pipeline: str
    pipeline_id: str
    node: int
    type: str
    config: dict[str, Any]
    secrets: dict[str, str]

    @classmethod
    def of(
        cls, pipeline: str, pipeline_id: str, node: Node | NodeDocument, secrets: Mapping[str, str]
    ) -> "ResolvedNode":
        """Takes only the node's own values from `secrets`."""
        own = {name: secrets[name] for name in secret_references(node.config).values()}
        return cls(
            pipeline=pipeline, pipeline_id=pipeline_id, node=node.id, type=node.type, config=node.config, secrets=own
        )

    @property
    def key(self) -> NodeKey:
        return self.pipeline_id, self.node

    @property
    def digest(self) -> str:
        """The `Report.settings_digest` of a copy that runs with these settings."""
        return settings_digest(self.config, self.secrets.__getitem__)

    def __repr__(self) -> str:
        """Leaves the secrets out."""
        return f"ResolvedNode({self.pipeline!r}, {self.node})"  # verbatim
