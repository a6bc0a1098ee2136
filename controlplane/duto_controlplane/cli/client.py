"""The API as the CLI and the demo call it."""

import json
import ssl
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any
from urllib.parse import quote

import httpx

from duto_controlplane.config.home import Home, read_line
from duto_controlplane.config.settings import DEFAULT_PORT, ClientSettings
from duto_controlplane.errors import ApiError
from duto_i18n import tr

_TIMEOUT = httpx.Timeout(900, connect=10)
"""A first publish may have to fetch a compiler."""


def route(*parts: object) -> str:
    """A path in which each part stays one part. The server would split even an escaped slash, so that is refused."""
    for text in map(str, parts):
        if not text or "/" in text or not text.isprintable():
            raise ApiError(
                tr("{text} cannot be a name. Give the name alone, such as vendas, and not a file", text=repr(text))
            )
    return "".join(f"/{quote(str(part), safe='').replace('.', '%2E')}" for part in parts)


class Client:
    def __init__(self, url: str, token: str | None) -> None:
        self.url = url.rstrip("/")
        try:
            local = httpx.URL(url).host in ("127.0.0.1", "::1", "localhost")
            headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
            # Loading the certificate authorities is slow, and plain HTTP has no use for them.
            verify = httpx.URL(url).scheme != "http" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._http = httpx.Client(
                base_url=f"{self.url}/api/v1", headers=headers, timeout=_TIMEOUT, trust_env=not local, verify=verify
            )
        except (httpx.InvalidURL, UnicodeError):
            raise ApiError(tr("DUTO_URL must be like http://host:8420, and DUTO_TOKEN plain ASCII")) from None

    @classmethod
    def configured(cls) -> "Client":
        """By `DUTO_URL` and `DUTO_TOKEN`, or else by what `duto up` left in this machine's home."""
        settings = ClientSettings()
        home = Home(settings.home)
        own_url = read_line(home.url) or f"http://127.0.0.1:{DEFAULT_PORT}"
        url = settings.url or own_url
        # The home's token is for the home's server alone.
        is_own = url.rstrip("/").replace("//localhost:", "//127.0.0.1:") == own_url
        return cls(
            url, settings.token.get_secret_value() if settings.token else read_line(home.token) if is_own else None
        )

    def send(self, method: str, path: str, *, stream: bool = False, **options: Any) -> httpx.Response:
        """Raises `ApiError` with the server's problem details."""
        try:
            response = self._http.send(self._http.build_request(method, path, **options), stream=stream)
            if not response.is_success:
                response.read()
        except httpx.TransportError as error:
            raise ApiError(
                tr(
                    "cannot reach Duto at {url} ({name}). Start it with `duto up`, or set DUTO_URL",
                    url=self.url,
                    name=type(error).__name__,
                ),
                code="unreachable",
            ) from None
        if response.is_success:
            return response
        if "problem+json" not in response.headers.get("content-type", ""):
            raise ApiError(
                tr(
                    "{url} answered {status_code}, and not as Duto does. Check DUTO_URL",
                    url=self.url,
                    status_code=response.status_code,
                )
            )
        details = response.json()
        raise ApiError(details.pop("detail"), **details)

    def call(self, method: str, path: str, body: Any = None, **params: Any) -> Any:
        given = {name: value for name, value in params.items() if value is not None}
        response = self.send(method, path, json=body, params=given)
        return response.json() if response.content else None

    def events(self, path: str) -> Iterator[tuple[str, Any]]:
        """The name and JSON of each server-sent event. A broken stream is taken up again, until the event `end`."""
        headers: dict[str, str] = {}
        while True:
            fields: dict[str, str] = {}
            response = self.send("GET", path, stream=True, headers=headers)
            with closing(response), suppress(httpx.TransportError):
                for line in response.iter_lines():
                    name, _, fields[name] = line.partition(": ")
                    if not line and "data" in fields:
                        yield fields["event"], json.loads(fields.pop("data"))
                        if fields["event"] == "end":
                            return
                        headers["Last-Event-ID"] = fields["id"]

    def items(self, path: str, **params: Any) -> Iterator[Any]:
        """Every item of a list, page after page."""
        cursor = None
        while True:
            page = self.call("GET", path, **{"limit": 1000, **params, "cursor": cursor})
            yield from page["items"]
            if (cursor := page["next"]) is None:
                return
