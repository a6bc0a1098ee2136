"""A replica's wait for the lead."""

import time

import structlog
from sqlalchemy.exc import DBAPIError

from duto_controlplane.api.leader_proxy import LeaderProxy
from duto_controlplane.store.database import Store, opening, require_cluster
from duto_controlplane.store.secrets import require_key

log = structlog.get_logger()

_POLL_SECONDS = 0.25


def require_fit_to_lead(store: Store, master_key: str, cluster_id: str | None) -> None:
    """Refuse now what would otherwise show only when the leader is lost."""
    with opening():
        if store.leader():
            with store.read() as connection:
                require_key(connection, master_key)
                if cluster_id:
                    require_cluster(connection, cluster_id)


def stand_by(store: Store, front: LeaderProxy) -> None:
    """Return once this replica leads. Until then, keep its front told of who does."""
    away = False
    while True:
        try:
            if store.lead():
                front.leader = None
                return
            if (leader := store.leader()) and leader != front.leader:
                log.info("standing by", leader=leader.url, term=leader.term)
            front.leader, away = leader, False
        except DBAPIError as error:
            if not away:
                log.warning("the store does not answer", cause=str(error.orig).split("\n")[0])
            away = True
        time.sleep(_POLL_SECONDS)
