"""Serves drafts and versions, which pipelines and medallion projects have in common, and parses document bodies."""
# verbatim file: its only texts describe the API to developers.

from collections.abc import Callable
from typing import Annotated, Any, Protocol

from fastapi import APIRouter, Depends, Header, Request, Response
from starlette.concurrency import run_in_threadpool

from duto_controlplane.api.dependencies import Actor, Caller, Name, Number, needs
from duto_controlplane.api.paging import Page, Paging
from duto_controlplane.auth.masking import restore_masked_values
from duto_controlplane.auth.policy import Action, allows
from duto_controlplane.documents.parsing import parse_document
from duto_controlplane.store.versioned import Document, Version, VersionDocument, VersionedEntity, VersionedStore, etag
from duto_runtime.secrets.credentials import HIDDEN, without_credentials

TAKES_DOCUMENT: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "content": {kind: {"schema": {"type": "object"}} for kind in ("application/json", "application/yaml")},
    }
}
"""The `openapi_extra` of a route that takes a `DocumentBody`, which FastAPI does not see as a body."""
MAY_TAKE_DOCUMENT: dict[str, Any] = {"requestBody": TAKES_DOCUMENT["requestBody"] | {"required": False}}


class DraftService(Protocol):
    """Declares the methods that these routes need of the pipeline service or the project service."""

    @property
    def stored(self) -> VersionedStore[Any]: ...

    def get(self, name: str) -> VersionedEntity: ...

    def save_draft(self, name: str, document: Document, expected: list[str] | None, actor: str) -> Document: ...


def parse_if_match(header: str | None) -> list[str] | None:
    """Returns the ETags in an `If-Match` header. A weak one counts as strong."""
    return None if header is None else [tag.strip().removeprefix("W/") for tag in header.split(",")]


async def _parse_body(request: Request) -> Document:
    is_json = "json" in request.headers.get("content-type", "").lower()
    return await run_in_threadpool(parse_document, await request.body(), is_json=is_json)


async def _parse_optional_body(request: Request) -> Document | None:
    return await _parse_body(request) if await request.body() else None


async def _expected_etags(
    if_match: Annotated[str | None, Header(description="Answers 412 unless the draft still has this ETag.")] = None,
) -> list[str] | None:
    return parse_if_match(if_match)


DocumentBody = Annotated[Document, Depends(_parse_body)]
OptionalDocumentBody = Annotated[Document | None, Depends(_parse_optional_body)]
ExpectedETags = Annotated[list[str] | None, Depends(_expected_etags)]


def add_draft_and_version_routes(
    router: APIRouter,
    provide_service: Callable[..., Any],
    *,
    read: Action,
    change: Action,
    mask: Callable[[Document], Document],
    qualifier: str = "",
) -> None:
    """Adds the routes that read and save a draft, and that list and read versions.

    `provide_service` is a dependency that gives a `DraftService`. `mask` hides the credentials in a document.
    `qualifier` goes into each operation id, as in `get_project_draft`.
    """
    injected = Depends(provide_service)

    @router.get("/{name}/draft", name=f"get_{qualifier}draft", dependencies=[needs(read)])
    def get_draft(
        name: Name, service: Annotated[DraftService, injected], token: Caller, response: Response
    ) -> Document:
        """Returns the draft. A viewer gets `[duto:hidden]` in place of each credential that is in plain text."""
        draft = service.get(name).draft
        shown = draft if allows(token, Action.READ_CREDENTIALS) else mask(draft)
        # The ETag is a hash of what is shown, since a hash of the whole draft would confirm a guess at a password.
        response.headers["ETag"] = etag(shown)
        return shown

    @router.put(
        "/{name}/draft", name=f"save_{qualifier}draft", openapi_extra=TAKES_DOCUMENT, dependencies=[needs(change)]
    )
    def save_draft(
        name: Name,
        actor: Actor,
        document: DocumentBody,
        service: Annotated[DraftService, injected],
        response: Response,
        expected: ExpectedETags,
        if_none_match: Annotated[str | None, Header(description="With `*`, answers 412 if the name is taken.")] = None,
    ) -> Document:
        """Saves the draft, which may be incomplete. This never affects what runs.

        Each `[duto:hidden]` in the document keeps the value that the stored draft has in that place.
        """
        if HIDDEN in str(document):
            stored = service.get(name).draft if service.stored.find(name) else {}
            document = restore_masked_values(document, stored, mask(stored))
        draft = service.save_draft(name, document, [] if if_none_match == "*" else expected, actor)
        response.headers["ETag"] = etag(draft)
        return draft

    @router.get("/{name}/versions", name=f"list_{qualifier}versions", dependencies=[needs(read)])
    def list_versions(name: Name, service: Annotated[DraftService, injected], paging: Paging) -> Page[Version]:
        """Lists the published versions, newest first."""
        before = paging.numeric_cursor()
        versions = service.stored.versions(service.get(name))
        remaining = [version for version in versions if before is None or version.version < before]
        page, cursor = paging.page_of(remaining, lambda version: version.version)
        items = [version.model_copy(update={"note": without_credentials(version.note)}) for version in page]
        return Page(items=items, next=cursor)

    @router.get("/{name}/versions/{n}", name=f"get_{qualifier}version", dependencies=[needs(read)])
    def get_version(
        name: Name, n: Number, service: Annotated[DraftService, injected], token: Caller
    ) -> VersionDocument:
        """Returns a version with its document. A viewer gets `[duto:hidden]` in place of each credential."""
        version = service.stored.version(service.get(name), n)
        document = version.document if allows(token, Action.READ_CREDENTIALS) else mask(version.document)
        return version.model_copy(update={"document": document, "note": without_credentials(version.note)})
