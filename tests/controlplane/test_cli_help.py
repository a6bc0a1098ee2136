"""Checks the help of every command."""

import re
import shlex

import pytest
from typer.core import TyperOption

from duto_controlplane.cli.help import CommandHelp
from duto_controlplane.cli.reference import leaf_commands, root_command
from duto_controlplane.config.settings import ServerSettings


def all_commands(group: CommandHelp):
    yield group
    for commands in group.subcommands.values():
        for command in commands:
            yield from all_commands(command)


ROOT = root_command()


@pytest.mark.parametrize("described", list(all_commands(ROOT)), ids=lambda described: described.path)
def test_a_help_screen_explains_every_parameter_and_shows_no_python_type(run, described):
    screen = run(*described.path.split()[1:], "--help")
    assert screen.startswith(f"Usage: {described.path}")
    assert not re.search(r"<[\w\[\]| ]+>", screen), "such as <bool> or <list[str]>"
    assert "Other commands" not in screen, "Give the command its place in cli/contents.py"
    assert described.paragraphs[0].endswith(".")
    for parameter in described.command.params:
        is_option = isinstance(parameter, TyperOption)
        assert (parameter.help or "").endswith("."), parameter.name
        assert bool(parameter.metavar) != (is_option and parameter.is_flag), f"{parameter.name} needs a metavar"
        for label in parameter.opts if is_option else [parameter.metavar]:
            assert label in screen


def test_a_group_without_a_command_prints_its_help(run):
    assert run("token", code=2).strip() == run("token", "--help").strip()


def test_a_wrong_argument_is_shown_with_the_usage(run):
    assert "Usage: duto pause PIPELINE [NODE]" in run("pause", "vendas", "third", code=2)


@pytest.mark.parametrize("described", list(leaf_commands(ROOT)), ids=lambda described: described.path)
def test_every_command_has_an_example_that_it_accepts(described):
    command_line = described.example.partition(" < ")[0]
    assert command_line.startswith(described.path)
    described.command.make_context(described.path, shlex.split(command_line.removeprefix(described.path)))


def test_every_option_of_up_names_a_variable_that_the_server_reads():
    variables = {f"DUTO_{name.upper()}" for name in ServerSettings.model_fields}
    for option in ROOT.command.commands["up"].params:
        assert {*re.findall(r"DUTO_\w+", option.help)} <= variables
        assert "Variable: DUTO_" in option.help
