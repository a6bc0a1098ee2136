"""Defines the failures that a node can raise. Each is named for what the runtime does about it."""


class Failure(Exception):
    """The base of all failures. Its text is shown to the user, so it names the cause and the fix."""


class Unavailable(Failure):
    """The other system is unavailable or busy. The runtime retries with backoff, for as long as it takes."""

    def __init__(self, message: str, *, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        """The least number of seconds that the other system asked the node to wait."""


class Misconfigured(Failure):
    """A person must fix something. The runtime retries with backoff, and shows the node as `failing`."""


class Stuck(Misconfigured):
    """The node is not tried again until its process restarts, as when `on_error: halt` has stopped it."""


class Undecided(Misconfigured):
    """Continuing might lose or repeat data. The node retries until the cause is gone, or an operator accepts `id`."""

    def __init__(self, message: str, id: str) -> None:
        super().__init__(message)
        self.id = id


class Rejected(Failure):
    """One message can never be handled. Catch it and pass its text to `Batch.reject`."""


class Fenced(Failure):
    """A newer copy has taken over. This process exits without writing anything more."""


class Halted(BaseException):
    """A message was rejected under `on_error: halt`. It is not an `Exception`, so that nodes do not catch it."""

    def __init__(self, index: int | None, reason: str) -> None:
        super().__init__(reason)
        self.index = index
        """The message's index in its batch, or None if the runtime has already recorded where to halt."""
        self.reason = reason
