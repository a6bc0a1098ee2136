"""Names and labels a node's objects."""

import hashlib

from duto_deploy.kubernetes.api import Object
from duto_deploy.runner import NodeRef

MANAGED_BY = "app.kubernetes.io/managed-by"
PIPELINE = "duto/pipeline"
NODE = "duto/node"
STORE = "duto/store"
"""The label that says which Duto an object belongs to."""
OF_ANY_DUTO = f"{MANAGED_BY}=duto"

CONTAINER = "node"
_LONGEST = 52
"""The longest name. A StatefulSet's name, with a revision's hash after it, must fit in a label."""


def name_of(ref: NodeRef) -> str:
    name = f"duto-{ref.pipeline}-n{ref.node}"
    if len(name) <= _LONGEST:
        return name
    ending = f"-{hashlib.sha256(ref.pipeline.encode()).hexdigest()[:8]}-n{ref.node}"
    return name[: _LONGEST - len(ending)] + ending


def selector_of(ref: NodeRef) -> dict[str, str]:
    return {MANAGED_BY: "duto", PIPELINE: ref.pipeline, NODE: str(ref.node)}


def labels_of(ref: NodeRef, store: str) -> dict[str, str]:
    common = {"app.kubernetes.io/name": name_of(ref), "app.kubernetes.io/part-of": ref.pipeline}
    return selector_of(ref) | common | {STORE: store}


def ref_of(resource: Object) -> NodeRef | None:
    labels = resource["metadata"]["labels"]
    try:
        return NodeRef(labels[PIPELINE], int(labels[NODE]))
    except (KeyError, ValueError):
        return None
