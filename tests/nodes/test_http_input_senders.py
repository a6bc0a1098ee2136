"""Each sender's preset. Where the sender has an SDK, that signs the request or agrees that its signature is right."""

import base64
import gzip
import hashlib
import hmac
import json
import time
from urllib.parse import urlencode

import pytest

from tests.support import http_input

serve = http_input.serve
SECRET = "whsec_um-segredo"
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def digest(text, algorithm="sha256"):
    return hmac.digest(SECRET.encode(), text if isinstance(text, bytes) else text.encode(), algorithm)


def ids(node):
    return [tuple(delivery.ids) for delivery in node.deliveries]


def header_names(node):
    return {name for message in node.messages for name, _ in message.headers}


def test_stripe(serve):
    from stripe import WebhookSignature

    node = serve(auth={"type": "stripe", "secret": SECRET + "\n"}, split="lines")

    def post(id, secret=SECRET, age=0, edit=str):
        body = json.dumps({"id": id, "lines": [{"id": "il_1", "name": "ação"}, {"id": "il_2"}]}, ensure_ascii=False)
        signature = WebhookSignature.generate_signature_header(body, secret, int(time.time()) - age)
        return node.post(body.encode(), {"Stripe-Signature": edit(signature)}).status

    assert (
        post("evt_1")
        == post("evt_1", age=200, edit=lambda it: it.replace(",", ",v1=00,v0=00,"))
        == post("evt_2")
        == 200
    )
    refused = [post("x", secret="other"), post("x", age=400), post("x", edit=lambda it: it.replace("v1", "v0"))]
    assert {*refused, post("x", edit=lambda _: "t,="), node.post(b"{}").status} == {401}
    first, again, other = ids(node)
    assert first == again != other, "the event's id counts, and not those of its items"
    assert (len(node.messages), header_names(node)) == (6, {"content-type"})


def test_shopify(serve):
    from shopify_app import ShopifyApp

    node, body = serve(auth={"type": "shopify", "secret": SECRET}), '{"id": 1, "city": "São Paulo"}'
    signature = base64.b64encode(digest(body)).decode()
    for sent, id, is_right in [(signature, "a", True), (signature, "b", True), (digest(body).hex(), "c", False)]:
        headers = {
            "X-Shopify-Hmac-SHA256": sent,
            "X-Shopify-Webhook-Id": id,
            "X-Shopify-Shop-Domain": "a.myshopify.com",
        }
        request = {"method": "POST", "url": "/", "headers": headers, "body": body}
        assert ShopifyApp("client", SECRET).verify_webhook_req(request).ok == is_right
        assert node.post(body.encode(), headers).status == (200 if is_right else 401)
    assert len(set(ids(node))) == 2
    assert header_names(node) == {"x-shopify-webhook-id", "x-shopify-shop-domain"}


def test_slack(serve):
    from slack_sdk.signature import SignatureVerifier

    node = serve(auth={"type": "slack", "secret": SECRET}, form="json")

    def post(body, headers=None, secret=SECRET, age=0):
        sent = str(int(time.time()) - age)
        signature = SignatureVerifier(secret).generate_signature(timestamp=sent, body=body)
        return node.post(body, {"X-Slack-Signature": signature, "X-Slack-Request-Timestamp": sent, **(headers or {})})

    greeting = b'{"type": "url_verification", "challenge": "3eZbrw"}'
    assert (post(greeting).status, post(greeting).body) == (200, b"3eZbrw")
    assert (post(greeting, secret="other").status, post(b"{}", age=400).status, node.emits) == (401, 401, 0)
    event = post(b'{"type": "event_callback", "event_id": "Ev1", "event": {"type": "url_verification"}}')
    command = post(b"command=%2Fpedido&text=42", FORM)
    assert [(each.status, each.body) for each in (event, command)] == [(200, b"")] * 2
    assert json.loads(node.values[1]) == {"command": "/pedido", "text": "42"}
    assert list(map(len, ids(node))) == [1, 0]
    assert "x-slack-signature" not in header_names(node)


def test_meta_answers_its_handshake_and_tells_its_events_apart(serve):
    node = serve(auth={"type": "meta", "secret": SECRET, "verify_token": "olá"})

    def greet(token):
        query = urlencode({"hub.mode": "subscribe", "hub.verify_token": token, "hub.challenge": "1158"})
        return node.post(path=f"/?{query}", method="GET")

    def post(*values):
        body = json.dumps({"entry": [{"id": "1", "changes": [{"value": value} for value in values]}]})
        assert node.post(body, {"X-Hub-Signature-256": f"sha256={digest(body).hex()}"}).status == 200
        return ids(node)[-1]

    assert (greet("olá").status, greet("olá").body) == (200, b"1158")
    assert (greet("").status, node.post(method="GET").status, node.post(b"{}").status, node.emits) == (403, 405, 401, 0)
    sent, delivered, read = ({"statuses": [{"id": "w.1", "status": each}]} for each in ("sent", "delivered", "read"))
    message = {"metadata": {}, "messages": [{"id": "w.1", "type": "text"}]}
    alone = [id for value in (sent, delivered, read, message) for id in post(value)]
    assert len(set(alone)) == 4
    assert post(read, message) == tuple(alone[2:])
    assert post(sent, {"event": "APPROVED"}) == post(sent | {"errors": [{}]}) == post(sent, {}) == ()


def test_a_meta_batch_that_is_too_large_for_a_message_is_divided(serve):
    node = serve(auth={"type": "meta", "secret": SECRET})

    def post(*entries):
        body = json.dumps({"object": "whatsapp_business_account", "entry": entries})
        return node.post(body, {"X-Hub-Signature-256": f"sha256={digest(body).hex()}"}).status

    def entry(*values):
        return {"id": "1", "changes": [{"field": "messages", "value": {"metadata": {"n": 1}} | it} for it in values]}

    events = [{"id": f"w.{n}", "text": "x" * 3000} for n in range(1000)]
    small = entry({"messages": events[:1]})
    assert (
        post(small, entry({"messages": events[1:500], "statuses": events[500:999]}, {"statuses": events[999:]})) == 200
    )
    bodies = list(map(json.loads, node.values))
    values = [change["value"] for body in bodies for each in body["entry"] for change in each["changes"]]
    assert [event for value in values for event in value.get("messages", []) + value.get("statuses", [])] == events
    assert all(body["object"] for body in bodies)
    assert all(value["metadata"] == {"n": 1} for value in values)
    assert max(map(len, node.values)) <= 1024 * 1024
    assert len({id for each in ids(node) for id in each}) == 1000
    assert (post(small, entry({"messages": [{"id": "w", "text": "x" * 1_100_000}]})), node.emits) == (413, 1)


def test_mercado_pago(serve):
    from mercadopago.webhook.validator import WebhookSignatureValidator

    node, now = serve(auth={"type": "mercadopago", "secret": SECRET}), int(time.time())

    def post(resource="ORD9", signed=None, request="r-1", sent=now, body=None, query="", headers=None):
        signed = signed or resource
        parts = [f"id:{signed};" * bool(signed), f"request-id:{request};" * bool(request), f"ts:{sent};"]
        signature = f"ts={sent},v1={digest(''.join(parts)).hex()}"
        WebhookSignatureValidator.validate(signature, request, signed, SECRET)
        body = body or json.dumps({"id": 1, "data": {"id": resource}})
        headers = {"x-signature": signature, "x-request-id": request, **(headers or {})}
        return node.post(body, headers, f"/?data.id={resource}&type=order{query}").status

    assert {post(), post(sent=now * 1000), post(signed="ord9"), post(request="")} == {200}
    assert len(set(ids(node))) == 1
    assert {post(body='{"id": 2, "data": {"id": "ORD9"}}'), post("7"), post("")} == {200}
    assert len(set(ids(node))) == 4
    other = b'{"id": 3, "data": {"id": "8"}}'
    replays = [
        post(signed="8"),
        post(sent=now - 400),
        post(body=other),
        post(body=b"[%s]" % other),
        post(body=gzip.compress(other), headers={"Content-Encoding": "gzip"}),
        post(query="&data.id=Z"),
    ]
    assert (set(replays), node.emits) == ({401}, 7)
    assert node.messages[0].headers == [("x-request-id", b"r-1"), ("duto-query", b"data.id=ORD9&type=order")]


def test_asaas(serve):
    node = serve(auth={"type": "asaas", "token": SECRET})
    statuses = [node.post(b'{"id": "evt_1"}', {"asaas-access-token": token}).status for token in (SECRET, "x", "")]
    assert (statuses, len(ids(node)[0]), header_names(node)) == ([200, 401, 401], 1, set())


class Form(dict):
    getall = dict.get


@pytest.mark.parametrize(
    ("public_url", "called", "headers"),
    [
        (None, "https://hooks.example/sms", {"Host": "hooks.example"}),
        (None, "https://hooks.example:443/sms", {"Host": "hooks.example"}),
        (None, "http://hooks.example/sms", {"Host": "hooks.example:8080"}),
        (None, "https://hooks.example:8443/sms", {"X-Forwarded-Host": "hooks.example:8443, proxy"}),
        ("https://loja.example/twilio/in", "https://loja.example/twilio/in", {"Host": "hooks.example"}),
    ],
)
def test_twilio(serve, public_url, called, headers):
    from twilio.request_validator import RequestValidator

    node = serve(path="/sms", form="json", auth={"type": "twilio", "secret": SECRET, "public_url": public_url})
    sign, fields = (
        RequestValidator(SECRET).compute_signature,
        Form(To=["+55"], Body=["Olá & até"], M=["2", "1"], E=[""]),
    )
    form, document = urlencode(fields, doseq=True), b'{"a": 1}'
    hashed = f"?bodySHA256={hashlib.sha256(document).hexdigest()}"

    def post(body, signature, query="", more=FORM):
        return node.post(body, {"X-Twilio-Signature": signature, **headers, **more}, f"/sms{query}")

    answer = post(form, sign(f"{called}?a=%20", fields), "?a=%20", FORM | {"I-Twilio-Idempotency-Token": "t"})
    assert (answer.status, answer.headers["content-type"], answer.body) == (200, "text/xml", b"<Response/>")
    shared_key = FORM | {"X-Twilio-Webhooks-Signature-Settings": "key=k,algorithm=HMAC_SHA256"}
    assert post(form, sign(called, fields, "HMAC_SHA256"), more=shared_key).status == 200
    assert post(document, sign(called + hashed, {}), hashed, {}).status == 200
    refused = [
        post(form + "&To=1", sign(called, fields)),
        post(form, sign("https://other.example/sms", fields)),
        post(b"{}", sign(called + hashed, {}), hashed, {}),
        post(document, sign(called, {}), more={}),
    ]
    assert {each.status for each in refused} == {401}
    assert json.loads(node.values[0]) == {"To": "+55", "Body": "Olá & até", "M": ["2", "1"], "E": ""}
    assert (list(map(len, ids(node))), header_names(node)) == ([1, 0, 0], {"content-type", "duto-query"})


@pytest.mark.parametrize(
    ("options", "signature"),
    [
        ({}, digest("body").hex().upper()),
        ({"algorithm": "sha1"}, f"sha1={digest('body', 'sha1').hex()}"),
        ({"algorithm": "sha512", "signature_encoding": "base64"}, base64.b64encode(digest("body", "sha512"))),
    ],
    ids=["hex", "prefixed", "base64"],
)
def test_an_hmac_in_any_header(serve, options, signature):
    node = serve(auth={"type": "hmac", "secret": SECRET, "header": "X-Assinatura", **options})
    statuses = [node.post(body, {"X-Assinatura": signature}).status for body in (b"body", b"other")]
    assert (statuses, node.post(b"body").status, header_names(node), ids(node)) == ([202, 401], 401, set(), [])


def test_a_status_of_ones_own(serve):
    answer = serve(status=204).post(b"1")
    assert (answer.status, answer.body, answer.headers["content-length"]) == (204, b"", None)


def test_only_a_clear_id_counts(serve):
    node = serve(dedupe="evento.id")
    for value in ("null", '""', '" "', "{}", "[1]", "true", '"\\ud83d"', "{"):
        assert node.post(f'{{"evento": {{"id": {value}}}}}').status == 202
    assert set(ids(node)) == {()}
    for value in ("0", '"0"', "12345678901234567890123", "12345678901234567890124", '"a"', '"A"', '"\\u0061"'):
        node.post(f'{{"evento": {{"id": {value}}}}}')
    assert len(set(ids(node)) - {()}) == 6
    node.post('\ufeff{"evento": {"id": "a"}}'.encode())
    assert ids(node)[-1] == ids(node)[-2]


def test_the_id_of_an_item_is_not_that_of_the_object_around_it(serve):
    node = serve(dedupe="id", split="itens")
    for items in ('{"id": 7}', "{}", '{"id": null}'):
        node.post(f'{{"id": 7, "itens": [{items}]}}')
    of_item, of_object, of_null = ids(node)
    assert (len({*of_item, *of_object}), of_null) == (2, ())


@pytest.mark.parametrize(
    ("dedupe", "expected"), [("id", [(1, 1), (0, 1)]), ("lote", [(1, 2)]), ({"header": "X-Id"}, [(1, 2)])]
)
def test_a_field_identifies_an_item_and_a_header_the_request(serve, dedupe, expected):
    node = serve(dedupe=dedupe, split="itens")
    node.post(b'{"lote": 1, "itens": [{"id": 1}, {}]}', {"X-Id": "1"})
    assert [(len(each.ids), each.size) for each in node.deliveries] == expected
