"""Defines the contract of a Transform that keeps state and has work of its own between messages."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence

from duto_runtime.sdk.message import Result
from duto_runtime.sdk.node import ConfigT, Transform

Changes = Mapping[int, Mapping[bytes, bytes | None]]
"""By partition, the new value of each key of the state; None removes it."""


class StatefulTransform(Transform[ConfigT]):
    """A Transform that keeps state. Its traits must say `stateful`.

    State is kept by partition number, and one copy is assigned the same numbers in every source. Changes go to the
    node's changelog topic, in the same transaction as the results and the offsets. A rejected message must leave no
    change, so the node itself must refuse a result that does not fit `context.targets`.
    """

    @abstractmethod
    def restore(self, state: dict[int, dict[bytes, bytes]]) -> None:
        """Replaces all state with this, by partition and key. It is called whenever the copy is assigned partitions."""

    @abstractmethod
    def changes(self) -> Changes:
        """Returns what has changed since the last call. Each entry must fit in a message."""

    def tick(self) -> Sequence[Result]:
        """Does what is due by the clock. It is called between batches, and a few times a second when idle."""
        return ()
