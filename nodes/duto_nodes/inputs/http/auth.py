"""Checks who sent a request. Every comparison takes constant time."""

import hashlib
import hmac
import time
from base64 import b64encode
from collections.abc import Mapping

from duto_i18n import tr
from duto_nodes.inputs.http.config import Auth, signing_key
from duto_nodes.inputs.http.errors import HttpError

TOLERANCE_SECONDS = 300


class Authenticator:
    """Lets every request in. A subclass raises a 401 from either check."""

    challenge = b""

    def check_head(self, headers: Mapping[bytes, bytes]) -> None:
        """Checks all that can be known before the body is read."""

    def check_body(self, headers: Mapping[bytes, bytes], body: bytes) -> None:
        """Checks the body as it was received, once `check_head` has passed."""

    def _unauthorized(self, detail: str) -> HttpError:
        return HttpError(401, detail, (b"www-authenticate", self.challenge))


class Bearer(Authenticator):
    challenge = b'Bearer realm="duto"'

    def __init__(self, token: str) -> None:
        self._token = token.strip().encode()

    def check_head(self, headers: Mapping[bytes, bytes]) -> None:
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer":
            raise self._unauthorized(
                tr("The request has no bearer token. Send the header Authorization: Bearer TOKEN.")
            )
        if not hmac.compare_digest(token.strip(), self._token):
            raise self._unauthorized(tr("The bearer token is wrong. Send the one in this Input's auth setting."))


class GitHub(Authenticator):
    challenge = b'GitHub-Signature realm="duto"'

    def __init__(self, secret: str) -> None:
        self._key = secret.encode()

    def check_head(self, headers: Mapping[bytes, bytes]) -> None:
        if not headers.get(b"x-hub-signature-256", b"").startswith(b"sha256="):
            raise self._unauthorized(
                tr("The request has no X-Hub-Signature-256: sha256=HEX. Give the webhook its secret.")
            )

    def check_body(self, headers: Mapping[bytes, bytes], body: bytes) -> None:
        expected = b"sha256=" + hmac.digest(self._key, body, "sha256").hex().encode()
        if not hmac.compare_digest(headers[b"x-hub-signature-256"].lower(), expected):
            raise self._unauthorized(
                tr("X-Hub-Signature-256 does not match. Sign the body as sent, with this Input's secret.")
            )


class StandardWebhooks(Authenticator):
    challenge = b'Webhook-Signature realm="duto"'

    def __init__(self, secret: str) -> None:
        self._key = signing_key(secret)

    def check_head(self, headers: Mapping[bytes, bytes]) -> None:
        for name in (b"webhook-id", b"webhook-timestamp", b"webhook-signature"):
            if not headers.get(name):
                raise self._unauthorized(
                    tr("The request has no {header} header. Sign it as Standard Webhooks says.", header=name.decode())
                )
        sent = headers[b"webhook-timestamp"]
        if not sent.isdigit() or abs(time.time() - float(sent)) > TOLERANCE_SECONDS:
            raise self._unauthorized(
                tr("webhook-timestamp is not within 5 minutes of now. Send Unix seconds, and check the sender's clock.")
            )

    def check_body(self, headers: Mapping[bytes, bytes], body: bytes) -> None:
        mac = hmac.new(self._key, b"%s.%s." % (headers[b"webhook-id"], headers[b"webhook-timestamp"]), hashlib.sha256)
        mac.update(body)
        expected = b"v1," + b64encode(mac.digest())
        if not any(hmac.compare_digest(each, expected) for each in headers[b"webhook-signature"].split()):
            raise self._unauthorized(
                tr("No v1 webhook-signature matches. Sign the body as sent, with this Input's secret.")
            )


def authenticator_for(auth: Auth | None) -> Authenticator:
    match auth:
        case None | Auth(type="none"):
            return Authenticator()
        case Auth(type="bearer", token=str(token)):
            return Bearer(token)
        case Auth(type="github", secret=str(secret)):
            return GitHub(secret)
        case Auth(type="standard_webhooks", secret=str(secret)):
            return StandardWebhooks(secret)
    raise ValueError("auth lacks its credential")  # verbatim
