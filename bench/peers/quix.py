"""A Quix Streams application, exactly once."""

from bench.peers import fetching
from bench.peers.process import Peer
from bench.run_context import RunContext
from bench.topic import Topic

NAME = "Quix Streams"


def start(context: RunContext, source: str, target: Topic) -> Peer:
    program = fetching.quix_python(context.testbed.programs), "-P", fetching.HERE / "quix_editor.py"
    return Peer(context, NAME, [*program, context.testbed.bootstrap_servers, target.group, source, target.name])
