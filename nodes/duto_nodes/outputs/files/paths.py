"""Path templates whose results stay inside the base folder, and are valid on POSIX, Windows and GCS."""

import re
from datetime import date

from duto_i18n import tr
from duto_runtime import Message, Rejected, Template
from duto_runtime.sdk.cron import Cron
from duto_runtime.sdk.template import field_text

MAX_NAME_BYTES = 180
"""Of one file or folder name. File systems allow 255, and the rest is kept for what Duto adds."""
MAX_PATH_BYTES = 700
EMPTY = "%empty"

_FORBIDDEN = r'\\<>:"|?*\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff'
_IN_LITERAL = re.compile(f"[{_FORBIDDEN}]")
_IN_FIELD = re.compile(rf"[{_FORBIDDEN}/%]|\A[. ]|[. ]\Z")
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|\Z)", re.IGNORECASE)
_EXTENSION = re.compile(r"(\.[a-z][a-z0-9]{0,9})?(\.gz)?\Z", re.IGNORECASE)
_TABLE_FIELDS = {"topic", "schema", "table"}
_PARTS = {"date": r"[0-9]{4}-[0-9]{2}-[0-9]{2}", **dict.fromkeys(_TABLE_FIELDS, "([^/]*?)")}


def escape(text: str) -> str:
    """Percent-encode what a name cannot hold. Different texts give different results."""
    return _IN_FIELD.sub(lambda found: _percent(found[0]), text) or EMPTY


def _percent(text: str) -> str:
    return "".join(f"%{byte:02X}" for byte in text.encode())


class PathTemplate:
    """`extension` is the one that the template's own text ends in, if any; `stem` gives all that comes before it."""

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
        self._parts = re.compile(
            re.escape(self._literals[0]) + "".join(_PARTS.get(name, "[^/]*?") + literal for name, literal in parts)
        )

    def table(self, stem: str) -> str:
        """Names the files that make one table with this one: of the same top folder, topic, schema and table."""
        found = None if _TABLE_FIELDS.isdisjoint(self.fields) else self._parts.fullmatch(stem)
        return "/".join([self._literals[0].rpartition("/")[0], *(found.groups() if found else ())])

    def stem(self, message: Message, day: date | None = None) -> str:
        """`day` stands in for the message's own `{date}`. Raises `Rejected` for a missing field or a long name."""
        path = self._literals[0]
        for name, literal in zip(self.fields, self._literals[1:], strict=True):
            text = str(day) if day and name == "date" else field_text(message, name)
            path += escape(text[: MAX_NAME_BYTES + 1]) + literal
        path = "/".join(_percent(name[0]) + name[1:] if _DEVICE.match(name) else name for name in path.split("/"))
        if excess := _excess(path + self.extension):
            raise Rejected(tr("the message's fields make a path in which {excess}", excess=excess))
        return path


def _check_literals(path: str) -> None:
    if found := _IN_LITERAL.search(path):
        raise ValueError(f"a path cannot hold {found[0]!r}. Folders are separated by /")
    for name in path.split("/"):
        if name in ("", ".", ".."):
            raise ValueError(
                tr("a path stays inside `folder`, so it cannot be empty, start with / beside it, or hold //, . or ..")
            )
        if name.endswith((".", " ")) or _DEVICE.match(name):
            raise ValueError(
                tr("Windows refuses a name that ends in a dot or space, or is a device like NUL. Change it")
            )
    if excess := _excess(path):
        raise ValueError(excess)


def _excess(path: str) -> str | None:
    encoded = path.encode()
    if max(map(len, encoded.split(b"/"))) > MAX_NAME_BYTES:
        return tr("a file or folder name is longer than {max_name_bytes} bytes", max_name_bytes=MAX_NAME_BYTES)
    return (
        tr("the whole is longer than {max_path_bytes} bytes", max_path_bytes=MAX_PATH_BYTES)
        if len(encoded) > MAX_PATH_BYTES
        else None
    )


class Schedule:
    """A window holds its first instant and not its last. Times are milliseconds since 1970."""

    def __init__(self, expression: str, timezone: str = "UTC") -> None:
        self._cron = Cron(expression, timezone)
        self.at_most_daily = self._cron.at_most_daily
        self._known = range(0)

    def end(self, timestamp: int) -> int:
        """When the window that holds this time ends."""
        if timestamp not in self._known:
            self._known = range(timestamp, self._cron.next(timestamp // 1000) * 1000)
        return self._known.stop

    def date(self, timestamp: int) -> date:
        """The day of the window's last moment, so one that ends at midnight has the day that it covers."""
        return self._cron.local(self.end(timestamp) // 1000 - 1).date()
