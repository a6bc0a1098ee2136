import copy
import pickle

import msgspec
import pytest
from pydantic import BaseModel

from duto_i18n import Text, edited, join, plain, tr, translate, trn
from duto_i18n.fields import Translatable
from duto_i18n.wire import from_wire, to_wire
from tests.support.languages import compiled

PORTUGUESE = compiled(
    {
        "the table {table} does not exist": "a tabela {table} não existe",
        "halted at {offset:,}: {cause}": "{cause}, e parou em {offset:,}",
        ("{count} row", "{count} rows"): ("{count} linha", "{count} linhas"),
    }
)


def halted(table="vendas"):
    cause = ValueError(tr("the table {table} does not exist", table=table))
    return tr("halted at {offset:,}: {cause}", offset=1200, cause=cause)


def test_a_text_reads_as_english_and_is_translated_with_the_errors_inside_it():
    assert halted() == "halted at 1,200: the table vendas does not exist"
    assert translate(halted(), PORTUGUESE) == "a tabela vendas não existe, e parou em 1,200"


def test_each_language_has_its_own_plural_rule():
    texts = join("; ", [trn("{count} row", "{count} rows", count) for count in (0, 1, 2)])
    assert (texts, translate(texts, PORTUGUESE)) == ("0 rows; 1 row; 2 rows", "0 linha; 1 linha; 2 linhas")


@pytest.mark.parametrize("value", ["{offset}", "{", "the table {table} does not exist"])
def test_a_users_value_is_neither_filled_in_nor_translated(value):
    assert translate(halted(value), PORTUGUESE) == f"a tabela {value} não existe, e parou em 1,200"
    assert translate(join("{}", [value, value]), PORTUGUESE) == value + "{}" + value


def test_an_id_from_another_process_can_name_nothing_but_its_parameters():
    forged = Text("", "[{a.__class__}] [{a[0]}] [{b:>999}]", {"a": tr("text"), "b": 1})
    assert translate(forged, PORTUGUESE) == "[] [] [1]"


def test_an_edit_reaches_the_parameters_or_else_drops_them():
    within_one = edited(halted("s3cret"), lambda text: text.replace("s3cret", "***"))
    assert translate(within_one, PORTUGUESE) == "a tabela *** não existe, e parou em 1,200"
    across_two = edited(halted("s3cret"), lambda text: text.replace(": the table s3cret", " ***"))
    assert (type(across_two), across_two) == (str, "halted at 1,200 *** does not exist")


class Report(msgspec.Struct):
    errors: dict[int, list[str]]
    content: bytes = b"\xff"


class Answer(BaseModel):
    error: Translatable


def through_a_pipe(text):
    sent = msgspec.msgpack.encode(to_wire(Report({7: [text]})))
    return from_wire(msgspec.msgpack.decode(sent), Report).errors[7][0]


@pytest.mark.parametrize(
    "carry",
    [
        through_a_pipe,
        copy.deepcopy,
        lambda text: pickle.loads(pickle.dumps(text)),
        lambda text: Answer(error=text).error,
    ],
)
def test_a_text_keeps_its_id_on_its_way(carry):
    assert translate(carry(halted()), PORTUGUESE) == translate(halted(), PORTUGUESE) != halted()


@pytest.mark.parametrize("value", [float("inf"), float("nan"), 10**30, True, None, b"\xff"])
def test_any_parameter_crosses_a_pipe(value):
    assert translate(through_a_pipe(halted(value)), PORTUGUESE).startswith(f"a tabela {value} não")


def test_a_plain_text_can_be_stored():
    assert msgspec.json.decode(msgspec.json.encode(plain(halted()))) == halted()
