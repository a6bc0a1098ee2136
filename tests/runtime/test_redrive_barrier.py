"""What was redriven is handled before anything else, whichever copy has it."""

from contextlib import closing

from duto_runtime import Message
from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.kafka.reader import Reader, RebalanceListener
from duto_runtime.testing.rig import Rig


def test_no_copy_reads_its_sources_until_the_redriven_letters_are_handled(tmp_path, bootstrap_servers):
    with closing(Rig(tmp_path, bootstrap_servers, "output.any")) as rig:
        rig.open_redrives()
        source, redrives = rig.spec.sources
        rig.send(Message(b"%d" % n, b"newer") for n in range(60))
        rig.redrive(
            DeadLetter.of(Message(b"%d" % n, b"older", topic=source.name), source.id, 1, "no") for n in range(3)
        )
        readers = [Reader(rig.cluster, rig.spec, slot, print) for slot in range(2)]
        read = {reader: [] for reader in readers}

        def peek(reader):
            """Hands back what it fetched, as a node that has not got round to it."""
            reader.put_back(records := reader.fetch(0.1))
            assert {record.topic() for record in records} <= {redrives.name}
            return records

        def take(reader):
            read[reader] += [record.key() for record in reader.fetch(0.1) if record.topic() == source.name]
            return read[reader]

        try:
            for reader in readers:
                reader.begin(RebalanceListener())
            rig.wait(lambda: sum(len(peek(each)) for each in readers) == 3 and all(r.done for r in readers), "both")
            other, owner = sorted(readers, key=lambda reader: len(peek(reader)))
            for _ in range(10):
                assert (peek(other), len(peek(owner))) == ([], 3)

            rig.wait(lambda: take(owner), "the copy that has handled them to go on")
            for _ in range(10):
                assert peek(other) == []

            owner.commit(owner.positions())
            rig.wait(lambda: len(take(owner)) + len(take(other)) >= 60, "the other copy to go on")
            assert sorted(map(int, read[owner] + read[other])) == list(range(60))
        finally:
            for reader in readers:
                reader.close(leave=False)
