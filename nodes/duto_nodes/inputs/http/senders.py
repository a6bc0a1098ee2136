"""Lists the types of `auth`, with what each one's sender needs."""

from typing import Literal, NamedTuple


class Sender(NamedTuple):
    credential: Literal["token", "secret"] | None
    status: int = 202
    has_ids: bool = False
    """Its events have ids, which `delivery_ids.py` reads, so `dedupe` is on by default."""
    options: tuple[str, ...] = ()
    """The further settings of `auth` that it takes."""
    answer: tuple[bytes, bytes] | None = None
    """The content type and body of success, for a sender that acts on them."""


SENDERS = {
    "none": Sender(None),
    "bearer": Sender("token"),
    "github": Sender("secret"),
    "standard_webhooks": Sender("secret"),
    "hmac": Sender("secret", options=("header", "algorithm", "signature_encoding")),
    "stripe": Sender("secret", 200, has_ids=True),
    "shopify": Sender("secret", 200, has_ids=True),
    "meta": Sender("secret", 200, has_ids=True, options=("verify_token",)),
    # Slack shows the answer to whoever typed a command.
    "slack": Sender("secret", 200, has_ids=True, answer=(b"text/plain", b"")),
    "mercadopago": Sender("secret", 200, has_ids=True),
    "asaas": Sender("token", 200, has_ids=True),
    "twilio": Sender("secret", 200, has_ids=True, options=("public_url",), answer=(b"text/xml", b"<Response/>")),
}
