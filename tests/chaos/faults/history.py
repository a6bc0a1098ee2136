"""Faults that take a home, a log or a destination back in time, and a disk that fills.

What a home or a log loses was acknowledged, so the pipeline first delivers it: then nothing may be missing in the end.
"""

import shutil
from contextlib import contextmanager

from tests.chaos import pipeline
from tests.chaos.faults import Missed, signals
from tests.support.duto import row_count
from tests.support.restores import dump, restore, truncate_log
from tests.support.small_disk import MIB
from tests.support.waiting import wait_for


def restore_destination(rig, chance, _):
    """Restores the destination under load, while the nodes run."""
    dsn = rig.postgres.dsn()
    before, content = row_count(dsn, "appended"), dump(rig.programs, dsn)
    rig.wait_flowing()
    signals.last(chance, 3)
    rows = row_count(dsn, "appended") - before
    restore(rig.programs, dsn, content)
    return f"to about {rows:,} rows earlier"


def restore_home(rig, chance, _):
    home, copy = rig.home, rig.folder / "copy"
    with _stopped(rig):
        shutil.copytree(home, copy)
    before = len(rig.load.sent)
    rig.wait_flowing()
    signals.last(chance, 3)
    with _stopped(rig, before=rig.keep_dead_letters):
        shutil.rmtree(home)
        shutil.copytree(copy, home)
        shutil.rmtree(copy)
        lost = len(rig.load.sent) - before
    return f"to {lost:,} messages earlier"


def lose_tail(rig, chance, _):
    """Truncates the Input's or the Python Transform's topic. Its readers return only once the log has grown again."""
    writer = chance.choice([pipeline.INPUT, pipeline.PYTHON])
    readers = [pipeline.GO, pipeline.PYTHON] if writer == pipeline.INPUT else [pipeline.WEBHOOK]
    topic, lost = f"{rig.pipeline.name}-n{writer}-out", 0

    def switch(action):
        for node in readers:
            rig.pipeline.call("POST", f"/nodes/{node}/{action}")

    with _stopped(rig, before=lambda: switch("pause")):
        for partition in range(6):
            lost += truncate_log(rig.home, topic, partition, chance.randint(1, 100))
    signals.last(chance, 4)
    switch("resume")
    if not lost:
        raise Missed("the topic had nothing to lose")
    return f"{lost:,} offsets of n{writer}-out"


def fill_disk(rig, chance, _):
    """Fills the disk. Another program takes the space, up to the last byte or nearly."""
    left, first = chance.choice([0, 8 * MIB]), rig.load.mark()
    rig.disk.fill(left)
    try:
        wait_for(
            lambda: any(n > first and not each.acknowledged for n, each in rig.load.sent.copy().items()),
            what="the Input to refuse",
        )
        return f"but for {left:,} bytes {signals.last(chance, 8)}"
    finally:
        rig.disk.unfill()


@contextmanager
def _stopped(rig, before=lambda: None):
    """Stops Duto once everything is delivered."""
    with rig.load.held():
        rig.pipeline.wait_caught_up()
        before()
        assert rig.duto.stop() == 0
        yield
        rig.duto.start()
