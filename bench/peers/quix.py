"""A Quix Streams application, exactly once."""

from bench.peers import fetching
from bench.peers.process import Peer
from bench.run_context import Lane
from bench.topic import Topic

NAME = "Quix Streams"


def start(lane: Lane, source: str, target: Topic) -> Peer:
    program = fetching.quix_python(lane.stage.programs), "-P", fetching.HERE / "quix_editor.py"
    return Peer(lane, NAME, [*program, lane.stage.bootstrap_servers, target.group, source, target.name])
