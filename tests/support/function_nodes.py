"""Starts a Go or Python function's node inside the test's process."""

from contextlib import ExitStack, closing

import pytest

from duto_nodes.transforms import go
from duto_runtime import Context, Workshop
from tests.support.servers import obtaining


@pytest.fixture
def open_function(tmp_path, programs):
    """Gives a function that builds and opens a node. Its further arguments are those of the node's `Context`."""

    def opened(language, settings, **services):
        config, build = language.NODE.config(**settings), None
        if language is go:
            with obtaining():
                programs.find("go")
            build = go.NODE.build(config, Workshop(programs.cache, programs.find)).path
        context = Context(pipeline="p", pipeline_id="i", node=2, scratch=tmp_path, build=build, **services)
        node = stack.enter_context(closing(language.NODE.load()(config, context)))
        node.open()
        return node

    with ExitStack() as stack:
        yield opened
