"""Finds credentials: those given in plain text in settings and texts, and those that are part of a secret."""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, AnyStr
from urllib.parse import unquote

from duto_i18n import edited

HIDDEN = "[duto:hidden]"
"""The placeholder for a credential in a document that a viewer reads."""

Span = tuple[int, int]
"""The start and end index of a part of a text."""

_CERTAIN_NAME = re.compile(
    r"(pass(word|wd|phrase)|pwd|senha|secret|segredo|token|credentials?|authorization"
    r"|(api|access|account|private|secret)[-_.]?key)\d*$",
    re.IGNORECASE,
)
"""Matches the names that mean a credential even in code."""
_LIKELY_NAME = re.compile(
    r"authori[sz]ation|cookie|password|secret|signature|session|chave"
    r"|(auth|dsn|jwt|key|sig)\d*$|(^|[-_.])(pass|pin|sid)$",
    re.IGNORECASE,
)
_ADDRESS_NAME = re.compile(
    r"host(name)?|server|port|database|db(name)?|schema|region|type|sslmode|project_id|client_email|universe_domain",
    re.IGNORECASE,
)
"""Matches the fields of a secret that only say where to connect. Errors are of little use without them."""
_FREE_FORM = {"env", "headers", "params", "query", "payload", "body", "options", "properties"}
"""The settings in which the user chooses the names."""

_URL = re.compile(r"(?<![\w+.-])[\w+.-]{1,30}://(?P<rest>[^\s\"'<>`]+)")
_USER = re.compile(r"(?P<user>[^:/?#]*)(?::(?!\d{1,5}(?:[/?#]|$))(?P<password>[^/?]*|[^@]*))?@")
_PARAMETER = re.compile(r"[?&;#](?P<name>[^?&;#=]+)=(?P<value>[^&;#]+)")
_PAIR = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]+)["']?
    (?: \s*(?::=|=|:)\s*b?(?: "(?P<double>(?:[^"\\\n]|\\.){1,4096})" | '(?P<single>(?:[^'\\\n]|\\.){1,4096})' )
      | ={(?P<braced>[^}\n]{1,512}+)}(?=;|$)
      | :\ ?(?P<after_colon>(?=\S{0,100}\d)[^\s"'(\[{=,;]{4,512}+)(?=[\s,;]|$)
      | =(?P<bare>[^\s"'&;(\[{=][^\s"'&;(\[{]{0,512}+)(?<![,)])(?=[\s"'&;]|$) )""",
    re.VERBOSE,
)
_SPACED_PASSWORD = re.compile(r";\s?(?:password|pwd)=(?P<value>[^;\n\"'{(]{1,512})", re.IGNORECASE)
"""Matches a password between semicolons, where it may hold spaces."""
_NAME = re.compile(r"(?<![\w.-])[\w.-]++(?=[\"']?\s{0,20}[:=])")
_LINE = re.compile(r"^[ \t]*(?:export )?(?P<name>[\w.-]+)[ \t]*(?:=|: )[ \t]*(?P<value>.+)$", re.MULTILINE)
_KNOWN_FORMAT = re.compile(
    r"""-----BEGIN[A-Z ]{1,30}PRIVATE\ KEY-----(?P<key>(?:[^-]|-(?!----))+)
    | \b(?:Bearer|Basic)\ (?P<token>(?=[\w.~+/-]{0,200}?(?:[\d=]|[a-z][A-Z]))[\w.~+/=-]{8,})
    | (?<![\w.-])[\w.-]++:(?P<mysql>[^\s/]{1,256})@(?:tcp|unix)\(""",
    re.VERBOSE,
)
_LOGIN = re.compile(
    r"[\w+]+://[^:/]*:(.+)@[^@]*|[\w.@-]+:(?!//|\d{1,5}(?:,|$))(\S+)|(?:Bearer|Basic|Token) (\S+)", re.IGNORECASE
)
"""Matches a whole secret that is a login. Its password may hold any character unescaped."""
_WORD = re.compile(r"[\w.~+=%:-]{16,}")


def is_credential_name(name: str) -> bool:
    return bool(_CERTAIN_NAME.search(name[-100:]) or _LIKELY_NAME.search(name[-100:]))


def in_text(text: str) -> list[Span]:
    """Finds private keys, and the passwords and tokens in URLs, connection strings, assignments and headers."""
    spans = [
        match.span(match.lastgroup or 0) for each in (_KNOWN_FORMAT, _SPACED_PASSWORD) for match in each.finditer(text)
    ]
    spans += (span for url in _URL.finditer(text) for span in _in_url(url))
    end = 0
    for name in _NAME.finditer(text):
        if name.start() >= end and _CERTAIN_NAME.search(name[0][-100:]) and (pair := _PAIR.match(text, name.start())):
            spans.append(pair.span(pair.lastgroup or 0))
            end = pair.end()
    return spans


def without_credentials(text: str) -> str:
    """Masks the credentials in a text."""
    return edited(text, lambda part: masked(part, in_text(part), HIDDEN))


def in_setting(path: Sequence[str | int], text: str) -> list[Span]:
    """Finds the credentials in a setting that is not declared `secret`."""
    if _FREE_FORM.intersection(path[:-1]) and (is_credential_name(str(path[-1])) or _is_random(text)):
        return [(0, len(text))] if text else []
    return in_text(text)


def plain_text_credentials(settings: Any, path: tuple[str | int, ...] = ()) -> Iterator[str]:
    """Yields every credential that `in_setting` finds, at any depth."""
    if type(settings) in (str, int):
        yield from (str(settings)[start:end] for start, end in in_setting(path, str(settings)))
    elif isinstance(settings, list) or (isinstance(settings, dict) and settings.keys() != {"secret"}):
        for key, value in settings.items() if isinstance(settings, dict) else enumerate(settings):
            yield from plain_text_credentials(value, (*path, key))


def parts_of(secret: str, depth: int = 3) -> set[str]:
    """Returns the secret, and each part of it that code may take out and quote alone."""
    parts = {secret, secret.strip(), *map(str.strip, secret.splitlines())}
    if depth:
        inner = {secret[start:end] for start, end in in_text(secret)}
        inner.update(_fields(secret), _path_and_query(secret), _decoded(secret))
        if login := _LOGIN.fullmatch(secret.strip()):
            inner.add(login[login.lastindex or 0])
        inner.update([unquote(each) for each in inner])
        parts.update(part for each in inner - {secret} for part in parts_of(each, depth - 1))
    return parts


def _merged(spans: Iterable[Span]) -> list[Span]:
    """Sorts the spans, and joins those that overlap or touch."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def masked(text: AnyStr, spans: Iterable[Span], mark: AnyStr) -> AnyStr:
    """Replaces these parts of a text with `mark`."""
    edges = [0, *(edge for span in _merged(spans) for edge in span), len(text)]
    return mark.join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


def _in_url(url: re.Match[str]) -> Iterator[Span]:
    """Yields the credentials in a URL: in its login, its parameters and its path."""
    text, (start, end) = url.string, url.span("rest")
    if login := _USER.match(text, start, end):
        is_template = re.fullmatch(r"\$?{.*}|%[sv]", login["password"] or "")
        if not is_template and (login["password"] is not None or _is_random(login["user"])):
            yield login.span("password" if login["password"] else "user")
        start = login.end()
    yield from (
        each.span("value") for each in _PARAMETER.finditer(text, start, end) if is_credential_name(each["name"])
    )
    if url[0].lower().startswith(("http", "ws")) and (path := re.compile(r"[/?]").search(text, start, end)):
        for word in _WORD.finditer(text, path.start(), end):
            name, equals, value = word[0].rstrip("=").rpartition("=")
            if _is_random(value):
                yield word.start() + len(name + equals), word.end()


def _is_random(text: str) -> bool:
    """Returns whether a text is one word with a UUID, or with a long run of letters and digits or of mixed case."""
    if not _WORD.fullmatch(text.replace("/", "")):
        return False
    runs = re.findall(r"[A-Za-z0-9]{16,}", text)
    mixed = (not run.isdigit() and (not run.isalpha() or len(re.findall("[a-z][A-Z]", run)) > 3) for run in runs)
    return any(mixed) or bool(re.search(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}", text))


def _fields(secret: str) -> Iterator[str]:
    """Yields the values in a secret that is JSON, `name=value` pairs, or lines as in `.env` or YAML."""
    pairs: Iterable[tuple[str, str]]
    try:
        pairs = list(_leaves(json.loads(secret, parse_int=str, parse_float=str), ""))
    except (ValueError, RecursionError):
        pairs = [(each["name"], each["value"].strip().strip("\"'")) for each in _LINE.finditer(secret)]
        pairs += re.findall(r"(?:^|[\s;&])([\w.-]+) ?= ?([^\s;&]+)", secret)
        pairs = [(name, value) for name, value in pairs if is_credential_name(name) or _is_random(value)]
    return (value for name, value in pairs if not _ADDRESS_NAME.fullmatch(name))


def _leaves(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else ((name, item) for item in value):
            yield from _leaves(item, key)


def _path_and_query(secret: str) -> Iterator[str]:
    """Yields the path and query of a secret URL, such as a webhook's. HTTP clients quote them without the host."""
    if url := re.fullmatch(r"https?://[^/?\s]+(\S{8,})", secret.strip()):
        yield url[1]
        values = (word.partition("=")[2] or word for word in re.split(r"[/?&]", url[1]))
        yield from (each for each in values if len(each) >= (16 if each.isalpha() and each.islower() else 8))


def _decoded(secret: str) -> Iterator[str]:
    """Yields the decoded text of a secret in base64, as for Basic authentication."""
    with suppress(ValueError):
        text = base64.b64decode(secret.strip(), validate=True).decode()
        if len(text) >= 6 and "".join(text.split()).isprintable():
            yield text
