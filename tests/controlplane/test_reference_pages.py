"""Checks the generated reference pages of the node types and of the CLI."""

import re
from pathlib import Path

import pytest
import yaml

from duto_controlplane.builds import validate_offline
from duto_controlplane.cli.reference import cli_page, node_page
from duto_runtime.sdk.nodetype import installed_types
from tests.support.planning import append, http

DOCS = Path(__file__).parents[2] / "docs"
PAGES = DOCS / "nodes"


def test_the_cli_page_is_current():
    assert (DOCS / "cli.md").read_text() == cli_page(), "Run `make reference`"


def test_the_node_pages_are_current():
    written = {path.stem: path.read_text() for path in PAGES.glob("*.md")}
    assert written == {name: node_page(name, each) for name, each in installed_types().items()}, "Run `make reference`"


@pytest.mark.parametrize("name", installed_types())
def test_a_page_has_a_valid_example_and_explains_every_setting(name):
    text = (PAGES / f"{name}.md").read_text()
    [example] = yaml.safe_load(re.search(r"## Example\n\n```yaml\n(.*?)```", text, re.DOTALL)[1])
    nodes = {1: http(), 3: append(3, 1), example["id"]: example}
    assert example["type"] == name
    assert validate_offline({"name": "p", "nodes": list(nodes.values())}) == []
    assert not re.search(r"\|  \|$", text, re.MULTILINE)
