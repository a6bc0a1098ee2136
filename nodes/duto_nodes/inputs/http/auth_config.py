"""Declares the HTTP Input's setting `auth`."""

import re
from base64 import b64decode
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ValidationInfo, model_validator

from duto_i18n import tr
from duto_nodes.inputs.http.names import HeaderName, matching
from duto_nodes.inputs.http.senders import SENDERS
from duto_runtime.sdk.settings import Settings, setting


def signing_key(secret: str) -> bytes:
    """Decodes the HMAC key of a Standard Webhooks secret, whose padding is optional."""
    encoded = secret.strip().removeprefix("whsec_").rstrip("=")
    if not re.fullmatch(r"[A-Za-z0-9+/]+", encoded) or len(encoded) % 4 == 1:
        raise ValueError(tr("a Standard Webhooks secret is base64 after whsec_; copy it from the sender"))
    return b64decode(encoded + "==")


def _check_credential(credential: str, info: ValidationInfo) -> str:
    if not credential.strip():
        raise ValueError(tr("may not be blank"))
    if info.field_name == "secret" and info.data.get("type") == "standard_webhooks":
        signing_key(credential)
    return credential


Credential = Annotated[str, AfterValidator(_check_credential)]


class Auth(Settings):
    """Says how a sender is authenticated."""

    type: Literal[
        "none",
        "bearer",
        "github",
        "standard_webhooks",
        "hmac",
        "stripe",
        "shopify",
        "meta",
        "slack",
        "mercadopago",
        "asaas",
        "twilio",
    ] = setting(
        description=tr(
            "`bearer` checks `Authorization`, `github` checks `X-Hub-Signature-256`, and `standard_webhooks` "
            "checks `webhook-signature` and that `webhook-timestamp` is within 5 minutes of now. `hmac` checks a "
            "signature of the body in any `header`. The name of a sender checks what that sender signs, answers its "
            "handshake, and sets `status` and `dedupe` for it."
        ),
        example="bearer",
    )
    token: Credential | None = setting(
        None, description=tr("The token, for `bearer` and `asaas`."), secret=True, repr=False
    )
    secret: Credential | None = setting(
        None,
        description=tr("The signing secret, for the other types. Twilio calls it the auth token."),
        secret=True,
        repr=False,
    )
    verify_token: Credential | None = setting(
        None,
        description=tr("For `meta`: the text that you also give to Meta, which sends it in its handshake."),
        secret=True,
        repr=False,
    )
    header: HeaderName | None = setting(
        None, description=tr("For `hmac`: the header that holds the signature."), example="X-Signature"
    )
    algorithm: Literal["sha1", "sha256", "sha384", "sha512"] = setting(
        "sha256", description=tr("For `hmac`: the hash function. The signature may begin with its name and `=`.")
    )
    signature_encoding: Literal["hex", "base64"] = setting(
        "hex", description=tr("For `hmac`: how the signature is written.")
    )
    public_url: (
        Annotated[str, matching(r"https?://[^\s?#/]+[^\s?#]*", tr("give the URL that Twilio calls, without its query"))]
        | None
    ) = setting(
        None,
        description=tr(
            "For `twilio`: the URL that Twilio calls, without its query. Set it if a proxy changes the host or path."
        ),
        example="https://hooks.example.com/sms",
        repr=False,
    )

    @model_validator(mode="after")
    def _check_settings_fit_type(self) -> Self:
        sender = SENDERS[self.type]
        if (needed := sender.credential) and getattr(self, needed) is None:
            raise ValueError(
                tr("type {type} needs a {setting}; add {setting}: {{secret: NAME}}", type=self.type, setting=needed)
            )
        if self.type == "hmac" and self.header is None:
            raise ValueError(tr("type hmac needs the header that holds the signature, like header: X-Signature"))
        for name, field in type(self).model_fields.items():
            if name not in ("type", needed, *sender.options) and getattr(self, name) != field.default:
                raise ValueError(tr("type {type} takes no {setting}; remove it", type=self.type, setting=name))
        return self
