"""Chooses the request headers, and the part of the query string, that become headers of its messages."""

import re
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import unquote_to_bytes

from duto_nodes.inputs.http.errors import RawHeaders
from duto_runtime.sdk.message import Headers

_TRANSPORT = re.compile(
    r"""host | connection | keep-alive | te | trailer | transfer-encoding | upgrade(-.*)? | http2-settings | expect
    | content-(length|encoding|md5) | (content-|repr-)?digest | accept(-.*)? | cache-control | pragma | priority
    | proxy-.* | sec-.* | via | max-forwards | forwarded | referer | cdn-loop | x-(forwarded|original|envoy)-.*
    | (.*-)?(real|client|connecting)-ip""",
    re.VERBOSE,
)
# Senders name credentials as they please, so they are recognised by the words in a name.
_CREDENTIAL = re.compile(
    r"""authori[sz]ation | authentication | cookie | signature | hmac | pass(word|wd|phrase|code) | credential | session
    | secret | api-?key | hottok | (tokens?|auth|jwt|sessid)\d*\b
    | \b(auth[nz]|jw[es]|sig|sign|sid|pass|pwd|pin|t?otp|bearer|assertion|saml|oidc|csrf|xsrf|dpop|cert)\b""",
    re.VERBOSE,
)
# A key is a credential, unless its name says that it identifies or routes a message.
_KEY = re.compile(r"keys?(-?(id|v?\d+))?$")
_MESSAGE_KEY = re.compile(
    r"""(idempoten\w+ | dedup\w* | partition(ing)? | routing | ordering | shard(ing)? | sort | correlation | cache
    | message | event | record | row | object | entity | business | foreign | kafka)-?key$""",
    re.VERBOSE,
)
_QUERY_CREDENTIAL = re.compile(r"senha|segredo|^chave(-?(api|secreta))?$")
_PARAMETER_NAME = re.compile(rb"(?:^|;)([^=;]*)=")

QUERY_HEADER = "duto-query"


def _is_credential(words: str) -> bool:
    return bool(_CREDENTIAL.search(words) or (_KEY.search(words) and not _MESSAGE_KEY.search(words)))


@lru_cache(maxsize=256)
def _kept_name(raw_name: bytes) -> str | None:
    name = raw_name.decode("latin-1")
    words = re.sub(r"[_.]", "-", name)
    return None if _is_credential(words) or words.startswith("duto-") or _TRANSPORT.fullmatch(words) else name


@lru_cache(maxsize=256)
def _is_credential_parameter(raw_name: bytes) -> bool:
    name = unquote_to_bytes(raw_name).decode("latin-1")
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "-", name).strip("-").lower()
    return _is_credential(words) or _is_credential(name.lower()) or bool(_QUERY_CREDENTIAL.search(words))


def public_query(query: bytes, credential: bytes | None) -> bytes:
    """Returns the query string as it was sent, less the parameters that are named as credentials or hold this one."""

    def is_public(parameter: bytes) -> bool:
        if credential and unquote_to_bytes(parameter.split(b"=", 1)[-1]) == credential:
            return False
        return not any(map(_is_credential_parameter, _PARAMETER_NAME.findall(parameter)))

    return b"&".join(each for each in query.split(b"&") if is_public(each))


def message_headers(headers: RawHeaders, by_name: Mapping[bytes, bytes]) -> Headers:
    """Returns the headers in order, without credentials, transport headers and Duto's own, which steer Outputs."""
    if by_name.get(b"connection", b"keep-alive") != b"keep-alive":
        hop_by_hop = {name.strip() for name in by_name[b"connection"].lower().split(b",")}
        headers = [header for header in headers if header[0] not in hop_by_hop]
    return [(name, value) for raw_name, value in headers if (name := _kept_name(raw_name))]


def headers_by_name(headers: RawHeaders) -> dict[bytes, bytes]:
    """Indexes the headers. The last of a repeated header counts, except for those whose values form a list."""
    by_name = dict(headers)
    if len(by_name) < len(headers):
        for listed in by_name.keys() & {b"connection", b"content-encoding", b"transfer-encoding"}:
            by_name[listed] = b", ".join(value for name, value in headers if name == listed)
    return by_name
