"""Provides Cloud Storage for tests: the emulator, a proxy that adds sign-in to it, and a bucket as a destination."""

import json
import secrets
import uuid
from urllib.parse import parse_qs, quote, urlsplit

import httpx
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt

from duto_deploy.host.ports import LOOPBACK
from duto_runtime.testing import Destination
from tests.support.checking_proxy import CheckingProxy, Reply
from tests.support.gcs_server import emulator_program, running_emulator
from tests.support.servers import obtaining


@pytest.fixture(scope="module")
def gcs_port(programs):
    with obtaining():
        emulator_program(programs)
    with running_emulator(programs) as port:
        yield port


def _private_key():
    return rsa.generate_private_key(65537, 2048)


class SecuredGcs(CheckingProxy):
    """Gives a token at /token for an assertion that `key` signed, and requires it of every other request."""

    def __init__(self, upstream, tls_folder=None):
        super().__init__(upstream, tls_folder)
        self._token = secrets.token_hex(16)
        signer = _private_key()
        self._public = signer.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.PKCS1)
        self.key = self._key_file(signer)
        self.wrong_key = self._key_file(_private_key())
        self.intercept = lambda request: None
        """Gives a reply in place of the emulator's, or None."""

    def _key_file(self, signer):
        pem = signer.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        account = {"type": "service_account", "project_id": "test", "client_email": "duto@test.invalid"}
        return json.dumps(account | {"private_key": pem.decode(), "token_uri": f"{self.url}/token"}, indent=2)

    def answer(self, request):
        if request.path == "/token":
            return self._sign_in(parse_qs(request.body.decode())["assertion"][0])
        if request.headers["authorization"] != f"Bearer {self._token}":
            return refusal(401, "Invalid Credentials")
        reply = self.intercept(request) or self.forward(request)
        if "location" in reply.headers:  # An upload continues at the address where it began.
            session = urlsplit(reply.headers["location"])
            session = session._replace(scheme=urlsplit(self.url).scheme, netloc=request.headers["host"])
            reply.headers["location"] = session.geturl()
        return reply

    def _sign_in(self, assertion):
        try:
            jwt.decode(assertion, self._public, clock_skew_in_seconds=60)
        except ValueError:
            return Reply.of(400, {"error": "invalid_grant", "error_description": "Invalid JWT Signature."})
        return Reply.of(200, {"access_token": self._token, "expires_in": 3600})


def refusal(status, message):
    return Reply.of(status, {"error": {"code": status, "message": message}})


class GcsBucket(Destination):
    """A new bucket of NDJSON files, behind a proxy of its own. Use it in a `with` block."""

    type = "output.gcs"
    carries = frozenset({"null"})
    most_connections = 1

    def __init__(self, emulator_port):
        self.name = f"test-{uuid.uuid4().hex[:12]}"
        self.proxy = SecuredGcs(emulator_port)
        self.port = self.proxy.port
        self.url = f"http://{LOOPBACK}:{emulator_port}"
        self._http = httpx.Client(base_url=f"{self.url}/storage/v1", trust_env=False, timeout=60)
        self._http.post("/b", json={"name": self.name}).raise_for_status()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.proxy.__exit__(*error)
        self.clear()
        self._http.close()

    def names(self):
        listing = self._http.get(f"/b/{self.name}/o").raise_for_status().json()
        return sorted(item["name"] for item in listing.get("items") or ())

    def read(self, name):
        return self._http.get(f"/b/{self.name}/o/{quote(name, safe='')}?alt=media").raise_for_status().content

    def write(self, name, content):
        upload, query = f"{self.url}/upload/storage/v1/b/{self.name}/o", {"uploadType": "media", "name": name}
        self._http.post(upload, params=query, content=content).raise_for_status()

    def config(self, port):
        place = {"url": f"http://{LOOPBACK}:{port}", "bucket": self.name, "folder": "exports"}
        return place | {"credentials": {"secret": "gcs"}, "path": "orders", "roll_age": "200ms"}

    def secrets(self, port):
        return {"gcs": self.proxy.key}

    def wrong_secrets(self, port):
        return {"gcs": self.proxy.wrong_key}

    def refused_value(self):
        return b"no JSON"

    def received(self):
        lines = (line for name in self.names() for line in self.read(name).splitlines())
        return [None if line.endswith(b'"_deleted":true}') else line for line in lines]

    def clear(self):
        for name in self.names():
            self._http.delete(f"/b/{self.name}/o/{quote(name, safe='')}").raise_for_status()
