"""Decides which file a message goes to, from the path template and the schedule's windows.

Every path stays inside the base folder, and is valid on POSIX, Windows and GCS.
"""

import re
from datetime import date

from duto_i18n import tr
from duto_runtime import Message, Rejected, Template
from duto_runtime.sdk.cron import Cron
from duto_runtime.sdk.template import field_text

MAX_NAME_BYTES = 180
"""The limit for one file or folder name. File systems allow 255, and the rest is kept for what Duto adds."""
MAX_PATH_BYTES = 700
EMPTY = "%empty"
"""What an empty field becomes in a path."""

_FORBIDDEN = r'\\<>:"|?*\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff'
_FORBIDDEN_IN_LITERAL = re.compile(f"[{_FORBIDDEN}]")
_ESCAPED_IN_FIELD = re.compile(rf"[{_FORBIDDEN}/%]|\A[. ]|[. ]\Z")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|\Z)", re.IGNORECASE)
_EXTENSION = re.compile(r"(\.[a-z][a-z0-9]{0,9})?(\.gz)?\Z", re.IGNORECASE)
_TABLE_FIELDS = {"topic", "schema", "table"}
_FIELD_PATTERNS = {"date": r"[0-9]{4}-[0-9]{2}-[0-9]{2}", **dict.fromkeys(_TABLE_FIELDS, "([^/]*?)")}


def escape(text: str) -> str:
    """Percent-encodes what a name cannot hold. Different texts give different results."""
    return _ESCAPED_IN_FIELD.sub(lambda match: _percent_encode(match[0]), text) or EMPTY


def _percent_encode(text: str) -> str:
    return "".join(f"%{byte:02X}" for byte in text.encode())


class PathTemplate:
    """Renders the setting `path`. A stem is the rendered path without the `extension` that the template ends in."""

    def __init__(self, text: str) -> None:
        template = Template(text)
        _check_literals("x".join(template.literals))
        self.fields = template.fields
        self._literals = template.literals
        self.extension = next(_EXTENSION.finditer(self._literals[-1]))[0]
        self._literals[-1] = self._literals[-1].removesuffix(self.extension)
        if not "x".join(self._literals).rpartition("/")[2]:
            raise ValueError(
                tr("the file needs a name before {extension}, like part{extension}", extension=self.extension)
            )
        parts = zip(self.fields, map(re.escape, self._literals[1:]), strict=True)
        self._stem_pattern = re.compile(
            re.escape(self._literals[0])
            + "".join(_FIELD_PATTERNS.get(name, "[^/]*?") + literal for name, literal in parts)
        )

    def table_of(self, stem: str) -> str:
        """Names the table that a file belongs to. Files of one top folder, topic, schema and table share a schema."""
        match = None if _TABLE_FIELDS.isdisjoint(self.fields) else self._stem_pattern.fullmatch(stem)
        return "/".join([self._literals[0].rpartition("/")[0], *(match.groups() if match else ())])

    def stem(self, message: Message, day: date | None = None) -> str:
        """Returns the message's stem, with `day` as its `{date}` if given. Raises `Rejected` if it has no valid one."""
        path = self._literals[0]
        for name, literal in zip(self.fields, self._literals[1:], strict=True):
            text = str(day) if day and name == "date" else field_text(message, name)
            path += escape(text[: MAX_NAME_BYTES + 1]) + literal
        path = "/".join(
            _percent_encode(name[0]) + name[1:] if _WINDOWS_DEVICE.match(name) else name for name in path.split("/")
        )
        if problem := _length_problem(path + self.extension):
            raise Rejected(tr("the message's fields make an invalid path: {problem}", problem=problem))
        return path


def _check_literals(path: str) -> None:
    if match := _FORBIDDEN_IN_LITERAL.search(path):
        raise ValueError(tr("a path cannot hold {character}. Folders are separated by /", character=repr(match[0])))
    for name in path.split("/"):
        if name in ("", ".", ".."):
            raise ValueError(
                tr(
                    "a path must stay inside `folder`, so it cannot be empty or hold //, . or .., and it cannot "
                    "start with / when `folder` is set"
                )
            )
        if name.endswith((".", " ")) or _WINDOWS_DEVICE.match(name):
            raise ValueError(
                tr("Windows refuses a name that ends in a dot or space, or is a device like NUL. Change it")
            )
    if problem := _length_problem(path):
        raise ValueError(problem)


def _length_problem(path: str) -> str | None:
    encoded = path.encode()
    if max(map(len, encoded.split(b"/"))) > MAX_NAME_BYTES:
        return tr("a file or folder name is longer than {limit} bytes", limit=MAX_NAME_BYTES)
    if len(encoded) > MAX_PATH_BYTES:
        return tr("the whole path is longer than {limit} bytes", limit=MAX_PATH_BYTES)
    return None


class WindowSchedule:
    """Divides time into windows between the ticks of a cron expression.

    A window includes its start and excludes its end. Times are milliseconds since 1970.
    """

    def __init__(self, expression: str, timezone: str = "UTC") -> None:
        self._cron = Cron(expression, timezone)
        self.at_most_daily = self._cron.at_most_daily
        self._last_window = range(0)

    def window_end(self, timestamp: int) -> int:
        """Returns the end of the window that holds this time."""
        if timestamp not in self._last_window:
            self._last_window = range(timestamp, self._cron.next(timestamp // 1000) * 1000)
        return self._last_window.stop

    def date(self, timestamp: int) -> date:
        """Returns the day of the window's last second, so one that ends at midnight has the day that it covers."""
        return self._cron.local(self.window_end(timestamp) // 1000 - 1).date()
