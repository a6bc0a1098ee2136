"""Defines the settings of `input.cron`."""

import json
from datetime import datetime
from itertools import islice
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, StringConstraints, model_validator

from duto_i18n import tr
from duto_nodes.connections.http.settings import ClientSettings, HeaderName, Line, checked_url
from duto_runtime.sdk.cron import Cron, zone
from duto_runtime.sdk.message import MAX_MESSAGE_BYTES
from duto_runtime.sdk.placeholders import IN_TEXT, IN_URL, only_fields
from duto_runtime.sdk.settings import NodeConfig, Settings, Traits, setting

TICK = "{tick}"
_ONLY_TICK = only_fields(TICK, fix=IN_TEXT)
_EXAMPLE_TIME = "2026-01-01T00:00:00+00:00"


def _check_schedule(text: str) -> str:
    Cron(text)
    return " ".join(text.split())


def _check_timezone(name: str) -> str:
    return zone(name).key


def _check_payload(payload: dict[str, Any] | str | None) -> dict[str, Any] | str | None:
    if isinstance(payload, dict) and "tick" in payload:
        raise ValueError(tr("Duto sets the field `tick` itself; rename yours"))
    if payload is not None and len(payload_text(payload).replace(TICK, _EXAMPLE_TIME).encode()) > MAX_MESSAGE_BYTES:
        raise ValueError(tr("a message may hold {limit:,} bytes; shorten the payload", limit=MAX_MESSAGE_BYTES))
    return payload


def _check_url(text: str) -> str:
    if TICK in urlsplit(text).netloc:
        raise ValueError(tr("{{tick}} may appear only in the path and the query"))
    return text


def payload_text(payload: dict[str, Any] | str) -> str:
    """Returns the payload as text, with the placeholder `TICK` wherever the tick's time goes."""
    if isinstance(payload, str):
        return payload
    return _to_json({"tick": TICK, **payload})


def _to_json(content: object) -> str:
    return json.dumps(content, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def _body_text(body: dict[str, Any] | str | None) -> str | None:
    return _to_json(body) if isinstance(body, dict) else body


class _RequestFields(Settings):
    url: Annotated[str, AfterValidator(checked_url), AfterValidator(_check_url), only_fields(TICK, fix=IN_URL)] = (
        setting(
            description=tr("The URL to request. Its path and query may contain `{{tick}}`, the tick's time."),
            example="https://api.example.com/rates?at={tick}",
            repr=False,
        )
    )
    method: Literal["GET", "POST", "PUT"] = setting(
        "GET", description=tr("The HTTP method of the request."), example="POST"
    )
    headers: Annotated[dict[HeaderName, Line], only_fields(fix=IN_TEXT)] = setting(
        {},
        description=tr("The HTTP headers to add to the request."),
        example={"Accept": "application/json"},
        repr=False,
    )
    body: Annotated[dict[str, Any] | str | None, AfterValidator(_body_text), _ONLY_TICK] = setting(
        None,
        description=tr(
            "The body of a `POST` or `PUT`. An object is sent as JSON. A text is also labelled as JSON, unless "
            "`headers` sets `Content-Type`. Either may contain `{{tick}}`."
        ),
        example={"until": "{tick}"},
        repr=False,
    )


class Request(ClientSettings, _RequestFields):
    """The HTTP request that is made at each tick. Its reply becomes the tick's message."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        names = {name.lower() for name in self.headers}
        if self.body is not None and self.method == "GET":
            raise ValueError(tr("a GET has no body; set method to POST, or remove body"))
        if "idempotency-key" in names:
            raise ValueError(tr("Duto sets Idempotency-Key itself; remove it from headers"))
        if "authorization" in names and self.auth and self.auth.type != "none":
            raise ValueError(tr("auth and headers both set Authorization; keep one"))
        return self


class CronConfig(NodeConfig):
    """Sends one message at each tick of a schedule: a payload, or the reply to an HTTP request. It runs as one copy.

    A tick is a time that matches the schedule. From the node's first start on, each tick gives one message, even across
    restarts and republishing. The message's header `tick` holds the time at which it was due, like
    `2026-03-01T06:00:00-03:00`. The plan shows the next three ticks.

    **The schedule** is `minute hour day month weekday`, with an optional field of seconds in front. When both day and
    weekday are restricted, either may match. `L` is the last day of the month, and `FRI#2` its second Friday.
    `@hourly`, `@daily`, `@weekly`, `@monthly` and `@yearly` mean what they do in a crontab.

    | When daylight saving | A time of day, like `30 2 * * *` | Minute or hour starting with `*` |
    |---|---|---|
    | Skips an hour | Ticks once, as the clock jumps | Has no tick in that hour |
    | Repeats an hour | Ticks the first time | Ticks through both |

    **A tick is missed** if it came while the node was down or paused, or is over a minute late, as when a request
    keeps failing. After a change of `schedule` or `timezone`, the new schedule counts from the node's next start; of
    the ticks missed before then, only those that both schedules have are caught up. A new group suffix starts afresh.

    **`{tick}` is the only placeholder.** Any other name in braces, like `{last_tick}`, is refused. To send literal
    braces, as in GraphQL, write `{ id }`, or `%7Bid%7D` in a URL.

    **A request** is repeated until it is answered and its message is committed, always with the same
    `Idempotency-Key`. Later ticks wait for it. If a GET with `{tick}` gets a server error ten times in a row,
    while the request for the newest tick succeeds each time, its tick is a dead letter. A 503 or a `Retry-After` never
    counts as such an error.

    | Answer | Outcome |
    |---|---|
    | 2xx | The body is the value, byte for byte, and `content-type` is kept. Over 1 MiB, the tick is a dead letter |
    | 408, 425, 429, 5xx, no answer, or an incomplete body | Retried, no sooner than `Retry-After` says |
    | 401, 403, 405, 407, a redirect to another origin | The node is `failing`, and the tick waits |
    | 404, 410 | The same, but a dead letter when the URL has `{tick}` |
    | Other 4xx | A dead letter, with the status and an empty value |
    """

    schedule: Annotated[str, AfterValidator(_check_schedule)] = setting(
        description=tr("When to tick, as a cron expression of five or six fields."),
        example="0 6 * * MON-FRI",
        plain=True,
    )
    timezone: Annotated[str, AfterValidator(_check_timezone)] = setting(
        "UTC", description=tr("The IANA time zone of `schedule`."), example="America/Sao_Paulo", plain=True
    )
    catch_up: Literal["all", "latest", "none"] = setting(
        "all",
        description=tr("Which missed ticks to send: `all` of them in order, only the `latest`, or `none`."),
        example="latest",
    )
    payload: Annotated[dict[str, Any] | str | None, AfterValidator(_check_payload), _ONLY_TICK] = setting(
        None,
        description=tr(
            "The value of each message. An object is sent as JSON with the field `tick` added, and a text is sent as "
            "it is. In either, `{{tick}}` is replaced by the tick's time. The default is an object with only `tick`."
        ),
        example={"report": "daily-sales"},
        plain=True,
    )
    request: Request | None = setting(
        None,
        description=tr("An HTTP request to make at each tick. Its reply is sent instead of `payload`."),
        example={"url": "https://api.example.com/rates?at={tick}"},
    )
    key: Annotated[str, StringConstraints(max_length=1000), _ONLY_TICK] | None = setting(
        None,
        description=tr(
            "The key of each message, which may contain `{{tick}}`. A constant key keeps the messages in order. "
            "By default there is no key."
        ),
        example="rates",
        plain=True,
    )

    @model_validator(mode="after")
    def _check_one_value(self) -> Self:
        if self.payload is not None and self.request is not None:
            raise ValueError(tr("a message is either the payload or the reply to request; keep one"))
        return self

    def traits(self) -> Traits:
        return Traits(single_copy=True, keyless=self.key is None, only_new=True)

    def notes(self, now: datetime) -> list[str]:
        cron = Cron(self.schedule, self.timezone)
        ticks = islice(cron.ticks(int(now.timestamp())), 3)
        return [tr("next ticks: {times}", times=", ".join(cron.local(tick).isoformat() for tick in ticks))]
