"""Connects to a Kafka cluster, Duto's own or another, and classifies its errors."""

import re
import time
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient, ClusterMetadata
from pydantic import AfterValidator, BeforeValidator, model_validator

from duto_i18n import join, tr
from duto_runtime.kafka.clients import TIMEOUT, Cluster
from duto_runtime.sdk.errors import Failure, Misconfigured, Unavailable
from duto_runtime.sdk.settings import NodeConfig, setting

TIMESTAMP_HEADER = "duto-timestamp"
"""The header that holds a source's own timestamp, as decimal milliseconds since 1970."""

Client = TypeVar("Client", Producer, Consumer, AdminClient)

_SERVER = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(:[0-9]{1,5})?")
_SECURITY_SETTINGS = ("username", "password", "tls", "ca_certificate", "client_certificate", "client_key")
_UNTRUSTED = re.compile(r"certificate verify failed")
_TLS_REFUSED = re.compile(r"alert (bad certificate|certificate|unknown ca|handshake failure|protocol version)")
# librdkafka also reports a connection that is lost while signing in as a failure to sign in.
_CONNECTION_LOST = re.compile(r"transport failure|timed out|disconnected|handle destroyed", re.IGNORECASE)
_MISCONFIGURATION_WORDS = ("AUTHORIZATION", "AUTHENTICATION", "POLICY", "INVALID_", "UNSUPPORTED")


def topic_name_problem(topic: str) -> str | None:
    """Says why a topic of this name may not be read or written on any cluster, or returns None."""
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic) or topic in (".", ".."):
        return tr(
            "a topic's name has 1 to 249 of the characters a-z, A-Z, 0-9, `.`, `_` and `-`, and is not `.` or `..`"
        )
    if topic.startswith(("_duto", "__")):
        return tr("topics that begin with `_duto` or `__` are Duto's and Kafka's own")
    return None


def is_pipeline_topic(topic: str, pipeline: str) -> bool:
    """Says whether a topic is named like that pipeline's own topics."""
    return re.match(rf"{re.escape(pipeline)}-n\d+-", topic) is not None


def _check_servers(text: str) -> str:
    servers = [server.strip() for server in text.split(",")]
    if not all(map(_SERVER.fullmatch, servers)):
        raise ValueError(tr("write each server as host:port, with no scheme, and put commas between them"))
    return ",".join(servers)


def _check_pem(text: str) -> str:
    if "-----BEGIN " not in text:
        raise ValueError(tr("give the PEM text itself, starting at its -----BEGIN line, and not the name of a file"))
    return text[text.index("-----BEGIN ") :]


def _join_servers(servers: object) -> object:
    return ",".join(map(str, servers)) if isinstance(servers, list) else servers


Servers = Annotated[
    str, BeforeValidator(_join_servers, json_schema_input_type=str | list[str]), AfterValidator(_check_servers)
]
Pem = Annotated[str, AfterValidator(_check_pem)]


class KafkaConfig(NodeConfig):
    """Holds the settings that say which cluster a node connects to."""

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
        "PLAIN", description=tr("The SASL mechanism with which the user signs in.")
    )
    tls: bool | None = setting(
        None, description=tr("Whether to use TLS. By default it is on if a `username` or a certificate is given.")
    )
    ca_certificate: Pem | None = setting(
        None, description=tr("The certificate authorities to trust, as PEM text. By default, those of the system.")
    )
    client_certificate: Pem | None = setting(None, description=tr("A certificate to sign in with, as PEM text."))
    client_key: Pem | None = setting(
        None, description=tr("That certificate's private key, as unencrypted PEM text."), secret=True
    )

    @model_validator(mode="after")
    def _check_cluster_settings(self) -> Self:
        security_settings = [name for name in _SECURITY_SETTINGS if getattr(self, name) is not None]
        if security_settings and self.bootstrap_servers is None:
            raise ValueError(
                tr(
                    "`{setting}` is for another cluster. Set `bootstrap_servers`, or remove it",
                    setting=security_settings[0],
                )
            )
        for first, second in (("username", "password"), ("client_certificate", "client_key")):
            if bool(getattr(self, first)) != bool(getattr(self, second)):
                raise ValueError(
                    tr("`{setting}` and `{other}` go together. Set both, or neither", setting=first, other=second)
                )
        if self.tls is False and (self.ca_certificate or self.client_certificate):
            raise ValueError(tr("a certificate needs TLS. Remove `tls: false`, or the certificate"))
        return self

    def cluster(self, own_settings: Mapping[str, str]) -> Cluster:
        """Returns the node's cluster. `own_settings` is `context.cluster`, none of which goes to another cluster."""
        if self.bootstrap_servers is None:
            return Cluster(own_settings)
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


class ClusterConnection:
    """Makes the clients of one cluster, and records why they cannot connect, which their calls report as a timeout.

    With `fail_fast`, it gives up as soon as every server has refused the connection.
    """

    def __init__(self, cluster: Cluster, *, fail_fast: bool = False) -> None:
        self.cluster = cluster
        self._last_error = last_error = list[KafkaError]()
        """Holds at most one error: the first refusal of the sign-in or TLS, or else the latest error."""
        self._unreachable = unreachable = list[KafkaError]()
        """Holds that error once every server is down and it says that the connection was refused."""

        # This is not a method, so that a client holds no reference to this object.
        def on_error(error: KafkaError) -> None:
            if error.code() != KafkaError._ALL_BROKERS_DOWN:
                if not any(map(_classify_refusal, last_error)):
                    last_error[:] = [error]
            elif fail_fast:
                unreachable[:] = [cause for cause in last_error if "Connection refused" in cause.str()]

        self._on_error = on_error

    def client(self, make: Callable[[Mapping[str, Any]], Client], settings: Mapping[str, Any] = {}) -> Client:
        """Makes a client. `make` is `cluster.producer`, `cluster.consumer` or `cluster.admin`."""
        try:
            return make({"error_cb": self._on_error, **settings})
        except KafkaException as error:
            raise Misconfigured(
                tr("the certificates or the key cannot be used: {error}", error=error.args[0].str())
            ) from None

    def raise_if_refused(self) -> None:
        """Raises `Misconfigured` if the sign-in or TLS has failed. A client reports errors only while it is polled."""
        for refusal in filter(None, map(_classify_refusal, self._last_error)):
            raise refusal

    def timeout_error(self) -> Unavailable:
        """Returns the failure to raise when the cluster has not answered."""
        timeout = tr("Kafka did not answer within {seconds:.0f} s", seconds=TIMEOUT)
        return Unavailable(join(": ", [timeout, *(error.str() for error in self._last_error)]))

    def metadata(self, client: Producer | Consumer | AdminClient, topic: str | None = None) -> ClusterMetadata:
        """Fetches the metadata of one topic, or of all. It polls the client, so a consumer must have no partitions."""
        deadline, wait = time.monotonic() + TIMEOUT, 0.25
        while (left := deadline - time.monotonic()) > 0:
            try:
                metadata: ClusterMetadata = client.list_topics(topic, min(wait, left))
            except KafkaException:
                client.poll(0)
                self.raise_if_refused()
                if self._unreachable:
                    raise Unavailable(tr("cannot reach Kafka: {error}", error=self._unreachable.pop().str())) from None
                wait *= 1.5
            else:
                self._unreachable.clear()
                return metadata
        raise self.timeout_error()

    def is_own_cluster(self, own_settings: Mapping[str, str]) -> bool:
        """Says whether this is Duto's own cluster, which `bootstrap_servers` may name by another address."""
        if self.cluster.settings == own_settings:
            return True
        return bool(own_settings) and self._cluster_id() == ClusterConnection(Cluster(own_settings))._cluster_id()

    def _cluster_id(self) -> str | None:
        with self.client(self.cluster.admin) as admin:
            return self.metadata(admin).cluster_id


def _classify_refusal(error: KafkaError) -> Misconfigured | None:
    """Returns a failure if the error shows that the sign-in or TLS was refused."""
    # The duration is removed, or else no two of these errors would be logged as the same.
    text = re.sub(r" \(after \d+ms in state .*", "", error.str())
    if _UNTRUSTED.search(text):
        return Misconfigured(
            tr(
                "Kafka's certificate is not trusted. Check `ca_certificate`, and that it names this host: {error}",
                error=text,
            )
        )
    if _TLS_REFUSED.search(text):
        return Misconfigured(
            tr("Kafka refused the TLS connection. Check `client_certificate` and `client_key`: {error}", error=text)
        )
    if error.code() == KafkaError._AUTHENTICATION and not _CONNECTION_LOST.search(text):
        return Misconfigured(
            tr("Kafka refused the sign-in. Check `username`, `password` and `sasl_mechanism`: {error}", error=text)
        )
    return None


def request_failure(error: KafkaError, request: str) -> Failure:
    """Classifies the error of a request. `request` is a label for it, like `write to topic orders`."""
    if any(word in error.name() for word in _MISCONFIGURATION_WORDS):
        return Misconfigured(tr("Kafka refused a request ({request}): {error}", request=request, error=error.str()))
    return Unavailable(tr("a request to Kafka failed ({request}): {error}", request=request, error=error.str()))
