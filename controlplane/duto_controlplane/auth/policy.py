"""Decides what a token may do. No other module compares roles, or reads a token's workspaces to decide.

A token has a role, and may be limited to workspaces. To add a permission, add an `Action` and its line in `RULES`.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, get_args

from duto_controlplane.errors import Forbidden
from duto_controlplane.store.tokens import Role, Token
from duto_i18n import tr
from duto_medallion.model.project import prefix_of


class Action(Enum):
    """Something that a caller may ask to do."""

    USE_OWN_TOKEN = auto()
    """Read the token's own name and role, and make a sign-in link for it."""
    READ_STATUS = auto()
    """Read states and metrics, which hold no message, log, document or secret."""
    READ_ERROR_DETAILS = auto()
    """Read the text of errors and warnings in a status, which may quote a message."""
    READ_INSTALLATION = auto()
    """Read Duto's version, its Kafka's address and its node types."""
    READ_PIPELINE = auto()
    """Read a pipeline's documents, plans, logs and events."""
    READ_MESSAGES = auto()
    """Read the messages in topics, dead letters, and the keys that a verification has found."""
    READ_BUILD = auto()
    """Read a function's compiled code, which holds any credential that was typed into its source."""
    CHANGE_PIPELINE = auto()
    """Save, try, publish, pause, replay, verify or delete a pipeline, and change its dead letters."""
    READ_PROJECT = auto()
    """Read a medallion project's documents, runs and masked data."""
    CHANGE_PROJECT = auto()
    """Save, publish, run, share or delete a medallion project."""
    READ_UNMASKED_DATA = auto()
    """Query PII and hidden columns."""
    READ_CREDENTIALS = auto()
    """Read the credentials that a document holds in plain text."""
    USE_SECRET = auto()
    """See a secret's name, and refer to it in a document. No action reads its value."""
    CHANGE_SECRET = auto()
    """Set or delete a secret."""
    CHANGE_SHARED_SECRET = auto()
    """Set or delete a secret that a pipeline, or a project of any workspace, uses."""
    USE_SHARED_RESOURCES = auto()
    """Name in a project what belongs to no workspace: any topic, any secret, the server's own cloud credentials."""
    MANAGE_TOKENS = auto()
    READ_AUDIT_LOG = auto()
    READ_KAFKA_CREDENTIALS = auto()


class Rule(NamedTuple):
    least_role: Role
    limited_tokens: bool
    """Whether a token that is limited to workspaces may do it, to the resources of those workspaces."""


RULES = {
    Action.USE_OWN_TOKEN: Rule("monitor", limited_tokens=True),
    Action.READ_STATUS: Rule("monitor", limited_tokens=False),
    Action.READ_ERROR_DETAILS: Rule("viewer", limited_tokens=False),
    Action.READ_INSTALLATION: Rule("viewer", limited_tokens=False),
    Action.READ_PIPELINE: Rule("viewer", limited_tokens=False),
    Action.READ_MESSAGES: Rule("viewer", limited_tokens=False),
    Action.READ_BUILD: Rule("editor", limited_tokens=False),
    Action.CHANGE_PIPELINE: Rule("editor", limited_tokens=False),
    Action.READ_PROJECT: Rule("viewer", limited_tokens=True),
    Action.CHANGE_PROJECT: Rule("editor", limited_tokens=True),
    Action.READ_UNMASKED_DATA: Rule("editor", limited_tokens=True),
    Action.READ_CREDENTIALS: Rule("editor", limited_tokens=True),
    Action.USE_SECRET: Rule("viewer", limited_tokens=True),
    Action.CHANGE_SECRET: Rule("editor", limited_tokens=True),
    Action.CHANGE_SHARED_SECRET: Rule("editor", limited_tokens=False),
    Action.USE_SHARED_RESOURCES: Rule("viewer", limited_tokens=False),
    Action.MANAGE_TOKENS: Rule("admin", limited_tokens=False),
    Action.READ_AUDIT_LOG: Rule("admin", limited_tokens=False),
    Action.READ_KAFKA_CREDENTIALS: Rule("admin", limited_tokens=False),
}

_ROLES = get_args(Role)


@dataclass(frozen=True)
class InWorkspace:
    """A resource of this workspace, such as a project or a table."""

    workspace: object
    """Anything but a string names no workspace. It may come from an incomplete draft."""


@dataclass(frozen=True)
class SecretNamed:
    """A secret. One that is named like `acme.NAME` belongs to the workspace `acme`, and any other to none."""

    name: str

    @property
    def workspace(self) -> str | None:
        return self.name.partition(".")[0] if "." in self.name else None


Resource = InWorkspace | SecretNamed


def decide(token: Token, action: Action, resource: Resource | None = None) -> str | None:
    """Returns why the token may not do the action, or None if it may.

    Without `resource`, it decides whether the token may do the action to anything at all. A route that admits limited
    tokens must therefore ask again for each resource that it touches.
    """
    rule = RULES[action]
    if _ROLES.index(token.role) < _ROLES.index(rule.least_role):
        return tr(
            'this needs the role {needed_role}, and the token "{token}" has the role {role}',
            needed_role=rule.least_role,
            token=token.name,
            role=token.role,
        )
    if token.workspaces is None:
        return None
    if rule.limited_tokens and (resource is None or _is_one_of(resource.workspace, token.workspaces)):
        return None
    if rule.limited_tokens and isinstance(resource, SecretNamed):
        return tr(
            'the token "{token}" has only the secrets named like {workspace}.NAME',
            token=token.name,
            workspace=token.workspaces[0],
        )
    return tr(
        'the token "{token}" is limited to the medallion projects and secrets of {workspaces}. '
        "This needs a token without --workspace",
        token=token.name,
        workspaces=", ".join(token.workspaces),
    )


def allows(token: Token, action: Action, resource: Resource | None = None) -> bool:
    return decide(token, action, resource) is None


def require(token: Token, action: Action, resource: Resource | None = None) -> None:
    """Raises `Forbidden` unless the token may do the action."""
    if (reason := decide(token, action, resource)) is not None:
        raise Forbidden(reason)


def can_be_limited(role: Role) -> bool:
    """Tells whether a token of this role may be limited to workspaces.

    An admin could create itself a token without limits, and a monitor reads nothing that belongs to a workspace.
    """
    return role in ("viewer", "editor")


def _is_one_of(workspace: object, workspaces: list[str]) -> bool:
    """Compares dataset prefixes: `a-b` and `a_b` have the same datasets, and so are one workspace."""
    return isinstance(workspace, str) and prefix_of(workspace) in map(prefix_of, workspaces)
