"""Compares what was acknowledged with what arrived. It imports the standard library alone.

A message whose request got no 202 may or may not have been taken. If it is found anywhere then it was, and it is owed
everywhere like any other, except that it has no place in its key's order.
"""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple


class Sent(NamedTuple):
    n: int
    """Unique, and rising within a key."""
    key: int
    text: str
    refuser: str | None
    """The node that must make a dead letter of it: `go`, `append` or `python`."""
    acknowledged: bool


class Arrival(NamedTuple):
    n: int
    key: int
    text: str


class Request(NamedTuple):
    idempotency_key: str
    messages: tuple[Arrival, ...]


@dataclass
class Evidence:
    """Holds what was sent and what arrived. Each list is in the order of arrival."""

    appended: list[Arrival]
    upserted: list[Arrival]
    """Every state that a row has had."""
    requests: list[Request]
    dead_letters: dict[str, list[Arrival]]
    """The dead letters of each node: `go`, `append`, `upsert`, `python` and `webhook`."""


class Breach(NamedTuple):
    kind: str
    place: str
    numbers: list[int]

    def __str__(self):
        return f"{self.place}: {len(self.numbers):,} {self.kind}, such as {self.numbers[:5]}"


def check(sent: dict[int, Sent], evidence: Evidence) -> list[Breach]:
    """Checks that nothing is lost, repeated or invented, and that each key is in order."""
    received, changed = _without_retries(evidence.requests)
    everything = [evidence.appended, evidence.upserted, received, *evidence.dead_letters.values()]
    found = {arrival.n for arrivals in everything for arrival in arrivals}
    taken = [message for message in sent.values() if message.acknowledged or message.n in found]

    def passing(*nodes):
        return {message.n for message in taken if message.refuser not in nodes}

    findings = {
        "append": _exactly_once(sent, passing("go", "append"), evidence.appended) | _order(sent, evidence.appended),
        "upsert": _upserts(sent, passing("go"), evidence.upserted) | _order(sent, evidence.upserted),
        "webhook": _exactly_once(sent, passing("python"), received) | _order(sent, received) | {"rebatched": changed},
    }
    for node in {*evidence.dead_letters, *(message.refuser for message in taken if message.refuser)}:
        owed = {message.n for message in taken if message.refuser == node}
        findings[f"{node} dead letters"] = _exactly_once(sent, owed, evidence.dead_letters.get(node, []))
    return [
        Breach(kind, place, sorted(numbers))
        for place, kinds in sorted(findings.items())
        for kind, numbers in kinds.items()
        if numbers
    ]


def _without_retries(requests):
    """Returns what a receiver that honours `Idempotency-Key` takes, and the messages by which a retry differed."""
    first, changed = {}, set()
    for key, messages in requests:
        if first.setdefault(key, messages) != messages:
            changed |= {message.n for message in set(messages) ^ set(first[key]) or messages}
    return [message for messages in first.values() for message in messages], changed


def _exactly_once(sent, owed, arrivals):
    counts = Counter(arrival.n for arrival in arrivals)
    return {
        "lost": owed - counts.keys(),
        "repeated": {n for n, count in counts.items() if count > 1},
        "unexpected": counts.keys() - owed,
        "altered": {n for n, key, text in arrivals if n in sent and (key, text) != (sent[n].key, sent[n].text)},
    }


def _upserts(sent, owed, states):
    """Changes that arrive together may be merged, so only each key's last is owed."""
    newest = {sent[n].key: n for n in sorted(owed) if sent[n].acknowledged}
    rows = {state.key: state.n for state in states}
    unplaced = {n for n in owed if not sent[n].acknowledged}
    stale = {n for key, n in newest.items() if rows.get(key) != n and rows.get(key) not in unplaced}
    return _exactly_once(sent, owed, states) | {"lost": stale}


def _order(sent, arrivals):
    highest, seen, late = {}, set(), set()
    for n, key, _ in arrivals:
        if n in sent and sent[n].acknowledged and n not in seen:
            seen.add(n)
            if n < highest.get(key, n):
                late.add(n)
            highest[key] = max(n, highest.get(key, n))
    return {"reordered": late}
