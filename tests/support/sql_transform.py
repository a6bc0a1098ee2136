"""Runs the SQL Transform inside the test's process."""

import json
from contextlib import contextmanager
from pathlib import Path

from duto_nodes.transforms.sql import NODE
from duto_nodes.transforms.sql.node import SqlTransform
from duto_runtime import Context, Message
from duto_runtime.sdk.message import Batch


@contextmanager
def opened(query, columns=None, **settings):
    config = NODE.config(query=query, columns=columns or {}, **settings)
    node = SqlTransform(config, Context(pipeline="p", pipeline_id="p", node=2, scratch=Path()))
    try:
        node.open()
        yield node
    finally:
        node.close()


def message(content):
    if isinstance(content, Message):
        return content
    return Message(b"k", (content if isinstance(content, str) else json.dumps(content)).encode())


def outcomes(node, contents):
    """Returns, for each message, the reason that it was rejected or else its results."""
    messages, found = [message(content) for content in contents], []
    while len(found) < len(messages):
        batch = Batch.of(messages[len(found) :])
        results = node.process(batch)
        assert [each.source for each in results] == sorted(each.source for each in results)
        made = [[] for _ in range(batch.handled)]
        for result in results:
            made[result.source].append(result)
        found += [batch.rejections.get(index, each) for index, each in enumerate(made)]
    return found


def values(query, columns, *contents, **settings):
    """Returns, for each message, the reason that it was rejected or else the texts of its results."""
    with opened(query, columns, **settings) as node:
        found = outcomes(node, contents)
    return [each if isinstance(each, str) else [result.value.decode() for result in each] for each in found]


def flaws(query, columns=None, **settings):
    config = NODE.config(query=query, columns=columns or {}, **settings)
    return [(flaw.setting, flaw.line, flaw.message) for flaw in NODE.lint(config)]
