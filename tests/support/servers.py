"""Real servers for tests."""

import ipaddress
import os
import secrets
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from psycopg import sql

from duto_deploy.broker import Broker
from duto_deploy.errors import DeployError
from duto_deploy.host.ports import LOOPBACK, free_port


def missing(reason):
    """Skips the test, or fails it in CI, where everything must be present."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@contextmanager
def obtaining():
    """Wraps finding a program, not starting it: a server that is present and does not start is a failure."""
    try:
        yield
    except DeployError as error:
        missing(str(error))


LOGICAL_DECODING = ["wal_level=logical", "max_replication_slots=100", "max_wal_senders=50"]
NO_EXPIRY = {"log.retention.ms": "-1"}
"""Tests write messages with old timestamps, which a broker would otherwise delete whenever it next looks."""


class SecureBroker(Broker):
    """A broker with three more listeners, all over TLS. `bootstrap_servers` stays open, for checking.

    `address` takes SASL PLAIN and SCRAM. `gated_port` does too, and tells clients to connect to `gate_port`.
    `mutual_address` takes a client certificate. Everything is allowed on a resource that has no ACL.
    """

    def __init__(self, folder, programs):
        super().__init__(folder, programs, settings=NO_EXPIRY, short_lived=True)
        ports = [self._ports.client, self._ports.controller]
        for _ in range(4):
            ports.append(free_port(ports))
        self.address, self.mutual_address = (f"{LOOPBACK}:{port}" for port in ports[2:4])
        self.gated_port, self.gate_port = ports[4:]
        self.username = "duto"
        self.password = secrets.token_hex(12)
        self.ca_file = folder / "ca.pem"
        folder.mkdir(parents=True, exist_ok=True)
        self.client_certificate, self.client_key = write_certificates(self.ca_file, folder / "server.pem")

    @property
    def client_settings(self):
        """Returns librdkafka's settings for the secure listener."""
        return {
            "bootstrap.servers": self.address,
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "PLAIN",
            "sasl.username": self.username,
            "sasl.password": self.password,
            "ssl.ca.pem": self.ca_file.read_text(),
        }

    def properties(self):
        plain = super().properties()
        secure = f"SECURE://{self.address},MUTUAL://{self.mutual_address},GATED://{LOOPBACK}"
        protocols = "SECURE:SASL_SSL,MUTUAL:SSL,GATED:SASL_SSL"
        security = "org.apache.kafka.common.security"
        logins = {
            "plain": f'{security}.plain.PlainLoginModule required user_{self.username}="{self.password}";',
            "scram-sha-256": f"{security}.scram.ScramLoginModule required;",
            "scram-sha-512": f"{security}.scram.ScramLoginModule required;",
        }
        return plain | {
            "listeners": f"{plain['listeners']},{secure}:{self.gated_port}",
            "advertised.listeners": f"{plain['advertised.listeners']},{secure}:{self.gate_port}",
            "listener.security.protocol.map": f"{plain['listener.security.protocol.map']},{protocols}",
            "sasl.enabled.mechanisms": ",".join(logins).upper(),
            **{
                f"listener.name.{listener}.{mechanism}.sasl.jaas.config": login
                for listener in ("secure", "gated")
                for mechanism, login in logins.items()
            },
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": "server.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": "ca.pem",
            "listener.name.mutual.ssl.client.auth": "required",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            "super.users": "User:ANONYMOUS",
        }


def write_certificates(ca_file, server_file):
    """Makes an authority and a loopback server's key and certificate. Returns a client's certificate and key."""
    ca_key, server_key, client_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(3))
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(LOOPBACK)), x509.DNSName("localhost")])
    ca_file.write_bytes(_certificate("Test CA", ca_key, ca_key, x509.BasicConstraints(ca=True, path_length=0)))
    server_file.write_bytes(_pem(server_key) + _certificate("localhost", server_key, ca_key, names))
    client = _certificate("client", client_key, ca_key, x509.BasicConstraints(ca=False, path_length=None))
    return client.decode(), _pem(client_key).decode()


def _pem(key):
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def _certificate(name, key, ca_key, extension):
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
        .issuer_name(x509.Name.from_rfc4514_string("CN=Test CA"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=7))
        .add_extension(extension, critical=False)
        .sign(ca_key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )


def new_database(server):
    """Returns the DSN of an empty database."""
    name = f"test_{uuid.uuid4().hex[:12]}"
    with psycopg.connect(server.dsn(), autocommit=True) as connection:
        connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
    return server.dsn(name)
