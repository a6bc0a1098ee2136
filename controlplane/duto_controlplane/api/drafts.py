"""The routes that pipelines and medallion projects have alike: the draft, and the versions."""

from collections.abc import Callable
from typing import Annotated, Any, Protocol

from fastapi import APIRouter, Depends, Header, Request, Response
from starlette.concurrency import run_in_threadpool

from duto_controlplane.api.dependencies import Member, MemberEditor, Name, Number
from duto_controlplane.api.paging import Page, Paged
from duto_controlplane.auth.masking import masked_pipeline, unmasked
from duto_controlplane.documents.parsing import parse_document
from duto_controlplane.store.versioned import Document, Subject, Version, VersionDocument, Versioned, etag
from duto_i18n import tr
from duto_runtime.secrets.credentials import HIDDEN, without_credentials

TAKES_DOCUMENT: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "content": {kind: {"schema": {"type": "object"}} for kind in ("application/json", "application/yaml")},
    }
}
MAY_TAKE_DOCUMENT: dict[str, Any] = {"requestBody": TAKES_DOCUMENT["requestBody"] | {"required": False}}


class Life(Protocol):
    @property
    def stored(self) -> Versioned[Any]: ...

    def get(self, name: str) -> Subject: ...

    def save_draft(self, name: str, document: Document, expected: list[str] | None, actor: str) -> Document: ...


async def _document(request: Request) -> Document:
    is_json = "json" in request.headers.get("content-type", "").lower()
    return await run_in_threadpool(parse_document, await request.body(), is_json=is_json)


async def _optional_document(request: Request) -> Document | None:
    return await _document(request) if await request.body() else None


async def _etags(
    if_match: Annotated[str | None, Header(description=tr("Only if the draft still has this ETag."))] = None,
) -> list[str] | None:
    return None if if_match is None else [tag.strip().removeprefix("W/") for tag in if_match.split(",")]


Body = Annotated[Document, Depends(_document)]
OptionalBody = Annotated[Document | None, Depends(_optional_document)]
Expected = Annotated[list[str] | None, Depends(_etags)]


def add_history_routes(
    router: APIRouter,
    provide: Callable[..., Any],
    qualifier: str = "",
    mask: Callable[[Document], Document] = masked_pipeline,
) -> None:
    """`mask` gives a document as a viewer reads it, and `qualifier` goes in each operation's id.

    The router decides whether a limited token may come in.
    """
    the_life = Depends(provide)

    @router.get("/{name}/draft", name=f"get_{qualifier}draft")
    def get_draft(name: Name, life: Annotated[Life, the_life], token: Member, response: Response) -> Document:
        """A viewer gets `[duto:hidden]` for each credential that is written out."""
        draft = life.get(name).draft
        # The ETag is of what is shown, since a hash of the whole would confirm a guess at a password.
        draft = draft if token.may("editor") else mask(draft)
        response.headers["ETag"] = etag(draft)
        return draft

    @router.put("/{name}/draft", name=f"save_{qualifier}draft", openapi_extra=TAKES_DOCUMENT)
    def save_draft(
        name: Name,
        token: MemberEditor,
        document: Body,
        life: Annotated[Life, the_life],
        response: Response,
        expected: Expected,
        if_none_match: Annotated[str | None, Header(description=tr("`*` saves only under a new name."))] = None,
    ) -> Document:
        """A draft may be incomplete. Saving it never affects what runs. A `[duto:hidden]` keeps the stored value."""
        if HIDDEN in str(document):
            stored = life.get(name).draft if life.stored.find(name) else {}
            document = unmasked(document, stored, mask(stored))
        draft = life.save_draft(name, document, [] if if_none_match == "*" else expected, token.name)
        response.headers["ETag"] = etag(draft)
        return draft

    @router.get("/{name}/versions", name=f"list_{qualifier}versions")
    def list_versions(name: Name, life: Annotated[Life, the_life], window: Paged) -> Page[Version]:
        """Newest first."""
        before = window.number()
        found = life.stored.versions(life.get(name))
        items, cursor = window.cut([v for v in found if before is None or v.version < before], lambda v: v.version)
        return Page(items=[v.model_copy(update={"note": without_credentials(v.note)}) for v in items], next=cursor)

    @router.get("/{name}/versions/{n}", name=f"get_{qualifier}version")
    def get_version(name: Name, n: Number, life: Annotated[Life, the_life], token: Member) -> VersionDocument:
        found = life.stored.version(life.get(name), n)
        document = found.document if token.may("editor") else mask(found.document)
        return found.model_copy(update={"document": document, "note": without_credentials(found.note)})
