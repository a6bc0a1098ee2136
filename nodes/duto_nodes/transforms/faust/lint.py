"""Lists the Faust features that Duto lacks, and finds errors in a source without running any of its code."""

import ast
import re
from collections.abc import Iterator

from duto_i18n import tr
from duto_nodes.transforms.faust.config import FILENAME, FaustConfig
from duto_runtime.sdk.nodetype import Flaw


def _unsupported(names: list[str], alternative: str) -> dict[str, str]:
    return {
        name: tr("`{name}` is not available in Duto. {alternative}", name=name, alternative=alternative)
        for name in names
    }


UNSUPPORTED = {
    "faust": _unsupported(["App"], tr("Use `app = duto.app`, with `duto.input()` and `duto.output()` as its topics")),
    "app": {
        **_unsupported(["stream", "channel"], tr("Declare an agent that reads `duto.input()`")),
        **_unsupported(["task", "service"], tr("Use `app.timer`, or the start of an agent")),
        **_unsupported(["page", "table_route", "topic_route", "web_server"], tr("Send the results to an Output")),
        **_unsupported(["GlobalTable", "SetGlobalTable"], tr("Give both inputs the same key, and use `app.Table`")),
        **_unsupported(["SetTable"], tr("Use `app.Table` with `default=set`")),
    },
    "stream": {
        **_unsupported(
            ["group_by", "through"], tr("Set the key in the node before this one, such as with `key` on an HTTP Input")
        ),
        **_unsupported(
            ["combine", "join", "left_join", "inner_join", "outer_join"],
            tr("Fill a table in one agent, and look it up in another"),
        ),
        **_unsupported(
            ["noack", "noack_take", "take_with_timestamp"], tr("Keep the messages that must wait in a table")
        ),
    },
    "table": _unsupported(
        ["on_recover", "on_changelog_event"], tr("A table is fully restored before an agent or a timer reads it")
    ),
    "agent": _unsupported(
        ["ask", "cast", "send", "map", "kvmap", "join", "kvjoin"], tr("Call a plain function, or send to the next node")
    ),
}
"""The attributes that Duto does not support, by the kind of object, each with its error message."""

_ATTRIBUTE_KINDS = {
    ("duto", "app"): "app",
    ("app", "Table"): "table",
    ("app", "agent"): "agent",
    ("table", "tumbling"): "windowed",
    ("table", "hopping"): "windowed",
    **{("windowed", f"relative_to_{time}"): "windowed" for time in ("field", "now", "stream")},
    ("stream", "filter"): "stream",
    ("stream", "echo"): "stream",
}
"""The kind of object that an attribute or method gives, by the kind of its owner and its name."""
_TABLE_KINDS = ("table", "windowed")
_KindsByName = dict[str, str | None]
_MUTATORS = re.compile("add|(append|extend|pop)(left)?|clear|discard|insert|remove|reverse|setdefault|sort|update")
_LOST_CHANGE = tr("a table's value is a copy, so this change would be lost. Assign it, as in `table[key] += [item]`")


def lint(config: FaustConfig) -> Iterator[Flaw]:
    try:
        compile(config.source, FILENAME, "exec", dont_inherit=True)
        yield from _find_flaws(ast.parse(config.source), {})
    except SyntaxError as error:
        yield Flaw("source", error.msg, error.lineno)
    except (ValueError, RecursionError, MemoryError) as error:
        yield Flaw("source", tr("Python cannot read it: {error}", error=str(error) or tr("it is nested too deeply")))


def _find_flaws(node: ast.AST, names: _KindsByName) -> Iterator[Flaw]:
    """Yields the uses of unsupported features, and the table changes that would be lost, under this node.

    `names` holds the kind of each variable in scope, so that another library's `group_by` is not reported.
    """
    if line := _lost_change_line(node, names):
        yield Flaw("source", _LOST_CHANGE, line)
    match node:
        case ast.Import():
            names.update({each.asname or each.name: each.name for each in node.names if each.name in ("duto", "faust")})
        case ast.ImportFrom(module="duto" | "faust" as module):
            names.update({each.asname or each.name: _ATTRIBUTE_KINDS.get((module, each.name)) for each in node.names})
            yield from (flaw for each in node.names for flaw in _check_supported(module, each.name, each.lineno))
        case ast.Attribute():
            yield from _check_supported(_infer_kind(node.value, names), node.attr, node.end_lineno)
        case ast.Call() if _infer_kind(node, names) == "table":
            yield from (flaw for each in node.keywords for flaw in _check_supported("table", each.arg, each.lineno))
        case ast.Name(ctx=ast.Store()):
            names.pop(node.id, None)
        case ast.Assign(targets=[ast.Name(name)]):
            yield from _find_flaws(node.value, names)
            if (kind := _infer_kind(node.value, names)) or name in names:
                names[name] = kind
            return
    local_names = _scope_variables(node, names)
    inner_names = names if local_names is None else names | local_names
    for child in ast.iter_child_nodes(node):
        yield from _find_flaws(child, inner_names)


def _lost_change_line(node: ast.AST, names: _KindsByName) -> int | None:
    """Returns the line of a statement that changes a table's value in place, which the table would not keep."""
    match node:
        case ast.Expr(ast.Call(func=ast.Attribute(changed, attr))) if _MUTATORS.fullmatch(attr):
            return node.lineno if _is_stored_value(changed, names) else None
        case ast.Subscript(changed, ctx=ast.Store() | ast.Del()) | ast.Attribute(changed, ctx=ast.Store() | ast.Del()):
            # `windowed[key][time] = value` writes to one window.
            is_window = isinstance(changed, ast.Subscript) and _infer_kind(changed.value, names) == "windowed"
            return node.lineno if _is_stored_value(changed, names) and not is_window else None
    return None


def _is_stored_value(node: ast.expr, names: _KindsByName) -> bool:
    """Says whether the expression is `table[key]` or `table.get(key)`, or a part of one."""
    match node:
        case ast.Subscript(value) | ast.Call(func=ast.Attribute(value, "get" | "setdefault")):
            return _infer_kind(value, names) in _TABLE_KINDS or _is_stored_value(value, names)
        case ast.Attribute(value) | ast.Call(func=ast.Attribute(value, "current" | "now" | "value")):
            return _is_stored_value(value, names)
    return False


def _scope_variables(node: ast.AST, names: _KindsByName) -> _KindsByName | None:
    """Returns the parameters or loop variables of a node that opens a scope. Adds an agent's name to `names`."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
            parameters: _KindsByName = dict.fromkeys(each.arg for each in node.args.args)
            is_agent = any(_infer_kind(each, names) == "agent" for each in getattr(node, "decorator_list", ()))
            if parameters and is_agent and not isinstance(node, ast.Lambda):
                names[node.name], parameters[node.args.args[0].arg] = "agent", "stream"
            return parameters
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            targets = (part for each in node.generators for part in ast.walk(each.target))
            return dict.fromkeys(each.id for each in targets if isinstance(each, ast.Name))
    return None


def _infer_kind(node: ast.expr, names: _KindsByName) -> str | None:
    match node:
        case ast.Name():
            return names.get(node.id)
        case ast.Call(func=ast.Attribute() as method):
            return _infer_kind(method, names)
        case ast.Attribute():
            return _ATTRIBUTE_KINDS.get((_infer_kind(node.value, names) or "", node.attr))
    return None


def _check_supported(kind: str | None, name: str | None, line: int | None) -> Iterator[Flaw]:
    if reason := UNSUPPORTED.get("table" if kind in _TABLE_KINDS else kind or "", {}).get(name or ""):
        yield Flaw("source", reason, line)
