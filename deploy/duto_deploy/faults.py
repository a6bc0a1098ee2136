"""Keeping one node's fault from the others."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from duto_deploy.runner import NodeRef


class Faults:
    """Holds back what each node's step raises, and raises it all once every node has had its turn."""

    def __init__(self) -> None:
        self._raised: dict[NodeRef, Exception] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._raised:
            causes = "; ".join(f"{ref.pipeline} n{ref.node}: {error}" for ref, error in self._raised.items())
            raise ExceptionGroup(causes, list(self._raised.values()))

    @contextmanager
    def of(self, ref: NodeRef) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._raised[ref] = error
