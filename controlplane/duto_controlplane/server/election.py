"""Makes a replica of the control plane wait until it is the leader."""

import time

import structlog
from sqlalchemy.exc import DBAPIError

from duto_controlplane.api.leader_proxy import LeaderProxy
from duto_controlplane.store.database import Store, require_cluster, startup_errors
from duto_controlplane.store.secrets import require_key

log = structlog.get_logger()

_POLL_SECONDS = 0.25


def require_able_to_lead(store: Store, master_key: str, cluster_id: str | None) -> None:
    """Checks the master key and the cluster now. Otherwise a mistake would show only when the leader is lost."""
    with startup_errors():
        if store.leader():
            with store.read() as connection:
                require_key(connection, master_key)
                if cluster_id:
                    require_cluster(connection, cluster_id)


def wait_for_leadership(store: Store, proxy: LeaderProxy) -> None:
    """Returns once this replica leads. Until then, it keeps the proxy pointed at the current leader."""
    unavailable = False
    while True:
        try:
            if store.try_lead():
                proxy.leader = None
                return
            if (leader := store.leader()) and leader != proxy.leader:
                log.info("standing by", leader=leader.url, term=leader.term)
            proxy.leader, unavailable = leader, False
        except DBAPIError as error:
            if not unavailable:
                log.warning("the store does not answer", cause=str(error.orig).split("\n")[0])
            unavailable = True
        time.sleep(_POLL_SECONDS)
