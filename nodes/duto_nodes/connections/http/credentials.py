"""The `Authorization` header, and the OAuth2 tokens behind it."""

import math
import re
import time
from base64 import b64encode
from collections import deque
from functools import lru_cache
from urllib.parse import quote_plus, urlencode

import msgspec

from duto_i18n import tr
from duto_nodes.connections.http.replies import Reply
from duto_nodes.connections.http.settings import Auth
from duto_runtime.sdk.errors import Misconfigured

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
