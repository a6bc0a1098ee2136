"""Tests the file writer's rolling, scheduled windows, file names and retries."""

import re
import resource
import tracemalloc
from itertools import pairwise

import psutil
import pytest

from duto_nodes.outputs.files.paths import WindowSchedule
from duto_runtime import Batch
from tests.support.file_writer import NOON, Writer, at, message, messages, seal

DAILY = {"path": "pedidos_{date}.csv", "format": "csv", "schedule": "0 0 * * *", "timezone": "America/Sao_Paulo"}
HOUR = 3_600_000


def test_the_default_path_is_by_topic_and_day(tmp_path):
    writer = Writer(tmp_path, generation=4)
    writer.deliver([message("1"), message("2", timestamp=NOON + 12 * HOUR), message("3")])
    writer.deliver([message("4", topic="itens"), message("5")], "second", NOON + 1)
    assert {re.sub(r"-[0-9a-f]{16}", "", name): content for name, content in writer.files().items()} == {
        "itens/2031-05-06/part_20310506T120000001Z-g4.ndjson": b"4\n",
        "pedidos/2031-05-06/part_20310506T120000000Z-g4.ndjson": b"1\n3\n",
        "pedidos/2031-05-06/part_20310506T120000001Z-g4.ndjson": b"5\n",
        "pedidos/2031-05-07/part_20310506T120000000Z-g4.ndjson": b"2\n",
    }


@pytest.mark.parametrize(("limit", "counts"), [({"roll_count": 4}, [4, 4, 2]), ({"roll_size": "9B"}, [3, 3, 3, 1])])
def test_rolling_is_exact_and_names_sort_in_order(tmp_path, limit, counts):
    writer = Writer(tmp_path, **limit)
    waiting, time = messages("10", "bad", *map(str, range(11, 20))), NOON + 998
    while waiting:
        batch = Batch.of(waiting[:7])
        writer.write(batch)
        waiting = waiting[batch.handled :]
        if writer.due() or not waiting:
            writer.send(seal(str(time), time))
            time += 1
    assert [content.count(b"\n") for content in writer.files().values()] == counts
    assert list(map(int, b"".join(writer.files().values()).split())) == list(range(10, 20))


def test_rolling_by_age_counts_from_the_first_message(tmp_path, monkeypatch):
    writer = Writer(tmp_path, roll_age="10s")
    for now, due in [(100, False), (109, False), (110, True)]:
        monkeypatch.setattr("time.monotonic", lambda now=now: now)
        writer.stage(messages("1"))
        assert writer.due() is due


def test_dead_letters_alone_make_no_file(tmp_path):
    writer = Writer(tmp_path)
    writer.stage(messages("bad"))
    assert (writer.due(), writer.staged()) == (True, False)
    writer.send(seal())
    assert writer.files() == {}


@pytest.mark.parametrize(
    "settings",
    [{"format": "raw"}, {"roll_count": 5}]
    + [{"format": format, "schedule": "0 0 * * *"} for format in ("ndjson", "csv", "avro", "parquet")],
    ids=str,
)
def test_a_seal_repeated_in_another_order_after_a_failure_gives_the_same_files(tmp_path, settings):
    settings = {"path": "{key}/{date}", "compression": "gzip", **settings}
    sealed = [message(f'{{"f{n % 3}": {n}}}', "ab"[n % 2], partition=n % 3, offset=n) for n in range(12)]
    (tmp_path / "clean").mkdir()
    clean = Writer(tmp_path / "clean", **settings)
    clean.deliver(sealed)

    failing = Writer(tmp_path, **settings)
    failing.disk.puts_left = 1
    with pytest.raises(ConnectionError):
        failing.deliver(sealed)
    failing.close()
    assert len(failing.files()) == 1

    for _attempt in range(2):
        again = Writer(tmp_path, **settings)
        for each in sorted(sealed, key=lambda each: -each.partition):
            again.stage([each])
        again.send(seal())
        assert again.files() == clean.files()
    assert [*failing.context.scratch.iterdir(), *again.context.scratch.iterdir()] == []


def test_a_reload_leaves_earlier_files_alone(tmp_path):
    for generation in (1, 2):
        writer = Writer(tmp_path, generation=generation)
        writer.deliver(messages("1"))
    assert list(writer.files().values()) == [b"1\n", b"1\n"]


def test_a_daily_file_has_the_plain_name_and_the_local_date(tmp_path):
    writer = Writer(tmp_path, **DAILY)
    evening = at("2031-05-06T23:59:59.999-03:00")
    assert writer.window_end(NOON) == writer.window_end(evening) == evening + 1
    writer.deliver([message('{"a":2}', partition=2), message('{"a":1}', partition=1, timestamp=evening)])
    writer.deliver([message('{"a":3}', timestamp=evening + 1)], "second", evening + 1)
    assert writer.files() == {"pedidos_2031-05-06.csv": b"a\r\n1\r\n2\r\n", "pedidos_2031-05-07.csv": b"a\r\n3\r\n"}


@pytest.mark.parametrize("theirs", [b"other", b"a\r\n9\r\n"])
def test_a_taken_name_gives_one_other_name_even_once_it_is_free_again(tmp_path, theirs):
    writer = Writer(tmp_path, **DAILY, generation=2)
    taken = writer.disk.root / "pedidos_2031-05-06.csv"
    taken.write_bytes(theirs)
    writer.deliver(messages('{"a":1}'))
    assert list(writer.files().values()) == [theirs, b"a\r\n1\r\n"]
    taken.unlink()
    Writer(tmp_path, **DAILY, generation=2).deliver(messages('{"a":1}'))
    (name,) = writer.files()
    assert name.startswith("pedidos_2031-05-06_20310506T120000000Z-g2-")


def test_a_late_message_equal_to_the_sent_window_is_not_taken_for_a_retry(tmp_path):
    writer = Writer(tmp_path, **DAILY)
    writer.deliver(messages('{"a":1}'))
    Writer(tmp_path, **DAILY).deliver(messages('{"a":1}'), "late", late=True)
    assert list(writer.files().values()) == [b"a\r\n1\r\n"] * 2


def test_windows_that_share_a_date_are_named_by_their_end(tmp_path):
    for time in (NOON, NOON + HOUR):
        writer = Writer(tmp_path, path="{date}", schedule="0 * * * *")
        writer.deliver([message("1", timestamp=time)], str(time), time)
    assert list(writer.files()) == ["2031-05-06_20310506T130000000Z.ndjson", "2031-05-06_20310506T140000000Z.ndjson"]


@pytest.mark.parametrize(
    ("expression", "zone", "start", "hours"),
    [
        ("0 0 * * *", "America/Sao_Paulo", "2018-11-03T00:00-03:00", [24, 23, 24]),
        ("0 0 * * *", "America/Sao_Paulo", "2018-02-16T00:00-02:00", [24, 25, 24]),
        ("30 2 * * *", "America/New_York", "2031-03-08T02:30-05:00", [23.5, 23.5, 24]),
        ("30 1 * * *", "America/New_York", "2031-11-01T01:30-04:00", [24, 25, 24]),
        ("0 * * * *", "America/New_York", "2031-11-02T00:00-04:00", [1, 1, 1, 1]),
    ],
)
def test_windows_tile_time_across_clock_changes(expression, zone, start, hours):
    edges = [at(start) + int(sum(hours[:count]) * HOUR) for count in range(len(hours) + 1)]
    for begin, end in pairwise(edges):
        assert {
            WindowSchedule(expression, zone).window_end(time) for time in [*range(begin, end, HOUR // 4), end - 1]
        } == {end}
    schedule = WindowSchedule(expression, zone)
    assert len(set(map(schedule.date, edges[:-1]))) == (len(hours) if schedule.at_most_daily else 1)


def test_many_paths_need_few_open_files(tmp_path):
    writer = Writer(tmp_path, path="{key}")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 50, limits[1]))
    try:
        writer.stage([message("1", str(key)) for key in range(600)])
        assert writer.due()
        writer.send(seal())
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(writer.files()) == 600


@pytest.mark.parametrize("format", ["ndjson", "csv", "avro", "parquet"])
def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch, format):
    monkeypatch.setattr("duto_nodes.outputs.files.parquet._ROW_GROUP_BYTES", 1_000_000)
    writer = Writer(tmp_path, format=format)
    large = messages('{"a":"' + "x" * 100_000 + '"}')
    writer.deliver(large, "loads the libraries")
    tracemalloc.start()
    try:
        for _ in range(200):
            writer.stage(large)
        writer.send(seal())
        assert tracemalloc.get_traced_memory()[1] < 8_000_000
    finally:
        tracemalloc.stop()
    assert len(writer.files()) == 2


def test_a_key_that_has_moved_to_the_first_partition_keeps_its_order_in_a_file(tmp_path):
    writer = Writer(tmp_path)
    writer.deliver([message('"old"', "k", partition=3), message('"new"', "k", partition=0)])
    assert writer.only() == b'"old"\n"new"\n'
