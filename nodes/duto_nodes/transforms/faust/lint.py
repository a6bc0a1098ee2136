"""What Duto's app lacks, and what can be found wrong with a source without running any of it."""

import ast
import re
from collections.abc import Iterator

from duto_i18n import tr
from duto_nodes.transforms.faust.config import FILENAME, FaustConfig
from duto_runtime.sdk.nodetype import Flaw


def _lack(names: str, instead: str) -> dict[str, str]:
    return {
        name: tr("`{name}` is not available in Duto. {instead}", name=name, instead=instead) for name in names.split()
    }


ABSENT = {
    "faust": _lack("App", tr("Use `app = duto.app`, with `duto.input()` and `duto.output()` as its topics")),
    "app": _lack(tr("stream channel"), tr("Declare an agent that reads `duto.input()`"))
    | _lack(tr("task service"), tr("Use `app.timer`, or the start of an agent"))
    | _lack("page table_route topic_route web_server", tr("Send the results to an Output"))
    | _lack("GlobalTable SetGlobalTable", tr("Give both inputs the same key, and use `app.Table`"))
    | _lack("SetTable", "Use `app.Table` with `default=set`"),
    "stream": _lack(
        "group_by through", tr("Set the key in the node before this one, such as with `key` on an HTTP Input")
    )
    | _lack(
        tr("combine join left_join inner_join outer_join"), tr("Fill a table in one agent, and look it up in another")
    )
    | _lack("noack noack_take take_with_timestamp", tr("Keep the messages that must wait in a table")),
    "table": _lack("on_recover on_changelog_event", tr("A table is whole whenever an agent or a timer reads it")),
    "agent": _lack(tr("ask cast send map kvmap join kvjoin"), tr("Call a plain function, or send to the next node")),
}
"""By the kind of object, why each of these attributes is refused."""

_YIELDS = {
    ("duto", "app"): "app",
    ("app", "Table"): "table",
    ("app", "agent"): "agent",
    ("table", "tumbling"): "windowed",
    ("table", "hopping"): "windowed",
    **{("windowed", f"relative_to_{time}"): "windowed" for time in ("field", "now", "stream")},
    ("stream", "filter"): "stream",
    ("stream", "echo"): "stream",
}
_TABLES = ("table", "windowed")
_Names = dict[str, str | None]
_MUTATORS = re.compile("add|(append|extend|pop)(left)?|clear|discard|insert|remove|reverse|setdefault|sort|update")
_LOST_CHANGE = tr("a table's value is a copy, so this change would be lost. Assign it, as in `table[key] += [item]`")


def lint(config: FaustConfig) -> Iterator[Flaw]:
    try:
        compile(config.source, FILENAME, "exec", dont_inherit=True)
        yield from _absences(ast.parse(config.source), {})
    except SyntaxError as error:
        yield Flaw("source", error.msg, error.lineno)
    except (ValueError, RecursionError, MemoryError) as error:
        yield Flaw("source", f"Python cannot read it: {str(error) or 'it is nested too deeply'}")


def _absences(node: ast.AST, names: _Names) -> Iterator[Flaw]:
    """`names` has the kind of each variable in scope, so that another library's `group_by` passes."""
    if line := _lost_change(node, names):
        yield Flaw("source", _LOST_CHANGE, line)
    match node:
        case ast.Import():
            names.update({each.asname or each.name: each.name for each in node.names if each.name in ("duto", "faust")})
        case ast.ImportFrom(module="duto" | "faust" as module):
            names.update({each.asname or each.name: _YIELDS.get((module, each.name)) for each in node.names})
            yield from (flaw for each in node.names for flaw in _refusal(module, each.name, each.lineno))
        case ast.Attribute():
            yield from _refusal(_kind(node.value, names), node.attr, node.end_lineno)
        case ast.Call() if _kind(node, names) == "table":
            yield from (flaw for each in node.keywords for flaw in _refusal("table", each.arg, each.lineno))
        case ast.Name(ctx=ast.Store()):
            names.pop(node.id, None)
        case ast.Assign(targets=[ast.Name(name)]):
            yield from _absences(node.value, names)
            if (kind := _kind(node.value, names)) or name in names:
                names[name] = kind
            return
    own = _locals(node, names)
    inner = names if own is None else names | own
    for child in ast.iter_child_nodes(node):
        yield from _absences(child, inner)


def _lost_change(node: ast.AST, names: _Names) -> int | None:
    """The line of a statement that changes a value in place, straight from its table."""
    match node:
        case ast.Expr(ast.Call(func=ast.Attribute(changed, attr))) if _MUTATORS.fullmatch(attr):
            return node.lineno if _is_stored_value(changed, names) else None
        case ast.Subscript(changed, ctx=ast.Store() | ast.Del()) | ast.Attribute(changed, ctx=ast.Store() | ast.Del()):
            # `windowed[key][time] = value` writes to one window.
            is_window = isinstance(changed, ast.Subscript) and _kind(changed.value, names) == "windowed"
            return node.lineno if _is_stored_value(changed, names) and not is_window else None
    return None


def _is_stored_value(node: ast.expr, names: _Names) -> bool:
    """Whether it is `table[key]` or `table.get(key)`, or a part of one."""
    match node:
        case ast.Subscript(value) | ast.Call(func=ast.Attribute(value, "get" | "setdefault")):
            return _kind(value, names) in _TABLES or _is_stored_value(value, names)
        case ast.Attribute(value) | ast.Call(func=ast.Attribute(value, "current" | "now" | "value")):
            return _is_stored_value(value, names)
    return False


def _locals(node: ast.AST, names: _Names) -> _Names | None:
    """The parameters or loop variables of a node that has a scope. An agent's name is added to `names`."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
            parameters: _Names = dict.fromkeys(each.arg for each in node.args.args)
            is_agent = any(_kind(each, names) == "agent" for each in getattr(node, "decorator_list", ()))
            if parameters and is_agent and not isinstance(node, ast.Lambda):
                names[node.name], parameters[node.args.args[0].arg] = "agent", "stream"
            return parameters
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            targets = (part for each in node.generators for part in ast.walk(each.target))
            return dict.fromkeys(each.id for each in targets if isinstance(each, ast.Name))
    return None


def _kind(node: ast.expr, names: _Names) -> str | None:
    match node:
        case ast.Name():
            return names.get(node.id)
        case ast.Call(func=ast.Attribute() as method):
            return _kind(method, names)
        case ast.Attribute():
            return _YIELDS.get((_kind(node.value, names) or "", node.attr))
    return None


def _refusal(kind: str | None, name: str | None, line: int | None) -> Iterator[Flaw]:
    if reason := ABSENT.get("table" if kind in _TABLES else kind or "", {}).get(name or ""):
        yield Flaw("source", reason, line)
