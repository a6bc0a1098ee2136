"""Writes the message catalogue from the source. `make messages` runs it."""

import inspect
from io import BytesIO
from pathlib import Path

from babel.messages import Catalog
from babel.messages.extract import extract_from_dir
from babel.messages.pofile import write_po

from duto_runtime.sdk.nodetype import installed_types

ROOT = Path(__file__).parents[1]
TEMPLATE = ROOT / "i18n/duto_i18n/locale/duto.pot"
PACKAGES = ("runtime", "nodes", "medallion", "deploy", "controlplane")

_HEADER = b"""# Every text that Duto shows to a user. `make messages` writes this file.
msgid ""
msgstr ""
"Project-Id-Version: duto\\n"
"Content-Type: text/plain; charset=utf-8\\n"

"""


def template() -> bytes:
    """Leaves out line numbers and dates, so that the file changes only when a text does."""
    catalog = Catalog()
    for package in PACKAGES:
        folder = f"{package}/duto_{package}"
        for file, _, id, notes, _ in extract_from_dir(
            ROOT / folder, keywords={"tr": (1,), "trn": (1, 2)}, comment_tags=["Translators:"]
        ):
            catalog.add(id, locations=[(f"{folder}/{file}", 0)], auto_comments=notes)
    for name, declared in installed_types().items():
        if declared.config.__module__.startswith("duto_nodes."):
            summary = (inspect.getdoc(declared.config) or "").partition("\n\n")[0]
            catalog.add(summary, auto_comments=[f"The summary of {name}. It has no parameters."])
    write_po(written := BytesIO(), catalog, width=120, omit_header=True, sort_by_file=True, include_lineno=False)
    return _HEADER + written.getvalue()


if __name__ == "__main__":
    TEMPLATE.write_bytes(template())
