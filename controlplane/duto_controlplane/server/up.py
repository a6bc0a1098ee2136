"""Runs `duto up`: starts the platform's parts in order, and stops them in reverse."""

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
from duto_controlplane.disk.ballast import maintain_ballast
from duto_controlplane.errors import ApiError, CannotStart
from duto_controlplane.kafka.admin import Kafka
from duto_controlplane.platform import Platform
from duto_controlplane.server.election import require_able_to_lead, wait_for_leadership
from duto_controlplane.server.runners import runner_factory
from duto_controlplane.store.database import Store, sqlite_url, startup_errors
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
"""The time that a request waits for a new leader to start."""


@dataclass(frozen=True)
class Server:
    """A running `duto up`."""

    url: str
    address: str
    """The IP address that it listens on."""
    home: Home
    programs: Programs
    broker: Broker | None
    admin_token: str
    """A sentence that says where to find the admin token."""
    store: Store

    def watch(self) -> NoReturn:
        """Restarts the bundled broker whenever it dies. Ends only on an interrupt, or when this server is replaced."""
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
    """Makes the first stop signal raise `KeyboardInterrupt`. Later ones are ignored, to let the shutdown finish."""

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
    """Starts the store, Kafka, the platform and the API, and stops them at the end of the block."""
    home, programs = Home(settings.home), Programs(default_cache())
    with ExitStack() as stack:
        stack.enter_context(home.locked())
        maintain_ballast(home.kafka)
        if leftovers := sweep(home.owner):
            log.warning("stopped processes that an earlier run left behind", count=leftovers)
        listening = stack.enter_context(_listen(settings))
        store = stack.enter_context(closing(_open_store(settings, home)))
        master_key = _master_key(settings, home)
        create_runner = stack.enter_context(runner_factory(settings, home, master_key))

        broker = None
        if settings.kafka is None:
            log.info("starting Kafka")
            broker = Broker(home.kafka, programs, fsync=settings.fsync, private=True, owner=home.owner)
            stack.enter_context(broker)
        connection = broker.client_settings if broker else settings.kafka_client_settings()
        kafka, cluster_id, replication_factor = _connect(Cluster(connection), settings)

        # A replica's API starts before its platform, but must also stop before it. This reserves the platform's place.
        platform_stack = stack.enter_context(ExitStack())
        front = LeaderProxy(store, patience=settings.lease_seconds + _TAKEOVER_SECONDS)
        api, url = _serve_api(front, listening, home), None
        if settings.advertise_url:
            require_able_to_lead(store, master_key, None if settings.new_cluster else cluster_id)
            url = stack.enter_context(api)
            wait_for_leadership(store, front)

        environment = node_environment(settings, home.owner)
        if shortfall := sandbox.shortfall():
            log.warning(shortfall)
        with startup_errors():
            secret_store = Secrets(store, master_key)
            admin_token = _ensure_admin_token(settings, home, Tokens(store))
            runner = create_runner(store.identity())
            store.bind_cluster(cluster_id, replace=settings.new_cluster)
            # Listing thousands of partitions makes many objects without cycles, and each collection would visit all.
            gc.freeze()
            gc.set_threshold(50_000)
            platform = Platform(store, secret_store, kafka, replication_factor, runner, programs, environment, settings)
            front.app = create_app(platform_stack.enter_context(platform))
            if settings.advertise_url:
                store.announce(str(settings.advertise_url))
        url = url or stack.enter_context(api)
        stack.callback(log.info, "stopping")
        yield Server(url, listening.getsockname()[0], home, programs, broker, admin_token, store)


def _listen(settings: ServerSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.api_port), family=family)
    except OSError as error:
        message = tr(
            "cannot listen on {host} port {port}: {error}. Choose another with --port",
            host=settings.host,
            port=settings.api_port,
            error=error.strerror,
        )
        raise CannotStart(message) from None


def _open_store(settings: ServerSettings, home: Home) -> Store:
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


def _ensure_admin_token(settings: ServerSettings, home: Home, tokens: Tokens) -> str:
    """Makes sure that there is an admin token, and returns a sentence that says where it is.

    A start without `DUTO_TOKEN` leaves the token of an earlier start valid.
    """
    if settings.token:
        tokens.set_first_admin(settings.token.get_secret_value())
        if tokens.find(settings.token.get_secret_value()) is None:
            stale = tr("DUTO_TOKEN has been revoked or replaced. Set it to the current token, or to a new value")
            if not settings.advertise_url:
                raise CannotStart(stale)
            log.warning(stale)  # This is no reason to leave the platform without a leader.
            return tr("The admin token is not DUTO_TOKEN any more")
        return tr("The admin token is DUTO_TOKEN")
    if (token := read_line(home.token)) is None or tokens.find(token) is None:
        if any(each.name == FIRST_ADMIN for each in tokens.all()):
            return tr("The admin token is the one from before; to replace it, start with a new DUTO_TOKEN")
        write_private(home.token, token := new_token())
        tokens.set_first_admin(token)
    return tr("The admin token is in {path}", path=home.token)


def _connect(cluster: Cluster, settings: ServerSettings) -> tuple[Kafka, str, int]:
    """Connects to Kafka. Returns the client, the cluster's id, and the replication factor for new topics."""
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
            tr(
                "cannot reach Kafka at {servers}: {error}. Check --kafka and its SASL and TLS options",
                servers=cluster.settings["bootstrap.servers"],
                error=cause,
            )
        ) from None
    if replication_factor > brokers:
        raise CannotStart(
            tr(
                "a replication factor of {factor} needs as many brokers, and the cluster has {brokers}",
                factor=replication_factor,
                brokers=brokers,
            )
        )
    return kafka, cluster_id, replication_factor


@contextmanager
def _serve_api(front: LeaderProxy, listening: socket.socket, home: Home) -> Iterator[str]:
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
