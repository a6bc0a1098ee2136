"""Checks that the docs point at pages, headings, files and tests that exist."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "bench" / "README.md"]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def links(page):
    """Each link within the repository, as a file and an anchor."""
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / file).resolve() if file else page, anchor


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    assert [(file, at) for file, at in links(page) if not file.exists() or (at and at not in anchors(file))] == []


def test_the_index_lists_every_page():
    index = ROOT / "docs" / "README.md"
    assert set(ROOT.glob("docs/**/*.md")) - {file for file, _ in links(index)} == {index}


def test_the_source_files_that_the_contributors_pages_name_exist():
    files = [f"/{file.relative_to(ROOT)}" for file in ROOT.glob("[a-z]*/**/*.py")]
    text = prose(ROOT / "CONTRIBUTING.md") + prose(ROOT / "docs" / "architecture.md")
    named = {name for name in re.findall(r"`([\w/]+\.py)`", text) if "acme" not in name}
    assert named
    assert {name for name in named if not any(file.endswith(f"/{name}") for file in files)} == set()


def test_each_guarantees_test_exists():
    code = "".join(file.read_text() for file in [*ROOT.glob("tests/**/*.py"), *ROOT.glob("runtime/*/testing/*.py")])
    named = re.findall(r"`(test_\w+)`", prose(ROOT / "CONTRIBUTING.md"))
    assert named
    assert [name for name in named if f"def {name}(" not in code] == []
