"""`duto up`: starting the platform's parts in order, and stopping them in reverse."""

import gc
import logging
import secrets
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import NoReturn

import structlog
from confluent_kafka import KafkaException

from duto_controlplane.api.app import create_app
from duto_controlplane.api.connections import http_server
from duto_controlplane.api.leader_proxy import LeaderProxy
from duto_controlplane.config.home import Home, read_line, write_private
from duto_controlplane.config.sandbox import node_environment
from duto_controlplane.config.settings import ServerSettings
from duto_controlplane.disk.ballast import tend_ballast
from duto_controlplane.errors import ApiError, CannotStart
from duto_controlplane.kafka.admin import Kafka
from duto_controlplane.platform import Platform
from duto_controlplane.server.election import require_fit_to_lead, stand_by
from duto_controlplane.server.runners import runner_maker
from duto_controlplane.store.database import Store, opening, sqlite_url
from duto_controlplane.store.secrets import Secrets
from duto_controlplane.store.tokens import FIRST_ADMIN, Tokens, new_token
from duto_deploy.broker import Broker
from duto_deploy.errors import DeployError
from duto_deploy.host.processes import sweep
from duto_deploy.programs import Programs, default_cache
from duto_i18n import tr
from duto_runtime import sandbox
from duto_runtime.kafka.clients import Cluster

log = structlog.get_logger()
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_TAKEOVER_SECONDS = 20
"""What a request allows a new leader to start in."""


@dataclass(frozen=True)
class Server:
    url: str
    address: str
    """The IP address that it listens on."""
    home: Home
    programs: Programs
    broker: Broker | None
    admin_token: str
    """Where to find it, in words."""
    store: Store

    def watch(self) -> NoReturn:
        """Start the bundled broker again whenever it dies. Ends by an interrupt, or on being replaced."""
        while True:
            time.sleep(1)
            if self.store.replaced:
                raise ApiError(
                    tr("another `duto up` has taken over the store, so this one has stopped"), code="replaced"
                )
            if self.broker and not self.broker.alive():
                log.error("Kafka has stopped; starting it again")
                try:
                    self.broker.start()
                except Exception as error:
                    log.error(str(error), exc_info=not isinstance(error, DeployError))
                    time.sleep(10)


def interrupt_on_signals() -> None:
    """The first signal to stop raises `KeyboardInterrupt`. Later ones are dropped, so the orderly stop is not cut."""

    def interrupt(*_: object) -> None:
        for number in _SIGNALS:
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    for number in _SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, interrupt)


def log_to_console(level: int) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%Y-%m-%d %H:%M:%S", utc=False),
            structlog.dev.ConsoleRenderer(
                colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
            ),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    logging.basicConfig(level=logging.WARNING)


@contextmanager
def serving(settings: ServerSettings) -> Iterator[Server]:
    home, programs = Home(settings.home), Programs(default_cache())
    with ExitStack() as stack:
        stack.enter_context(home.taken())
        tend_ballast(home.kafka)
        if leftovers := sweep(home.owner):
            log.warning("stopped processes that an earlier run left behind", count=leftovers)
        listening = stack.enter_context(_listen(settings))
        store = stack.enter_context(closing(_store(settings, home)))
        master_key = _master_key(settings, home)
        make_runner = stack.enter_context(runner_maker(settings, home, master_key))

        broker = None
        if settings.kafka is None:
            log.info("starting Kafka")
            broker = Broker(home.kafka, programs, fsync=settings.fsync, private=True, owner=home.owner)
            stack.enter_context(broker)
        connection = broker.client_settings if broker else settings.own_cluster()
        kafka, cluster_id, replication_factor = _connect(Cluster(connection), settings)

        # A replica answers before it has a platform, and yet the platform must outlast the last request.
        platform_stack = stack.enter_context(ExitStack())
        front = LeaderProxy(store, patience=settings.lease_seconds + _TAKEOVER_SECONDS)
        answering, url = _api(front, listening, home), None
        if settings.advertise_url:
            require_fit_to_lead(store, master_key, None if settings.new_cluster else cluster_id)
            url = stack.enter_context(answering)
            stand_by(store, front)

        environment = node_environment(settings, home.owner)
        if shortfall := sandbox.shortfall():
            log.warning(shortfall)
        with opening():
            vault = Secrets(store, master_key)
            admin_token = _first_admin(settings, home, Tokens(store))
            runner = make_runner(store.identity())
            store.bind_cluster(cluster_id, replace=settings.new_cluster)
            # Listing thousands of partitions makes many objects without cycles, and each collection would visit all.
            gc.freeze()
            gc.set_threshold(50_000)
            platform = Platform(store, vault, kafka, replication_factor, runner, programs, environment, settings)
            front.app = create_app(platform_stack.enter_context(platform))
            if settings.advertise_url:
                store.announce(str(settings.advertise_url))
        url = url or stack.enter_context(answering)
        stack.callback(log.info, "stopping")
        yield Server(url, listening.getsockname()[0], home, programs, broker, admin_token, store)


def _listen(settings: ServerSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.api_port), family=family)
    except OSError as error:
        place = tr("{host} port {api_port}", host=settings.host, api_port=settings.api_port)
        raise CannotStart(
            tr("cannot listen on {place}: {strerror}. Choose another with --port", place=place, strerror=error.strerror)
        ) from None


def _store(settings: ServerSettings, home: Home) -> Store:
    if settings.database:
        url, replica = settings.database.get_secret_value(), settings.advertise_url is not None
        return Store(url, replica=replica, lease_seconds=settings.lease_seconds)
    home.database.touch(mode=0o600)
    return Store(sqlite_url(home.database))


def _master_key(settings: ServerSettings, home: Home) -> str:
    if settings.master_key:
        return settings.master_key.get_secret_value().strip()
    if (key := read_line(home.master_key)) is None:
        write_private(home.master_key, key := secrets.token_urlsafe(32))
    return key


def _first_admin(settings: ServerSettings, home: Home, tokens: Tokens) -> str:
    """Says where the admin token is. A start without `DUTO_TOKEN` leaves the one from an earlier start valid."""
    if settings.token:
        tokens.set_first_admin(settings.token.get_secret_value())
        if tokens.find(settings.token.get_secret_value()) is None:
            stale = tr("DUTO_TOKEN has been revoked or replaced. Set it to the current token, or to a new value")
            if not settings.advertise_url:
                raise CannotStart(stale)
            log.warning(stale)  # no reason to leave the platform without a leader
            return tr("is not DUTO_TOKEN any more")
        return "is DUTO_TOKEN"
    if (token := read_line(home.token)) is None or tokens.find(token) is None:
        if any(each.name == FIRST_ADMIN for each in tokens.all()):
            return tr("is the one from before; to replace it, start with a new DUTO_TOKEN")
        write_private(home.token, token := new_token())
        tokens.set_first_admin(token)
    return tr("is in {token}", token=home.token)


def _connect(cluster: Cluster, settings: ServerSettings) -> tuple[Kafka, str, int]:
    """With the cluster's id, and the replication factor for new topics."""
    kafka = None
    try:
        kafka = Kafka(cluster, bundled=settings.kafka is None)
        cluster_id = kafka.cluster_id()
        brokers = kafka.broker_count()
        replication_factor = settings.kafka_replication_factor or min(3, brokers)
        kafka.require_topic_ids(replication_factor)
    except KafkaException as error:
        cause = (kafka and kafka.last_error) or error.args[0].str()
        raise CannotStart(
            f"cannot reach Kafka at {cluster.settings['bootstrap.servers']}: {cause}. "
            "Check --kafka and its SASL and TLS options"
        ) from None
    if replication_factor > brokers:
        raise CannotStart(
            tr(
                "a replication factor of {replication_factor} needs as many brokers, and the cluster has {brokers}",
                replication_factor=replication_factor,
                brokers=brokers,
            )
        )
    return kafka, cluster_id, replication_factor


@contextmanager
def _api(front: LeaderProxy, listening: socket.socket, home: Home) -> Iterator[str]:
    server = http_server(front)
    host, port = listening.getsockname()[:2]
    thread = threading.Thread(target=server.run, args=([listening],), name="api", daemon=True)
    host = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    write_private(home.url, url := f"http://{host}:{port}")
    thread.start()
    try:
        yield url
    finally:
        server.should_exit = True
        thread.join(5)
