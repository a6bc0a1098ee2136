"""Removes what nodes have made outside Duto, once they are gone or point at another source.

The store has a `Resource` for each set of settings that a removable node was published with, from before its first copy
starts. One that is released is removed with those same settings, unless a published node turns out to use it too.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

import structlog
from pydantic import BaseModel

from duto_controlplane.background import ControlLoop, Workers, wait_until
from duto_controlplane.errors import NotFound
from duto_controlplane.pipeline.parsing import stored_traits
from duto_controlplane.publishing.connection_checks import ConnectionChecker
from duto_controlplane.publishing.pipelines import DUTO
from duto_controlplane.publishing.surveys import Answer, Surveyor
from duto_controlplane.reconciler.resource_gate import ResourceGate
from duto_controlplane.store.database import Store
from duto_controlplane.store.resources import Resource, Resources
from duto_deploy.runner import NodeRef, Runner
from duto_i18n import tr
from duto_i18n.fields import Translatable

log = structlog.get_logger()

_FIRST_BACKOFF = 2.0
_LONGEST_BACKOFF = 60.0
_ATTEMPT_WAIT_SECONDS = 15.0
"""How long a delete waits for the first attempt at its removals."""
_MAX_WORKERS = 8


class Removal(BaseModel):
    """What a node has left outside Duto, and Duto has yet to remove."""

    id: str
    pipeline: str
    node: int
    type: str
    resource: str | None
    """Null if the node's source has never answered."""
    since: datetime
    error: Translatable | None
    """Why the last attempt failed. Null until one has."""


@dataclass(frozen=True)
class _Failure:
    error: str
    backoff: float
    retry_at: float


class Remover:
    def __init__(
        self,
        store: Store,
        resources: Resources,
        gate: ResourceGate,
        runner: Runner,
        connections: ConnectionChecker,
        surveyor: Surveyor,
    ) -> None:
        self._store = store
        self._resources = resources
        self._gate = gate
        self._runner = runner
        self._connections = connections
        self._surveyor = surveyor
        self._failures: dict[str, _Failure] = {}
        self._workers = Workers("remove", _MAX_WORKERS)
        self.loop = ControlLoop("removals", self._iterate)

    def pending(self) -> list[Removal]:
        """Lists what is owed, oldest first. That leaves out what the node may still use with its new settings."""
        resources = self._resources.all()
        held = [each for each in resources if each.released_at is None]
        return [
            Removal(
                id=each.id,
                pipeline=each.owner.pipeline,
                node=each.owner.node,
                type=each.owner.type,
                resource=each.identity or None,
                since=datetime.fromtimestamp(each.released_at, UTC),
                error=failure.error if (failure := self._failures.get(each.id)) else None,
            )
            for each in resources
            if each.released_at is not None and _is_owed(each, _successor(each, held))
        ]

    def give_up(self, id: str, actor: str) -> None:
        """Forgets a removal, with the secrets' values that were kept for it."""
        if id not in {removal.id for removal in self.pending()}:
            raise NotFound(tr('there is no removal "{id}". See them with: duto removals', id=id))
        for resource in (each for each in self._resources.all() if each.id == id):
            self._resources.forget(resource, actor, "resource.give_up")

    def wait_for_attempts(self, pipeline: str) -> None:
        """Waits briefly until each of the pipeline's removals is done or has failed."""

        def all_attempted() -> bool:
            if waiting := any(each.pipeline == pipeline and not each.error for each in self.pending()):
                self.loop.wake()
            return not waiting

        wait_until(all_attempted, _ATTEMPT_WAIT_SECONDS)

    def _iterate(self) -> bool:
        self._store.require_lead()
        resources = [self._identified(each, self._surveyor.latest(each.owner)) for each in self._resources.all()]
        held = [each for each in resources if each.released_at is None]
        for id in self._failures.keys() - {each.id for each in resources}:
            del self._failures[id]
        released = [each for each in resources if each.released_at is not None]
        # Those that have waited longest come first, so that silent sources cannot keep the workers from the others.
        for resource in sorted(released, key=self._retry_at):
            if time.monotonic() >= self._retry_at(resource) and self._can_decide(resource, held):
                self._workers.start(resource.owner.key, partial(self._attempt, resource))
        return True

    def _retry_at(self, resource: Resource) -> float:
        failure = self._failures.get(resource.id)
        return failure.retry_at if failure else float("-inf")

    def _identified(self, resource: Resource, answer: Answer | None) -> Resource:
        """Stores what a survey with the resource's settings says that it is. That is "" if the node does not say."""
        if answer is None or answer.survey is None or (identity := answer.survey.resource or "") == resource.identity:
            return resource
        self._resources.identify(resource.id, identity)
        return replace(resource, identity=identity)

    def _can_decide(self, resource: Resource, held: Sequence[Resource]) -> bool:
        """Tells whether its copies have stopped, and it is known what the published nodes of its type use."""
        successor = _successor(resource, held)
        if stored_traits(resource.owner).surveyed:
            unidentified = [each for each in held if each.identity is None and each.owner.type == resource.owner.type]
            # Another node's silent source delays nothing. The successor is too likely to have the same resource.
            if any(each is successor or not self._surveyor.latest(each.owner) for each in unidentified):
                return False
        return self._has_stopped(resource, successor)

    def _has_stopped(self, resource: Resource, successor: Resource | None) -> bool:
        """Tells whether every copy of the node that may make something runs with its successor's settings."""
        owner = resource.owner
        ref = NodeRef(owner.pipeline, owner.node)
        slots = {
            slot
            for slot, spec in self._runner.live().get(ref, {}).items()
            if (spec.pipeline_id, spec.type) == (owner.pipeline_id, owner.type) and stored_traits(spec).removable
        }
        if slots and successor:
            digest = successor.owner.digest
            slots -= {each.slot for each in self._runner.replicas(ref) if each.report.settings_digest == digest}
        return not slots

    def _attempt(self, resource: Resource) -> None:
        with self._gate.removing(resource.owner.key) as held:
            is_forgotten = resource.id not in {each.id for each in self._resources.all()}
            if is_forgotten or not self._can_decide(resource, held):  # Something has changed since it was chosen.
                return
            try:
                error = self._release(resource, held)
            except Exception as unexpected:
                self._record_failure(resource, str(unexpected))
                raise
        if error:
            self._record_failure(resource, error)

    def _release(self, resource: Resource, held: Sequence[Resource]) -> str | None:
        """Removes the resource if no published node uses it, and forgets it. Returns the cause if that fails."""
        successor = _successor(resource, held)
        in_use = {each.identity for each in held if each.owner.type == resource.owner.type}
        # With a successor, the old address may now lead to the successor's source, so the survey must be new.
        needs_survey = resource.identity != successor.identity if successor else resource.identity is None
        if needs_survey and stored_traits(resource.owner).surveyed:
            answer = self._surveyor.ask(resource.owner)
            resource = self._identified(resource, answer)
            # Settings that never reached a source, and were replaced by some that do, were a mistake such as a typo.
            was_mistake = successor is not None and resource.identity is None
            if answer.survey is None and not was_mistake:
                return answer.error
        if not _is_owed(resource, successor) or (resource.identity and resource.identity in in_use):
            self._resources.forget(resource)
            return None
        self._store.require_lead()
        if (reply := self._connections.call(resource.owner, "remove")).state == "failed":
            return reply.message
        owner = resource.owner
        log.info("removed what a node had made", pipeline=owner.pipeline, node=owner.node, resource=resource.identity)
        self._resources.forget(resource, DUTO, "resource.remove")
        for other in self._resources.all():
            # Such a record has an earlier password or address for what has just been removed.
            if (
                other.released_at
                and other.identity
                and (other.owner.key, other.identity) == (owner.key, resource.identity)
            ):
                self._resources.forget(other)
        return None

    def _record_failure(self, resource: Resource, error: str) -> None:
        owner, last = resource.owner, self._failures.get(resource.id)
        if last is None or last.error != error:
            log.error("a removal will be tried again", pipeline=owner.pipeline, node=owner.node, error=error)
        backoff = min(2 * last.backoff, _LONGEST_BACKOFF) if last else _FIRST_BACKOFF
        self._failures[resource.id] = _Failure(error, backoff, time.monotonic() + backoff)


def _successor(resource: Resource, held: Sequence[Resource]) -> Resource | None:
    """Returns the resource that the same node holds now, if it is still published."""
    node = resource.owner.key, resource.owner.type
    return next((each for each in held if (each.owner.key, each.owner.type) == node), None)


def _is_owed(resource: Resource, successor: Resource | None) -> bool:
    """Tells whether the node is gone, or is known to use another resource now."""
    return successor is None or bool(resource.identity and successor.identity not in (None, resource.identity))
