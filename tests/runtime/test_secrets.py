import base64
import html
import json
import re
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from duto_runtime.secrets.redaction import Redactor, replace_secrets, secret_references

CONFIG = {"dsn": {"secret": "a"}, "env": {"X": {"secret": "b"}}, "auth": {"type": "github", "secret": {"secret": "c"}}}


def test_references_are_found_at_any_depth():
    assert secret_references(CONFIG) == {("dsn",): "a", ("env", "X"): "b", ("auth", "secret"): "c"}
    assert replace_secrets(CONFIG, lambda name, _: name.upper())["auth"] == {"type": "github", "secret": "C"}


def test_a_secret_is_redacted_whole_line_by_line_and_as_a_password_within():
    redact = Redactor()
    redact.add(["postgresql://ana:p%40ssword@db/x", "host=db password=segredo", "first line\nsecond line", "1"])
    assert redact("p@ssword, p%40ssword, segredo, second line, 1") == "***, ***, ***, ***, 1"
    assert redact("at postgresql://ana:p%40ssword@db/x") == "at ***"


def test_a_secret_is_redacted_where_it_is_quoted():
    redact, secret = Redactor(), 'a"b\\c-ção'
    redact.add([secret])
    assert (redact(repr(secret)), redact(json.dumps(secret))) == ("'***'", '"***"')


def redactor_of(*secrets):
    (redact := Redactor()).add(secrets)
    return redact


def in_base64(text, encode=base64.b64encode):
    return encode(text.encode()).decode()


ENCODINGS = {
    "path": quote,
    "component": lambda text: quote(text, safe=""),
    "form": quote_plus,
    "lower-case URL": lambda text: re.sub("%..", lambda match: match[0].lower(), quote(text, safe="!*'()")),
    "URL in a URL": lambda text: quote(quote(text, safe="")),
    "JSON in a URL": lambda text: quote(json.dumps(text)[1:-1]),
    "JSON in JSON": lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
    "Go's JSON": lambda text: json.dumps(text, ensure_ascii=False)[1:-1].replace("&", "\\u0026"),
    "PHP's JSON": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "bytes": lambda text: repr(text.encode())[2:-1],
    "HTML": html.escape,
    "hex": lambda text: text.encode().hex(),
    "base64": in_base64,
    "base64 for URLs": lambda text: in_base64(text, base64.urlsafe_b64encode).rstrip("="),
    **{f"Basic for {user}": lambda text, user=user: in_base64(f"{user}:{text}") for user in ("ana", "joao", "maria")},
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("secret", ["s3 nh@/+&=?ção", "a\\n\"b'<c>🔑~~~", "hunter2"])
def test_a_secret_is_redacted_however_it_is_encoded(secret, encoding):
    text = f"100%25 of \\u00e9 refused: <{ENCODINGS[encoding](secret)}> at line 3"
    assert redactor_of(secret)(text) == "100%25 of \\u00e9 refused: <***> at line 3"


@pytest.mark.parametrize(
    ("secret", "hidden", "kept"),
    [
        ('{"host": "erp.example", "k": "xyzzy-1", "a": [{"pin": 4821}]}', ["xyzzy-1", "4821"], ["erp.example", "host"]),
        (
            json.dumps({"private_key": "line one\nline two", "type": "service_account"}),
            ["line two"],
            ["service_account"],
        ),
        (json.dumps({"db": "postgresql://ana:segredo1@db/x"}), [], []),
        ("postgresql://ana:p@ss/w@db.example:5432/vendas?sslmode=require", ["p@ss/w"], ["db.example", "required"]),
        ("postgresql://ana:p%40ss@db/x", ["p@ss", in_base64("ana:p@ss")], ["postgresql://ana@other"]),
        ("redis://:segredo1@cache:6379/0", ["segredo1"], ["cache:6379"]),
        ("https://ghp_a1b2c3d4e5f6g7h8i9@git.example/x", ["ghp_a1b2c3d4e5f6g7h8i9"], ["git.example"]),
        ("https://chat.example/hook/T01/k3yk3yk3y?v=2", ["/hook/T01/k3yk3yk3y?v=2", "k3yk3yk3y"], ["chat.example"]),
        ("https://erp.example/v1?api_key=a%2Fb1&page=1", ["a/b1"], ["erp.example", "page"]),
        ("host=db.example password='two words' user=maria", ["two words"], ["db.example", "maria"]),
        ("host=db.example password=a(b,c user=maria", ["a(b,c"], ["maria"]),
        ("Server=erp.example;PWD={a;b c};Encrypt=strict", ["a;b c"], ["erp.example", "strict"]),
        ("AccountName=acme;AccountKey=Zm9v+/YmFy==", ["Zm9v+/YmFy=="], ["acme"]),
        ("ana:segredo1@tcp(db.example:3306)/loja", ["segredo1"], ["db.example"]),
        ("Server=erp.example;Password=Abc 123!;Encrypt=strict", ["Abc 123!"], ["erp.example"]),
        ("host = db.example password = segredo1", ["segredo1"], ["db.example"]),
        ("postgresql://ana@db/loja_0123456789abcdef0123", [], ["loja_0123456789abcdef0123"]),
        ("ana:segredo1", ["segredo1"], []),
        ("kafka.example:9092", [], ["9092"]),
        ("Bearer abc.123.def", ["abc.123.def"], ["Bearer"]),
        ("Basic " + in_base64("ana:segredo1"), ["segredo1"], []),
        ("REGION=sudeste\nSTRIPE_KEY=sk_live_1\n", ["sk_live_1"], ["sudeste"]),
        ("token-with-its-newline\n", ["token-with-its-newline"], []),
    ],
)
def test_each_part_of_a_secret_is_redacted_but_not_where_it_connects_to(secret, hidden, kept):
    redact = redactor_of(secret)
    assert [redact(each) for each in (secret, *hidden, *kept)] == ["***"] * (1 + len(hidden)) + kept


def test_a_token_that_was_truncated_is_redacted():
    assert redactor_of("sk_live_51Habcdefghijklmnop")("bad key sk_live_51Habcdefg…") == "bad key ***…"


def test_credentials_in_plain_text_in_settings_are_redacted():
    settings = {
        "env": {"STRIPE_KEY": "sk_live_1", "REGION": "sudeste", "DB": "postgresql://a:segredo1@db/x", "PIN": 4821},
        "url": "https://erp.example/v1?token=abcd1",
        "source": 'password = "in-code"\nconnect(password=password)\ntoken = message["token"]',
        "columns": {"token": "text"},
        "auth": {"token": {"secret": "its-name"}},
    }
    (redact := Redactor()).add_plain_text(settings, None)
    kept = "sudeste erp.example password message text its-name"
    assert redact(f"sk_live_1 segredo1 4821 abcd1 in-code {kept}") == f"*** *** *** *** *** {kept}"


@given(st.text(min_size=4).filter(lambda text: len(text.strip()) >= 4 and "*" not in text), st.binary(), st.text())
def test_any_secret_leaves_any_text(secret, content, around):
    redact = redactor_of(secret)
    assert secret.encode() not in redact.in_bytes(content + secret.encode() + content)
    assert secret not in redact(f"{around}\\ud800\ud800%ff{secret}{around}")
