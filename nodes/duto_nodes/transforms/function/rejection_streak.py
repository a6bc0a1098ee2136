"""Decides when a function's process has rejected so many messages in a row that it may be broken itself."""

FIRST_LIMIT = 10


class RejectionStreak:
    """Counts one process's consecutive rejections.

    A process whose connection was cut rejects everything. Nothing in an error shows that, but a new process does: it
    accepts the same messages, or fails to start. While new processes do not help, the limit doubles, so that a flood of
    bad messages causes few restarts.
    """

    def __init__(self) -> None:
        self._limit = FIRST_LIMIT
        self._length = 0
        self._accepted = 0
        """The messages that have been accepted since the limit was last reached."""

    def to_run_again(self, handled: range, rejected: set[int]) -> int:
        """Counts a request's messages. Returns how many of the last ones to run again in a new process, usually 0."""
        last = next((count for count, index in enumerate(reversed(handled)) if index not in rejected), len(handled))
        self._length = last + (self._length if last == len(handled) else 0)
        self._accepted += len(handled) - len(rejected)
        if self._accepted >= FIRST_LIMIT:
            self._limit = FIRST_LIMIT
        if not last or self._length < self._limit:
            return 0
        self._limit, self._accepted = 2 * self._length, 0
        return last

    def end(self) -> None:
        """Notes that the process has ended."""
        self._length = 0
