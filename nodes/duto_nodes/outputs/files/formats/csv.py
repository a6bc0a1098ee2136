"""CSV as RFC 4180 has it, with a chosen delimiter and encoding."""

import csv
import io
import re
from typing import IO

import msgspec

from duto_nodes.outputs.files.column_types import text
from duto_nodes.outputs.files.tabular import Table, TableFormat
from duto_runtime import Rejected

_FORMULA = re.compile(r"[\t\r]|\s*[=+@]|\s*-(?![0-9][0-9.,]*([eE][-+]?[0-9]+)?\Z)")


class Csv(TableFormat):
    extension = ".csv"
    content_type = "text/csv"
    typed = False

    def admit(self, members: dict[str, msgspec.Raw]) -> None:
        encoding = self.config.encoding
        if encoding.startswith("utf"):
            return
        for name in self.config.columns or members:
            try:
                (name + text(bytes(members.get(name, b"null")))).encode(encoding)
            except UnicodeEncodeError as error:
                lacking = ord(error.object[error.start])
                raise Rejected(f"the field {name[:100]!r} holds U+{lacking:04X}, which {encoding} lacks") from None

    def write(self, table: Table, target: IO[bytes]) -> None:
        safe = _as_text if self.config.escape_formulas else str
        stream = io.TextIOWrapper(target, self.config.encoding, newline="")
        writer = csv.writer(stream, delimiter=self.config.delimiter)
        if self.config.header:
            writer.writerow(map(safe, table.names))
        writer.writerows([safe(text(value)) if value else "" for value in row] for row in table.rows())
        stream.detach()


def _as_text(content: str) -> str:
    return "'" + content if _FORMULA.match(content) else content
