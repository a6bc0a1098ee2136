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
from bench.run_context import RunContext
from bench.table import Table
from bench.testbed import Testbed

_MESSAGES = 100


def race(testbed: Testbed, _messages: int, runs: int) -> list[Figure]:
    duto, peer = in_turns([partial(_duto, testbed), partial(_connect, testbed)], runs, warm_ups=0)
    return [Figure("kill to next row", "s", duto, peer, connect.NAME, lead=3, limit=5)]


def _duto(testbed: Testbed) -> float:
    """Times a new pipeline each time, because a copy that crashes again within a minute is restarted with backoff."""
    context = RunContext(testbed, _MESSAGES)
    with context.resources:
        contender = duto_loader(context)
        [pid] = contender.pids()
        return _measure(contender, partial(os.kill, pid, signal.SIGKILL), lambda: None)


def _connect(testbed: Testbed) -> float:
    context = RunContext(testbed, _MESSAGES)
    with context.resources:
        source, table = new_topic(context, "in"), Table(context, keyed=False)
        peer = connect.start(context, source.name, table, connect.QUICK_RESTART)
        return _measure(Contender(peer.name, context, source, table, peer.pids), peer.kill, peer.start)


def _measure(contender: Contender[Table], kill: Callable[[], None], restart: Callable[[], None]) -> float:
    """Times the recovery of a contender that delivers one batch, and is killed just before the next appears."""
    context, source, table = contender.context, contender.source, contender.destination
    Backlog(context, source, _MESSAGES).release()
    group = f"{context.pipeline}-n2-v1" if contender.name != connect.NAME else connect.group(context)
    wait_until(lambda: sum(context.group_offsets(group).values()) >= _MESSAGES, "the first batch", contender.pids)
    table.check()
    table.clear()
    backlog = Backlog(context, source, _MESSAGES)
    killed = time.time()
    kill()
    restart()
    backlog.release()
    wait_until(lambda: table.quiet() and table.count() >= _MESSAGES, "the next batch")
    table.check()
    if (first := min(table.commit_times().values())) < killed:
        raise Failed("rows were delivered before the kill")
    return first - killed
