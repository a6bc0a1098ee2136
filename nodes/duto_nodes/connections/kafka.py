"""Reaching a Kafka cluster, Duto's own or another, and sorting its errors."""

import re
import time
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient, ClusterMetadata
from pydantic import AfterValidator, BeforeValidator, model_validator

from duto_i18n import tr
from duto_runtime.kafka.clients import TIMEOUT, Cluster
from duto_runtime.sdk.errors import Failure, Misconfigured, Unavailable
from duto_runtime.sdk.settings import NodeConfig, setting

TIMESTAMP_HEADER = "duto-timestamp"
"""Holds a source's own timestamp, as decimal milliseconds since 1970."""

Client = TypeVar("Client", Producer, Consumer, AdminClient)

_SERVER = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(:[0-9]{1,5})?")
_SECURITY = ("username", "password", "tls", "ca_certificate", "client_certificate", "client_key")
_UNTRUSTED = re.compile(r"certificate verify failed")
_TLS_REFUSED = re.compile(r"alert (bad certificate|certificate|unknown ca|handshake failure|protocol version)")
# librdkafka also reports a connection that is lost while signing in as a failure to sign in.
_LOST = re.compile(r"transport failure|timed out|disconnected|handle destroyed", re.IGNORECASE)
_NEEDS_A_PERSON = ("AUTHORIZATION", "AUTHENTICATION", "POLICY", "INVALID_", "UNSUPPORTED")


def name_problem(topic: str) -> str | None:
    """Why no cluster's topic of this name may be read or written."""
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic) or topic in (".", ".."):
        return tr("a topic's name has 1 to 249 of a-z, A-Z, 0-9, `.`, `_` and `-`, and is not `.` or `..`")
    if topic.startswith(("_duto", "__")):
        return tr("topics that begin with `_duto` or `__` are Duto's and Kafka's own")
    return None


def is_pipeline_topic(topic: str, pipeline: str) -> bool:
    """Whether it is named as that pipeline's own topics are."""
    return re.match(rf"{re.escape(pipeline)}-n\d+-", topic) is not None


def _servers(text: str) -> str:
    servers = [server.strip() for server in text.split(",")]
    if not all(map(_SERVER.fullmatch, servers)):
        raise ValueError(tr("write each server as host:port, with no scheme, and put commas between them"))
    return ",".join(servers)


def _pem(text: str) -> str:
    if "-----BEGIN " not in text:
        raise ValueError(tr("give the PEM text itself, from its -----BEGIN line on, and not the name of a file"))
    return text[text.index("-----BEGIN ") :]


def _joined(servers: object) -> object:
    return ",".join(map(str, servers)) if isinstance(servers, list) else servers


Servers = Annotated[str, BeforeValidator(_joined, json_schema_input_type=str | list[str]), AfterValidator(_servers)]
Pem = Annotated[str, AfterValidator(_pem)]


class KafkaConfig(NodeConfig):
    """The settings that say which cluster a node talks to."""

    bootstrap_servers: Servers | None = setting(
        None,
        description=tr(
            "Another cluster's servers, as a list or with commas between them. By default, Duto's own cluster."
        ),
        example="kafka1.example.com:9093,kafka2.example.com:9093",
    )
    username: str | None = setting(None, description=tr("The user for SASL."), example="duto")
    password: str | None = setting(None, description=tr("That user's password."), secret=True)
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = setting(
        "PLAIN", description=tr("How the user signs in.")
    )
    tls: bool | None = setting(
        None, description=tr("Whether to use TLS. By default it is on if a `username` or a certificate is given.")
    )
    ca_certificate: Pem | None = setting(
        None, description=tr("The authorities to trust, as PEM text. By default, those of the system.")
    )
    client_certificate: Pem | None = setting(None, description=tr("A certificate to sign in with, as PEM text."))
    client_key: Pem | None = setting(
        None, description=tr("That certificate's private key, as unencrypted PEM text."), secret=True
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        given = [name for name in _SECURITY if getattr(self, name) is not None]
        if given and self.bootstrap_servers is None:
            raise ValueError(f"`{given[0]}` is for another cluster. Set `bootstrap_servers`, or remove it")
        for first, second in (("username", "password"), ("client_certificate", "client_key")):
            if bool(getattr(self, first)) != bool(getattr(self, second)):
                raise ValueError(
                    tr("`{first}` and `{second}` go together. Set both, or neither", first=first, second=second)
                )
        if self.tls is False and (self.ca_certificate or self.client_certificate):
            raise ValueError(tr("a certificate needs TLS. Remove `tls: false`, or the certificate"))
        return self

    def cluster(self, own: Mapping[str, str]) -> Cluster:
        """`own` is `context.cluster`. Nothing of it is used for another cluster."""
        if self.bootstrap_servers is None:
            return Cluster(own)
        tls = bool(self.username or self.ca_certificate or self.client_certificate) if self.tls is None else self.tls
        settings = {
            "bootstrap.servers": self.bootstrap_servers,
            "security.protocol": ("SASL_" if self.username else "") + ("SSL" if tls else "PLAINTEXT"),
            "sasl.mechanism": self.username and self.sasl_mechanism,
            "sasl.username": self.username,
            "sasl.password": self.password,
            "ssl.ca.pem": self.ca_certificate,
            "ssl.certificate.pem": self.client_certificate,
            "ssl.key.pem": self.client_key,
        }
        return Cluster({name: value for name, value in settings.items() if value})


class Link:
    """Makes clients of one cluster, and hears why they cannot connect, which their own calls report as a timeout.

    A `hasty` link gives up as soon as every server has refused the connection.
    """

    def __init__(self, cluster: Cluster, *, hasty: bool = False) -> None:
        self.cluster = cluster
        self._heard = heard = list[KafkaError]()
        self._down = down = list[KafkaError]()

        def hear(error: KafkaError) -> None:
            if error.code() != KafkaError._ALL_BROKERS_DOWN and not any(map(_refusal, heard)):
                heard[:] = [error]
            elif hasty and error.code() == KafkaError._ALL_BROKERS_DOWN:
                down[:] = [each for each in heard if "Connection refused" in each.str()]

        self._hear = hear

    def client(self, make: Callable[[Mapping[str, Any]], Client], more: Mapping[str, Any] = {}) -> Client:
        """`make` is `cluster.producer`, `cluster.consumer` or `cluster.admin`."""
        try:
            return make({"error_cb": self._hear, **more})
        except KafkaException as error:
            raise Misconfigured(f"the certificates or the key cannot be used: {error.args[0].str()}") from None

    def raise_refusal(self) -> None:
        """Raise `Misconfigured` if signing in or TLS has failed. A client's errors are heard while it is polled."""
        for refusal in filter(None, map(_refusal, self._heard)):
            raise refusal

    def silence(self) -> Unavailable:
        """The failure to raise when the cluster has not answered."""
        cause = "".join(f": {error.str()}" for error in self._heard)
        return Unavailable(tr("Kafka did not answer within {timeout:.0f} s{cause}", timeout=TIMEOUT, cause=cause))

    def metadata(self, client: Producer | Consumer | AdminClient, topic: str | None = None) -> ClusterMetadata:
        """Of one topic, or of all. It polls the client, so a consumer must have no partitions yet."""
        deadline, wait = time.monotonic() + TIMEOUT, 0.25
        while (left := deadline - time.monotonic()) > 0:
            try:
                found: ClusterMetadata = client.list_topics(topic, min(wait, left))
            except KafkaException:
                client.poll(0)
                self.raise_refusal()
                if self._down:
                    raise Unavailable(f"cannot reach Kafka: {self._down.pop().str()}") from None
                wait *= 1.5
            else:
                self._down.clear()
                return found
        raise self.silence()

    def reaches(self, own: Mapping[str, str]) -> bool:
        """Whether this is Duto's own cluster, to which `bootstrap_servers` may be another way."""
        return self.cluster.settings == own or (bool(own) and self._cluster_id() == Link(Cluster(own))._cluster_id())

    def _cluster_id(self) -> str | None:
        with self.client(self.cluster.admin) as admin:
            return self.metadata(admin).cluster_id


def _refusal(error: KafkaError) -> Misconfigured | None:
    text = re.sub(r" \(after \d+ms in state .*", "", error.str())  # or no two would be logged as the same
    if _UNTRUSTED.search(text):
        return Misconfigured(
            tr(
                "Kafka's certificate is not trusted. Check `ca_certificate`, and that it names this host: {text}",
                text=text,
            )
        )
    if _TLS_REFUSED.search(text):
        return Misconfigured(
            tr("Kafka refused the TLS connection. Check `client_certificate` and `client_key`: {text}", text=text)
        )
    if error.code() == KafkaError._AUTHENTICATION and not _LOST.search(text):
        return Misconfigured(
            tr("Kafka refused the sign-in. Check `username`, `password` and `sasl_mechanism`: {text}", text=text)
        )
    return None


def failure(error: KafkaError, doing: str) -> Failure:
    """`doing` is like `write to topic orders`."""
    if any(word in error.name() for word in _NEEDS_A_PERSON):
        return Misconfigured(f"Kafka does not let this node {doing}: {error.str()}")
    return Unavailable(f"Kafka could not {doing}: {error.str()}")
