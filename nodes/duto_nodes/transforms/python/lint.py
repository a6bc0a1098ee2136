"""Finds errors in a Python function without running any of its code."""

import ast
import symtable
from collections.abc import Iterator

from duto_i18n import tr
from duto_nodes.transforms.python.config import PythonConfig
from duto_runtime.sdk.nodetype import Flaw

_FILE = "<source>"
_CALLS = {"process": ("process(message)", 1), "init": ("init()", 0)}


def lint(config: PythonConfig) -> Iterator[Flaw]:
    try:
        compile(config.source, _FILE, "exec", dont_inherit=True)  # The parser alone lets a stray `return` pass.
        tree = ast.parse(config.source, _FILE)
        names = symtable.symtable(config.source, _FILE, "exec").get_symbols()
    except SyntaxError as error:
        yield Flaw("source", error.msg, error.lineno)
    except ValueError as error:
        yield Flaw("source", str(error))
    except (RecursionError, MemoryError):
        yield Flaw("source", tr("the code is nested too deeply for Python: split its longest expression"))
    else:
        defined = {name.get_name() for name in names if name.is_local() or name.is_declared_global()}
        if "process" not in defined and not any(map(_is_star_import, ast.walk(tree))):
            yield Flaw("source", tr("there is no function `process`: add `def process(message):` at the top level"), 1)
        functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
        for name, (call, count) in _CALLS.items():
            if name in functions and not _can_be_called(functions[name], count):
                message = tr("`{name}` must be declared as `def {signature}:`", name=name, signature=call)
                yield Flaw("source", message, functions[name].lineno)


def _is_star_import(node: ast.AST) -> bool:
    return isinstance(node, ast.alias) and node.name == "*"


def _can_be_called(function: ast.FunctionDef | ast.AsyncFunctionDef, count: int) -> bool:
    """Says whether it can be called with `count` positional arguments. A decorator may change that, so it passes."""
    if function.decorator_list:
        return True
    arguments = function.args
    positional = len(arguments.posonlyargs) + len(arguments.args)
    has_enough = count >= positional - len(arguments.defaults)
    has_room = count <= positional or arguments.vararg is not None
    has_required_keyword = None in arguments.kw_defaults
    is_async = isinstance(function, ast.AsyncFunctionDef)
    return has_enough and has_room and not has_required_keyword and not is_async
