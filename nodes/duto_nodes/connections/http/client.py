"""Provides an HTTP client that authenticates, stays on its origin, and keeps URLs and tokens out of its errors."""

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

from duto_i18n import join, tr
from duto_nodes.connections.http.replies import Reply
from duto_nodes.connections.http.settings import Auth, ClientSettings
from duto_runtime.sdk.duration import seconds
from duto_runtime.sdk.errors import Failure, Misconfigured, Unavailable

T = TypeVar("T")

MAX_BODY_BYTES = 64 * 1024
_MAX_REDIRECTS = 5
_TRANSPORT_ERRORS = (aiohttp.ClientError, OSError)

_OAUTH_ERROR_CODES = re.compile(rb"invalid_(?:request|client|grant|scope)|unauthorized_client|unsupported_grant_type")


class NoResponse(Unavailable):
    """A request got no response. The server may have received it, and may still be working on it."""


class Client:
    """Sends requests on an event loop of its own, which runs only within `run`. It must be closed."""

    def __init__(self, settings: ClientSettings, connections: int = 1) -> None:
        self._settings = settings
        self.credentials = credentials_for(settings.auth)
        self._renewal_lock = asyncio.Lock()
        self._renewal_failure: Failure | None = None
        self._loop = uvloop.new_event_loop()
        self._session = self._loop.run_until_complete(self._new_session(connections))

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        # The loop runs briefly first, to notice the connections that the server closed while it was stopped.
        self._loop.run_until_complete(asyncio.sleep(0.001))
        self._renewal_failure = None
        return self._loop.run_until_complete(work)

    def close(self) -> None:
        self._loop.run_until_complete(self._session.close())
        self._loop.run_until_complete(asyncio.sleep(0))
        self._loop.close()

    async def request(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None = None, limit: int = MAX_BODY_BYTES
    ) -> Reply:
        """Returns any response, with up to `limit` bytes of its body. Raises a `Failure` when there is none."""
        credentials = self.credentials
        may_renew = credentials.token_url is not None
        while True:
            if credentials.needs_token():
                await self.sign_in()
            authorization = credentials.header
            all_headers = {**headers, "Authorization": authorization} if authorization else headers
            reply = await self._follow_redirects(method, url, all_headers, body, limit)
            if reply.status != 401 or not may_renew:
                return reply
            credentials.expire(authorization)
            may_renew = False

    async def sign_in(self) -> None:
        """Gets an OAuth2 token, if one is needed. The requests of one `run` share the outcome."""
        credentials = self.credentials
        async with self._renewal_lock:
            if self._renewal_failure:
                raise self._renewal_failure
            if credentials.token_url and credentials.needs_token():
                requested_at = time.monotonic()
                headers, body = credentials.token_request()
                try:
                    reply = await self._follow_redirects(
                        "POST", URL(credentials.token_url), headers, body, MAX_BODY_BYTES
                    )
                    credentials.accept_token(reply, requested_at)
                except Failure as failure:
                    self._renewal_failure = failure
                    raise

    async def _follow_redirects(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None, limit: int
    ) -> Reply:
        """Sends a request, and follows only the redirects that keep the method, the body and the origin."""
        for _ in range(_MAX_REDIRECTS + 1):
            reply = await self._exchange(method, url, headers, body, limit)
            keeps_method = reply.status in (307, 308) or (reply.status in (301, 302, 303) and method == "GET")
            if not keeps_method or (target := _redirect_target(url, reply)) is None:
                return reply
            if (target.scheme, target.raw_host, target.port) != (url.scheme, url.raw_host, url.port):
                raise Misconfigured(
                    tr(
                        "{summary}, leading to {origin}. Duto sends nothing on to another origin; "
                        "if you trust that one, put it in the URL",
                        summary=reply.summary,
                        origin=origin(target),
                    )
                )
            url = target
        raise Misconfigured(
            tr(
                "{origin} redirects over {limit} times. Set the URL to the final address",
                origin=origin(url),
                limit=_MAX_REDIRECTS,
            )
        )

    async def _exchange(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None, limit: int
    ) -> Reply:
        # aiohttp must not guess a content type. Telling it so slows a request, so that is done only where it matters.
        skipped = None if "Content-Type" in headers else ["Content-Type"]
        try:
            response = await self._session.request(
                method, url, headers=headers, data=body, allow_redirects=False, skip_auto_headers=skipped
            )
        except _TRANSPORT_ERRORS as error:
            raise self._classify(error, origin(url)) from None
        content = bytearray()
        try:
            while len(content) <= limit and not response.content.at_eof():
                content += await response.content.read(limit + 1 - len(content))
            whole = len(content) <= limit
        except _TRANSPORT_ERRORS:
            whole = False
        finally:
            response.release()  # This closes the connection if any of the body is still to come.
        return Reply(origin(url), response.status, response.headers, bytes(content[:limit]), whole)

    def _classify(self, error: Exception, origin: str) -> Failure:
        """Describes a transport error in Duto's own words, because aiohttp's quote the URL and the server's bytes."""
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            cause = getattr(error.certificate_error, "verify_message", tr("it cannot be verified"))
            return Misconfigured(
                tr(
                    "the certificate of {origin} is not trusted: {cause}. Check the URL and ca_certificate",
                    origin=origin,
                    cause=cause,
                )
            )
        if isinstance(error, aiohttp.ClientSSLError):
            return Misconfigured(tr("TLS with {origin} failed. Check that this port speaks https", origin=origin))
        if isinstance(error, aiohttp.ClientConnectorDNSError):
            return Unavailable(tr("cannot connect to {origin}: its name does not resolve", origin=origin))
        if isinstance(error, aiohttp.ClientConnectorError):
            cause = os.strerror(error.errno) if error.errno else tr("it failed")
            return Unavailable(tr("cannot connect to {origin}: {cause}", origin=origin, cause=cause))
        # After the errors above, the request cannot have arrived. After those below, it may have.
        if isinstance(error, TimeoutError):
            return NoResponse(
                tr("{origin} did not answer within {timeout}", origin=origin, timeout=self._settings.timeout)
            )
        if isinstance(error, aiohttp.ClientResponseError):
            return NoResponse(tr("{origin} answered with something that is not valid HTTP", origin=origin))
        cause = type(error).__name__
        return NoResponse(tr("the connection to {origin} broke before an answer ({cause})", origin=origin, cause=cause))

    async def _new_session(self, connections: int) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=connections, ssl=_tls_context(self._settings.ca_certificate)),
            timeout=aiohttp.ClientTimeout(total=seconds(self._settings.timeout)),
            headers={"User-Agent": "duto", "Accept-Encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        )


def origin(url: URL) -> str:
    """Returns the scheme, host and port, which are the only parts of a URL that are safe to show."""
    return f"{url.scheme}://{url.host_port_subcomponent}"


def _redirect_target(url: URL, reply: Reply) -> URL | None:
    try:
        target = url.join(URL(reply.headers["Location"], encoded=True))
        return target.with_user(None) if target.port and reply.headers["Location"].isprintable() else None
    except (KeyError, ValueError):
        return None


@lru_cache(maxsize=8)
def _tls_context(ca_certificate: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if ca_certificate:
        context.load_verify_locations(cadata=ca_certificate)
    return context


class _TokenResponse(msgspec.Struct):
    access_token: str
    expires_in: float | None = None


class Credentials:
    """Holds the `Authorization` header, and the state of the OAuth2 token behind it."""

    def __init__(self, auth: Auth | None) -> None:
        self._auth = auth
        self.header: str | None = None
        self.secrets: deque[str] = deque(maxlen=4)
        """The secrets of the latest headers. The runtime does not know these, so it cannot redact them."""
        self.token_url = auth.token_url if auth else None
        self.renew_at = -math.inf if self.token_url else math.inf
        if auth and auth.type == "bearer":
            self._set_header("Bearer", auth.token or "")
        elif auth and auth.type == "basic":
            self._set_header("Basic", _basic_credentials(auth.username or "", auth.password or ""))

    def token_request(self) -> tuple[dict[str, str], bytes]:
        """Returns the headers and body to post to `token_url`."""
        auth = self._auth
        assert auth is not None
        headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
        form = {"grant_type": "client_credentials", "scope": auth.scope, "audience": auth.audience}
        if auth.client_auth == "body":
            form |= {"client_id": auth.client_id, "client_secret": auth.client_secret}
        else:
            pair = _basic_credentials(quote_plus(auth.client_id or ""), quote_plus(auth.client_secret or ""))
            headers["Authorization"] = f"Basic {pair}"  # verbatim
        return headers, urlencode({name: value for name, value in form.items() if value}).encode()

    def accept_token(self, reply: Reply, requested_at: float) -> None:
        """Takes the token from the response to `token_request`, or raises. No error quotes that response."""
        if not reply.ok:
            if reply.status >= 500 or reply.status in (408, 425, 429):
                raise reply.unavailable()
            summary = reply.summary
            if code := _OAUTH_ERROR_CODES.search(reply.body):
                summary = join(" ", [summary, f"({code[0].decode()})"])
            raise Misconfigured(
                tr(
                    "no OAuth2 token: {summary}. Check token_url, client_id, client_secret, scope and client_auth",
                    summary=summary,
                )
            )
        try:
            token = msgspec.json.decode(reply.body, type=_TokenResponse, strict=False)
        except (ValueError, RecursionError):
            token = None
        if token is None or not re.fullmatch(r"[ -~]+", token.access_token):
            raise Misconfigured(
                tr("{origin} answered with no usable OAuth2 access_token. Check token_url", origin=reply.origin)
            )
        self._set_header("Bearer", token.access_token)
        lifetime = token.expires_in if token.expires_in and token.expires_in > 0 else math.inf
        self.renew_at = requested_at + lifetime - min(lifetime / 4, 60)

    def needs_token(self) -> bool:
        return time.monotonic() >= self.renew_at

    def expire(self, header: str | None) -> None:
        """Marks a refused header's token for renewal. If many requests used that token, it is renewed only once."""
        if header == self.header:
            self.renew_at = -math.inf

    def _set_header(self, scheme: str, secret: str) -> None:
        self.header = f"{scheme} {secret}"
        self.secrets.append(secret)


@lru_cache(maxsize=32)
def credentials_for(auth: Auth | None) -> Credentials:
    """Returns credentials that the whole process shares, so that reopening a node needs no new token."""
    return Credentials(auth)


def _basic_credentials(username: str, password: str) -> str:
    return b64encode(f"{username}:{password}".encode()).decode()
