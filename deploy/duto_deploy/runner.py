"""Defines what the reconciler asks of a runner, which is the place where nodes run."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from duto_runtime.sdk.spec import Report, Spec


class NodeRef(NamedTuple):
    pipeline: str
    node: int


@dataclass(frozen=True)
class Workload:
    """A node as it should run, in slots 0 to `copies` - 1. With no copies, its endpoint stays open and senders wait."""

    spec: Spec
    secrets: Mapping[str, str] = field(repr=False)
    """The files of its secrets folder, by name."""
    copies: int
    max_copies: int = 1
    """The most copies that a runner that `scales` may run. `copies` is then the least."""

    @property
    def ref(self) -> NodeRef:
        return NodeRef(self.spec.pipeline, self.spec.node)


@dataclass(frozen=True)
class Replica:
    """The state of one slot. It has no pid while it waits to restart, or on Kubernetes, where it has a `pod`."""

    slot: int
    pid: int | None
    restarts: int
    report: Report
    pod: str | None = None
    out_of_memory: bool = False
    """Whether its last restart was for passing its memory limit."""


class Runner(Protocol):
    """Runs the copies of nodes. `apply` and `close` are called from one thread, and the other methods from any."""

    scales: bool
    """Whether it adds and removes copies by itself. If so, the control plane must not."""

    def apply(self, workloads: Sequence[Workload]) -> None:
        """Takes one step towards running exactly these workloads, without waiting for any process.

        A copy is replaced when its spec or secrets change. The replacement starts only after it has exited, unless it
        is a Listener and the runner would otherwise refuse connections. Nodes may outlive a runner, so the first call
        must wait until it is known what should run.
        """

    def live(self) -> Mapping[NodeRef, Mapping[int, Spec]]:
        """Returns, for each node, the spec of every slot that has a process, including those that are draining."""

    def settled(self) -> bool:
        """Returns False while a copy drains or waits to start, which means that `apply` has more to do soon."""

    def replicas(self, ref: NodeRef) -> list[Replica]:
        """Asks each slot for its state. One that is being replaced, or does not answer yet, is `starting`."""

    def host(self, ref: NodeRef) -> str | None:
        """Returns the host name at which senders reach the node's endpoint. None means the address in its spec."""

    def hangs(self) -> list[tuple[Spec, int, str]]:
        """Returns the copies that were killed as hung since the last call, each with its slot and the cause."""

    def logs(self, ref: NodeRef, limit: int, after: float = 0.0) -> list[dict[str, Any]]:
        """Returns the node's last log records after the time `after`, oldest first, across its copies and their
        restarts.

        Each has `time` (seconds since 1970), `level`, `event` and `slot`, and may have more.
        """

    def forget(self, keep: Collection[NodeRef]) -> None:
        """Removes the logs of every node that is neither among these nor live."""

    def close(self) -> None:
        """Releases the runner. Nodes that cannot outlive it are drained and waited for. The others keep running."""
