"""Declares the settings that say how to reach an HTTP server, and how to authenticate to it."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, model_validator
from pydantic_core import PydanticCustomError

from duto_i18n import tr
from duto_nodes.connections.tls import check_certificates
from duto_runtime.sdk.duration import Duration
from duto_runtime.sdk.placeholders import IN_URL, only_fields
from duto_runtime.sdk.settings import Settings, setting

CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
"""Matches the characters that no header may hold."""

_REQUIRED_BY_TYPE = {
    "none": (),
    "bearer": ("token",),
    "basic": ("username", "password"),
    "oauth2": ("token_url", "client_id", "client_secret"),
}
_OPTIONAL_BY_TYPE = {"oauth2": ("scope", "audience", "client_auth")}
_TRANSPORT_HEADERS = {"host", "content-length", "transfer-encoding", "connection", "upgrade", "expect", "te", "trailer"}


def checked_url(text: str) -> str:
    """Returns a valid URL, or raises `ValueError`. No error quotes the URL, which may hold a secret."""
    text = text.strip()
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.port != 0 and (parts.hostname or "").encode("idna")
    except ValueError:
        valid = False
    if not valid or CONTROL_CHARACTER.search(text) or re.search(r"[\s\\]", parts.netloc):
        raise ValueError(tr("write a whole URL, like https://api.example.com/orders"))
    if "@" in parts.netloc:
        raise ValueError(tr("move the user and password out of the URL, to auth: {{type: basic, username, password}}"))
    if "#" in text:
        raise ValueError(tr("what follows a # is never sent; remove it, or write the # as %23"))
    return text


def _check_header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name):
        raise ValueError(tr("name an HTTP header, like X-Order-Id"))
    if name.lower() in _TRANSPORT_HEADERS:
        raise ValueError(tr("Duto sets {name} itself; remove it", name=name))
    return name


def _check_one_line(text: str) -> str:
    if CONTROL_CHARACTER.search(text := text.strip()):
        raise ValueError(tr("must be one line, with no control character"))
    return text


def _check_username(text: str) -> str:
    if ":" in text:
        raise ValueError(tr("basic authentication allows no colon in a username"))
    return text


Url = Annotated[str, AfterValidator(checked_url), only_fields(fix=IN_URL)]
HeaderName = Annotated[str, AfterValidator(_check_header_name)]
Line = Annotated[str, AfterValidator(_check_one_line)]


class Auth(Settings):
    """Says how Duto authenticates to the server."""

    type: Literal["none", "bearer", "basic", "oauth2"] = setting(
        description=tr(
            "The kind of authentication. `oauth2` is the client credentials grant. Its token is reused, and renewed "
            "before it expires and once after a 401."
        ),
        example="bearer",
    )
    token: Line | None = setting(None, description=tr("The token, for `bearer`."), secret=True, repr=False)
    username: Annotated[Line, AfterValidator(_check_username)] | None = setting(
        None, description=tr("The user, for `basic`."), example="duto"
    )
    password: str | None = setting(None, description=tr("The password, for `basic`."), secret=True, repr=False)
    token_url: Url | None = setting(
        None,
        description=tr("The URL from which `oauth2` gets tokens."),
        example="https://login.example.com/oauth/token",
        repr=False,
    )
    client_id: Line | None = setting(None, description=tr("The client's id, for `oauth2`."), example="duto")
    client_secret: Line | None = setting(
        None, description=tr("The client's secret, for `oauth2`."), secret=True, repr=False
    )
    scope: Line | None = setting(
        None, description=tr("The scopes that `oauth2` asks for, separated by spaces."), example="orders.write"
    )
    audience: Line | None = setting(
        None, description=tr("The API that `oauth2` asks a token for, where the provider needs it."), example="orders"
    )
    client_auth: Literal["basic", "body"] | None = setting(
        None,
        description=tr(
            "Where `oauth2` puts the client's id and secret: in a `basic` header, by default, or the `body`."
        ),
        example="body",
    )

    @model_validator(mode="after")
    def _check_settings_of_type(self) -> Self:
        required = _REQUIRED_BY_TYPE[self.type]
        for name in type(self).model_fields:
            value = getattr(self, name)
            # Some APIs take a key as the username, with an empty password.
            if name in required and (value is None or (not value and name != "password")):
                raise ValueError(tr("type {type} needs a {setting}; add it", type=self.type, setting=name))
            if value is not None and name not in ("type", *required, *_OPTIONAL_BY_TYPE.get(self.type, ())):
                raise ValueError(tr("type {type} takes no {setting}; remove it", type=self.type, setting=name))
        return self


def _expand_auth(auth: Any) -> Any:
    if auth is None or auth == "none":
        return None
    if isinstance(auth, dict | Auth):
        return auth
    # This needs an error type of its own. A `ValueError` is ignored for a secret, and a secret cannot be the object.
    raise PydanticCustomError(
        "auth_form", "{error}", {"error": tr("write none, or an object like {{type: bearer, token: {{secret: NAME}}}}")}
    )


class ClientSettings(Settings):
    """Holds the settings that every HTTP client has, beside its own `url`."""

    auth: Annotated[
        Auth | None, BeforeValidator(_expand_auth, json_schema_input_type=Literal["none"] | Auth | None)
    ] = setting(
        None,
        description=tr(
            "How Duto authenticates to the server, or `none`. For `basic`, you can set `username` and `password` "
            "instead."
        ),
        example={"type": "bearer", "token": {"secret": "orders-token"}},
    )
    ca_certificate: Annotated[str, AfterValidator(check_certificates)] | None = setting(
        None, description=tr("A certificate authority to trust beside the system's, as PEM text.")
    )
    timeout: Duration = setting(
        "30s", description=tr("How long a request may take, including its response."), example="10s"
    )

    @model_validator(mode="before")
    @classmethod
    def _expand_basic_auth(cls, settings: Any) -> Any:
        """Accepts `username` and `password` at the top level, as other nodes do."""
        if not isinstance(settings, dict) or "auth" in settings or "username" not in settings:
            return settings
        rest = {name: value for name, value in settings.items() if name not in ("username", "password")}
        return rest | {
            "auth": {"type": "basic", "username": settings["username"], "password": settings.get("password")}
        }
