"""What a token that is limited to workspaces may put in a project, so that it cannot borrow another's access."""

from collections.abc import Collection, Iterator
from typing import Any

from duto_controlplane.errors import Forbidden, Problem
from duto_controlplane.medallions.hosting import sources, topics
from duto_controlplane.pipeline.validation_errors import dotted
from duto_controlplane.store.tokens import Token
from duto_i18n import tr
from duto_runtime.secrets.redaction import secret_references


def require_within(token: Token, document: dict[str, Any], granted: Collection[str]) -> None:
    """`granted` is the topics that the published projects of the document's workspace read."""
    if token.workspaces is not None and (problems := list(_beyond(token, document, granted))):
        raise Forbidden(
            tr('the project reaches beyond the workspaces of the token "{token}"', token=token.name), problems=problems
        )


def _beyond(token: Token, document: dict[str, Any], granted: Collection[str]) -> Iterator[Problem]:
    def problem(path: str, message: str, hint: str) -> Problem:
        return Problem(code="beyond_workspace", path=path, message=message, hint=hint)

    if not token.reaches(workspace := document.get("workspace")):
        yield problem(
            "workspace",
            tr("this is not the token's"),
            tr("Choose from: {names}", names=", ".join(token.workspaces or ())),
        )
        return
    for at, name in secret_references(document).items():
        if not token.reaches_secret(name):
            yield problem(
                dotted(at),
                tr("this secret is not the workspace's"),
                tr("Use one named like {workspace}.NAME", workspace=workspace),
            )
    for path, topic in topics(document).items():
        if topic not in granted:
            hint = tr("Have a token without limits publish a project of the workspace that reads it")
            yield problem(path, tr("no published project of the workspace reads this topic"), hint)
    for path, source in sources(document):
        if isinstance(gcs := source.get("gcs"), dict) and gcs.get("credentials") is None:
            yield problem(f"{path}.gcs.credentials", tr("without this, the server's own would be used"), tr("Set it"))
