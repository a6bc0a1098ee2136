"""Finding the messages that a database refuses, when it only says that a load failed."""

from collections.abc import Callable

from duto_runtime.sdk.errors import Rejected

MAX_SPAN = 10_000
_STEP = 4


def load_isolating(
    count: int, load: Callable[[int, int], None], reject: Callable[[int, str], None], most: int = MAX_SPAN
) -> None:
    """Pass `range(count)` to `load(start, stop)` in order, and to `reject` each message that fails by itself.

    `load` takes all of a span, or nothing and raises `Rejected`. Spans shrink around a failure and grow after it, so
    one bad message costs a few loads, and a batch of nothing else costs one load each.
    """
    start = suspect_until = 0
    span = most
    while start < count:
        stop = min(start + span, suspect_until if start < suspect_until else count)
        try:
            load(start, stop)
        except Rejected as error:
            if stop - start > 1:
                span, suspect_until = max((stop - start) // _STEP, 1), stop
                continue
            reject(start, str(error))
            span, suspect_until = 1, stop
        else:
            if stop >= suspect_until:
                span = min(span * _STEP, most)
        start = stop
