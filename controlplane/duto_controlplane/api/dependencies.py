"""Gives each route what it uses: its access check, the caller, and the parts of the platform.

Every route declares who may call it, with `dependencies=[needs(Action.…)]` or `dependencies=[PUBLIC]`. That dependency
comes first, so that nothing is done for a caller who will be refused.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Path, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from duto_controlplane.auth.policy import Action, require
from duto_controlplane.auth.sign_ins import SignInCodes
from duto_controlplane.dead_letters.listing import ListingService
from duto_controlplane.dead_letters.service import DeadLetterService
from duto_controlplane.errors import Unauthenticated
from duto_controlplane.kafka.admin import Kafka
from duto_controlplane.kafka.heartbeat import Heartbeat
from duto_controlplane.medallions.dispatch import Dispatcher
from duto_controlplane.medallions.metrics import RunMetrics
from duto_controlplane.medallions.service import ProjectService
from duto_controlplane.monitor.sampling import Monitor
from duto_controlplane.platform import Platform
from duto_controlplane.publishing.connection_checks import ConnectionChecker
from duto_controlplane.publishing.pausing import PauseService
from duto_controlplane.publishing.pipelines import PipelineService
from duto_controlplane.publishing.removals import Remover
from duto_controlplane.reconciler.processes import ProcessReconciler
from duto_controlplane.status.metrics import PipelineMetrics
from duto_controlplane.status.pipelines import StatusService
from duto_controlplane.status.topics import TopicStatusService
from duto_controlplane.store.database import Store
from duto_controlplane.store.events import Events
from duto_controlplane.store.locks import PipelineLocks
from duto_controlplane.store.medallions import Medallions
from duto_controlplane.store.owned import OwnedResources
from duto_controlplane.store.pipelines import Pipelines
from duto_controlplane.store.secrets import Secrets
from duto_controlplane.store.shares import Shares
from duto_controlplane.store.tokens import Token, Tokens
from duto_controlplane.trials.previews import PreviewService
from duto_controlplane.trials.service import TrialService
from duto_controlplane.verifications.service import VerificationService
from duto_deploy.runner import Runner
from duto_i18n import tr

Name = Annotated[str, Path(max_length=255, pattern=r"^[^\x00]*$")]
"""A name in a route's path, which the store can look up."""
Number = Annotated[int, Path(ge=0, le=2**31 - 1)]
"""A node's id or a version's number in a route's path."""


def _part(select: Callable[[Platform], object]) -> Any:
    """Makes a dependency that gives one part of the running platform."""

    async def provide(request: Request) -> object:
        return select(request.app.state.platform)

    return Depends(provide)


# The store
StoreDep = Annotated[Store, _part(lambda platform: platform.store)]
TokensDep = Annotated[Tokens, _part(lambda platform: platform.tokens)]
SecretsDep = Annotated[Secrets, _part(lambda platform: platform.secrets)]
PipelinesDep = Annotated[Pipelines, _part(lambda platform: platform.pipelines)]
ProjectsDep = Annotated[Medallions, _part(lambda platform: platform.medallions)]
SharesDep = Annotated[Shares, _part(lambda platform: Shares(platform.store))]
OwnedResourcesDep = Annotated[OwnedResources, _part(lambda platform: platform.owned)]
EventsDep = Annotated[Events, _part(lambda platform: platform.events)]
LocksDep = Annotated[PipelineLocks, _part(lambda platform: platform.locks)]

# Kafka and the processes
KafkaDep = Annotated[Kafka, _part(lambda platform: platform.kafka)]
HeartbeatDep = Annotated[Heartbeat, _part(lambda platform: platform.heartbeat)]
RunnerDep = Annotated[Runner, _part(lambda platform: platform.runner)]
ProcessReconcilerDep = Annotated[ProcessReconciler, _part(lambda platform: platform.processes)]
MonitorDep = Annotated[Monitor, _part(lambda platform: platform.monitor)]
DispatcherDep = Annotated[Dispatcher, _part(lambda platform: platform.dispatcher)]

# The services
SignInCodesDep = Annotated[SignInCodes, _part(lambda platform: platform.sign_ins)]
PipelineServiceDep = Annotated[PipelineService, _part(lambda platform: platform.publisher)]
PauseServiceDep = Annotated[PauseService, _part(lambda platform: platform.pauses)]
ConnectionCheckerDep = Annotated[ConnectionChecker, _part(lambda platform: platform.connections)]
RemoverDep = Annotated[Remover, _part(lambda platform: platform.remover)]
TrialServiceDep = Annotated[TrialService, _part(lambda platform: platform.trials)]
PreviewServiceDep = Annotated[PreviewService, _part(lambda platform: platform.previews)]
VerificationServiceDep = Annotated[VerificationService, _part(lambda platform: platform.verifier)]
StatusServiceDep = Annotated[StatusService, _part(lambda platform: platform.statuses)]
TopicStatusServiceDep = Annotated[TopicStatusService, _part(lambda platform: platform.topic_statuses)]
DeadLetterListingsDep = Annotated[ListingService, _part(lambda platform: platform.listings)]
DeadLetterServiceDep = Annotated[DeadLetterService, _part(lambda platform: platform.dead_letter_service)]
PipelineMetricsDep = Annotated[PipelineMetrics, _part(lambda platform: platform.metrics)]
RunMetricsDep = Annotated[RunMetrics, _part(lambda platform: platform.run_metrics)]

_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def _authenticate(tokens: TokensDep, credentials: _Bearer) -> Token:
    token = credentials and tokens.find(credentials.credentials)
    if not token:
        cause = tr("the token is unknown or revoked") if credentials else tr("no token was sent")
        raise Unauthenticated(tr("{cause}. Send `Authorization: Bearer TOKEN`; the CLI takes DUTO_TOKEN", cause=cause))
    return token


Caller = Annotated[Token, Depends(_authenticate)]
"""The token that was sent. Taking it checks only that it is valid, and `needs` checks what it may do."""


async def _actor(token: Caller) -> str:
    return token.name


Actor = Annotated[str, Depends(_actor)]
"""The caller's name, as versions and the audit log record it."""


@dataclass(frozen=True)
class AccessCheck:
    """Refuses a caller who may not do the action."""

    action: Action

    async def __call__(self, token: Caller) -> None:
        require(token, self.action)


def needs(action: Action) -> Any:
    """Declares the action that a route performs, for its `dependencies`."""
    return Depends(AccessCheck(action))


async def _admit_anyone() -> None:
    pass


PUBLIC = Depends(_admit_anyone)
"""Declares that a route needs no token, for its `dependencies`."""


async def _project_service(
    token: Caller,
    projects: ProjectsDep,
    dispatcher: DispatcherDep,
    secrets: SecretsDep,
    owned: OwnedResourcesDep,
    locks: LocksDep,
) -> ProjectService:
    return ProjectService(token, projects, dispatcher, secrets, owned, locks)


ProjectServiceDep = Annotated[ProjectService, Depends(_project_service)]
"""The medallion projects as the caller may see them."""
