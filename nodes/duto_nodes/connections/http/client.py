"""An HTTP client that signs in, stays on its origin, and keeps URLs and tokens out of its errors."""

import asyncio
import math
import os
import re
import ssl
import time
from base64 import b64encode
from collections import deque
from collections.abc import Coroutine, Mapping
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import quote_plus, urlencode

import aiohttp
import msgspec
import uvloop
from yarl import URL

from duto_i18n import tr
from duto_nodes.connections.http.replies import Reply
from duto_nodes.connections.http.settings import Auth, ClientSettings
from duto_runtime.sdk.duration import seconds
from duto_runtime.sdk.errors import Failure, Misconfigured, Unavailable

T = TypeVar("T")

BODY_BYTES = 64 * 1024
_MOST_REDIRECTS = 5
_FAULTS = (aiohttp.ClientError, OSError)


class Unanswered(Unavailable):
    """The server may have the request, and may still be working on it."""


class Client:
    """It owns an event loop, which turns only within `run`. `close` it."""

    def __init__(self, settings: ClientSettings, connections: int = 1) -> None:
        self._settings = settings
        self.credentials = credentials_for(settings.auth)
        self._renewing = asyncio.Lock()
        self._renewal_failure: Failure | None = None
        self._loop = uvloop.new_event_loop()
        self._session = self._loop.run_until_complete(self._new_session(connections))

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        # A turn first, to notice the connections that the server closed while the loop stood still.
        self._loop.run_until_complete(asyncio.sleep(0.001))
        self._renewal_failure = None
        return self._loop.run_until_complete(work)

    def close(self) -> None:
        self._loop.run_until_complete(self._session.close())
        self._loop.run_until_complete(asyncio.sleep(0))
        self._loop.close()

    async def request(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None = None, limit: int = BODY_BYTES
    ) -> Reply:
        """Returns any answer, with up to `limit` bytes of its body. Raises a `Failure` when there is none."""
        credentials = self.credentials
        may_renew = credentials.token_url is not None
        while True:
            if credentials.is_due():
                await self.sign_in()
            proof = credentials.header
            signed = {**headers, "Authorization": proof} if proof else headers
            reply = await self._follow(method, url, signed, body, limit)
            if reply.status != 401 or not may_renew:
                return reply
            credentials.refused(proof)
            may_renew = False

    async def sign_in(self) -> None:
        """Get an OAuth2 token, if one is due. The requests of one `run` share the outcome."""
        credentials = self.credentials
        async with self._renewing:
            if self._renewal_failure:
                raise self._renewal_failure
            if credentials.token_url and credentials.is_due():
                asked_at = time.monotonic()
                headers, body = credentials.token_request()
                try:
                    reply = await self._follow("POST", URL(credentials.token_url), headers, body, BODY_BYTES)
                    credentials.accept(reply, asked_at)
                except Failure as failure:
                    self._renewal_failure = failure
                    raise

    async def _follow(self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None, limit: int) -> Reply:
        """Follows only a redirect that keeps the method, the body and the origin."""
        for _ in range(_MOST_REDIRECTS + 1):
            reply = await self._exchange(method, url, headers, body, limit)
            keeps_method = reply.status in (307, 308) or (reply.status in (301, 302, 303) and method == "GET")
            if not keeps_method or (target := _location(url, reply)) is None:
                return reply
            if (target.scheme, target.raw_host, target.port) != (url.scheme, url.raw_host, url.port):
                raise Misconfigured(
                    f"{reply.summary}, leading to {origin(target)}. Duto sends nothing on to another origin; "
                    "if you trust that one, put it in the URL"
                )
            url = target
        raise Misconfigured(f"{origin(url)} redirects over {_MOST_REDIRECTS} times. Set the URL to the final address")

    async def _exchange(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None, limit: int
    ) -> Reply:
        unguessed = None if "Content-Type" in headers else ["Content-Type"]  # Skipping slows every request.
        try:
            response = await self._session.request(
                method, url, headers=headers, data=body, allow_redirects=False, skip_auto_headers=unguessed
            )
        except _FAULTS as error:
            raise self._failure(error, origin(url)) from None
        content = bytearray()
        try:
            while len(content) <= limit and not response.content.at_eof():
                content += await response.content.read(limit + 1 - len(content))
            whole = len(content) <= limit
        except _FAULTS:
            whole = False
        finally:
            response.release()  # This closes the connection if any of the body is still to come.
        return Reply(origin(url), response.status, response.headers, bytes(content[:limit]), whole)

    def _failure(self, error: Exception, where: str) -> Failure:
        """aiohttp's own texts quote the URL and the server's bytes, so none is passed on."""
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            why = getattr(error.certificate_error, "verify_message", tr("it cannot be verified"))
            return Misconfigured(
                tr(
                    "the certificate of {where} is not trusted: {why}. Check the URL and ca_certificate",
                    where=where,
                    why=why,
                )
            )
        if isinstance(error, aiohttp.ClientSSLError):
            return Misconfigured(tr("TLS with {where} failed. Check that this port speaks https", where=where))
        if isinstance(error, aiohttp.ClientConnectorDNSError):
            return Unavailable(tr("cannot connect to {where}: its name does not resolve", where=where))
        if isinstance(error, aiohttp.ClientConnectorError):
            return Unavailable(f"cannot connect to {where}: {os.strerror(error.errno) if error.errno else 'it failed'}")
        if isinstance(error, TimeoutError):
            return Unanswered(
                tr("{where} did not answer within {timeout}", where=where, timeout=self._settings.timeout)
            )
        if isinstance(error, aiohttp.ClientResponseError):
            return Unanswered(tr("{where} answered with something that is not valid HTTP", where=where))
        return Unanswered(
            tr("the connection to {where} broke before an answer ({name})", where=where, name=type(error).__name__)
        )

    async def _new_session(self, connections: int) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=connections, ssl=_trust(self._settings.ca_certificate)),
            timeout=aiohttp.ClientTimeout(total=seconds(self._settings.timeout)),
            headers={"User-Agent": "duto", "Accept-Encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        )


def origin(url: URL) -> str:
    """All of a URL that may be shown."""
    return f"{url.scheme}://{url.host_port_subcomponent}"


def _location(url: URL, reply: Reply) -> URL | None:
    try:
        target = url.join(URL(reply.headers["Location"], encoded=True))
        return target.with_user(None) if target.port and reply.headers["Location"].isprintable() else None
    except (KeyError, ValueError):
        return None


@lru_cache(maxsize=8)
def _trust(ca_certificate: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if ca_certificate:
        context.load_verify_locations(cadata=ca_certificate)
    return context


_ERRORS = re.compile(rb"invalid_(?:request|client|grant|scope)|unauthorized_client|unsupported_grant_type")


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float | None = None


class Credentials:
    def __init__(self, auth: Auth | None) -> None:
        self._auth = auth
        self.header: str | None = None
        self.secrets: deque[str] = deque(maxlen=4)
        """What the latest headers held. The runtime does not know these, so it cannot blank them."""
        self.token_url = auth.token_url if auth else None
        self.renew_at = -math.inf if self.token_url else math.inf
        if auth and auth.type == "bearer":
            self._use("Bearer", auth.token or "")
        elif auth and auth.type == "basic":
            self._use("Basic", _pair(auth.username or "", auth.password or ""))

    def token_request(self) -> tuple[dict[str, str], bytes]:
        """The headers and body to post to `token_url`."""
        auth = self._auth
        assert auth is not None
        headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
        form = {"grant_type": "client_credentials", "scope": auth.scope, "audience": auth.audience}
        if auth.client_auth == "body":
            form |= {"client_id": auth.client_id, "client_secret": auth.client_secret}
        else:
            pair = _pair(quote_plus(auth.client_id or ""), quote_plus(auth.client_secret or ""))
            headers["Authorization"] = tr("Basic {pair}", pair=pair)
        return headers, urlencode({name: value for name, value in form.items() if value}).encode()

    def accept(self, reply: Reply, asked_at: float) -> None:
        """Take the token from the answer to `token_request`, or raise. No error quotes that answer."""
        if not reply.ok:
            if reply.status >= 500 or reply.status in (408, 425, 429):
                raise reply.unavailable()
            code = f" ({found[0].decode()})" if (found := _ERRORS.search(reply.body)) else ""
            raise Misconfigured(
                tr(
                    "no OAuth2 token: {summary}{code}. Check token_url, client_id, client_secret, scope and "
                    "client_auth",
                    summary=reply.summary,
                    code=code,
                )
            )
        try:
            grant = msgspec.json.decode(reply.body, type=_Grant, strict=False)
        except (ValueError, RecursionError):
            grant = None
        if grant is None or not re.fullmatch(r"[ -~]+", grant.access_token):
            raise Misconfigured(
                tr("{origin} answered with no usable OAuth2 access_token. Check token_url", origin=reply.origin)
            )
        self._use("Bearer", grant.access_token)
        life = grant.expires_in if grant.expires_in and grant.expires_in > 0 else math.inf
        self.renew_at = asked_at + life - min(life / 4, 60)

    def is_due(self) -> bool:
        return time.monotonic() >= self.renew_at

    def refused(self, header: str | None) -> None:
        """Many requests may be refused one token; it is renewed once."""
        if header == self.header:
            self.renew_at = -math.inf

    def _use(self, scheme: str, secret: str) -> None:
        self.header = f"{scheme} {secret}"
        self.secrets.append(secret)


@lru_cache(maxsize=32)
def credentials_for(auth: Auth | None) -> Credentials:
    """Shared within the process, so that opening a node again costs no new token."""
    return Credentials(auth)


def _pair(username: str, password: str) -> str:
    return b64encode(f"{username}:{password}".encode()).decode()
