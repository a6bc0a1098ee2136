"""Checks who sent a request, and answers the handshakes of senders. Every comparison takes constant time."""

import hashlib
import hmac
import time
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator

import msgspec
from msgspec import Raw

from duto_i18n import tr
from duto_nodes.formats.json_keys import key_of
from duto_nodes.inputs.http.auth_config import Auth, signing_key
from duto_nodes.inputs.http.errors import EarlyAnswer, HttpError, handshake, method_not_allowed
from duto_nodes.inputs.http.forms import form_pairs
from duto_nodes.inputs.http.request import Request
from duto_nodes.inputs.http.unreadable import UNREADABLE

TOLERANCE_SECONDS = 300


class Authenticator:
    """Lets every request in. A subclass raises a 401 from either check."""

    challenge = b'Signature realm="duto"'
    required: tuple[str, ...] = ()
    """The headers that every request must have."""

    def check_head(self, request: Request) -> None:
        """Checks all that can be known before the body is read."""
        for name in self.required:
            if not request.by_name.get(name.lower().encode()):
                raise self._unauthorized(
                    tr("The request has no {header} header. Give the sender this Input's secret.", header=name)
                )

    def check_body(self, request: Request, body: bytes) -> None:
        """Checks the body as it was received, once `check_head` has passed. Raises the answer to a handshake."""

    def answer_other_method(self, request: Request) -> EarlyAnswer:
        """Returns the answer to a request that is not a POST."""
        return method_not_allowed()

    def _unauthorized(self, detail: str) -> HttpError:
        return HttpError(401, detail, (b"www-authenticate", self.challenge))

    def _require_match(self, expected: bytes, signatures: Iterable[bytes]) -> None:
        if not any(hmac.compare_digest(each, expected) for each in signatures):
            raise self._unauthorized(
                tr("{header} does not match. Sign the body as sent, with this Input's secret.", header=self.required[0])
            )

    def _require_recent(self, sent: bytes, header: str) -> None:
        if not sent.isdigit() or abs(time.time() - float(sent)) > TOLERANCE_SECONDS:
            raise self._unauthorized(
                tr(
                    "The time in {header} is not within 5 minutes of now. Send Unix seconds, and check the clocks.",
                    header=header,
                )
            )


def _values(header: bytes, name: bytes) -> list[bytes]:
    """Returns the values of one name in a header like `t=1,v1=a,v1=b`."""
    parts = (part.partition(b"=") for part in header.split(b","))
    return [value.strip() for each, _, value in parts if each.strip() == name]


def _hex_hmac(key: bytes, signed: bytes) -> bytes:
    return hmac.digest(key, signed, "sha256").hex().encode()


class Bearer(Authenticator):
    challenge = b'Bearer realm="duto"'

    def __init__(self, token: bytes) -> None:
        self._token = token

    def check_head(self, request: Request) -> None:
        scheme, _, token = request.by_name.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer":
            raise self._unauthorized(
                tr("The request has no bearer token. Send the header Authorization: Bearer TOKEN.")
            )
        if not hmac.compare_digest(token.strip(), self._token):
            raise self._unauthorized(tr("The bearer token is wrong. Send the one in this Input's auth setting."))


class Asaas(Authenticator):
    challenge = b'Token realm="duto"'

    def __init__(self, token: bytes) -> None:
        self._token = token

    def check_head(self, request: Request) -> None:
        if not hmac.compare_digest(request.by_name.get(b"asaas-access-token", b"").strip(), self._token):
            raise self._unauthorized(
                tr("asaas-access-token is missing or wrong. Give the webhook the token in this Input's auth setting.")
            )


class BodyHmac(Authenticator):
    """Checks a header that holds an HMAC of the body, perhaps after the algorithm's name and `=`."""

    def __init__(self, key: bytes, header: str, algorithm: str = "sha256", encoding: str = "hex") -> None:
        self.required = (header,)
        self._key, self._header, self._algorithm, self._is_hex = (
            key,
            header.lower().encode(),
            algorithm,
            encoding == "hex",
        )
        self._prefix = f"{algorithm}=".encode()

    def check_body(self, request: Request, body: bytes) -> None:
        digest, sent = hmac.digest(self._key, body, self._algorithm), request.by_name[self._header].strip()
        if self._is_hex:
            self._require_match(digest.hex().encode(), [sent.lower().removeprefix(self._prefix)])
        else:
            self._require_match(b64encode(digest), [sent.removeprefix(self._prefix)])


class GitHub(BodyHmac):
    challenge = b'GitHub-Signature realm="duto"'

    def __init__(self, key: bytes) -> None:
        super().__init__(key, "X-Hub-Signature-256")

    def check_head(self, request: Request) -> None:
        if not request.by_name.get(self._header, b"").startswith(self._prefix):
            raise self._unauthorized(
                tr("The request has no X-Hub-Signature-256: sha256=HEX. Give the webhook its secret.")
            )


class Meta(GitHub):
    challenge = Authenticator.challenge

    def __init__(self, key: bytes, verify_token: str | None) -> None:
        super().__init__(key)
        self._verify_token = (verify_token or "").strip().encode()

    def answer_other_method(self, request: Request) -> EarlyAnswer:
        query = dict(form_pairs(request.scope["query_string"]))
        if request.scope["method"] != "GET" or query.get(b"hub.mode") != b"subscribe":
            return method_not_allowed()
        if not self._verify_token or not hmac.compare_digest(query.get(b"hub.verify_token", b""), self._verify_token):
            return HttpError(
                403, tr("hub.verify_token is wrong. Give Meta the text in this Input's auth.verify_token.")
            )
        return handshake(query.get(b"hub.challenge", b""))


class StandardWebhooks(Authenticator):
    challenge = b'Webhook-Signature realm="duto"'
    required = ("webhook-signature", "webhook-id", "webhook-timestamp")

    def __init__(self, key: bytes) -> None:
        self._key = key

    def check_head(self, request: Request) -> None:
        super().check_head(request)
        self._require_recent(request.by_name[b"webhook-timestamp"], "webhook-timestamp")

    def check_body(self, request: Request, body: bytes) -> None:
        headers = request.by_name
        digest = hmac.digest(
            self._key, b".".join([headers[b"webhook-id"], headers[b"webhook-timestamp"], body]), "sha256"
        )
        self._require_match(b"v1," + b64encode(digest), headers[b"webhook-signature"].split())


class Stripe(Authenticator):
    required = ("Stripe-Signature",)

    def __init__(self, key: bytes) -> None:
        self._key = key

    def check_body(self, request: Request, body: bytes) -> None:
        header = request.by_name[b"stripe-signature"]
        sent, *_ = _values(header, b"t") or [b""]
        self._require_match(_hex_hmac(self._key, b"%s.%s" % (sent, body)), _values(header, b"v1"))
        self._require_recent(sent, self.required[0])


class _SlackBody(msgspec.Struct):
    type: str = ""
    challenge: str = ""


class Slack(Authenticator):
    required = ("X-Slack-Signature", "X-Slack-Request-Timestamp")

    def __init__(self, key: bytes) -> None:
        self._key = key

    def check_body(self, request: Request, body: bytes) -> None:
        sent = request.by_name[b"x-slack-request-timestamp"]
        expected = b"v0=" + _hex_hmac(self._key, b"v0:%s:%s" % (sent, body))
        self._require_match(expected, [request.by_name[b"x-slack-signature"]])
        self._require_recent(sent, self.required[1])
        try:
            fields = msgspec.json.decode(body, type=_SlackBody)
        except UNREADABLE:
            return  # Commands and interactions are forms.
        if fields.type == "url_verification":
            raise handshake(fields.challenge.encode())


class _MercadoPagoResource(msgspec.Struct):
    id: Raw = Raw()


class _MercadoPagoBody(msgspec.Struct):
    data: _MercadoPagoResource | None = None


class MercadoPago(Authenticator):
    """Only the resource's id, the request's id and the time are signed. So the body must name no other resource."""

    required = ("x-signature",)

    def __init__(self, key: bytes) -> None:
        self._key = key

    def check_body(self, request: Request, body: bytes) -> None:
        header = request.by_name[b"x-signature"]
        sent, *_ = _values(header, b"ts") or [b""]
        resources = {value.strip() for name, value in form_pairs(request.scope["query_string"]) if name == b"data.id"}
        resource = min(resources, default=b"")
        # Its SDK signs the id as it is, and its older documentation in lower case.
        signatures = [self._signature(request, id, sent) for id in (resource, resource.lower())]
        if not any(hmac.compare_digest(each, given) for each in signatures for given in _values(header, b"v1")):
            raise self._unauthorized(tr("x-signature does not match. Give this Input the application's secret."))
        is_milliseconds = len(sent) > 11
        self._require_recent(sent[:-3] if is_milliseconds else sent, self.required[0])
        if len(resources) > 1 or (resource and body and not _names_no_other(body, resource)):
            raise self._unauthorized(tr("The request names another data.id than the one that is signed."))

    def _signature(self, request: Request, resource: bytes, sent: bytes) -> bytes:
        parts = {b"id": resource, b"request-id": request.by_name.get(b"x-request-id", b"").strip(), b"ts": sent}
        return _hex_hmac(self._key, b"".join(b"%s:%s;" % (name, value) for name, value in parts.items() if value))


def _names_no_other(body: bytes, resource: bytes) -> bool:
    try:
        data = msgspec.json.decode(body, type=_MercadoPagoBody).data
        return data is None or not data.id or key_of(bytes(data.id), "id").lower() == resource.lower()
    except UNREADABLE:
        return False


class Twilio(Authenticator):
    """The URL that Twilio called is signed, with a form's fields. The hash of any other body is in that URL."""

    required = ("X-Twilio-Signature",)

    def __init__(self, key: bytes, public_url: str | None) -> None:
        self._key = key
        self._public_url = public_url

    def check_body(self, request: Request, body: bytes) -> None:
        query, fields = request.scope["query_string"], b""
        if body_hash := dict(form_pairs(query)).get(b"bodySHA256"):
            is_body_signed = hmac.compare_digest(body_hash, hashlib.sha256(body).hexdigest().encode())
        elif is_body_signed := request.content.is_form or not body:
            fields = b"".join(name + value for name, value in sorted(set(form_pairs(body))))
        settings = request.by_name.get(b"x-twilio-webhooks-signature-settings", b"")
        algorithm = "sha256" if _values(settings, b"algorithm") == [b"HMAC_SHA256"] else "sha1"
        ending = (b"?" + query if query else b"") + fields
        signatures = (b64encode(hmac.digest(self._key, url + ending, algorithm)) for url in self._urls(request))
        given = request.by_name[b"x-twilio-signature"]
        if not (is_body_signed and any(hmac.compare_digest(each, given) for each in signatures)):
            raise self._unauthorized(
                tr(
                    "X-Twilio-Signature does not match. Check this Input's secret, and set its auth.public_url if a "
                    "proxy changes the URL."
                )
            )

    def _urls(self, request: Request) -> Iterator[bytes]:
        """Yields each spelling of the URL. A proxy may have ended TLS, and Twilio signs with or without the port."""
        if self._public_url:
            scheme, _, rest = self._public_url.encode().partition(b"://")
            schemes, host, path = [scheme], rest.partition(b"/")[0], b"/" + rest.partition(b"/")[2]
        else:
            hosts = request.by_name.get(b"x-forwarded-host") or request.by_name.get(b"host", b"")
            schemes, host, path = [b"https", b"http"], hosts.partition(b",")[0].strip(), request.scope["raw_path"]
        name, _, port = host.partition(b":")
        for scheme in schemes:
            for authority in (name, b"%s:%s" % (name, port or (b"443" if scheme == b"https" else b"80"))):
                for each_path in (path, b"") if path == b"/" else (path,):
                    yield b"%s://%s%s" % (scheme, authority, each_path)


def authenticator_for(auth: Auth | None) -> Authenticator:
    if auth is None or auth.type == "none":
        return Authenticator()
    credential = auth.token or auth.secret or ""
    key = credential.strip().encode()
    makers: dict[str, Callable[[], Authenticator]] = {
        "bearer": lambda: Bearer(key),
        "github": lambda: GitHub(credential.encode()),
        "standard_webhooks": lambda: StandardWebhooks(signing_key(credential)),
        "hmac": lambda: BodyHmac(key, auth.header or "", auth.algorithm, auth.signature_encoding),
        "stripe": lambda: Stripe(key),
        "shopify": lambda: BodyHmac(key, "X-Shopify-Hmac-SHA256", encoding="base64"),
        "meta": lambda: Meta(key, auth.verify_token),
        "slack": lambda: Slack(key),
        "mercadopago": lambda: MercadoPago(key),
        "asaas": lambda: Asaas(key),
        "twilio": lambda: Twilio(key, auth.public_url),
    }
    return makers[auth.type]()
