"""Tests the recent metrics that are kept for a node's charts."""

from duto_controlplane.monitor.history import MAX_POINTS, SPAN_SECONDS, MetricsHistory
from duto_controlplane.monitor.samples import Sample


def history_of(*samples):
    history = MetricsHistory()
    for time, figures in samples:
        history.add(Sample(**{"time": time, "copies": 1, "ready": 1, "lag": 0} | figures))
    return history


def test_rates_and_latency_are_those_since_the_previous_point():
    first = {"read": 100, "written": 100, "latencies": (2, 0), "latency_seconds": 9.0}
    second = {"read": 600, "written": 550, "dead_letters": 50, "latencies": (3, 3), "latency_seconds": 11.0, "lag": 7}
    busy, idle = history_of((10, first), (12, {"read": 300}), (15, second), (25, second)).points(30, 1030)
    assert (busy.read, busy.written, busy.dead_letters, busy.lag, busy.latency_seconds) == (100, 90, 10, 7, 0.5)
    assert (busy.time.timestamp(), idle.time.timestamp()) == (1015, 1025)
    assert (idle.read, idle.latency_seconds, busy.lag_exact) == (0, None, False)


def test_a_change_of_copies_is_kept_however_soon_it_comes():
    history = history_of((0, {}), (5, {}), (6, {"ready": 0}), (7, {"ready": 0}))
    assert [point.copies for point in history.points(7, 7)] == [1, 0]


def test_the_history_is_bounded_in_size_and_in_age():
    flapping = history_of(*((n, {"ready": n % 2}) for n in range(3 * MAX_POINTS)))
    assert len(flapping.points(3 * MAX_POINTS, 3 * MAX_POINTS)) == MAX_POINTS
    assert flapping.points(3 * MAX_POINTS + SPAN_SECONDS, 3 * MAX_POINTS + SPAN_SECONDS) == []
