"""Any text is a template or is refused, and no field reaches beyond its place."""

from contextlib import suppress
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from duto_nodes.outputs.elasticsearch.config import index_name
from duto_nodes.outputs.files.paths import PathTemplate
from duto_nodes.outputs.http.config import HttpOutputConfig, UrlTemplate
from duto_nodes.outputs.http.sender import TargetTemplate
from duto_nodes.outputs.tables.names import TableTemplate
from duto_runtime import Message, Rejected, Template

MARKS = [*"{}./\\?&=#%:;@*,\"' \r\n\0", "..", "%2e", "{{", "}}", "_duto"]
FIELDS = ["{key}", "{value.a}", "{header.x}", "{date}", "{topic}", "{table}", "{value.}"]


def texts(*pieces):
    return st.lists(st.sampled_from(pieces) | st.characters(codec="utf-8"), max_size=6).map("".join)


def keyed(key):
    return Message(key.encode(), b'{"a": 1}', [("x", key.encode())], topic="t")


@pytest.mark.parametrize(
    ("kind", "start", "render"),
    [
        (Template, "", Template.render),
        (TableTemplate, "", TableTemplate.render),
        (PathTemplate, "", PathTemplate.stem),
        (UrlTemplate, "http://example.com/", UrlTemplate.render),
        (UrlTemplate, "http://", UrlTemplate.render),
    ],
)
@given(text=texts(*MARKS, *FIELDS * 3), key=texts(*MARKS))
def test_any_text_is_refused_or_renders_or_rejects(kind, start, render, text, key):
    try:
        template = kind(start + text)
    except ValueError:
        return
    with suppress(Rejected):
        assert "{" not in str(render(template, keyed(key))) or "{" in key or "{{" in text


@given(texts(*MARKS, *FIELDS), texts(*MARKS, *FIELDS))
def test_doubled_braces_keep_any_text_and_a_field_is_never_read_as_a_template(literal, key):
    doubled = literal.replace("{", "{{").replace("}", "}}")
    assert Template(doubled + "{key}" + doubled).render(keyed(key)) == literal + key + literal


@given(texts(*MARKS))
def test_a_field_is_one_segment_or_one_value_of_a_url(key):
    targets = TargetTemplate(HttpOutputConfig(url="http://example.com/a/{key}/z?q={key}&r=1"))
    try:
        url = urlsplit(str(targets.render(keyed(key)).url))
    except Rejected:
        assert not key or "." in key
        return
    assert (url.netloc, url.fragment) == ("example.com", "")
    assert list(map(unquote, url.path.split("/"))) == ["", "a", key, "z"]
    assert key not in (".", "..")
    assert parse_qsl(url.query) == [("q", key), ("r", "1")]


@given(texts(*MARKS))
def test_a_field_cannot_end_its_header(key):
    targets = TargetTemplate(HttpOutputConfig(url="http://example.com/", headers={"X-Key": "{key}"}))
    try:
        sent = dict(targets.render(keyed(key)).headers)["X-Key"]
    except Rejected:
        assert not key.isprintable()
        return
    assert sent == key
    assert not set(sent) & set("\r\n\0")


@given(texts(*MARKS))
def test_a_field_is_a_whole_table_name_in_the_same_schema(key):
    try:
        name = TableTemplate("fixed.{key}").render(keyed(key))
    except Rejected:
        assert not key or "\0" in key or key.lower().startswith("_duto")
        return
    assert name == ("fixed", key)
    assert "\0" not in key
    assert not key.startswith("_duto")


@given(texts(*MARKS))
def test_a_field_names_one_index_and_no_pattern(key):
    with suppress(Rejected):
        name = index_name(Template("a-{key}"), keyed(key))
        assert name.startswith("a-")
        assert name == name.lower()
        assert not set(name) & set('\\/*?"<>| ,#:')
