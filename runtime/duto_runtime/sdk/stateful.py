"""The contract of a Transform that keeps state and has work of its own between messages."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence

from duto_runtime.sdk.message import Result
from duto_runtime.sdk.node import ConfigT, Transform

Changes = Mapping[int, Mapping[bytes, bytes | None]]
"""By partition, the new value of each key of the state; None removes it."""


class StatefulTransform(Transform[ConfigT]):
    """Its traits say `stateful`. Its state is kept by partition number, which one copy holds in every source.

    Changes go to the node's changelog in the transaction that has the results and the offsets. A rejected message must
    leave no change, so the node itself refuses a result that does not fit `context.targets`.
    """

    @abstractmethod
    def restore(self, state: dict[int, dict[bytes, bytes]]) -> None:
        """Forget all state, and take this. Called whenever the copy is given its partitions."""

    @abstractmethod
    def changes(self) -> Changes:
        """What has changed since the last call. Each entry must fit a message."""

    def tick(self) -> Sequence[Result]:
        """Do what is due by the clock. Called between batches, and a few times a second while there are none."""
        return ()
