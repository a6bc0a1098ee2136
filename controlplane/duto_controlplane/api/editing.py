"""What an editor of drafts cannot work out by itself."""

from fastapi import APIRouter
from pydantic import BaseModel

from duto_controlplane.api.dependencies import VIEWERS, Name, Running
from duto_controlplane.api.drafts import TAKES_DOCUMENT, Body
from duto_controlplane.documents.parsing import to_yaml
from duto_controlplane.store.versioned import Document

router = APIRouter(tags=["pipelines"], dependencies=VIEWERS)


class DraftTopic(BaseModel):
    name: str
    node: int


class DraftOutline(BaseModel):
    topics: list[DraftTopic]


class NextNodeId(BaseModel):
    id: int


class ConvertedDocument(BaseModel):
    document: Document
    yaml: str


@router.get("/pipelines/{name}/draft/outline")
def outline_draft(name: Name, platform: Running) -> DraftOutline:
    """The topics that the draft's nodes write, with those of routes and tables."""
    topics = platform.pipelines.get(name).draft_topics
    return DraftOutline(topics=[DraftTopic(name=topic.name, node=topic.node) for topic in topics])


@router.get("/pipelines/{name}/next-node-id")
def get_next_node_id(name: Name, platform: Running) -> NextNodeId:
    """One above the highest id in any version. A new node with an old id would take over that node's topics."""
    return NextNodeId(id=platform.pipelines.highest_node_id(platform.pipelines.get(name)) + 1)


@router.post("/documents/convert", openapi_extra=TAKES_DOCUMENT)
def convert_document(document: Body) -> ConvertedDocument:
    """A YAML or JSON document in both forms, read as a draft is. Nothing is saved."""
    return ConvertedDocument(document=document, yaml=to_yaml(document))
