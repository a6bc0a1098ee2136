"""What can be found wrong with a function without running any of it."""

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
        bound = {name.get_name() for name in names if name.is_local() or name.is_declared_global()}
        if "process" not in bound and not any(map(_imports_all, ast.walk(tree))):
            yield Flaw("source", tr("there is no function `process`: add `def process(message):` at the top level"), 1)
        functions = {each.name: each for each in tree.body if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)}
        for name, (call, count) in _CALLS.items():
            if name in functions and not _can_be_called(functions[name], count):
                yield Flaw(
                    "source",
                    tr("`{name}` must be declared as `def {call}:`", name=name, call=call),
                    functions[name].lineno,
                )


def _imports_all(node: ast.AST) -> bool:
    return isinstance(node, ast.alias) and node.name == "*"


def _can_be_called(function: ast.FunctionDef | ast.AsyncFunctionDef, count: int) -> bool:
    """With so many positional arguments. A decorator may make anything of a function."""
    if function.decorator_list:
        return True
    takes = function.args
    positional = len(takes.posonlyargs) + len(takes.args)
    fits = positional - len(takes.defaults) <= count and (count <= positional or takes.vararg is not None)
    return fits and None not in takes.kw_defaults and isinstance(function, ast.FunctionDef)
