import pytest

from i18n.extract import TEMPLATE, template
from tests.support import message_lint


def test_the_catalogue_is_current():
    assert TEMPLATE.read_text() == template().decode(), "Run: make messages"


def test_every_text_in_the_source_is_marked_and_has_its_parameters():
    assert message_lint.report() == []


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        ('hint = "Create the table first"', "mark this"),
        ('raise Rejected(f"{path}: {error}")', "mark this"),
        ('tr("{cause}. Try again", cause="it is down")', "mark this"),
        ('tr(f"no table {name}")', "as a literal"),
        ("f\"{tr('Example')}:\"", "hides tr()"),
        ('tr("no table {table}", name=name)', "the call gives"),
        ('tr("write {secret: NAME}")', "only numbers"),
        ('trn("a row of {table}", "{count} rows of {table}", 2, table=name)', None),
        ('log.info("the node has started")', None),
        ('scheme = f"Bearer {token}"  # verbatim', None),
    ],
)
def test_the_lint_finds_each_kind_of_fault(source, fault):
    found = " ".join(text for _, text in message_lint.faults(source))
    assert fault in found if fault else not found
