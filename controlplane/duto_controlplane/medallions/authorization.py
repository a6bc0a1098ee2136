"""Checks that a project's document names only what its author may use, so that no token borrows another's access."""

from collections.abc import Collection, Iterator
from typing import Any

from duto_controlplane.auth.policy import Action, InWorkspace, SecretNamed, allows
from duto_controlplane.errors import Forbidden, Problem
from duto_controlplane.medallions.hosting import bronze_sources, source_topics
from duto_controlplane.pipeline.validation_errors import dotted_path
from duto_controlplane.store.tokens import Token
from duto_i18n import tr
from duto_runtime.secrets.redaction import secret_references


def authorize_document(token: Token, document: dict[str, Any], granted_topics: Collection[str]) -> None:
    """Raises `Forbidden`, with a problem for each thing in the document that is outside the token's workspaces.

    `granted_topics` are the topics that the published projects of the document's workspace already read.
    """
    if allows(token, Action.USE_SHARED_RESOURCES):
        return
    if problems := list(_problems(token, document, granted_topics)):
        message = tr('the project reaches beyond the workspaces of the token "{token}"', token=token.name)
        raise Forbidden(message, problems=problems)


def _problems(token: Token, document: dict[str, Any], granted_topics: Collection[str]) -> Iterator[Problem]:
    def problem(path: str, message: str, hint: str) -> Problem:
        return Problem(code="beyond_workspace", path=path, message=message, hint=hint)

    workspace = document.get("workspace")
    if not allows(token, Action.READ_PROJECT, InWorkspace(workspace)):
        hint = tr("Choose from: {names}", names=", ".join(token.workspaces or ()))
        yield problem("workspace", tr("this is not one of the token's workspaces"), hint)
        return
    for setting, name in secret_references(document).items():
        if not allows(token, Action.USE_SECRET, SecretNamed(name)):
            hint = tr("Use a secret named like {workspace}.NAME", workspace=workspace)
            yield problem(dotted_path(setting), tr("this secret does not belong to the workspace"), hint)
    for path, topic in source_topics(document).items():
        if topic not in granted_topics:
            hint = tr("Have a token without limits publish a project of the workspace that reads it")
            yield problem(path, tr("no published project of the workspace reads this topic"), hint)
    for path, source in bronze_sources(document):
        for kind, credential in ("gcs", "credentials"), ("s3", "username"):
            if isinstance(bucket := source.get(kind), dict) and bucket.get(credential) is None:
                message = tr("without credentials, the source would use the server's own")
                yield problem(f"{path}.{kind}.{credential}", message, tr("Set `{setting}`", setting=credential))
