"""Describes each command, for `--help` and for the reference page.

Typer's own help shows Python's types, such as `<bool>` beside a flag and `<list[str]>`, so Duto prints its own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, TypeVar

import typer
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from duto_controlplane.cli.contents import SECTIONS
from duto_i18n import join, tr

F = TypeVar("F", bound=Callable[..., Any])

_LARGEST_SHOWN_LIMIT = 1_000_000
"""A higher maximum only guards against overflow, and is of no interest to the reader."""


class Parameter(NamedTuple):
    label: str
    """Like `PIPELINE` or `--limit, -n COUNT`."""
    help: str
    default: str | None


@dataclass(frozen=True)
class CommandHelp:
    """The help of one command, or of a group of commands."""

    path: str
    """Like `duto token create`."""
    command: TyperCommand | TyperGroup

    @property
    def paragraphs(self) -> list[str]:
        """The description. Its first paragraph is the summary that lists of commands show."""
        return (self.command.help or "").split("\n\n")

    @property
    def usage(self) -> str:
        return " ".join([self.path, *_usage_pieces(self.command)])

    @property
    def example(self) -> str | None:
        group, _, name = self.path.rpartition(" ")
        return next((section[name] for section in SECTIONS.get(group, {}).values() if name in section), None)

    @property
    def parameters(self) -> dict[str, list[Parameter]]:
        """The arguments and options, by heading."""
        sections: dict[str, list[Parameter]] = {tr("Arguments"): [], tr("Options"): []}
        for parameter in self.command.params:
            if isinstance(parameter, TyperArgument):
                sections[tr("Arguments")].append(_describe(parameter, _argument_label(parameter)))
            elif isinstance(parameter, TyperOption):
                heading = parameter.rich_help_panel or tr("Options")
                sections.setdefault(heading, []).append(_describe(parameter, _option_label(parameter)))
        return sections

    @property
    def subcommands(self) -> dict[str, list["CommandHelp"]]:
        """The commands of a group, by heading. One that `SECTIONS` does not list comes last."""
        unlisted: dict[str, Any] = dict(self.command.commands) if isinstance(self.command, TyperGroup) else {}
        sections = {
            heading: [CommandHelp(f"{self.path} {name}", unlisted.pop(name)) for name in names]
            for heading, names in SECTIONS.get(self.path, {}).items()
        }
        for name, command in unlisted.items():
            sections.setdefault(tr("Other commands"), []).append(CommandHelp(f"{self.path} {name}", command))
        return sections


def _usage_pieces(command: TyperCommand | TyperGroup) -> list[str]:
    if isinstance(command, TyperGroup):
        return ["COMMAND"]
    arguments = [_argument_label(each) for each in command.params if isinstance(each, TyperArgument)]
    has_options = len(command.params) > len(arguments)
    return [*arguments, "[OPTIONS]"] if has_options else arguments


def _argument_label(argument: TyperArgument) -> str:
    name = argument.metavar or argument.name.upper()
    label = name if argument.required else f"[{name}]"
    return label if argument.nargs == 1 else f"{label}..."


def _option_label(option: TyperOption) -> str:
    names = " / ".join(filter(None, [", ".join(option.opts), ", ".join(option.secondary_opts)]))
    return names if option.is_flag else f"{names} {option.metavar or option.name.upper()}"


def _describe(parameter: TyperArgument | TyperOption, label: str) -> Parameter:
    sentences = [parameter.help] if parameter.help else []
    if parameter.min is not None and parameter.max is not None and parameter.max <= _LARGEST_SHOWN_LIMIT:
        sentences.append(tr("From {least:,} to {most:,}.", least=parameter.min, most=parameter.max))
    if isinstance(parameter, TyperOption) and parameter.multiple:
        sentences.append(tr("May be repeated."))
    return Parameter(label, join(" ", sentences), _default(parameter))


def _default(parameter: TyperArgument | TyperOption) -> str | None:
    if isinstance(parameter.show_default, str):
        return parameter.show_default
    if parameter.default is None or isinstance(parameter.default, bool):
        return None
    return str(parameter.default.value if isinstance(parameter.default, Enum) else parameter.default)


def _print_help(command: TyperCommand | TyperGroup, context: Any) -> None:
    names = []
    while context.parent:
        names.append(context.info_name)
        context = context.parent
    described = CommandHelp(" ".join(["duto", *reversed(names)]), command)

    sections = {
        heading: [(each.path.rpartition(" ")[2], each.paragraphs[0]) for each in commands]
        for heading, commands in described.subcommands.items()
    }
    for heading, parameters in described.parameters.items():
        sections[heading] = [(each.label, _with_default(each)) for each in parameters]
    sections[tr("Options")].append(("--help", tr("Show this help.")))

    console = Console(markup=False, highlight=False, emoji=False)
    console.print(tr("Usage: {usage}", usage=described.usage), style="bold", soft_wrap=True)
    for paragraph in described.paragraphs:
        console.print(f"\n{paragraph}")
    label_width = max(len(label) for rows in sections.values() for label, _ in rows)
    for heading, rows in sections.items():
        if rows:
            console.print(f"\n{heading}", style="bold")
            console.print(Padding.indent(_two_columns(rows, label_width), 2))
    if described.example:
        console.print()
        console.print(tr("Example"), style="bold")
        console.print(f"  {described.example}", soft_wrap=True)


def _with_default(parameter: Parameter) -> str:
    if parameter.default is None:
        return parameter.help
    return join(" ", [parameter.help, tr("Default: {value}.", value=parameter.default)])


def _two_columns(rows: list[tuple[str, str]], label_width: int) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="cyan", no_wrap=True, min_width=label_width)
    grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*row)
    return grid


class _Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return _usage_pieces(self)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _print_help(self, ctx)


class _Group(TyperGroup):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return _usage_pieces(self)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _print_help(self, ctx)


class App(typer.Typer):
    """A group of commands that prints Duto's help. Give each new command its place and its example in `SECTIONS`."""

    def __init__(self, help: str | None = None) -> None:
        super().__init__(
            cls=_Group, help=help, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
        )

    def command(self, name: str | None = None, **options: Any) -> Callable[[F], F]:
        return super().command(name, cls=_Command, **options)
