"""Tests reading for a node that is slow, or that fails late."""

from duto_runtime import Message
from duto_runtime.kafka.reader import Reader, RebalanceListener


def test_a_node_whose_commits_fail_stays_failing_while_it_stages(sample_rig):
    rig = sample_rig("output.hoarder")
    rig.send([Message(b"k", b"v")] * 3)
    copy = rig.start()
    rig.wait(lambda: copy.failures() >= 3, "three attempts")
    assert '"running"' not in rig.log().partition("may not commit")[2]


def test_messages_that_are_put_back_do_not_pull_the_backlog_into_memory(sample_rig):
    rig = sample_rig("output.hoarder")
    for _ in range(6):
        rig.send([Message(None, b"x" * 900_000)] * 20)
    reader, sizes = Reader(rig.cluster, rig.spec, 0, print), []
    reader.begin(RebalanceListener())

    def take_one():
        if records := reader.fetch(1):
            sizes.append(len(records))
            reader.put_back(records[1:])
        return len(sizes) == 40

    rig.wait(take_one, "forty messages")
    reader.close(leave=True)
    assert max(sizes) < 50
