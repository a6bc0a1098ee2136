import pytest
from pydantic import ValidationError

from duto_nodes.inputs.http import NODE
from duto_runtime import Message, Rejected
from duto_runtime.sdk.settings import Listen, Unresolved


def test_every_setting_is_optional():
    traits = NODE.config().traits()
    assert (traits.keyless, traits.listen) == (True, Listen("127.0.0.1", None, "/"))


def test_traits_follow_the_settings():
    traits = NODE.config(key="id", host="0.0.0.0", port=8080, path="/in", auth="none").traits()
    assert (traits.keyless, traits.listen) == (False, Listen("0.0.0.0", 8080, "/in"))


@pytest.mark.parametrize("host", ["localhost", "::1", "127.0.0.2"])
def test_loopback_needs_no_auth(host):
    assert NODE.config(host=host).auth is None


@pytest.mark.parametrize(
    ("settings", "place", "advice"),
    [
        ({"host": "0.0.0.0"}, "auth", "not loopback"),
        ({"host": "duto.example", "auth": None}, "auth", "not loopback"),
        ({"host": "http://localhost"}, "host", "address alone"),
        ({"port": 0}, "port", "greater than"),
        ({"path": "hunter2"}, "path", "start with /"),
        ({"auth": "bearer"}, "auth", "write none"),
        ({"auth": Unresolved("secret")}, "auth", "write none"),
        ({"auth": {"type": "basic"}}, "auth.type", "standard_webhooks"),
        ({"auth": {"type": "bearer"}}, "auth", "needs a token"),
        ({"auth": {"type": "bearer", "token": " "}}, "auth.token", "blank"),
        ({"auth": {"type": "none", "token": "hunter2"}}, "auth", "takes no token"),
        ({"auth": {"type": "standard_webhooks", "secret": "hunter2!"}}, "auth.secret", "base64"),
        ({"auth": {"type": "standard_webhooks", "secret": "whsec_"}}, "auth.secret", "base64"),
        ({"auth": {"type": "hmac", "secret": "hunter2"}}, "auth", "needs the header"),
        ({"auth": {"type": "stripe", "secret": "hunter2", "algorithm": "sha1"}}, "auth", "takes no algorithm"),
        ({"auth": {"type": "asaas", "secret": "hunter2"}}, "auth", "needs a token"),
        ({"status": 302}, "status", "less than"),
        ({"split": ["a"]}, "split", "path of an array"),
        ({"split": ""}, "split", "name a field"),
        ({"dedupe": True}, "dedupe", "one field"),
        ({"dedupe": {"header": "Event Id"}}, "dedupe.header", "HTTP header"),
        ({"private_key": "-----BEGIN hunter2"}, "", "needs both"),
        ({"private_key": "hunter2.pem"}, "private_key", "not its path"),
        ({"certificate": "-----BEGIN x", "private_key": "-----BEGIN hunter2"}, "", "cannot be used"),
        ({"key": ""}, "key.field", "name a field"),
        ({"key": ["a", "b"]}, "key", "one field"),
        ({"key": {"field": "a", "header": "b"}}, "key", "either"),
        ({"key": {"header": "Order Id"}}, "key.header", "HTTP header"),
    ],
)
def test_a_mistake_is_one_plain_error(settings, place, advice):
    with pytest.raises(ValidationError) as raised:
        NODE.config(**settings)
    [error] = raised.value.errors()
    assert ".".join(error["loc"]) == place
    assert advice in error["msg"]
    assert "hunter2" not in str(raised.value)


def test_secrets_pass_before_their_values_are_known():
    secret = Unresolved("{secret}")
    config = NODE.config(
        path=secret, certificate=secret, private_key=secret, auth={"type": "standard_webhooks", "secret": secret}
    )
    assert config.auth.secret == config.path == secret


def test_credentials_and_the_path_stay_out_of_the_repr():
    assert "hunter2" not in repr(NODE.config(path="/hunter2", auth={"type": "bearer", "token": "hunter2"}))


def test_the_schema_has_the_short_forms_and_marks_credentials():
    schema = NODE.config.model_json_schema()
    assert {"const": "none", "type": "string"} in schema["properties"]["auth"]["anyOf"]
    assert {"type": "string"} in schema["properties"]["key"]["anyOf"]
    assert schema["properties"]["host"]["x-plain"]
    assert all(schema["$defs"]["Auth"]["properties"][name]["x-secret"] for name in ("token", "secret"))


@pytest.mark.parametrize(
    ("settings", "dedupes"),
    [
        ({}, False),
        ({"auth": {"type": "github", "secret": "s"}}, False),
        ({"auth": {"type": "stripe", "secret": "s"}}, True),
        ({"auth": {"type": "stripe", "secret": "s"}, "dedupe": False}, False),
        ({"dedupe": "header.idempotency-key"}, True),
    ],
)
def test_an_input_that_dedupes_runs_as_one_copy(settings, dedupes):
    traits = NODE.config(**settings).traits()
    assert (traits.dedupes, traits.single_copy) == (dedupes, dedupes)


def test_a_sample_is_split_and_keyed_as_a_request_is():
    config = NODE.config(key="id", split="pedidos")
    messages = config.messages_of(Message(value=b'{"pedidos": [{"id": 1}, {"id": 2.50}]}', timestamp=7))
    assert [(each.key, each.value, each.timestamp) for each in messages] == [
        (b"1", b'{"id": 1}', 7),
        (b"2.50", b'{"id": 2.50}', 7),
    ]
    assert NODE.config().messages_of(Message()) == [Message()]
    with pytest.raises(Rejected, match="no array"):
        config.messages_of(Message(value=b"{}"))
