"""Declaring a node type, and finding the installed ones."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

from duto_i18n import tr
from duto_runtime.sdk.errors import Misconfigured
from duto_runtime.sdk.node import Input, Listener, Node, Output, Transform
from duto_runtime.sdk.settings import NodeConfig

ENTRY_POINTS = "duto.nodes"
_CONTRACTS: dict[str, tuple[type, ...]] = {"input": (Input, Listener), "transform": (Transform,), "output": (Output,)}


@dataclass(frozen=True)
class Workshop:
    """What a build may use."""

    cache: Path
    """Kept between builds, and shared by processes that may build at the same time."""
    program: Callable[[str], Path]
    """Finds a program such as `go`, installing it if need be."""
    withheld: Sequence[str] = ()
    """The paths that users' code must not reach, such as Duto's home."""


@dataclass(frozen=True)
class Build:
    """An executable. Its `key` is a hash of all that went into it, with the platform."""

    key: str
    path: Path


@dataclass(frozen=True)
class Flaw:
    """What is wrong with a setting that holds code; `line` counts in the user's own text."""

    setting: str
    message: str
    line: int | None = None


class BuildFailed(Exception):
    def __init__(self, *flaws: Flaw) -> None:
        super().__init__("; ".join(flaw.message for flaw in flaws))
        self.flaws = flaws


@dataclass(frozen=True)
class NodeType:
    """What an entry point in `duto.nodes` refers to. The entry point's name, like `output.postgres`, is the type."""

    config: type[NodeConfig]
    node: type[Node[Any]] | str
    """The class, or `module:Class` to keep its driver out of every other process."""
    requires: tuple[str, ...] = ()
    """Modules that the class needs."""
    install: str = ""
    """The requirement that brings them, like `duto[snowflake]`."""
    build: Callable[[Any, Workshop], Build] | None = None
    """Compiles a config at publish, or raises `BuildFailed`. Must be quick when nothing changed."""
    lint: Callable[[Any], Iterable[Flaw]] | None = None
    """Finds the flaws in a config's code at validation. It runs in the control plane, so it must not run that code."""
    sandbox: Literal["child", "process"] | None = None
    """Where it runs users' code: in a child that it starts by `sandbox.spawn`, or in the node's own process."""

    def missing(self) -> list[str]:
        return [module for module in self.requires if not is_installed(module)]

    def load(self) -> type[Node[Any]]:
        return resolve_name(self.node) if isinstance(self.node, str) else self.node


def is_installed(module: str) -> bool:
    """Found without importing it, though the packages above it are imported."""
    try:
        # Once imported, Faust has no spec.
        return sys.modules.get(module) is not None or find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def node_type(name: str) -> NodeType:
    """Load one type without importing the others."""
    return declared_type(entry_points(group=ENTRY_POINTS)[name])


@cache
def installed_types() -> dict[str, NodeType]:
    return {
        point.name: declared_type(point) for point in sorted(entry_points(group=ENTRY_POINTS), key=lambda p: p.name)
    }


def declared_type(point: EntryPoint) -> NodeType:
    """Raises `Misconfigured` for a declaration that no pipeline could run. A class given by name is not loaded."""
    place = tr('the entry point "{point}" = "{value}"', point=point.name, value=point.value)
    contracts = _CONTRACTS.get(point.name.partition(".")[0])
    if contracts is None:
        raise Misconfigured(tr("{place} must have a name that starts with input., transform. or output.", place=place))
    found = point.load()
    if not isinstance(found, NodeType):
        raise Misconfigured(tr("{place} must refer to a NodeType, like NODE = NodeType(Config, Class)", place=place))
    if not isinstance(found.node, str) and not issubclass(found.node, contracts):
        raise Misconfigured(f"{place} needs a subclass of {' or '.join(each.__name__ for each in contracts)}")
    return found
