"""The settings of `input.cron`."""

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
_TIME = "2026-01-01T00:00:00+00:00"


def _schedule(text: str) -> str:
    Cron(text)
    return " ".join(text.split())


def _timezone(name: str) -> str:
    return zone(name).key


def _payload(payload: dict[str, Any] | str | None) -> dict[str, Any] | str | None:
    if isinstance(payload, dict) and "tick" in payload:
        raise ValueError(tr("Duto sets the field `tick` itself; rename yours"))
    if payload is not None and len(payload_text(payload).replace(TICK, _TIME).encode()) > MAX_MESSAGE_BYTES:
        raise ValueError(
            tr(
                "a message may hold {max_message_bytes:,} bytes; shorten the payload",
                max_message_bytes=MAX_MESSAGE_BYTES,
            )
        )
    return payload


def _url(text: str) -> str:
    if TICK in urlsplit(text).netloc:
        raise ValueError(tr("{tick} may stand only in the path and the query", tick=TICK))
    return text


def payload_text(payload: dict[str, Any] | str) -> str:
    """With `TICK` wherever the time goes."""
    if isinstance(payload, str):
        return payload
    return _json({"tick": TICK, **payload})


def _json(content: object) -> str:
    return json.dumps(content, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def _body(body: dict[str, Any] | str | None) -> str | None:
    return _json(body) if isinstance(body, dict) else body


class _Call(Settings):
    url: Annotated[str, AfterValidator(checked_url), AfterValidator(_url), only_fields(TICK, fix=IN_URL)] = setting(
        description=tr("What to ask for. `{{tick}}` may stand in the path and the query."),
        example="https://api.example.com/rates?at={tick}",
        repr=False,
    )
    method: Literal["GET", "POST", "PUT"] = setting("GET", description=tr("The request's method."), example="POST")
    headers: Annotated[dict[HeaderName, Line], only_fields(fix=IN_TEXT)] = setting(
        {}, description=tr("Headers to add."), example={"Accept": "application/json"}, repr=False
    )
    body: Annotated[dict[str, Any] | str | None, AfterValidator(_body), _ONLY_TICK] = setting(
        None,
        description=tr(
            "For `POST` or `PUT`: an object, or a text that is JSON unless `headers` sets `Content-Type`. It "
            "may hold `{{tick}}`."
        ),
        example={"until": "{tick}"},
        repr=False,
    )


class Request(ClientSettings, _Call):
    """The request whose reply is a tick's message."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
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

    Each tick gives one message, through restarts and republishing, from the node's first start on. Its header `tick`
    holds the time that it was due, like `2026-03-01T06:00:00-03:00`. The plan shows the next three ticks.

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

    **`{tick}` is the only field.** Any other name in braces, like `{last_tick}`, is refused. For braces that are meant,
    as in GraphQL, write `{ id }`, or `%7Bid%7D` in a URL.

    **A request** is repeated until it is answered and its message is committed, always with the same
    `Idempotency-Key`. Later ticks wait for it. A GET with `{tick}` that gets a server error ten times in a row, while
    the newest tick's is answered each time, is a dead letter. A 503 or a `Retry-After` never counts.

    | Answer | Outcome |
    |---|---|
    | 2xx | The body is the value, byte for byte, and `content-type` is kept. Over 1 MiB, the tick is a dead letter |
    | 408, 425, 429, 5xx, none, or a body that breaks off | Retried, no sooner than `Retry-After` says |
    | 401, 403, 405, 407, a redirect to another origin | The node is `failing`, and the tick waits |
    | 404, 410 | The same, but a dead letter when the URL has `{tick}` |
    | Other 4xx | A dead letter, with the status and an empty value |
    """

    schedule: Annotated[str, AfterValidator(_schedule)] = setting(
        description=tr("A cron expression of five or six fields."), example="0 6 * * MON-FRI", plain=True
    )
    timezone: Annotated[str, AfterValidator(_timezone)] = setting(
        "UTC", description=tr("The IANA time zone of `schedule`."), example="America/Sao_Paulo", plain=True
    )
    catch_up: Literal["all", "latest", "none"] = setting(
        "all",
        description=tr("Which missed ticks are sent: `all`, in order; only the `latest`; or `none`."),
        example="latest",
    )
    payload: Annotated[dict[str, Any] | str | None, AfterValidator(_payload), _ONLY_TICK] = setting(
        None,
        description=tr(
            "The value. An object is sent as JSON with the field `tick` added, and a text as it is. In "
            "either, `{{tick}}` stands for the tick's time. By default, an object with `tick` alone."
        ),
        example={"report": "daily-sales"},
        plain=True,
    )
    request: Request | None = setting(
        None,
        description=tr("Send the reply to this request, in place of `payload`."),
        example={"url": "https://api.example.com/rates?at={tick}"},
    )
    key: Annotated[str, StringConstraints(max_length=1000), _ONLY_TICK] | None = setting(
        None,
        description=tr(
            "The messages' key, which may hold `{{tick}}`. A constant one keeps them in order. None by default."
        ),
        example="rates",
        plain=True,
    )

    @model_validator(mode="after")
    def _one_value(self) -> Self:
        if self.payload is not None and self.request is not None:
            raise ValueError(tr("a message is either the payload or the reply to request; keep one"))
        return self

    def traits(self) -> Traits:
        return Traits(single_copy=True, keyless=self.key is None, only_new=True)

    def notes(self, now: datetime) -> list[str]:
        cron = Cron(self.schedule, self.timezone)
        ticks = islice(cron.ticks(int(now.timestamp())), 3)
        return ["next ticks: " + ", ".join(cron.local(tick).isoformat() for tick in ticks)]
