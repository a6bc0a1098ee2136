"""Keeps an error in one node's step from stopping the steps of the other nodes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from duto_deploy.runner import NodeRef
from duto_i18n import join


class NodeErrors:
    """Collects the errors of each node's step, and raises them together on exit, as an `ExceptionGroup`."""

    def __init__(self) -> None:
        self._raised: dict[NodeRef, Exception] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._raised:
            causes = (join(": ", [f"{ref.pipeline} n{ref.node}", error]) for ref, error in self._raised.items())
            raise ExceptionGroup(join("; ", causes), list(self._raised.values()))

    @contextmanager
    def catch(self, ref: NodeRef) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._raised[ref] = error
