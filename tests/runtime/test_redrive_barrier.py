"""Tests that redriven messages are handled after the messages that were waiting, whichever copy has those."""

from contextlib import closing

from duto_runtime import Message, Partition
from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.kafka.reader import Reader, RebalanceListener
from duto_runtime.testing.rig import Rig


def test_no_copy_reads_redriven_dead_letters_until_the_older_messages_are_handled(tmp_path, bootstrap_servers):
    with closing(Rig(tmp_path, bootstrap_servers, "output.any")) as rig:
        rig.open_redrives()
        source, redrives = rig.spec.sources
        rig.send(Message(b"%d" % n, b"waiting") for n in range(60))
        rig.redrive(
            DeadLetter.of(Message(b"%d" % n, b"redriven", topic=source.name), source.id, 1, "no") for n in range(3)
        )
        readers = [Reader(rig.cluster, rig.spec, slot, print) for slot in range(2)]
        read = {reader: [] for reader in readers}

        def peek(reader):
            """Puts back what it fetched, like a node that has not handled it yet."""
            reader.put_back(records := reader.fetch(0.1))
            assert {record.topic() for record in records} <= {source.name}
            return records

        def take(reader):
            read[reader] += [record.topic() for record in reader.fetch(0.1)]
            return read[reader]

        try:
            for reader in readers:
                reader.begin(RebalanceListener())
            rig.wait(lambda: sum(len(peek(each)) for each in readers) == 60 and all(r.done for r in readers), "both")
            other, owner = sorted(readers, key=lambda reader: Partition(redrives.id, 0) in reader.done)
            assert peek(other)
            for _ in range(10):
                assert redrives.name not in take(owner) + take(other)

            other.commit(other.positions())
            rig.wait(lambda: take(owner).count(redrives.name) == 3, "the redriven dead letters")
            assert (read[owner] + read[other]).count(source.name) == 60
        finally:
            for reader in readers:
                reader.close(leave=False)
