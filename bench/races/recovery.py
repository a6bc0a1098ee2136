"""Times a PostgreSQL Output from SIGKILL to its next delivery, beside a Connect worker that is restarted at once."""

import os
import signal
import time
from collections.abc import Callable
from functools import partial

from bench.clock import Failed, wait_until
from bench.peers import connect
from bench.races.backlog import Backlog
from bench.races.contenders import Contender, duto_loader, new_topic
from bench.races.drains import in_turns
from bench.races.figures import Figure
from bench.run_context import Lane
from bench.table import Table
from bench.testbed import Stage

_MESSAGES = 100


def race(stage: Stage, _messages: int, runs: int) -> list[Figure]:
    duto, peer = in_turns([partial(_duto, stage), partial(_connect, stage)], runs, warm_ups=0)
    return [Figure("kill to next row", "s", duto, peer, connect.NAME, lead=3, limit=5)]


def _duto(stage: Stage) -> float:
    """A new pipeline each time: a copy that crashes again within a minute is restarted with backoff."""
    lane = Lane(stage, _MESSAGES)
    with lane.resources:
        contender = duto_loader(lane)
        [pid] = contender.pids()
        return _lap(contender, partial(os.kill, pid, signal.SIGKILL), lambda: None)


def _connect(stage: Stage) -> float:
    lane = Lane(stage, _MESSAGES)
    with lane.resources:
        source, table = new_topic(lane, "in"), Table(lane, keyed=False)
        peer = connect.start(lane, source.name, table, connect.QUICK_RESTART)
        return _lap(Contender(peer.name, lane, source, table, peer.pids), peer.kill, peer.start)


def _lap(contender: Contender[Table], kill: Callable[[], None], restart: Callable[[], None]) -> float:
    """It delivers one batch, and is killed just before the next appears."""
    lane, source, table = contender.lane, contender.source, contender.destination
    Backlog(lane, source, _MESSAGES).release()
    group = f"{lane.pipeline}-n2-v1" if contender.name != connect.NAME else connect.group(lane)
    wait_until(lambda: sum(lane.group_offsets(group).values()) >= _MESSAGES, "the first batch", contender.pids)
    table.check()
    table.clear()
    backlog = Backlog(lane, source, _MESSAGES)
    killed = time.time()
    kill()
    restart()
    backlog.release()
    wait_until(lambda: table.quiet() and table.count() >= _MESSAGES, "the next batch")
    table.check()
    if (first := min(table.commit_times().values())) < killed:
        raise Failed("rows were delivered before the kill")
    return first - killed
