"""Declares a node type, and finds the installed ones."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

from duto_i18n import join, tr
from duto_runtime.sdk.errors import Misconfigured
from duto_runtime.sdk.message import Message
from duto_runtime.sdk.node import Input, Listener, Node, Output, Transform
from duto_runtime.sdk.settings import NodeConfig

ENTRY_POINTS = "duto.nodes"
_CONTRACTS: dict[str, tuple[type, ...]] = {"input": (Input, Listener), "transform": (Transform,), "output": (Output,)}


@dataclass(frozen=True)
class Workshop:
    """The resources that `NodeType.build` may use."""

    cache: Path
    """A folder that is kept between builds. Several processes may build in it at the same time."""
    program: Callable[[str], Path]
    """Finds a program such as `go`, and installs it if needed."""
    withheld: Sequence[str] = ()
    """The paths that users' code must not reach, such as Duto's home."""


@dataclass(frozen=True)
class Build:
    """A compiled executable. Its `key` is a hash of the platform and of everything that went into it."""

    key: str
    path: Path


@dataclass(frozen=True)
class Flaw:
    """A problem in a setting that holds code. `line` is a line number in the user's own text."""

    setting: str
    message: str
    line: int | None = None


@dataclass(frozen=True)
class Proposal:
    """The settings that would suit some messages. Each note says what they leave out, and why."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()


class BuildFailed(Exception):
    """The code in a node's settings does not compile."""

    def __init__(self, *flaws: Flaw) -> None:
        super().__init__(join("; ", (flaw.message for flaw in flaws)))
        self.flaws = flaws


@dataclass(frozen=True)
class NodeType:
    """Declares a node type: its settings, and the class that runs it.

    An entry point in the group `duto.nodes` refers to it. The entry point's name, like `output.postgres`, is the type's
    name.
    """

    config: type[NodeConfig]
    node: type[Node[Any]] | str
    """The node's class, or the text `module:Class`, which keeps its driver out of every other process."""
    requires: tuple[str, ...] = ()
    """The modules that the class needs."""
    install: str = ""
    """The requirement that installs those modules, like `duto[snowflake]`."""
    build: Callable[[Any, Workshop], Build] | None = None
    """Compiles a config when it is published, or raises `BuildFailed`. It must be quick when nothing has changed."""
    lint: Callable[[Any], Iterable[Flaw]] | None = None
    """Finds the problems in a config's code during validation.

    It runs in the control plane, so it must not run that code.
    """
    sandbox: Literal["child", "process"] | None = None
    """Where the node runs users' code, if any: in a child started by `sandbox.spawn`, or in its own process."""
    propose: Callable[[Mapping[str, Any], Sequence[Message]], Proposal] | None = None
    """Proposes a Transform's settings from messages that reach it. It gets the draft's, which may be invalid."""

    def missing(self) -> list[str]:
        """Returns the required modules that are not installed."""
        return [module for module in self.requires if not is_installed(module)]

    def load(self) -> type[Node[Any]]:
        """Returns the node's class, importing it if it was given by name."""
        return resolve_name(self.node) if isinstance(self.node, str) else self.node


def is_installed(module: str) -> bool:
    """Returns whether a module can be imported. Only its parent packages are imported to find out."""
    try:
        # Once imported, Faust has no spec.
        return sys.modules.get(module) is not None or find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def node_type(name: str) -> NodeType:
    """Loads one installed type without importing the others."""
    return declared_type(entry_points(group=ENTRY_POINTS)[name])


@cache
def installed_types() -> dict[str, NodeType]:
    """Loads every installed type, by name."""
    return {
        point.name: declared_type(point) for point in sorted(entry_points(group=ENTRY_POINTS), key=lambda p: p.name)
    }


def declared_type(point: EntryPoint) -> NodeType:
    """Loads the type that an entry point declares, without importing a class that is given by name.

    Raises `Misconfigured` for a declaration that no pipeline could run.
    """
    entry = tr('the entry point "{name}" = "{value}"', name=point.name, value=point.value)
    contracts = _CONTRACTS.get(point.name.partition(".")[0])
    if contracts is None:
        raise Misconfigured(tr("{entry} must have a name that starts with input., transform. or output.", entry=entry))
    declared = point.load()
    if not isinstance(declared, NodeType):
        raise Misconfigured(tr("{entry} must refer to a NodeType, like NODE = NodeType(Config, Class)", entry=entry))
    if not isinstance(declared.node, str) and not issubclass(declared.node, contracts):
        if Listener in contracts:
            raise Misconfigured(tr("{entry} needs a subclass of Input or Listener", entry=entry))
        raise Misconfigured(tr("{entry} needs a subclass of {base}", entry=entry, base=contracts[0].__name__))
    return declared
