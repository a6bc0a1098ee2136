"""Tests the measuring of a topic's unread messages."""

from hypothesis import given
from hypothesis import strategies as st

from duto_controlplane.kafka.backlog import Backlog

LIMIT = 30_000
PARTITIONS = 3
ARRIVALS = st.lists(st.tuples(st.integers(0, PARTITIONS - 1), st.integers(0, 3000)), max_size=120)


def measured(arrivals, limit=LIMIT):
    """Returns the backlog, and each partition's message sizes by offset."""
    backlog, sizes = Backlog(limit), {number: [] for number in range(PARTITIONS)}
    backlog.begin_at(dict.fromkeys(sizes, 0))
    for time, (number, size) in enumerate(arrivals):
        backlog.add(number, len(sizes[number]), size, time)
        sizes[number].append(size)
    return backlog, sizes


def size_from(sizes, starts):
    return sum(sum(each[starts.get(number, 0) :]) for number, each in sizes.items())


@given(ARRIVALS, st.lists(st.integers(0, 20), min_size=PARTITIONS, max_size=PARTITIONS))
def test_nothing_is_dropped_below_the_limit_and_little_is_kept_above_it(arrivals, read):
    backlog, sizes = measured(arrivals)
    starts = dict(enumerate(read))
    backlog.begin_at(starts)
    unread, kept = size_from(sizes, starts), size_from(sizes, starts | backlog.excess())
    assert unread - LIMIT / 100 - 3000 * PARTITIONS <= backlog.bytes() <= unread
    assert min(unread, LIMIT) <= kept <= LIMIT + 3100 * (PARTITIONS + 1)


def test_the_oldest_messages_are_dropped_first_whatever_their_partition():
    backlog, _ = measured([(1, 10_000), (0, 10_000), (2, 10_000), (0, 10_000), (1, 10_000)])
    assert backlog.excess() == {1: 1, 0: 1}


def test_the_backlog_is_measured_again_when_a_reader_moves_back():
    backlog, _ = measured([(0, 20_000)] * 4)
    backlog.begin_at({0: 1})
    assert backlog.excess() == {0: 2}
    backlog.begin_at({0: 0})
    assert (backlog.bytes(), backlog.excess()) == (0, {})


def test_a_backlog_far_past_its_limit_keeps_few_blocks_and_counts_every_byte():
    backlog, _ = measured([(0, 100)] * 20_000)
    assert (backlog.bytes(), backlog.excess()) == (2_000_000, {0: 19_700})
    assert len(backlog._blocks()) <= 1000
