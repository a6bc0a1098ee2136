"""Serves the messages in a topic, a page at a time and in either direction.

A cursor holds one offset for each partition, like `12-0-7`.
"""

import re
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from confluent_kafka import murmur2
from confluent_kafka.admin import OffsetSpec
from fastapi import APIRouter, Depends, Query
from pydantic import AwareDatetime, Field

from duto_controlplane.api.dependencies import Caller, DeadLetterListingsDep, KafkaDep, Name, OwnedResourcesDep, needs
from duto_controlplane.api.paging import Page, Paging, bad_cursor
from duto_controlplane.auth.policy import Action, allows
from duto_controlplane.errors import ApiError, Forbidden, NotFound
from duto_controlplane.kafka.admin import Kafka, TopicRange, kafka_errors
from duto_controlplane.kafka.messages import ShownMessage, read_newest, read_oldest, search_key, shown_fields
from duto_controlplane.pipeline.names import INTERNAL, build_topic
from duto_i18n import tr

router = APIRouter(prefix="/topics", tags=["topics"])

_SEARCH_SECONDS = 2.0
"""How long one request may read in search of a key."""


class MessagePage(Page[ShownMessage]):
    previous: str | None = Field(  # verbatim
        description="The `before` that gives the older page. It is null at the beginning, and in a search by key."
    )
    remaining: int = Field(  # verbatim
        description="The number of offsets from `next` to the end. A search by key is over when this is 0."
    )


@dataclass
class Seek:
    """The query parameters that say where to start reading, and which messages to read."""

    start: Annotated[  # verbatim
        Literal["earliest", "latest"] | None,
        Query(description="Where to start. The default is `latest`, or `earliest` in a search by key."),
    ] = None
    offset: Annotated[  # verbatim
        int | None, Query(ge=0, lt=10**18, description="Starts at this offset in each partition that is read.")
    ] = None
    time: Annotated[  # verbatim
        AwareDatetime | None, Query(description="Starts at this time, which must name its zone.")
    ] = None
    before: Annotated[  # verbatim
        str | None, Query(max_length=8192, description="Reads older messages, from the `previous` of a page.")
    ] = None
    partition: Annotated[int | None, Query(ge=0, description="Reads only this partition.")] = None  # verbatim
    key: Annotated[  # verbatim
        str | None, Query(max_length=4096, description="Returns only the messages with exactly this key.")
    ] = None

    def is_backwards(self, cursor: str | None) -> bool:
        """Tells whether the page ends at the position, rather than starts there. Rejects conflicting parameters."""
        if sum(each is not None for each in (self.start, self.offset, self.time)) > 1:
            raise ApiError(tr("start, offset and time each say where to start. Give one of them"))
        if cursor is not None and self.before is not None:
            raise ApiError(tr("cursor leads to newer messages and before to older ones. Give one of them"))
        is_default = all(each is None for each in (self.start, self.offset, self.time, self.key))
        wants_newest = self.start == "latest" or is_default
        backwards = self.before is not None or (cursor is None and wants_newest)
        if backwards and self.key is not None:
            raise ApiError(tr("a search by key reads from older to newer. Start it at earliest, an offset or a time"))
        return backwards

    def partitions(self, topic: TopicRange) -> list[int]:
        """Returns the partitions to read."""
        if self.partition is not None:
            if self.partition not in topic.ranges:
                last = len(topic.ranges) - 1
                raise ApiError(
                    tr('"{topic}" has the partitions 0 to {last}. Choose one of them', topic=topic.name, last=last)
                )
            return [self.partition]
        # A key has one partition, except in internal topics, which do not all partition by key.
        if self.key and not topic.name.startswith(INTERNAL):
            return [murmur2(self.key.encode(), len(topic.ranges))]
        return list(topic.ranges)

    def start_offsets(self, kafka: Kafka, topic: TopicRange, backwards: bool) -> dict[int, int]:
        """Returns each partition's position for a request without a cursor."""
        end_offsets = {partition: offsets.stop for partition, offsets in topic.ranges.items()}
        if self.time is None:
            return end_offsets if backwards else dict.fromkeys(end_offsets, self.offset or 0)
        timestamp = OffsetSpec.for_timestamp(max(0, round(self.time.timestamp() * 1000)))
        at_time = kafka.offsets({(topic.name, partition): timestamp for partition in end_offsets})
        return end_offsets | {partition: offset for (_, partition), offset in at_time.items() if offset >= 0}


@router.get("/{name}/messages", response_model_exclude_unset=True, dependencies=[needs(Action.READ_MESSAGES)])
def list_messages(
    name: Name,
    owned: OwnedResourcesDep,
    kafka: KafkaDep,
    listings: DeadLetterListingsDep,
    token: Caller,
    paging: Paging,
    seek: Annotated[Seek, Depends()],
) -> MessagePage:
    """Returns a page of a topic's messages, oldest first. It commits no offset.

    `next` is always set, and leads to the messages that follow. Send `partition` and `key` again with each cursor.
    A search by key reads for two seconds, so its page may be empty.
    """
    backwards = seek.is_backwards(paging.cursor)
    cursor = paging.cursor if seek.before is None else seek.before
    topic = owned.topics().get(name)
    holds_builds = topic is not None and name == build_topic(topic.pipeline, topic.node)
    if holds_builds and not allows(token, Action.READ_BUILD):
        raise Forbidden(
            tr("this topic holds compiled code, with any credential typed into it, and needs the role editor")
        )
    with kafka_errors():
        retained = kafka.fetch_ranges({name: topic.topic_id}).get(name) if topic else None
        if topic is None or retained is None:
            raise topic_not_found(name)
        ranges = {partition: retained.ranges[partition] for partition in seek.partitions(retained)}
        requested = seek.start_offsets(kafka, retained, backwards) if cursor is None else _parse_cursor(cursor)
        position = {
            partition: min(max(offsets.start, requested.get(partition, 0)), offsets.stop)
            for partition, offsets in retained.ranges.items()
        }
        unread = {
            partition: range(offsets.start, position[partition])
            if backwards
            else range(position[partition], offsets.stop)
            for partition, offsets in ranges.items()
        }
        to_read = replace(retained, ranges=unread)
        with kafka.cluster.scanner() as scanner:
            if seek.key is not None:
                messages, reached = search_key(scanner, to_read, paging.limit, seek.key.encode(), _SEARCH_SECONDS)
            else:
                messages, reached = (read_newest if backwards else read_oldest)(scanner, to_read, paging.limit)
        messages = listings.without_replaced(topic, messages)
    page_start = position | reached if backwards else position
    page_end = position if backwards else position | reached
    has_older = seek.key is None and any(page_start[partition] > offsets.start for partition, offsets in ranges.items())
    return MessagePage(
        items=[ShownMessage(**shown_fields(message)) for message in messages],
        next=_format_cursor(page_end),
        previous=_format_cursor(page_start) if has_older else None,
        remaining=sum(offsets.stop - page_end[partition] for partition, offsets in ranges.items()),
    )


def topic_not_found(name: str) -> NotFound:
    return NotFound(tr('there is no topic "{name}". See them with: duto topics', name=name))


def _format_cursor(offsets: dict[int, int]) -> str:
    return "-".join(str(offset) for _, offset in sorted(offsets.items()))


def _parse_cursor(cursor: str) -> dict[int, int]:
    if not re.fullmatch(r"[0-9]{1,18}(-[0-9]{1,18})*", cursor):
        raise bad_cursor()
    return dict(enumerate(map(int, cursor.split("-"))))
