"""Rewrites a user's regular expression in the syntax on which all warehouses agree."""

import re
import warnings

from duto_i18n import tr

_CLASSES = {"d": "0-9", "w": "A-Za-z0-9_", "s": " \t\r\n"}
_TOKEN = re.compile(r"\[\^?\]?(?:\\.|[^\]])*\]|\\.|\(\?.|(?:[*+?]|\{[0-9,]*\})[?+]?|.", re.DOTALL)
_MAX_REPEATS = 255


def portable_regex(pattern: str) -> str:
    """Rewrites a pattern so that its character classes are ASCII, and `.` matches anything but a line break."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            re.compile(pattern)
    except (re.error, FutureWarning, OverflowError, RecursionError) as error:
        raise ValueError(tr("this is not a regular expression that Duto accepts: {error}", error=error)) from None
    return "".join(map(_rewrite_token, _TOKEN.findall(pattern)))


def _rewrite_token(token: str) -> str:
    if token[0] == "[":
        return re.sub(r"\\.", lambda match: _CLASSES.get(match[0][1]) or _rewrite_escape(match[0]), token)
    if token[0] == "\\":
        members = _CLASSES.get(token[1].lower())
        return f"[{'^' * token[1].isupper()}{members}]" if members else _rewrite_escape(token)
    if token[0] in "*+?{" and len(token) > 1:
        counts = re.fullmatch(r"\{([0-9]+)(?:,([0-9]*))?\}", token)
        if not counts or max(int(count or 0) for count in counts.groups()) > _MAX_REPEATS:
            raise ValueError(
                tr(
                    "repeat with *, +, ? or {{m,n}} up to {limit}, and not with {token}",
                    limit=_MAX_REPEATS,
                    token=token,
                )
            )
    if token.startswith("(?") and token != "(?:":
        raise ValueError(tr("not every warehouse has flags, names or look-arounds. Leave out what begins with (?"))
    return {".": "[^\n]", "(?:": "(", "{": r"\{"}.get(token, token)


def _rewrite_escape(token: str) -> str:
    if token[1].isalnum():
        raise ValueError(
            tr("{token} does not mean the same in every warehouse. Use \\d, \\w, \\s or [...]", token=token)
        )
    return token if token[1] in r"\.^$*+?()[]{}|-" else token[1]
