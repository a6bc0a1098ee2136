"""The messages in a topic."""

import re
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from confluent_kafka import murmur2
from confluent_kafka.admin import OffsetSpec
from fastapi import APIRouter, Depends, Query
from pydantic import AwareDatetime, Field

from duto_controlplane.api.dependencies import VIEWERS, Member, Name, Running
from duto_controlplane.api.paging import Page, Paged, bad_cursor
from duto_controlplane.errors import ApiError, Forbidden, NotFound
from duto_controlplane.kafka.admin import Kafka, TopicRange, kafka_errors
from duto_controlplane.kafka.messages import ShownMessage, read_key, read_last, read_on, shown
from duto_controlplane.pipeline.names import INTERNAL, build_topic
from duto_i18n import tr

router = APIRouter(prefix="/topics", tags=["topics"], dependencies=VIEWERS)

_SEARCH_SECONDS = 2.0


class MessagePage(Page[ShownMessage]):
    previous: str | None = Field(
        description=tr("The `before` of the older page; null at the beginning, and with `key`.")
    )
    remaining: int = Field(
        description=tr("The offsets from `next` to the end. A search by key is over when this is 0.")
    )


@dataclass
class Seek:
    start: Annotated[
        Literal["earliest", "latest"] | None, Query(description=tr("By default `latest`, or with `key`, `earliest`."))
    ] = None
    offset: Annotated[int | None, Query(ge=0, lt=10**18, description=tr("Start here, in each partition read."))] = None
    time: Annotated[AwareDatetime | None, Query(description=tr("Start at this time, which needs its zone."))] = None
    before: Annotated[str | None, Query(max_length=8192, description=tr("`previous` of the page after."))] = None
    partition: Annotated[int | None, Query(ge=0, description=tr("Read only this one."))] = None
    key: Annotated[str | None, Query(max_length=4096, description=tr("Only messages with exactly this key."))] = None

    def is_backwards(self, cursor: str | None) -> bool:
        if sum(each is not None for each in (self.start, self.offset, self.time)) > 1:
            raise ApiError(tr("start, offset and time each say where to start. Give one of them"))
        if cursor is not None and self.before is not None:
            raise ApiError(tr("cursor leads to newer messages and before to older ones. Give one of them"))
        newest = self.start == "latest" or all(each is None for each in (self.start, self.offset, self.time, self.key))
        backwards = self.before is not None or (cursor is None and newest)
        if backwards and self.key is not None:
            raise ApiError(tr("a search by key reads from older to newer. Start it at earliest, an offset or a time"))
        return backwards

    def partitions(self, topic: TopicRange) -> list[int]:
        if self.partition is not None:
            if self.partition not in topic.spans:
                raise ApiError(f'"{topic.name}" has the partitions 0 to {len(topic.spans) - 1}. Choose one of them')
            return [self.partition]
        # The platform's own topics do not all place a message by its key.
        if self.key and not topic.name.startswith(INTERNAL):
            return [murmur2(self.key.encode(), len(topic.spans))]
        return list(topic.spans)

    def offsets(self, kafka: Kafka, topic: TopicRange, backwards: bool) -> dict[int, int]:
        ends = {number: span.stop for number, span in topic.spans.items()}
        if self.time is None:
            return ends if backwards else dict.fromkeys(ends, self.offset or 0)
        moment = OffsetSpec.for_timestamp(max(0, round(self.time.timestamp() * 1000)))
        found = kafka.offsets({(topic.name, number): moment for number in ends})
        return ends | {number: offset for (_, number), offset in found.items() if offset >= 0}


@router.get("/{name}/messages", response_model_exclude_unset=True)
def list_messages(
    name: Name, platform: Running, token: Member, window: Paged, seek: Annotated[Seek, Depends()]
) -> MessagePage:
    """A page of messages, oldest first; no group moves. `next` is always set, and leads to those that follow.

    Repeat `partition` and `key` with a cursor. A search by key reads for two seconds, so its page may be empty.
    """
    backwards = seek.is_backwards(window.cursor)
    cursor = window.cursor if seek.before is None else seek.before
    topic = platform.owned.topics().get(name)
    if topic and name == build_topic(topic.pipeline, topic.node) and not token.may("editor"):
        raise Forbidden(
            tr("this topic holds compiled code, with any credential typed into it, and needs the role editor")
        )
    with kafka_errors():
        extent = platform.kafka.extents({name: topic.topic_id}).get(name) if topic else None
        if topic is None or extent is None:
            raise no_topic(name)
        spans = {number: extent.spans[number] for number in seek.partitions(extent)}
        asked = seek.offsets(platform.kafka, extent, backwards) if cursor is None else _offsets(cursor)
        at = {n: min(max(span.start, asked.get(n, 0)), span.stop) for n, span in extent.spans.items()}
        sides = {n: range(span.start, at[n]) if backwards else range(at[n], span.stop) for n, span in spans.items()}
        side = replace(extent, spans=sides)
        with platform.kafka.cluster.scanner() as scanner:
            if seek.key is not None:
                messages, reached = read_key(scanner, side, window.limit, seek.key.encode(), _SEARCH_SECONDS)
            else:
                messages, reached = (read_last if backwards else read_on)(scanner, side, window.limit)
        messages = platform.listings.without_replaced(topic, messages)
    first, after = (at | reached, at) if backwards else (at, at | reached)
    has_older = seek.key is None and any(first[number] > span.start for number, span in spans.items())
    return MessagePage(
        items=[ShownMessage(**shown(message)) for message in messages],
        next=_cursor(after),
        previous=_cursor(first) if has_older else None,
        remaining=sum(span.stop - after[number] for number, span in spans.items()),
    )


def no_topic(name: str) -> NotFound:
    return NotFound(tr('there is no topic "{name}". See them with: duto topics', name=name))


def _cursor(offsets: dict[int, int]) -> str:
    return "-".join(str(offset) for _, offset in sorted(offsets.items()))


def _offsets(cursor: str) -> dict[int, int]:
    if not re.fullmatch(r"[0-9]{1,18}(-[0-9]{1,18})*", cursor):
        raise bad_cursor()
    return dict(enumerate(map(int, cursor.split("-"))))
