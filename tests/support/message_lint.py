"""Finds English in the source that the message catalogue would miss: `python -m tests.support.message_lint [PATH…]`.

A string that no user reads as a sentence takes the comment `# verbatim` on its statement's first line or on its own.
A module that has only such strings takes a line `# verbatim file: REASON`.
"""

import ast
import re
import sys
from pathlib import Path
from string import Formatter

from duto_i18n import NUMBER_FORMAT

ROOT = Path(__file__).parents[2]
PACKAGES = [ROOT / name / f"duto_{name}" for name in ("runtime", "nodes", "medallion", "deploy", "controlplane")]
# The Python function's SDK runs where Duto cannot be imported, and the conformance suites speak to developers.
_SKIPPED = ("transforms/python/sdk/", "duto_runtime/testing/", "store/migrations/")
_PROSE = re.compile(r"(?<![\w.%-])(?:[A-Za-z][a-z']*[,:.]? (?:\0 )?[a-z]{2,}\b|[A-Za-z][a-z]+ \0|\0 [a-z]{2,}\b)")
_SQL = re.compile(r"\b(SELECT|INSERT|UPDATE|DELETE|CREATE|ALTER|DROP|SET|FROM|WHERE|AS|IS|ON|AND|OR|THEN)\b")
_NOT_SHOWN = re.compile(
    r"log\.\w+|logging\.\w+|re\.\w+|AssertionError|.*\.(startswith|endswith|removeprefix|removesuffix)"
)


def _words(node):
    if isinstance(node, ast.JoinedStr):
        return "".join(part.value if isinstance(part, ast.Constant) else "\0" for part in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _is_marked(node):
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) in ("tr", "trn")


def _template_faults(call):
    plural = call.func.id == "trn"
    templates = call.args[: 1 + plural]
    if len(call.args) != (3 if plural else 1) or not all(isinstance(each, ast.Constant) for each in templates):
        yield "write the template as a literal, and its parameters by name"
        return
    try:
        fields = [
            each[1:] for template in templates for each in Formatter().parse(template.value) if each[1] is not None
        ]
    except ValueError as error:
        yield str(error)
        return
    given, used = (
        {each.arg for each in call.keywords},
        {name for name, _, _ in fields} - ({"count"} if plural else set()),
    )
    if given != used:
        yield f"the template has {sorted(used)}, and the call gives {sorted(map(str, given))}"
    if any(conversion or not NUMBER_FORMAT.fullmatch(format) for _, format, conversion in fields):
        yield "a template may format only numbers"


def unmarked(node, lines, raised=False):
    """Yields the strings below `node` that read as English, or that are pasted together into an error."""
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    if is_docstring or isinstance(node, ast.Assert | ast.Compare):
        return
    simple = isinstance(node, ast.stmt) and not hasattr(node, "body")
    own = lines[node.lineno - 1 : node.end_lineno if _words(node) else node.lineno] if simple or _words(node) else ()
    if any("# verbatim" in line for line in own):
        return
    if isinstance(node, ast.Call) and _NOT_SHOWN.fullmatch(ast.unparse(node.func)):
        return
    if words := _words(node):
        if (raised and isinstance(node, ast.JoinedStr)) or (_PROSE.search(words) and not _SQL.search(words)):
            yield node
        return
    children = ast.iter_child_nodes(node)
    if _is_marked(node):
        children = [*node.args[1 + (node.func.id == "trn") :], *node.keywords]
    for child in children:
        is_raised = isinstance(node, ast.Raise) or (raised and isinstance(node, ast.Call) and not _is_marked(node))
        yield from unmarked(child, lines, is_raised)


def faults(source):
    """Yields each line number with what is wrong there."""
    tree = ast.parse(source)
    for call in filter(_is_marked, ast.walk(tree)):
        yield from ((call.lineno, fault) for fault in _template_faults(call))
    for string in (node for node in ast.walk(tree) if isinstance(node, ast.JoinedStr)):
        if any(map(_is_marked, ast.walk(string))):
            yield string.lineno, "an f-string hides tr() from the catalogue"
    if "# verbatim file: " not in source:
        for node in unmarked(tree, source.split("\n")):
            yield node.lineno, f"mark this with tr(), or with `# verbatim`: {ast.unparse(node)[:80]}"


def sources(paths=PACKAGES):
    found = (file for path in paths for file in ([path] if path.is_file() else sorted(path.rglob("*.py"))))
    return [file for file in found if not any(part in str(file) for part in _SKIPPED)]


def report(paths=PACKAGES):
    return [f"{file}:{line}: {fault}" for file in sources(paths) for line, fault in faults(file.read_text())]


if __name__ == "__main__":
    sys.exit("\n".join(report(list(map(Path, sys.argv[1:])) or PACKAGES)) or None)
